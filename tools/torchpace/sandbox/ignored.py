"""Gives a side the files that git ignores, such as data, without letting it change the user's.

What is small is copied. The rest is shown through an overlay. Where there can be none, the side
gets real folders of links to the originals, which are read-only. Where nothing can be made
read-only, it goes without.
"""

import collections
import contextlib
import dataclasses
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from torchpace.sandbox import guard, overlay
from torchpace.sandbox.overlay import Overlay

# How much is copied for each side, smallest first.
MOST_FILES, MOST_BYTES = 2000, 64 << 20
# These are built from another version of the code, or are tools' notes.
_NOT_DATA = re.compile(
    r"__pycache__|\.(pytest|mypy|ruff)_cache|\.hypothesis|.*\.egg-info|.*\.(pyc?|so)"
)
# Where links lead to more entries of one folder than this, the whole folder is made read-only.
_MOST_GUARDED_APART = 8


@dataclasses.dataclass
class Entry:
    """An ignored file or folder."""

    # From the top of the checkout.
    name: Path
    # Where it really is, which is elsewhere if it is a link out of the checkout.
    source: Path
    files: int = 0
    # Only summed until it is known to be too large to copy.
    size: int = 0
    # The links in it that would lead a side to the user's own files, each with where it leads.
    exits: dict[Path, Path] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Budget:
    files: int = MOST_FILES
    size: int = MOST_BYTES

    @property
    def lasts(self) -> bool:
        return self.files > 0

    def take(self, size: int) -> bool:
        """Whether one more file may be copied. One that is too large still counts as a file."""
        fits = self.lasts and size <= self.size
        self.files -= 1
        self.size -= size if fits else 0
        return fits


@dataclasses.dataclass
class Shared:
    """How one side has the entries that were too large to copy."""

    overlays: list[Overlay] = dataclasses.field(default_factory=list)
    read_only: set[Path] = dataclasses.field(default_factory=set)
    missing: set[Path] = dataclasses.field(default_factory=set)


