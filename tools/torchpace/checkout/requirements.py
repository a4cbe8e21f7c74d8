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
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@dataclasses.dataclass(frozen=True)
class Line:
    text: str
    constrains: bool = False
    # What it names in the commit's checkout.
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
        self.lines: list[Line] = []
        for one in workspace.requirements:
            if isinstance(one, Path):
                self.lines += self._read(one, constrains=False, shared=True, within=())
            else:
                self.lines += self._resolved(one, workspace.folder, constrains=False, shared=True)

    @functools.cached_property
    def own(self) -> list[Line]:
        """The packages that lie in the commit's checkout."""
        return [line for line in self.lines if line.path and not line.is_option]

    def portable(self, line: Line) -> str:
        """The same for every commit that asks for the same."""
        return os.path.expandvars(line.text).replace(self._checkout.as_uri(), ".")

    def _read(
        self, file: Path, constrains: bool, shared: bool, within: tuple[Path, ...]
    ) -> Iterator[Line]:
        """`shared` says that what names the file is the same for all commits, old ones included."""
        file, suite = Path(os.path.normpath(file)), self._workspace.suite
        of_suite = file.is_relative_to(suite) and not self._top.is_relative_to(suite)
        found = file if of_suite else self._in_commit(file)
        if file in within or (shared and self._lacks(file, found)):
            return
        if not found.is_file():
            raise BuildError(
                f"commit {self._commit[:8]} does not build: its requirements include"
                f" {os.path.relpath(file, self._top)}, which is not a file"
            )
        self.files.add(file)
        for text in _lines(found.read_bytes()):
            include = _INCLUDE.fullmatch(os.path.expandvars(text))
            if include and "://" not in include[2]:
                limits = include[1].lstrip("-")[0] == "c"
                inner = file.parent / include[2]
                yield from self._read(inner, limits, found == file, (*within, file))
            else:
                yield from self._resolved(text, file.parent, constrains, found == file)

    def _resolved(self, text: str, folder: Path, constrains: bool, shared: bool) -> Iterator[Line]:
        source = self._top / self._workspace.conf.repo_subdir
        # uv and pdm know this variable.
        parts = _PATH.fullmatch(os.path.expandvars(text.replace("${PROJECT_ROOT}", str(source))))
        name = parts and _local(parts["path"], bool(parts["option"] or parts["name"]))
        if not parts or not name:
            yield Line(text, constrains)
            return
        links = parts["option"] in ("-f", "--find-links")
        # pip starts where it is run, which for some projects is the file's folder.
        starts = (folder, source, self._top) if links else (source, folder, self._top)
        places = [Path(os.path.normpath(start / name)) for start in starts]
        usable = Path.exists if links else _is_package
        tried = (one for one in places if usable(self._in_commit(one)) or usable(one))
        place = next(tried, places[0])
        found = self._in_commit(place)
        if shared and self._lacks(place, found):
            return
        option = "--find-links " if links else "-e " if parts["option"] else ""
        package = f"{parts['name']} @ " if parts["name"] else ""
        # In an address, no character of the path has a meaning for the installer.
        address = found.as_uri() + (parts["extras"] or "") + (parts["fragment"] or "")
        text = f"{option}{package}{address} {parts['rest'] or ''}".strip()
        yield Line(text, constrains, found if found.is_relative_to(self._checkout) else None)

    def _in_commit(self, path: Path) -> Path:
        """What lies outside the repository, or is ignored by git, belongs to no commit."""
        workspace = self._workspace
        if workspace.pytest and path.is_relative_to(workspace.pytest.root):
            # The suite may be a commit's copy.
            path = workspace.folder / path.relative_to(workspace.pytest.root)
        if not path.is_relative_to(self._top):
            return path
        found = self._checkout / path.relative_to(self._top)
        ignored = not found.exists() and workspace.repository.ask("check-ignore", str(path))
        return path if ignored else found

    def _lacks(self, path: Path, found: Path) -> bool:
        """Older commits must still build."""
        if lacks := path.exists() and not found.exists():
            name = os.path.relpath(found, self._checkout)
            self._workspace.caveat(f"Commit {self._commit[:8]} has no {name} to install.")
        return lacks


def arguments(lines: Iterable[Line], folder: Path) -> list[str]:
    """For pip or uv. The files that they name are written to `folder`."""
    texts: dict[str, list[str]] = {}
    for line in lines:
        texts.setdefault("c" if line.constrains else "r", []).append(line.text)
    for kind, listed in texts.items():
        files.write(folder / f"{kind}.txt", "\n".join(listed))
    return [word for kind in texts for word in (f"-{kind}", str(folder / f"{kind}.txt"))]


def _lines(data: bytes) -> list[str]:
    # As for pip, a byte order mark names the encoding. PowerShell writes UTF-16.
    text = "\n".join(data.decode(json.detect_encoding(data), "replace").splitlines())
    text = re.sub(r"(^|[ \t]+)#.*", "", text, flags=re.MULTILINE).replace("\\\n", "")
    return list(filter(None, map(str.strip, text.splitlines())))


def _local(name: str, is_place: bool) -> str | None:
    """The path that a word stands for, if it is neither a package's name nor a remote address."""
    if name.startswith("file:"):
        return re.sub("^/+", "/", urllib.parse.unquote(urllib.parse.urlsplit(name).path))
    looks = is_place or name.startswith(".") or "/" in name or name.endswith(_ARCHIVES)
    return os.path.expanduser(name) if looks and not re.match(r"[\w+]+:|git\+", name) else None


def _is_package(path: Path) -> bool:
    return path.is_file() or (path / "pyproject.toml").exists() or (path / "setup.py").exists()
