"""Turns what one run measures at one commit into stored results, as it goes."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torchpace.asvlib import results
from torchpace.asvlib.environments import Environment
from torchpace.asvlib.results import ResultFile
from torchpace.cases import Case, Shard
from torchpace.checkout.ranges import Revision
from torchpace.measure.hardware import hardware
from torchpace.measure.single import Outcome
from torchpace.store.journal import JournalEntry
from torchpace.store.merging import Stored
from torchpace.store.sidecar import Anchored, Builds, CaseRecord, RunSetup, Sidecar
from torchpace.store.store import Store

# A build can fail for the network's sake, so NEW gives a commit this many runs.
BUILD_TRIES = 3
# Cases go to the journal until this many times the cost of writing the whole file has passed.
_WORK_PER_SAVE = 30


class StoreView:
    """The part of a store that holds one machine's results in one environment."""

    def __init__(
        self,
        store: Store,
        machine: str,
        environment: Environment,
        bench: Sequence[str],
        shard: Shard | None = None,
    ) -> None:
        self.selection, self.shard = "|".join(sorted(bench)), shard
        # The part of the suite that this run is for.
        self.part = f"{shard or '1/1'} {self.selection}".strip()
        self.store, self.machine, self.environment = store, machine, environment

    def _path(self, commit: str) -> Path:
        return self.store.folder / results.place(self.machine, commit, self.environment.name)

    def has(self, commit: str) -> bool:
        return self._path(commit).exists()

    def read(self, commit: str) -> Stored | None:
        return self.store.read(self._path(commit))

    def finished(self, commit: str) -> bool:
        stored = self.read(commit)
        return bool(stored and stored.sidecar.has_finished(self.selection))

    def unbuilt(self) -> set[str]:
        """The commits at which a build failed, and that are worth another try."""
        commits = set()
        for stored in self.mentioning('"builds"'):
            builds = stored.sidecar.builds or {}
            if own := builds.get(self.part):
                due = 0 < own.failures < BUILD_TRIES
            else:
                due = any(other.failures for other in builds.values())
            if due:
                commits.add(stored.sidecar.commit)
        return commits

    def mentioning(self, word: str) -> Iterator[Stored]:
        everywhere = self.store.mentioning(self.machine, word)
        return (stored for stored in everywhere if stored.result.env_name == self.environment.name)

    def __iter__(self) -> Iterator[Stored]:
        everywhere = filter(None, map(self.store.read, self.store.paths(self.machine)))
        return (stored for stored in everywhere if stored.result.env_name == self.environment.name)


class Recording:
    def __init__(self, view: StoreView, revision: Revision) -> None:
        self._view = view
        environment, commit = view.environment, revision.commit
        machine = results.registered_machine(view.machine)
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
            Sidecar(commit=commit.hash, release=revision.target.pin),
        )
        self._durations: dict[str, float] = {}
        self._save_after = -math.inf
        self.run = RunSetup(hardware=hardware())

    def stored(self) -> Stored:
        """What the store has for this commit."""
        return self._view.read(self._unsaved.sidecar.commit) or self._unsaved

    def add(self, case: Case, outcome: Outcome) -> None:
        cell: results.Cell = {"result": math.nan if outcome.status == "skipped" else outcome.value}
        if outcome.samples and outcome.number:
            cell = results.timed_cell(outcome.samples, outcome.number)
        self._durations[case.name] = self._durations.get(case.name, 0) + outcome.seconds
        note = CaseRecord(
            status=outcome.status,
            version=case.version,
            run=0,
            reason=outcome.reason,
            facts=outcome.facts or None,
        )
        self._enter(case, cell, note, self.run)

    def carry(self, case: Case, twin: Stored) -> None:
        """Take the case's value from a commit that installs the same code."""
        note = twin.sidecar.cases[case.key]
        carried = note.model_copy(update={"carried_from": note.carried_from or twin.sidecar.commit})
        cell = twin.result.rows[case.name].cells[case.values]
        self._enter(case, cell, carried, twin.sidecar.runs[note.run])

    def _enter(self, case: Case, cell: results.Cell, note: CaseRecord, run: RunSetup) -> None:
        entry = JournalEntry(
            name=case.name,
            values=case.values,
            cell=cell,
            note=note.model_copy(update={"at": _now()}),
            run=run,
            duration=round(self._durations.get(case.name, 0), 3),
        )
        entry.enter(self._unsaved, case.benchmark["params"])
        if time.monotonic() > self._save_after:
            self.save()
        else:
            self._view.store.append(self._unsaved.result.place, entry)

    def anchor(self, anchor: str, ratios: Mapping[str, Anchored]) -> None:
        self._unsaved.sidecar.anchors[anchor] = dict(ratios)
        self.save()

    def discovered(self, digest: str) -> None:
        self._unsaved.sidecar.discoveries = [digest]

    def finish(self, built: bool) -> None:
        """The run has come to its end at this commit. `built` is whether every build worked."""
        view, sidecar = self._view, self._unsaved.sidecar
        earlier = self.stored().sidecar.builds or {}
        if earlier or not built:
            failures = earlier[view.part].failures if view.part in earlier else 0
            sidecar.builds = {view.part: Builds(failures=0 if built else failures + 1, at=_now())}
        sidecar.finish(view.selection, [str(view.shard)] if view.shard else [])

    def save(self) -> None:
        start = time.monotonic()
        self._view.store.save(self._unsaved)
        self._unsaved.result.rows.clear()
        self._unsaved.sidecar.cases.clear()
        self._unsaved.sidecar.anchors.clear()
        self._save_after = start + _WORK_PER_SAVE * (time.monotonic() - start)


def _now() -> int:
    return round(time.time() * 1000)
