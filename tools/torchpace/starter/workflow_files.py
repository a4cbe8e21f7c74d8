"""The GitHub workflows that `init` writes into an existing project."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torchpace.checkout.git import Repository
from torchpace.starter import pythons, resources

# No account with public repositories can have an underscore in its name. So a workflow that still
# has this runs nobody's code.
UNKNOWN_ADDRESS = "TORCHPACE_OWNER/torchpace@COMMIT"

_FOLDER = ".github/workflows"
_PULL_REQUEST = "benchmark-pr.yml"
_COMMENT = "benchmark-comment.yml"
_HISTORY = "benchmark-history.yml"
_DEPLOYS = re.compile(r"deploy-pages|gh-pages|gh-deploy|github-pages")


class WorkflowFiles(NamedTuple):
    # The text of each that is to be written.
    new: dict[Path, str]
    # Those that exist already.
    kept: list[Path]


def plan(
    repository: Repository,
    note: Callable[[str], None],
    *,
    address: str | None,
    branch: str,
    python: str,
    options: Sequence[str],
    tests: str | None,
    tests_have_history: bool,
) -> WorkflowFiles:
    """`address` is torchpace's on GitHub. `options` and `tests` become the workflows' inputs."""
    folder, has_pages = repository.path / _FOLDER, _uses_pages(repository)
    torchpace_repository, _, ref = (address or UNKNOWN_ADDRESS).partition("@")
    values = {
        "repository": torchpace_repository,
        "ref": ref,
        # In a workflow's filter these characters make a pattern.
        "branch": re.sub(r"[!+]", r"\\\g<0>", branch),
        "has_pages": has_pages,
        "args": shlex.join(options),
        "tests": tests,
        "history_args": shlex.join(
            [*options, "--tests", tests] if tests and tests_have_history else options
        ),
        "python": _python_input(python, note),
    }
    if tests and os.path.lexists(folder / _PULL_REQUEST):
        note(f"{_PULL_REQUEST} is kept. To judge by the tests, give it `tests: {tests}`")
    paths = [folder / _PULL_REQUEST, folder / _COMMENT, folder / _HISTORY]
    kept = [path for path in paths if os.path.lexists(path)]
    new = {path: resources.render(path.name, **values) for path in paths if path not in kept}
    if has_pages and folder / _HISTORY in new:
        note(
            "this repository seems to use GitHub Pages already, so the history workflow has"
            " `pages: false`, and keeps its site as an artifact"
        )
    if new and not address:
        note(
            "the workflows cannot run yet, as this torchpace did not come from GitHub. Push a"
            " copy of it there. Then put that in place of TORCHPACE_OWNER/torchpace and COMMIT"
            " in .github/workflows/benchmark-*"
        )
    return WorkflowFiles(new, kept)


def _uses_pages(repository: Repository) -> bool:
    workflows = (repository.path / _FOLDER).glob("*.y*ml")
    others = (path for path in workflows if path.name not in (_PULL_REQUEST, _COMMENT, _HISTORY))
    deploys = any(_DEPLOYS.search(path.read_text("utf-8", "replace")) for path in others)
    return deploys or bool(repository.find("gh-pages"))


def _python_input(python: str, note: Callable[[str], None]) -> str | None:
    """The input `python-version`, or None to leave it at its default."""
    if python == pythons.DEFAULT:
        return None
    if not pythons.runs_torchpace(python):
        note(f"torchpace cannot run on Python {python}, so the runner must have it too")
        return None
    return python
