"""Finds a project's config."""

from collections.abc import Callable, Iterator
from pathlib import Path

from torchpace.asvlib import config
from torchpace.errors import UsageError, nearest

NAMES = ("asv.conf.json", "asv.conf.jsonc")
NEXT_STEP = (
    "Name your tests with --tests, a command with --command, pytest-benchmark tests with --pytest"
    " or a config with --config, or start with: torchpace init"
)


def search(start: Path, note: Callable[[str], None]) -> Path | None:
    """Here or above; failing that, the one config in a folder just below."""
    for folder in _upwards(start):
        asv_configs = [folder / name for name in NAMES if (folder / name).is_file()]
        if config.is_kept_in(folder / config.PYPROJECT):
            if asv_configs:
                note(f"using [tool.torchpace]; to use {asv_configs[0].name}, name it with --config")
            return folder / config.PYPROJECT
        if asv_configs:
            return asv_configs[0]
    below = [path for name in NAMES for path in start.glob(f"*/{name}")]
    return below[0] if len(below) == 1 and (start / ".git").exists() else None


def subject(path: Path, name: str) -> Path:
    """The config of the subject with this name, beside the config at `path`."""
    subjects = {file.parent.name: file for file in path.parent.glob(f"subjects/*/{NAMES[0]}")}
    if name not in subjects:
        hint = nearest(name, subjects)
        raise UsageError(f"no subject {name} under {path.parent / 'subjects'}.{hint}")
    return subjects[name]


def project(start: Path) -> Path:
    """The nearest folder with packaging; failing that, the top of the checkout."""
    folders = list(_upwards(start))
    for folder in folders:
        if (folder / config.PYPROJECT).exists() or (folder / "setup.py").exists():
            return folder
    return folders[-1] if (folders[-1] / ".git").exists() else start


def stored(start: Path) -> Path | None:
    """The project in which commands with --pytest have stored results."""
    return next(
        (folder for folder in _upwards(start) if (folder / config.FOLDER / "results").is_dir()),
        None,
    )


def _upwards(start: Path) -> Iterator[Path]:
    """This folder and its parents, up to the top of the checkout."""
    for folder in (start, *start.parents):
        yield folder
        if (folder / ".git").exists():
            return
