"""The repository's own files, which a wheel carries and `torchpace init` copies."""

from pathlib import Path

_PATTERNS = (
    ".gitignore",
    "asv.conf.json",
    "benchmarks/*.py",
    "workloads/pyproject.toml",
    "workloads/torchpace_workloads/*.py",
    "subjects/*/asv.conf.json",
    "subjects/*/suite/*.py",
    ".github/dependabot.yml",
    ".github/workflows/benchmark-*.yml",
    # The Action and the reusable workflows, so that the new repository depends on no address.
    "action.yml",
    ".github/workflows/comment.yml",
    ".github/workflows/compare.yml",
    ".github/workflows/history.yml",
)


def root() -> Path:
    """The wheel's copy, or the checkout itself in an editable install."""
    package = Path(__file__).parents[1]
    return package / "_template" if (package / "_template").is_dir() else package.parents[1]


def files(folder: Path) -> list[str]:
    paths = (path for pattern in _PATTERNS for path in folder.glob(pattern))
    return sorted(path.relative_to(folder).as_posix() for path in paths)
