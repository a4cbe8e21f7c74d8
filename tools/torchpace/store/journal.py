"""Cases that have finished since their result file was last written, one to a line.

Adding a line costs the same however many cases the file has. Every reader merges the lines in, and
the next write of the result file deletes the journal.
"""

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
from torchpace.store.sidecar import CaseRecord, RunSetup


class JournalEntry(Document):
    """One finished case."""

    name: str
    values: tuple[str, ...]
    cell: Cell
    note: CaseRecord
    run: RunSetup
    # Of the benchmark's cases so far, in seconds.
    duration: float

    def enter(self, stored: Stored, params: list[list[str]]) -> None:
        """Put this case into `stored`. `params` are those of its benchmark, if that is new."""
        new_row = Row(params=params, version=self.note.version, cells={})
        row = stored.result.rows.setdefault(self.name, new_row)
        row.cells[self.values] = self.cell
        row.started_at, row.duration = self.note.at, self.duration
        record = self.note.model_copy(update={"run": stored.sidecar.run_number(self.run)})
        stored.sidecar.cases[cases.key(self.name, self.values)] = record


def path(results: Path, place: Path) -> Path:
    return sidecar.path(results, place).with_suffix(".journal")


def append(file: Path, entry: JournalEntry) -> None:
    # The line break comes first, to end a line that a kill has cut short. `json` does the writing,
    # since pydantic would turn the NaN of a skipped case into the null of a failed one.
    files.append(file, "\n" + json.dumps(entry.model_dump(by_alias=True, exclude_none=True)))


def load(file: Path) -> list[JournalEntry]:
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
            entries.append(JournalEntry.model_validate(data))
        except (ValueError, LookupError, TypeError, RecursionError):
            # It was cut short, so its case has no value and is measured again.
            continue
    return entries


def replay(entries: Sequence[JournalEntry], of_commit: Stored) -> Iterator[Stored]:
    """The entries as results to merge into `of_commit`, one for each version of a benchmark."""

    def row_key(entry: JournalEntry) -> tuple[str, str, int]:
        return entry.name, entry.note.version, len(entry.values)

    for _, group in itertools.groupby(sorted(entries, key=row_key), key=row_key):
        of_row = list(group)
        axes = zip(*(entry.values for entry in of_row), strict=True)
        params = [list(dict.fromkeys(axis)) for axis in axes]
        part = of_commit.without_cases()
        # A good value goes in last, so that another run's failure does not hide it.
        for entry in sorted(of_row, key=lambda entry: (entry.note.status == "ok", entry.note.at)):
            entry.enter(part, params)
        yield part
