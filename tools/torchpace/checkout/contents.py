"""The files that a side installs."""

import collections
import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchpace.checkout import layers, syntax
from torchpace.checkout.git import Repository

# Files that are for people or for GitHub, and that no code is taken to read.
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
_NAME_IN_CODE = re.compile(r"""(?:["'/]|import |from )\.*([\w-]+)""")
_MODULE = re.compile(r"((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.so)")


class Namesakes:
    """Finds the repository's paths from which an installed file may have come."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_basename = collections.defaultdict(list)
        for path in paths:
            self._by_basename[os.path.basename(path)].append(path)

    def ending_in(self, name: str) -> list[str]:
        paths = self._by_basename[os.path.basename(name)]
        return [path for path in paths if f"/{path}".endswith(f"/{name}")]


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
        by_name = {}
        for folder, subfolders, names in os.walk(self.folder):
            links = [name for name in subfolders if os.path.islink(f"{folder}/{name}")]
            subfolders[:] = [name for name in subfolders if self._is_included(f"{folder}/{name}")]
            for path in filter(
                self._is_included, (f"{folder}/{name}" for name in (*names, *links))
            ):
                name = os.path.relpath(path, self.root)
                by_name[re.sub(r"-[^/]*\.dist-info/", ".dist-info/", name)] = Path(path)
        return by_name

    def _is_included(self, path: str) -> bool:
        in_layer = path.removeprefix(f"{self.folder}/")
        if path in self.leave_out or _BOOKKEEPING.fullmatch(in_layer):
            return False
        if in_layer.startswith("project/") and _PROSE.fullmatch(in_layer.removeprefix("project/")):
            return False
        # A project in a subfolder of the repository has prose of its own.
        return not (self.is_checkout and _PROSE.fullmatch(path.removeprefix(f"{self.root}/")))

    @property
    def checkout(self) -> Path:
        return self.folder / "project"

    @functools.cached_property
    def tracked(self) -> dict[str, str]:
        return Repository(self.checkout).tracked()

    def name(self, path: str) -> str:
        """What a file of the repository is called among `files`, whether or not it is one."""
        return os.path.relpath(self.checkout / path, self.root)

    def source(self, name: str) -> str:
        """Where in the repository an installed file comes from."""
        in_checkout = os.path.relpath(self.root / name, self.checkout)
        if not in_checkout.startswith("../"):
            return in_checkout
        # The shortest path that ends in the name, as src/lib/a.py does in lib/a.py.
        matching = self._namesakes.ending_in(name)
        # Folders of tests may be named after the packages that they test.
        outside_suite = [path for path in matching if not self._is_in_suite(path)]
        return min(outside_suite or matching, key=len, default=name)

    def _is_in_suite(self, path: str) -> bool:
        folders = Path(path).parents[:-1]
        return any(str(self.checkout / folder) in self.leave_out for folder in folders)

    @functools.cached_property
    def package_sources(self) -> set[Path]:
        """The repository's folders from which the outermost packages were installed."""
        tops = tuple(f"{module}/" for module in self.modules)
        names = (name for name in self.files if name.startswith(tops))
        return {
            Path(self.source(name).removesuffix(name), name.partition("/")[0]) for name in names
        }

    @functools.cached_property
    def _namesakes(self) -> Namesakes:
        return Namesakes(self.tracked)

    def _is_generated(self, name: str, content: bytes) -> bool:
        source = self.source(name)
        return source not in self.tracked or (self.checkout / source).read_bytes() != content

    def read(self, name: str) -> bytes | None:
        """A file's bytes, without what differs between any two builds. None if it is missing."""
        path, in_checkout = self.files.get(name), os.path.relpath(self.root / name, self.checkout)
        if path is None and in_checkout in self.tracked:
            path = self.checkout / in_checkout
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
        content, other_content = self.read(name), other.read(name)
        return content != other_content and _digest(name, content) != _digest(name, other_content)

    def named_in(self, code: str, suite_places: Sequence[str]) -> dict[str, str]:
        """A digest of each uninstalled file that the code names, or whose top folder it does."""
        words = set(_NAME_IN_CODE.findall(code))
        installed = set(map(self.source, self.files))
        digests = {}
        for path in sorted(self.tracked.keys() - installed):
            if _PROSE.fullmatch(path) or any(
                Path(path).is_relative_to(place) for place in suite_places
            ):
                continue
            # A file beside the suite is named from there.
            common_folder = os.path.commonpath([path, suite_places[0]])
            top_name = re.split(r"[/.]", path.removeprefix(common_folder).lstrip("/."))[0]
            if top_name in words:
                source = path.endswith(".py") and self.read(self.name(path))
                digests[path] = _source_digest(source) if source else self.tracked[path]
        return digests

    @property
    def has_plugins(self) -> bool:
        """Whether it declares entry points other than commands."""
        packages = layers.packages_in([self.root]).values()
        return any(
            "_scripts" not in point.group for package in packages for point in package.entry_points
        )

    @functools.cached_property
    def digest(self) -> str:
        """Equal for sides whose files differ only in docstrings, comments and layout."""
        digests = [(name, _digest(name, self.read(name))) for name in sorted(self.files)]
        return hashlib.sha256(repr(digests).encode()).hexdigest()

    @functools.cached_property
    def exact_digest(self) -> str:
        """Far quicker than `digest`, and changed by a comment."""
        digests = [(name, _exact_digest(self.read(name))) for name in sorted(self.files)]
        return hashlib.sha256(repr(digests).encode()).hexdigest()

    @functools.cached_property
    def modules(self) -> list[str]:
        """The outermost modules and packages. A namespace may be shared, so it is not one."""
        paths = {match[1] for name in self.files if (match := _MODULE.fullmatch(name))}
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


def _digest(name: str, content: bytes | None) -> str | None:
    if content is not None and name.endswith(".py"):
        return _source_digest(content)
    return _exact_digest(content)


def _exact_digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()
