"""The files that a side installs."""

import dataclasses
import functools
import hashlib
import os
import re
from pathlib import Path

from torchpace.checkout import layers, syntax

# Of a checkout that is imported as it is, these are for people and for GitHub.
_PROSE = re.compile(
    r"(README|LICEN[CS]E|COPYING|CHANGE(S|LOG)|AUTHORS|NOTICE)(\.txt)?|[^/]*\.(md|rst)"
    r"|docs?/.*\.(?!py$)\w+|\.git(hub|ignore|attributes|modules)"
)
# The layer's own files. Of a package's metadata, only the entry points change what runs.
_BOOKKEEPING = re.compile(
    r"complete|installed|has-tools|asv-build-cache|pyvenv\.cfg|lib64|\.gitignore"
    r"|bin/(python|pypy|pip|[Aa]ctivate)[\d.]*(csh|fish|ps1)?|bin/.thon"
    rf"|.*/(__pycache__|\.git|{layers.LINK}|[^/]*\.(dist|egg)-info/(?!entry_points\.txt).*)"
)
_MODULE = re.compile(r"((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.so)")


@dataclasses.dataclass(frozen=True)
class Contents:
    # Where the project is imported from: the side's site-packages, or its checkout.
    root: Path
    # The side's own folder, whose name is in some installed files and is no difference.
    folder: Path
    is_checkout: bool
    leave_out: frozenset[str]

    @functools.cached_property
    def files(self) -> dict[str, Path]:
        """By their paths from `root`. Commands, data and what a build installs lie beside it."""
        found = {}
        for folder, inner, names in os.walk(self.folder):
            links = [name for name in inner if os.path.islink(f"{folder}/{name}")]
            inner[:] = [name for name in inner if self._counts(f"{folder}/{name}")]
            for path in filter(self._counts, (f"{folder}/{name}" for name in (*names, *links))):
                name = os.path.relpath(path, self.root)
                found[re.sub(r"-[^/]*\.dist-info/", ".dist-info/", name)] = Path(path)
        return found

    def _counts(self, path: str) -> bool:
        inner = path.removeprefix(f"{self.folder}/")
        prose = inner.startswith("project/") and _PROSE.fullmatch(inner.removeprefix("project/"))
        beside = _PROSE.fullmatch(path.removeprefix(f"{self.root}/")) and self.is_checkout
        return not (path in self.leave_out or _BOOKKEEPING.fullmatch(inner) or prose or beside)

    def read(self, name: str) -> bytes | None:
        path = self.files.get(name)
        if path is None:
            return None
        if path.is_symlink() and not path.is_file():
            return bytes(path.readlink())
        return path.read_bytes().replace(bytes(self.folder), b"")

    def differences(self, other: "Contents") -> list[str]:
        """The files that differ in more than docstrings, comments and layout."""
        return [
            name
            for name in sorted(self.files.keys() | other.files.keys())
            if (ours := self.read(name)) != (theirs := other.read(name))
            and _meaning(name, ours) != _meaning(name, theirs)
        ]

    @property
    def has_plugins(self) -> bool:
        """Whether it declares entry points other than commands."""
        packages = layers.packages_in([self.root]).values()
        return any("_scripts" not in point.group for one in packages for point in one.entry_points)

    @functools.cached_property
    def digest(self) -> str:
        meanings = [(name, _meaning(name, self.read(name))) for name in sorted(self.files)]
        return hashlib.sha256(repr(meanings).encode()).hexdigest()

    @functools.cached_property
    def modules(self) -> list[str]:
        """The outermost modules and packages. A namespace may be shared, so it is not one."""
        paths = {found[1] for name in self.files if (found := _MODULE.fullmatch(name))}
        if self.is_checkout:
            paths |= {path.removeprefix("src/") for path in paths}
        names = {path.removesuffix("/__init__").replace("/", ".") for path in paths}
        return sorted(
            name
            for name in names
            if not any(name[: dot.start()] in names for dot in re.finditer(r"\.", name))
        )


@functools.lru_cache(maxsize=4096)
def _source_digest(source: bytes) -> str:
    return hashlib.sha256(syntax.meaning(source)).hexdigest()


def _meaning(name: str, content: bytes | None) -> str | None:
    if content is None:
        return None
    return _source_digest(content) if name.endswith(".py") else hashlib.sha256(content).hexdigest()
