"""Our record beside each of asv's result files: what asv's format has no place for."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pydantic

from torchpace import cases
from torchpace.asvlib.results import NewerFormat
from torchpace.basics import files
from torchpace.errors import UsageError
from torchpace.records import Document, Hardware, Interval, Record

# asv reads every .json file under its results folder as a result, hence the other ending.
FOLDER, SUFFIX = "_torchpace", ".record"


class RunSetup(Record):
    """What a run measured on, and with."""

    hardware: Hardware
    packages: dict[str, str] = {}
    # For a release: git's hash of the project's files that ran on it.
    tree: str | None = None
    # Equal for runs that installed the same code, data and packages.
    fingerprint: str | None = None
    # Equal for runs whose benchmark files were equivalent.
    suite: str | None = None


class CaseRecord(Record):
    """How a case ended."""

    status: Literal["ok", "skipped", "failed"]
    version: str
    # Its index in `Sidecar.runs`.
    run: int
    # In milliseconds, as asv's `started_at`.
    at: int = 0
    reason: str | None = None
    facts: dict[str, Any] | None = None
    # The commit at which the value was measured, if not this one.
    carried_from: str | None = None


class Anchored(Record):
    """A case's time at this commit over its time at an anchor, measured in pairs."""

    ratio: float
    interval: Interval
    version: str
    measured_at: float


class Builds(Record):
    """How many runs in a row have met a failed build, and when the last run ended."""

    failures: int
    at: int


class Sidecar(Document):
    commit: str
    # A release's pin, where the results are of a release.
    release: str | None = None
    # Whether a whole run, or every shard of one, came to its end.
    finished: bool = False
    # The `-b` selections whose runs came to their end.
    selections: list[str] = []
    # The shards that came to their end: of whole runs, and of each `-b` selection.
    shards: list[str] = []
    selection_shards: dict[str, list[str]] = {}
    # By the run's selection and shard. Absent until a build fails.
    builds: dict[str, Builds] | None = None
    # Digests of the code, the suite's files and the benchmarks that importing them gave.
    discoveries: list[str] = []
    runs: list[RunSetup] = []
    cases: dict[str, CaseRecord] = {}
    # By the anchor's commit, then by case.
    anchors: dict[str, dict[str, Anchored]] = {}
    # Values that a new version of their benchmark has replaced.
    superseded: list[dict[str, Any]] = []

    @pydantic.model_validator(mode="after")
    def _has_its_runs(self) -> "Sidecar":
        if any(not 0 <= record.run < len(self.runs) for record in self.cases.values()):
            raise ValueError("a case names a run that is not there")
        return self

    def has_finished(self, selection: str) -> bool:
        return self.finished or selection in self.selections

    def finish(self, selection: str, shards: Sequence[str] = ()) -> None:
        """Note the end of a run or of these of its shards. The selection "" is the whole suite."""
        if shards:
            done = self.selection_shards.setdefault(selection, []) if selection else self.shards
            done[:] = sorted({*done, *shards})
            # Runs may have been split in different ways. Any one complete split is enough.
            counts = collections.Counter(cases.Shard.parse(shard).total for shard in done)
            if all(count < total for total, count in counts.items()):
                return
        if selection:
            self.selections = sorted({*self.selections, selection})
        else:
            self.finished = True

    def shards_by_selection(self) -> dict[str, list[str]]:
        everything = {"": self.shards, **self.selection_shards}
        return {selection: shards for selection, shards in everything.items() if shards}

    def missing_shards(self) -> set[str]:
        return {
            shard
            for selection, present in self.shards_by_selection().items()
            if not self.has_finished(selection)
            for shard in cases.missing_shards(present)
        }

    def run_number(self, run: RunSetup) -> int:
        """Its index in `runs`, to which it is added if it is new."""
        if run not in self.runs:
            self.runs.append(run)
        return self.runs.index(run)

    def to_json(self, indent: int | None = None) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True, indent=indent) + "\n"


class _AnySchema(Record):
    """Reads any JSON object, to learn its schema."""


def path(results: Path, place: Path) -> Path:
    return results / FOLDER / place.with_suffix(SUFFIX)


def load(file: Path) -> Sidecar:
    try:
        return files.load(file, Sidecar)
    except UsageError:
        schema = (files.load(file, _AnySchema).model_extra or {}).get("schema")
        if isinstance(schema, int) and schema > 1:
            raise NewerFormat(f"{file} has schema {schema}. Upgrade torchpace to read it") from None
        raise