class IgnoredFiles:
    """`names` are what git ignores in `top`, and `links` the symbolic links that it tracks.

    `ours` are left out. `in_place` are what the config lets sides use where they lie.
    """

    def __init__(
        self,
        top: Path,
        names: Iterable[str],
        links: Iterable[str],
        ours: Sequence[Path],
        in_place: Sequence[Path],
    ) -> None:
        self._top, self._in_place = top, in_place
        listed = {top / name for name in names}
        paths = [path for path in listed if listed.isdisjoint(path.parents)]
        paths += (top / name for name in links if _exit(top / name, top))
        entries = map(self._survey, _without(paths, ours))
        self.entries = sorted(entries, key=lambda entry: (entry.size, entry.files, entry.name))

    def _survey(self, path: Path) -> Entry:
        target = _exit(path, self._top)
        entry = Entry(path.relative_to(self._top), target or path)
        if not _is_folder(entry.source):
            entry.files, entry.size = 1, entry.source.lstat().st_size
        elif is_environment(entry.source):
            entry.files = MOST_FILES + 1
        else:
            for inner in _walk(entry.source):
                entry.files += 1
                if inner.is_symlink():
                    if further := _exit(Path(inner), target or self._top):
                        entry.exits[Path(inner)] = further
                elif entry.files <= MOST_FILES:
                    entry.size += inner.stat().st_size
        return entry

    @functools.cached_property
    def elsewhere(self) -> list[Path]:
        """What the entries lead to outside the checkout. It is as much the user's as that is."""
        by_folder = collections.defaultdict(set)
        for entry in self.entries:
            for target in (entry.source, *entry.exits.values()):
                if not target.is_relative_to(self._top):
                    by_folder[target.parent].add(target)
        return [
            path
            for folder, targets in by_folder.items()
            for path in ([folder] if len(targets) > _MOST_GUARDED_APART else targets)
            if not _is_needed_by_all(path)
        ]

    def share(self, tree: Path, beside: Path) -> Shared:
        """Put them into a side's `tree`. What they link to elsewhere goes into `beside`."""
        shared, budget, through_top = Shared(), Budget(), set()
        for entry in self.entries:
            place = self._make_room(entry, tree, beside)
            if place is None:
                continue
            linked = place != tree / entry.name
            if entry.files <= budget.files and entry.size <= budget.size:
                self._mirror(entry, entry.source, place, budget, shared)
            elif not linked and self._can_overlay(entry, self._top):
                through_top.add(entry.name)
            elif linked and entry.source.is_dir() and self._can_overlay(entry, entry.source):
                place.mkdir()
                shared.overlays.append(Overlay(entry.source, place))
            else:
                self._mirror(entry, entry.source, place, budget, shared)
        if through_top:
            shared.overlays.append(Overlay(self._top, tree))
            shared.overlays[-1].show_only(through_top)
        return shared

    def _make_room(self, entry: Entry, tree: Path, beside: Path) -> Path | None:
        """Where the entry goes. None if it has no place in this commit."""
        place, original = tree / entry.name, self._top / entry.name
        if not _is_folder(place.parent):
            return None
        if entry.source == original:
            return place if _is_folder(place) or not os.path.lexists(place) else None
        if place.is_symlink() and place.readlink() == original.readlink():
            place.unlink()
        if os.path.lexists(place):
            return None
        place.symlink_to(Path(tempfile.mkdtemp(dir=beside), entry.source.name))
        return place.readlink()

    def _can_overlay(self, entry: Entry, lower: Path) -> bool:
        """In a user namespace, overlayfs cannot write to the files of any other user or group."""
        about = entry.source.lstat()
        own = os.geteuid() == 0 or (about.st_uid, about.st_gid) == (os.geteuid(), os.getegid())
        return own and overlay.can_show(lower)

    def _mirror(
        self, entry: Entry, source: Path, place: Path, budget: Budget, shared: Shared
    ) -> None:
        """Real folders, with copies of the files for as long as the budget lasts."""
        unsafe = self._is_unsafe_to_link(entry)
        if _is_folder(source) and not is_environment(source):
            if entry.files > MOST_FILES and unsafe:
                shared.missing.add(entry.name)
                return
            place.mkdir(exist_ok=True)
            for inner in _entries(source):
                # This loop may meet a million files, so it spares them every other look.
                if budget.lasts or inner.is_symlink() or inner.is_dir() or unsafe:
                    self._mirror(entry, Path(inner), place / inner.name, budget, shared)
                    continue
                with contextlib.suppress(FileExistsError):
                    os.symlink(inner, f"{place}/{inner.name}")
                shared.read_only.add(entry.name)
        elif os.path.lexists(place):
            return
        elif source.is_symlink() and source not in entry.exits:
            place.symlink_to(source.readlink())
        elif _is_plain_file(source) and budget.take(source.stat().st_size):
            shutil.copy2(source, place)
        elif unsafe:
            shared.missing.add(entry.name)
        else:
            place.symlink_to(source)
            if not is_environment(source):
                shared.read_only.add(entry.name)

    def _is_unsafe_to_link(self, entry: Entry) -> bool:
        unguarded = guard.mechanism() == "none"
        return unguarded and not guard.is_within(self._top / entry.name, self._in_place)


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _without(paths: Iterable[Path], ours: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if guard.is_within(path, ours) or _NOT_DATA.fullmatch(path.name):
            continue
        if any(folder.is_relative_to(path) for folder in ours):
            yield from _without(path.iterdir(), ours)
        elif os.path.lexists(path):
            yield path


def _exit(path: Path, top: Path) -> Path | None:
    """Where a link leads, if a copy of it in a copy of `top` would not stay within that copy."""
    if not path.is_symlink() or not path.exists():
        return None
    text = path.readlink()
    by_name = Path(os.path.normpath(path.parent / text))
    leaves = text.is_absolute() or not by_name.is_relative_to(top)
    target = path.resolve()
    return target if leaves and not _is_needed_by_all(target) else None


def _is_needed_by_all(path: Path) -> bool:
    """No program could run with these read-only, and they are nobody's data."""
    needed = Path(tempfile.gettempdir()).resolve(), Path.home()
    return path.is_relative_to("/dev") or any(folder.is_relative_to(path) for folder in needed)


def _entries(folder: Path | os.DirEntry[str]) -> list[os.DirEntry[str]]:
    return list(os.scandir(folder)) if os.access(folder, os.R_OK | os.X_OK) else []


def _walk(folder: Path | os.DirEntry[str]) -> Iterator[os.DirEntry[str]]:
    for entry in _entries(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry)
        else:
            yield entry


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK)
