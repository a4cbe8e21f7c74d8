"""The files that a side installs."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchpace.checkout import layers
from torchpace.decide import syntax

# Of a checkout that is imported as it is, these are for people and for GitHub.
_PROSE = re.compile(
    r"(README|LICEN[CS]E|COPYING|CHANGE(S|LOG)|AUTHORS|NOTICE)(\.txt)?|[^/]*\.(md|rst)"
    r"|docs?/.*(?<!\.py)|\.git(hub/.*|ignore|attributes|modules)"
)
# Of a package's metadata, only the entry points change what runs.
_BOOKKEEPING = re.compile(rf"[^/]*\.(dist|egg)-info/(?!entry_points\.txt).*|{layers.LINK}")
_MODULE = re.compile(r"((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.so)")


@dataclasses.dataclass(frozen=True)
class Contents:
    # Where the project is imported from: the side's site-packages, or its checkout.
    root: Path
    # The side's own folder, whose name is in some installed files and is no difference.
    folder: Path
    is_checkout: bool
    leave_out: Sequence[Path] = ()

    @functools.cached_property
    def files(self) -> dict[str, Path]:
        """By their paths under `root`."""
        found = {}
        for path in self._paths():
            name = os.path.relpath(path, self.root)
            if not (_BOOKKEEPING.fullmatch(name) or (self.is_checkout and _PROSE.fullmatch(name))):
                found[re.sub(r"-[^/]*\.dist-info/", ".dist-info/", name)] = path
        return found

    def _paths(self) -> Iterator[Path]:
        for folder, inner, names in os.walk(self.root):
            links = [name for name in inner if Path(folder, name).is_symlink()]
            inner[:] = [
                name
                for name in inner
                if name not in ("__pycache__", ".git") and Path(folder, name) not in self.leave_out
            ]
            yield from (Path(folder, name) for name in (*names, *links) if name != ".git")
        # Commands and data that a wheel puts outside site-packages.
        for package in layers.packages_in([self.root]).values():
            outside = re.findall(
                r"^\.\./[^,]*(?<!\.pyc)(?=,)", package.read_text("RECORD") or "", re.M
            )
            yield from (self.root / name for name in outside)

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
