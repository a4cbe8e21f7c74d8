"""Our record beside each of asv's result files: what asv's format has no place for."""

from pathlib import Path
from typing import Any, Literal

from torchpace import files
from torchpace.asvlib.results import NewerFormat
from torchpace.errors import UsageError
from torchpace.records import Document, Hardware, Interval, Record

# asv reads every .json file under its results folder as a result, hence the other ending.
FOLDER, SUFFIX = "_torchpace", ".record"


class Run(Record):
    hardware: Hardware
    packages: dict[str, str] = {}
    # For a release: git's hash of the project's files that ran on it.
    tree: str | None = None


class CaseNote(Record):
    status: Literal["ok", "skipped", "failed"]
    version: str
    # Its place in `Notes.runs`.
    run: int
    # In milliseconds, as asv's `started_at`.
    at: int = 0
    reason: str | None = None
    facts: dict[str, Any] | None = None


class Anchored(Record):
    """A case's time at this commit over its time at an anchor, measured in pairs."""

    ratio: float
    interval: Interval
    version: str
    measured_at: float


class Notes(Document):
    commit: str
    # A release's pin, where the results are of a release.
    release: str | None = None
    # Whether a whole run, or every shard of one, came to its end.
    finished: bool = False
    # The `-b` selections whose runs came to their end.
    selections: list[str] = []
    shards: list[str] = []
    runs: list[Run] = []
    cases: dict[str, CaseNote] = {}
    # By the anchor's commit, then by case.
    anchors: dict[str, dict[str, Anchored]] = {}
    # Values that a new version of their benchmark has replaced.
    superseded: list[dict[str, Any]] = []

    def run_number(self, run: Run) -> int:
        if run not in self.runs:
            self.runs.append(run)
        return self.runs.index(run)

    def to_json(self, indent: int | None = None) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True, indent=indent) + "\n"


class _AnySchema(Record):
    pass


def path(results: Path, place: Path) -> Path:
    return results / FOLDER / place.with_suffix(SUFFIX)


def load(file: Path) -> Notes:
    try:
        return files.load(file, Notes)
    except UsageError:
        schema = (files.load(file, _AnySchema).model_extra or {}).get("schema")
        if isinstance(schema, int) and schema > 1:
            raise NewerFormat(f"{file} has schema {schema}. Upgrade torchpace to read it") from None
        raise
