"""Keeps what a side's cases run, so that the next comparison need not run every case to learn it.

A file holds for one build of the code, one suite and one machine. Within it, a case's entry holds
for as long as the files and variables that the case asked for are what they were.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
from pathlib import Path
from typing import Literal

import pydantic

from torchpace import worker
from torchpace.basics import files
from torchpace.cases import Benchmark
from torchpace.checkout.sides import Side
from torchpace.errors import UsageError
from torchpace.impact.footprint import Footprint, Named
from torchpace.measure.hardware import hardware
from torchpace.measure.traces import UNWATCHED
from torchpace.records import Document
from torchpace.worker.protocol import GPU_VARIABLE

_FILES_KEPT, _MOST_BYTES = 8, 1 << 30
# A larger file is known by its size and its time.
_HASHED_BYTES = 4 << 20
# Beside those that the project reads, these choose a case's path.
_STEERING = ("TORCHPACE_SIZE", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "PYTEST_ADDOPTS")


@dataclasses.dataclass
class CaseRecord:
    footprint: Footprint = Footprint()  # noqa: RUF009 - a tuple, which cannot change
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    status: Literal["passed", "skipped", "failed", "timed out"] = "passed"
    reason: str = ""
    # Whether enough calls were traced to meet the paths that are seldom taken.
    thorough: bool = True
    # Where it was run once: how long it took, and whether torch compiled a graph for it.
    seconds: float = 0.0
    compiles: bool = False
    backward: bool = False


@dataclasses.dataclass
class SuiteRecord:
    # What importing the suite did.
    imports: Footprint = Footprint()  # noqa: RUF009
    # By `Case.key`.
    cases: dict[str, CaseRecord] = dataclasses.field(default_factory=dict)
    # Of a surveyed suite, which need not be imported again: as in an `Inventory`.
    benchmarks: list[Benchmark] | None = None
    errors: dict[str, str] = dataclasses.field(default_factory=dict)


class _Entry(pydantic.BaseModel):
    record: CaseRecord
    # Its footprint's functions, as places in the file's list: cases share most of theirs.
    functions: list[int]
    inputs: str


class _File(Document):
    functions: list[Named]
    imports: _Entry
    cases: dict[str, _Entry]
    benchmarks: list[Benchmark] | None
    errors: dict[str, str]


class RecordCache:
    def __init__(self, side: Side) -> None:
        self._side, self._stamp = side, functools.cache(self._stamp_now)
        self._inputs = functools.cache(self._inputs_now)
        suite = side.suite
        sources = (*Path(worker.__file__).parent.rglob("*.py"), *suite.files())
        key = (
            side.contents.exact_digest,
            sorted(side.origins.items()),
            str(hardware()),
            (suite.kind, suite.settings(), side.timeout),
            [side.variables.get(name) for name in (*_STEERING, GPU_VARIABLE)],
            sorted(side.own_variables.items()),
            sorted((path.name, _contents(path, dated=False)) for path in sources),
        )
        self._path = side.records / f"{_digest(key)}.json"

    def load(self) -> SuiteRecord:
        """What still holds. A file that is missing, damaged or of another form holds nothing."""
        try:
            file = files.load(self._path, _File, _MOST_BYTES)
            self._path.touch()
            imports = self._unpack(file.imports, file.functions)
            cases = {key: self._unpack(entry, file.functions) for key, entry in file.cases.items()}
        except (UsageError, OSError, IndexError):
            return SuiteRecord()
        if imports is None:
            return SuiteRecord()
        valid = {key: record for key, record in cases.items() if record}
        return SuiteRecord(imports.footprint, valid, file.benchmarks, file.errors)

    def _unpack(self, entry: _Entry, functions: list[Named]) -> CaseRecord | None:
        record, own = entry.record, frozenset(functions[number] for number in entry.functions)
        record.footprint = record.footprint._replace(functions=own)
        return record if entry.inputs == self._inputs(record.footprint) else None

    def save(self, suite: SuiteRecord) -> None:
        """A record that cannot be kept costs only time, so no error of the disk is raised."""
        numbers: dict[Named, int] = {}

        def pack(record: CaseRecord) -> _Entry:
            footprint = record.footprint
            bare = dataclasses.replace(record, footprint=footprint._replace(functions=frozenset()))
            functions = [numbers.setdefault(named, len(numbers)) for named in footprint.functions]
            return _Entry(record=bare, functions=functions, inputs=self._inputs(footprint))

        if UNWATCHED in suite.imports.read:
            return
        watched = {k: r for k, r in suite.cases.items() if UNWATCHED not in r.footprint.read}
        file = _File(
            imports=pack(CaseRecord(suite.imports)),
            cases={key: pack(record) for key, record in watched.items()},
            functions=list(numbers),
            benchmarks=suite.benchmarks,
            errors=suite.errors,
        )
        with contextlib.suppress(OSError):
            files.write(self._path, file.to_json(None))
            for old in sorted(self._path.parent.glob("*.json"), key=os.path.getmtime)[
                :-_FILES_KEPT
            ]:
                old.unlink(missing_ok=True)

    def _inputs_now(self, footprint: Footprint) -> str:
        """A digest of all that it used beside the installed files and the suite's."""
        names = footprint.files - self._side.contents.files.keys()
        top = self._side.repository.path
        outside = [_contents(top / name) for name in sorted(footprint.outside)]
        return _digest([[(name, self._stamp(name)) for name in sorted(names)], outside])

    def _stamp_now(self, name: str) -> object:
        """The name is one of `Trace.read`."""
        if name.startswith("$"):
            return self._side.variables.get(name[1:])
        contents = self._side.contents
        asked = name.startswith("?")
        place = name[1:] if asked else os.path.relpath(contents.root / name, contents.checkout)
        # What the commit lacks may be among the working tree's ignored files.
        paths = [contents.checkout / place, self._side.repository.path / place]
        if not asked:
            return _contents(paths[0]) or _contents(paths[1])
        if not name.endswith("/"):
            return any(map(os.path.exists, paths))
        listed = (os.listdir(path) for path in paths if os.access(path, os.R_OK) and path.is_dir())
        return _digest(sorted(set().union(*listed) - {"__pycache__"}))


def _contents(path: Path, dated: bool = True) -> str | None:
    with contextlib.suppress(OSError):
        if path.is_file() and (about := path.stat()).st_size > _HASHED_BYTES:
            return f"{about.st_size} {about.st_mtime_ns if dated else ''}"
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
