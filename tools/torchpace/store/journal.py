"""Cases that have finished since their result file was last written, one to a line.

Adding a line costs the same however many cases the file has. Every reader folds the lines in, and
the next write of the file ends the journal.
"""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchpace import cases
from torchpace.asvlib.results import Cell, NewerFormat, Row
from torchpace.basics import files
from torchpace.records import Document
from torchpace.store import sidecar
from torchpace.store.merging import Stored
from torchpace.store.sidecar import CaseRecord, Run, Sidecar


class Entry(Document):
    """One finished case."""

    name: str
    values: tuple[str, ...]
    cell: Cell
    note: CaseRecord
    run: Run
    # Of the benchmark's cases so far, in seconds.
    duration: float

    def enter(self, stored: Stored, params: list[list[str]]) -> None:
        row = stored.result.rows.setdefault(self.name, Row(params, self.note.version, {}))
        row.cells[self.values] = self.cell
        row.started_at, row.duration = self.note.at, self.duration
        note = self.note.model_copy(update={"run": stored.sidecar.run_number(self.run)})
        stored.sidecar.cases[cases.key(self.name, self.values)] = note


def path(results: Path, place: Path) -> Path:
    return sidecar.path(results, place).with_suffix(".journal")


def append(file: Path, entry: Entry) -> None:
    # The line break comes first, to end a line that a kill has cut short. json keeps a NaN.
    files.append(file, "\n" + json.dumps(entry.model_dump(by_alias=True, exclude_none=True)))


def load(file: Path) -> list[Entry]:
    try:
        lines = file.read_bytes().splitlines()
    except FileNotFoundError:
        return []
    entries = []
    for line in lines:
        try:
            data = json.loads(line)
            if data["schema"] > 1:
                raise NewerFormat(
                    f"{file} has schema {data['schema']}. Upgrade torchpace to read it"
                )
            entries.append(Entry.model_validate(data))
        except (ValueError, LookupError, TypeError, RecursionError):
            # It was cut short, so its case has no value and is measured again.
            continue
    return entries


def replay(entries: Sequence[Entry], like: Stored) -> Iterator[Stored]:
    """The entries as results of the same commit as `like`, a version of a benchmark at a time."""

    def row(entry: Entry) -> tuple[str, str, int]:
        return entry.name, entry.note.version, len(entry.values)

    for _, found in itertools.groupby(sorted(entries, key=row), key=row):
        members = list(found)
        axes = zip(*(entry.values for entry in members), strict=True)
        params = [list(dict.fromkeys(axis)) for axis in axes]
        part = Stored(
            dataclasses.replace(like.result, rows={}), Sidecar(commit=like.sidecar.commit)
        )
        # A good value goes in last, so that another run's failure does not hide it.
        for entry in sorted(members, key=lambda entry: (entry.note.status == "ok", entry.note.at)):
            entry.enter(part, params)
        yield part
