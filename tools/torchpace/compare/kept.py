"""Keeps a side's record of work, so that the next comparison need not run every case to learn it.

A file holds for one build of the code, one suite and one machine. Within it, a case's entry holds
for as long as the files and variables that the case read are what they were.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import pydantic

from torchpace import worker
from torchpace.basics import files
from torchpace.checkout.sides import Side
from torchpace.compare.reach import Footprint
from torchpace.errors import UsageError
from torchpace.measure.hardware import hardware
from torchpace.measure.traces import UNWATCHED
from torchpace.records import Document

_FILES_KEPT, _MOST_BYTES = 8, 1 << 30
# A larger file is known by its size and its time.
_HASHED_BYTES = 4 << 20
# Beside those that the project reads, these choose a case's path.
_STEERING = (
    "TORCHPACE_SIZE",
    "TORCHPACE_PYTEST",
    "TORCHPACE_COMMANDS",
    "OMP_NUM_THREADS",
    "CUDA_VISIBLE_DEVICES",
)


class Entry(pydantic.BaseModel):
    """One case's record."""

    footprint: Footprint = Footprint()
    counts: dict[str, int] = {}
    # Why it skips, if it does.
    skipped: str | None = None
    # Whether enough calls were traced to meet the paths that are seldom taken.
    whole: bool = True
    # Of an ordinary test: its label, its module, and the seconds that it took.
    label: str = ""
    module: str = ""
    seconds: float = 0.0


class _Packed(Entry):
    # Places in the file's `functions`, since cases share most of theirs.
    functions: list[int]
    inputs: str


class _File(Document):
    functions: list[tuple[str, str]] = []
    cases: dict[str, _Packed] = {}


class Kept:
    """`imports` is the footprint of importing the suite on that side."""

    def __init__(self, side: Side, imports: Footprint) -> None:
        self._side, self._stamp = side, functools.cache(self._stamp_now)
        ours = Path(worker.__file__).parent.glob("*.py")
        suite = [side.suite, *side.suite.rglob("*")]
        suite += (side.suite_top / name for name in side.suite_places[1:])
        key = (
            side.contents.exact_digest,
            sorted(side.origins.items()),
            str(hardware()),
            [side.variables.get(name) for name in _STEERING],
            sorted(side.own_variables.items()),
            sorted((p.name, _stamp(p, dated=False)) for p in (*ours, *suite) if _counts(p)),
            self._inputs(imports),
        )
        self._path = side.records / f"{_digest(key)}.json"

    def load(self) -> dict[str, Entry]:
        """By `Case.key`. A file that is missing, damaged or of another schema holds nothing."""
        try:
            found = files.load(self._path, _File, _MOST_BYTES)
            self._path.touch()
            for one in found.cases.values():
                functions = frozenset(found.functions[number] for number in one.functions)
                one.footprint = one.footprint._replace(functions=functions)
        except (UsageError, OSError, IndexError):
            return {}
        return {
            k: one for k, one in found.cases.items() if one.inputs == self._inputs(one.footprint)
        }

    def save(self, entries: Mapping[str, Entry]) -> None:
        numbers: dict[tuple[str, str], int] = {}
        packed = {
            key: _Packed(
                **one.model_dump(include=Entry.model_fields.keys() - {"footprint"}),
                footprint=one.footprint._replace(functions=frozenset()),
                functions=[numbers.setdefault(f, len(numbers)) for f in one.footprint.functions],
                inputs=self._inputs(one.footprint),
            )
            for key, one in entries.items()
            if UNWATCHED not in one.footprint.read
        }
        files.write(self._path, _File(functions=list(numbers), cases=packed).to_json(None))
        for old in sorted(self._path.parent.glob("*.json"), key=os.path.getmtime)[:-_FILES_KEPT]:
            old.unlink(missing_ok=True)

    def _inputs(self, footprint: Footprint) -> str:
        """A digest of all that it used beside the installed files and the suite's."""
        names = (name for name in footprint.files if name not in self._side.contents.files)
        found = sorted({(name, self._stamp(name)) for name in names if self._stamp(name)})
        top = self._side.repository.path
        return _digest([*found, *(_stamp(top / name) for name in sorted(footprint.outside))])

    def _stamp_now(self, name: str) -> str | None:
        if name.startswith("$"):
            return self._side.variables.get(name[1:])
        contents = self._side.contents
        place = os.path.relpath(contents.root / name, contents.checkout)
        # What the commit lacks is among the working tree's ignored files.
        return _stamp(contents.checkout / place) or _stamp(self._side.repository.path / place)


def _counts(path: Path) -> bool:
    return path.is_file() and "__pycache__" not in path.parts


def _stamp(path: Path, dated: bool = True) -> str | None:
    with contextlib.suppress(OSError):
        if path.is_file() and (about := path.stat()).st_size > _HASHED_BYTES:
            return f"{about.st_size} {about.st_mtime_ns * dated}"
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
