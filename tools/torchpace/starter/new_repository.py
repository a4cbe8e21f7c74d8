"""`torchpace init DIR`: a new benchmark repository, ready to run."""

import importlib.metadata
import json
import re
import urllib.parse
from collections.abc import Iterable
from pathlib import Path

from torchpace.checkout.git import Repository
from torchpace.errors import UsageError
from torchpace.starter import template

_README = """\
# Benchmarks

The code under test is in `workloads/`; its inputs, references and asv classes are in `benchmarks/`.

    torchpace run        # benchmark HEAD and store the results
    torchpace publish    # build the site
    torchpace compare    # did the working tree make anything slower, and why?

The workflows install torchpace from `.github/torchpace-requirement.txt`.
"""


def init(folder: Path) -> str | None:
    """Gives the requirement from which the workflows install torchpace, if one is known."""
    source = template.root()
    contents = {name: (source / name).read_bytes() for name in template.files(source)}
    contents["README.md"] = _README.encode()
    requirement = _origin()
    contents[".github/torchpace-requirement.txt"] = (
        "# Where the workflows install torchpace from: a git URL or a wheel that a runner"
        " can reach.\n"
        f"{requirement or '# torchpace @ git+https://github.com/TORCHPACE_OWNER/torchpace@COMMIT'}\n"
    ).encode()
    _require_free(folder, contents)
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    _commit(folder, contents)
    return requirement


def _require_free(folder: Path, names: Iterable[str]) -> None:
    if (folder / ".git").exists():
        raise UsageError(
            f"{folder} is a git repository already; init overwrites nothing. Name a new folder"
        )
    targets = [folder / name for name in names]
    taken = [path for path in targets if path.exists() or path.is_symlink()]
    taken += [parent for path in targets for parent in path.parents if parent.is_file()]
    if taken:
        raise UsageError(f"{taken[0]} exists; init overwrites nothing. Name a new folder")


def _commit(folder: Path, names: Iterable[str]) -> None:
    repository = Repository(folder)
    repository.git("init", "--initial-branch=main")
    repository.git("add", "--force", "--", *names)
    has_identity = all(
        repository.ask("var", variable) for variable in ("GIT_COMMITTER_IDENT", "GIT_AUTHOR_IDENT")
    )
    identity = [] if has_identity else ["-c", "user.name=torchpace", "-c", "user.email="]
    repository.git(*identity, "commit", "-m", "Start a torchpace benchmark repository")


def address() -> str | None:
    """torchpace's own OWNER/REPOSITORY@COMMIT, if it came from GitHub."""
    match = re.search(r"https://github\.com/([\w-]+/[\w.-]+?)(?:\.git)?/?(@\w+)$", _origin() or "")
    return match[1] + match[2] if match else None


def _origin() -> str | None:
    """A requirement for this torchpace, if there is one that another machine could use."""
    origin = json.loads(
        importlib.metadata.distribution("torchpace").read_text("direct_url.json") or "{}"
    )
    if "vcs_info" in origin and origin["url"].startswith("https://"):
        return f"torchpace @ git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    if "dir_info" in origin:
        return _of_clone(Path(urllib.parse.unquote(origin["url"].removeprefix("file://"))))
    return None


def _of_clone(folder: Path) -> str | None:
    """The folder that pip installed from may be a clone of a commit that GitHub has."""
    if not (folder / ".git").exists():
        return None
    clone = Repository(folder)
    url = clone.ask("remote", "get-url", "origin") or ""
    match = re.search(r"\bgithub\.com[:/]([\w-]+/[\w.-]+?)(?:\.git)?/?$", url)
    if match and clone.ask("for-each-ref", "--contains=HEAD", "refs/remotes/origin"):
        return f"torchpace @ git+https://github.com/{match[1]}@{clone.resolve('HEAD')}"
    return None
