"""The files that a side installs."""

import collections
import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from torchpace.checkout import layers, syntax
from torchpace.checkout.git import Repository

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
# A build may write its commit into such a file.
_VERSION_FILE = re.compile(r"(.*/)?_*(version|build_info)_*\.py")
# A word that may name a file or a folder, in a path or an import.
_NAMING = re.compile(r"""(?:["'/]|import |from )\.*([\w-]+)""")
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

    @property
    def checkout(self) -> Path:
        return self.folder / "project"

    @functools.cached_property
    def tracked(self) -> dict[str, str]:
        """git's hash of each file of the commit, by its path in the repository."""
        listed = Repository(self.checkout).git("ls-files", "--stage", "--recurse-submodules", "-z")
        entries = (entry.partition("\t") for entry in listed.split("\0") if entry)
        return {path: about.split()[1] for about, _, path in entries}

    def name(self, path: str) -> str:
        """What a file of the repository is called among `files`, whether or not it is one."""
        return os.path.relpath(self.checkout / path, self.root)

    def source(self, name: str) -> str:
        """Where in the repository an installed file comes from."""
        own = os.path.relpath(self.root / name, self.checkout)
        found = (p for p in self._by_base[os.path.basename(name)] if f"/{p}".endswith(f"/{name}"))
        return min(found, key=len, default=name) if own.startswith("../") else own

    @functools.cached_property
    def _by_base(self) -> collections.defaultdict[str, list[str]]:
        found = collections.defaultdict(list)
        for path in self.tracked:
            found[os.path.basename(path)].append(path)
        return found

    def _is_generated(self, name: str, content: bytes) -> bool:
        source = self.source(name)
        return source not in self.tracked or (self.checkout / source).read_bytes() != content

    def read(self, name: str) -> bytes | None:
        path, place = self.files.get(name), os.path.relpath(self.root / name, self.checkout)
        if path is None and place in self.tracked:
            path = self.checkout / place
        if path is None or not os.path.lexists(path):
            return None
        if path.is_symlink() and not path.is_file():
            return bytes(path.readlink())
        content = path.read_bytes()
        if _VERSION_FILE.fullmatch(name) and self._is_generated(name, content):
            content = syntax.without_versions(content)
        return content.replace(bytes(self.folder), b"")

    def differences(self, other: "Contents") -> list[str]:
        """The files that differ in more than docstrings, comments and layout."""
        names = sorted(self.files.keys() | other.files.keys())
        return [name for name in names if self._differs(other, name)]

    def edits(self, other: "Contents") -> list[str]:
        """The same of the commits' files, installed or not, by their paths in the repository."""
        paths = sorted({path for path, _ in self.tracked.items() ^ other.tracked.items()})
        return [path for path in paths if self._differs(other, self.name(path))]

    def _differs(self, other: "Contents", name: str) -> bool:
        ours, theirs = self.read(name), other.read(name)
        return ours != theirs and _meaning(name, ours) != _meaning(name, theirs)

    def named_in(self, code: str, suite_places: Sequence[str]) -> dict[str, str]:
        """A digest of each uninstalled file that the code names, or whose top folder it does."""
        words = set(_NAMING.findall(code))
        installed = set(map(self.source, self.files))
        found = {}
        for path in sorted(self.tracked.keys() - installed):
            if _PROSE.fullmatch(path) or any(Path(path).is_relative_to(p) for p in suite_places):
                continue
            # A file beside the suite is named from there.
            shared = os.path.commonpath([path, suite_places[0]])
            if re.split(r"[/.]", path.removeprefix(shared).lstrip("/."))[0] in words:
                source = path.endswith(".py") and self.read(self.name(path))
                found[path] = _source_digest(source) if source else self.tracked[path]
        return found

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
    def exact_digest(self) -> str:
        """Far quicker than `digest`, and changed by a comment."""
        hashes = [(name, _meaning("", self.read(name))) for name in sorted(self.files)]
        return hashlib.sha256(repr(hashes).encode()).hexdigest()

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
