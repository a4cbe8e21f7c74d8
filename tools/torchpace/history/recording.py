"""Turns what one run measures at one commit into stored results, as it goes."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torchpace.asvlib import results
from torchpace.asvlib.environments import Environment
from torchpace.asvlib.results import ResultFile, Row
from torchpace.cases import Case, Shard
from torchpace.checkout.ranges import Revision
from torchpace.history.merging import Stored
from torchpace.history.notes import Anchored, CaseNote, Notes, Run
from torchpace.history.store import Store
from torchpace.measure.hardware import hardware
from torchpace.measure.single import Outcome


class Shelf:
    """The part of a store that holds one machine's results in one environment."""

    def __init__(
        self, store: Store, machine: str, environment: Environment, bench: Sequence[str]
    ) -> None:
        self.selection = "|".join(sorted(bench))
        self.store, self.machine, self.environment = store, machine, environment

    def _path(self, commit: str) -> Path:
        return self.store.folder / results.place(self.machine, commit, self.environment.name)

    def has(self, commit: str) -> bool:
        return self._path(commit).exists()

    def read(self, commit: str) -> Stored | None:
        return self.store.read(self._path(commit))

    def finished(self, commit: str) -> bool:
        stored = self.read(commit)
        return bool(stored and (stored.notes.finished or self.selection in stored.notes.selections))

    def __iter__(self) -> Iterator[Stored]:
        found = filter(None, map(self.store.read, self.store.paths(self.machine)))
        return (stored for stored in found if stored.result.env_name == self.environment.name)


class Recording:
    def __init__(self, shelf: Shelf, revision: Revision) -> None:
        self._shelf = shelf
        environment, commit = shelf.environment, revision.commit
        machine = results.registered_machine(shelf.machine)
        self._unsaved = Stored(
            ResultFile(
                commit_hash=commit.hash,
                env_name=environment.name,
                date=commit.date,
                params={**machine, "python": environment.python, **environment.requirements},
                python=environment.python,
                requirements=environment.requirements,
                env_vars=environment.matrix_variables,
            ),
            Notes(commit=commit.hash, release=revision.target.pin),
        )
        self._durations: dict[str, float] = {}
        self.run = Run(hardware=hardware())

    def stored(self) -> Stored:
        """What the store has for this commit."""
        return self._shelf.read(self._unsaved.notes.commit) or self._unsaved

    def add(self, case: Case, outcome: Outcome) -> None:
        cell: results.Cell = {"result": math.nan if outcome.status == "skipped" else outcome.value}
        if outcome.samples and outcome.number:
            cell = results.timed_cell(outcome.samples, outcome.number)
        new = Row(case.benchmark["params"], case.version, {})
        row = self._unsaved.result.rows.setdefault(case.name, new)
        row.cells[case.values] = cell
        row.started_at = round(time.time() * 1000)
        self._durations[case.name] = self._durations.get(case.name, 0) + outcome.seconds
        row.duration = round(self._durations[case.name], 3)
        notes = self._unsaved.notes
        notes.cases[case.key] = CaseNote(
            status=outcome.status,
            version=case.version,
            run=notes.run_number(self.run),
            at=row.started_at,
            reason=outcome.reason,
            facts=outcome.facts or None,
        )
        # Skips and failed builds take no time to repeat, so they wait for the next save.
        if outcome.seconds:
            self.save()

    def anchor(self, anchor: str, ratios: Mapping[str, Anchored]) -> None:
        self._unsaved.notes.anchors[anchor] = dict(ratios)
        self.save()

    def finish(self, shard: Shard | None) -> None:
        notes = self._unsaved.notes
        if shard:
            notes.shards = [str(shard)]
        elif self._shelf.selection:
            notes.selections = [self._shelf.selection]
        else:
            notes.finished = True
        self.save()

    def save(self) -> None:
        self._shelf.store.save(self._unsaved)
        self._unsaved.result.rows.clear()
        self._unsaved.notes.cases.clear()
        self._unsaved.notes.anchors.clear()
