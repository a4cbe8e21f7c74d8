"""The config's `requirements`, as one commit has them.

A file in the suite's folder is the same for every commit. Any other file of the repository is the
commit's own, and so is every path that a file names. pip and uv would read all of them from one
tree, so they are given a single list in which each is already resolved.
"""

import dataclasses
import functools
import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchpace.basics import files
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BuildError

_INCLUDE = re.compile(r"(-[rc]|--requirements?|--constraints?)[\s=]*['\"]?(.+?)['\"]?")
_PATH = re.compile(
    r"""(?: (?P<option>-[ef]|--editable|--find-links) [\s=]* )?
    (?: (?P<name>[\w.-]+ (\s*\[.*?\])?) \s*@\s* )?
    ['"]? (?P<path>[^-\s].*?) (?P<fragment>\#\S*?)? (?P<extras>\[[^]]*\])? ['"]?
    (?P<rest> \s*;.* | \s+--.* )?""",
    re.VERBOSE,
)
_FIND_LINKS = ("-f", "--find-links")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@dataclasses.dataclass(frozen=True)
class RequirementLine:
    """A line of a requirements file: a package, or an option such as `--index-url`."""

    text: str
    # Whether it is from a constraints file, and so limits a package without asking for it.
    constrains: bool = False
    # The file or folder that it names, if that is in the commit's checkout.
    path: Path | None = None

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-") and not self.text.startswith(("-e", "--editable"))


class Requirements:
    def __init__(self, workspace: Workspace, commit: str, checkout: Path) -> None:
        self._workspace, self._commit, self._checkout = workspace, commit, checkout
        self._top = workspace.repository.path
        # The files that were read, by their paths in the working tree.
        self.files: set[Path] = set()
        self.lines: list[RequirementLine] = []
        for entry in workspace.requirements:
            if isinstance(entry, Path):
                self.lines += self._read(entry, constrains=False, optional=True, included_from=())
            else:
                self.lines += self._resolved(
                    entry, workspace.folder, constrains=False, optional=True
                )

    @functools.cached_property
    def in_checkout(self) -> list[RequirementLine]:
        """The packages that lie in the commit's checkout."""
        return [line for line in self.lines if line.path and not line.is_option]

    def portable(self, line: RequirementLine) -> str:
        """The line's text without the checkout's path, for comparing it across commits."""
        return os.path.expandvars(line.text).replace(self._checkout.as_uri(), ".")

    def _read(
        self, file: Path, constrains: bool, optional: bool, included_from: tuple[Path, ...]
    ) -> Iterator[RequirementLine]:
        """The lines of a file, and of the files that it includes.

        `optional` says that the commit may lack it. That is so when it is named by the config, or
        by another file that is the same for all commits, old ones included.
        """
        file = Path(os.path.normpath(file))
        suites = (suite.located(suite.folder) for suite in self._workspace.suites if suite.folder)
        in_suite = any(file.is_relative_to(s) and not self._top.is_relative_to(s) for s in suites)
        copy = file if in_suite else self._in_commit(file)
        if file in included_from or (optional and self._note_if_missing(file, copy)):
            return
        if not copy.is_file():
            raise BuildError(
                f"commit {self._commit[:8]} does not build: its requirements include"
                f" {os.path.relpath(file, self._top)}, which is not a file"
            )
        self.files.add(file)
        same_for_all_commits = copy == file
        for text in _lines(copy.read_bytes()):
            include = _INCLUDE.fullmatch(os.path.expandvars(text))
            if include and "://" not in include[2]:
                is_constraints = include[1].lstrip("-")[0] == "c"
                included = file.parent / include[2]
                yield from self._read(
                    included, is_constraints, same_for_all_commits, (*included_from, file)
                )
            else:
                yield from self._resolved(text, file.parent, constrains, same_for_all_commits)

    def _resolved(
        self, text: str, folder: Path, constrains: bool, optional: bool
    ) -> Iterator[RequirementLine]:
        """The line, with any local path made an address in the commit's checkout."""
        # uv and pdm know this variable.
        expanded = os.path.expandvars(text.replace("${PROJECT_ROOT}", str(self._source)))
        parts = _PATH.fullmatch(expanded)
        name = parts and _local_path(parts["path"], bool(parts["option"] or parts["name"]))
        if not parts or not name:
            yield RequirementLine(text, constrains)
            return
        path = self._locate(name, folder, for_links=parts["option"] in _FIND_LINKS)
        copy = self._in_commit(path)
        if optional and self._note_if_missing(path, copy):
            return
        in_checkout = copy if copy.is_relative_to(self._checkout) else None
        yield RequirementLine(_with_address(parts, copy), constrains, path=in_checkout)

    @property
    def _source(self) -> Path:
        """The project's folder in the working tree."""
        return self._top / str(self._workspace.conf.repo_subdir)

    def _locate(self, name: str, folder: Path, for_links: bool) -> Path:
        """The working tree's path for a relative one that a file in `folder` names."""
        # pip starts where it is run, which for some projects is the file's folder.
        starts = (folder, self._source) if for_links else (self._source, folder)
        candidates = [Path(os.path.normpath(start / name)) for start in (*starts, self._top)]
        is_usable = Path.exists if for_links else _is_package
        usable = (
            path for path in candidates if is_usable(self._in_commit(path)) or is_usable(path)
        )
        return next(usable, candidates[0])

    def _in_commit(self, path: Path) -> Path:
        """The commit's copy of a path of the working tree.

        What lies outside the repository, or is ignored by git, belongs to no commit and is kept.
        """
        workspace = self._workspace
        path = workspace.in_checkout(path)
        if not path.is_relative_to(self._top):
            return path
        copy = self._checkout / path.relative_to(self._top)
        ignored = not copy.exists() and workspace.repository.ask("check-ignore", str(path))
        return path if ignored else copy

    def _note_if_missing(self, path: Path, copy: Path) -> bool:
        """Whether only the working tree has it. It is no error: old commits must still build."""
        if copy.exists() or not path.exists():
            return False
        name = os.path.relpath(copy, self._checkout)
        self._workspace.caveat(f"Commit {self._commit[:8]} has no {name} to install.")
        return True


def arguments(lines: Iterable[RequirementLine], folder: Path) -> list[str]:
    """The `-r` and `-c` arguments for pip or uv. Their files are written to `folder`."""
    texts: dict[str, list[str]] = {}
    for line in lines:
        texts.setdefault("c" if line.constrains else "r", []).append(line.text)
    for kind, texts_of_kind in texts.items():
        files.write(folder / f"{kind}.txt", "\n".join(texts_of_kind))
    return [word for kind in texts for word in (f"-{kind}", str(folder / f"{kind}.txt"))]


def _lines(data: bytes) -> list[str]:
    # As for pip, a byte order mark names the encoding. PowerShell writes UTF-16.
    text = "\n".join(data.decode(json.detect_encoding(data), "replace").splitlines())
    text = re.sub(r"(^|[ \t]+)#.*", "", text, flags=re.MULTILINE).replace("\\\n", "")
    return list(filter(None, map(str.strip, text.splitlines())))


def _local_path(name: str, must_be_location: bool) -> str | None:
    """The path that a word stands for, if it is neither a package's name nor a remote address."""
    if name.startswith("file:"):
        return re.sub("^/+", "/", urllib.parse.unquote(urllib.parse.urlsplit(name).path))
    looks_like_path = (
        must_be_location or name.startswith(".") or "/" in name or name.endswith(_ARCHIVES)
    )
    return (
        os.path.expanduser(name)
        if looks_like_path and not re.match(r"[\w+]+:|git\+", name)
        else None
    )


def _with_address(parts: re.Match[str], path: Path) -> str:
    """A line that `_PATH` has matched, with a file:// address in the place of its path."""
    option = ""
    if parts["option"]:
        option = "--find-links " if parts["option"] in _FIND_LINKS else "-e "
    package = f"{parts['name']} @ " if parts["name"] else ""
    # In an address, no character of the path has a meaning for the installer.
    address = path.as_uri() + (parts["extras"] or "") + (parts["fragment"] or "")
    return f"{option}{package}{address} {parts['rest'] or ''}".strip()


def _is_package(path: Path) -> bool:
    return path.is_file() or (path / "pyproject.toml").exists() or (path / "setup.py").exists()
