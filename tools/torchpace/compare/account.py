"""Turns what a paired test has measured so far into its result: verdicts, reasons and work."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from torchpace.basics import units
from torchpace.basics.progress import Step
from torchpace.compare import counters, reach, work
from torchpace.compare.effort import Effort
from torchpace.compare.matching import Matching, remarks
from torchpace.compare.options import Options
from torchpace.compare.scouting import Scout
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement
from torchpace.reasons import flames, profiling, why
from torchpace.reasons.clues import of_memory
from torchpace.reasons.edits import Edit
from torchpace.records import CaseVerdict, Comparison, WorkChange
from torchpace.records.profiles import Profile

_NOTHING = "nothing in the operators, allocations, Python calls or packages explains this"
_WHY_LINES, _FUNCTIONS_NAMED, _FLAMES = 3, 5, 10


class Judged(NamedTuple):
    # What was measured, and what the verdict is of: the same, or one of its counters.
    whole: Measurement
    part: Measurement
    row: CaseVerdict

    @property
    def wants_reason(self) -> bool:
        return self.row.changed or self.row.gross


@dataclasses.dataclass
class Account:
    options: Options
    launcher: Launcher
    matching: Matching
    measurements: Sequence[Measurement]
    change: reach.Change
    effort: Effort
    # None where the test keeps no record of work.
    scout: Scout | None
    _unprofiled: dict[Measurement, str] = dataclasses.field(default_factory=dict)

    def judged(self) -> list[Judged]:
        return [
            Judged(whole, part, self.effort.verdict(whole, part))
            for whole in self.measurements
            for part in self.matching.judged(whole)
        ]

    def explain(self, step: Step, stage: str) -> None:
        """The record has the profiles of a timed case that ran the change. Others are run again."""
        changed = {one.whole: one.row for one in self.judged() if one.wants_reason}
        lacking = [whole for whole in changed if len(whole.profiles) < 2]
        for done, whole in enumerate(lacking):
            step(f"{stage}explaining", done, len(lacking), changed[whole].label)
            found = profiling.attempt(self.launcher, whole.side_cases)
            if isinstance(found, str):
                self._unprofiled[whole] = found
            else:
                whole.profiles = dict(zip(whole.side_cases, found, strict=True))

    def result(self) -> Comparison:
        matching, judged = self.matching, self.judged()
        for one in judged:
            one.row.reach = self.scout.causes.get(one.whole) if self.scout else None
            if self.options.explain and one.wants_reason:
                one.row.why = self._why(one)
        if self.options.explain:
            _draw(judged)
        rows, size = [one.row for one in judged], self.launcher.sides[1].variables["TORCHPACE_SIZE"]
        changes = {
            one: work.rows(one, next((e.place for e in self._edits(one) if e.function), None))
            for one in self.measurements
            if self.effort.bases.get(one) != "identical" and not one.stopped
        }
        for whole, found in changes.items():
            rows += (self._leak(whole, row) for row in found if row.leak)
        result = self.options.result(matching.base.build, matching.head.build, size, rows)
        result.rule, result.suite_cases = self.effort.rule, len(matching.cases)
        result.notes = [*self.launcher.notes, *remarks(self.measurements), *_huge_floors(rows)]
        result.notes += filter(None, map(_start_up, rows))
        result.work = [row for found in changes.values() for row in found]
        result.not_benchmarked = self._not_benchmarked(judged)
        result.phases = dict(self.launcher.phases)
        return result

    def _footprints(self, measurement: Measurement) -> Sequence[reach.Footprint]:
        return self.scout.footprints.get(measurement, ()) if self.scout else ()

    def _edits(self, measurement: Measurement) -> list[Edit]:
        """Those that reach a case, by their paths in the repository."""
        source = self.launcher.sides[1].contents.source
        found = self.change.edits_under(self._footprints(measurement))
        return [dataclasses.replace(edit, path=source(edit.path)) for edit in found]

    def _leak(self, whole: Measurement, row: WorkChange) -> CaseVerdict:
        found = counters.leak(whole.side_cases[1].case, row)
        if profiles := _profiles(whole):
            found.why += of_memory.kept(profiles[0], profiles[1], self._edits(whole))
        return found

    def _why(self, one: Judged) -> list[str]:
        whole = one.whole
        packages = why.packages(self.matching.base.build, self.matching.head.build)
        if profiles := _profiles(whole):
            quantity = why.quantity(one.part.side_cases[1].case)
            found = why.lines(profiles[0], profiles[1], packages, quantity, self._edits(whole))
        else:
            problem = self._unprofiled.get(whole, "time ran out")
            found = [*why.package_line(packages), f"could not be profiled: {problem}"]
        lines = [*one.row.why, *found]
        if names := self.change.on_head(self.change.run_by(self._footprints(whole))):
            ran = f"changed functions that it ran: {units.some(names, _FUNCTIONS_NAMED)}"
            lines = [*lines[: _WHY_LINES - 1], ran]
        return lines[:_WHY_LINES] or [_NOTHING]

    def _not_benchmarked(self, judged: Sequence[Judged]) -> list[str]:
        """The changed functions that no case runs. Nothing is said unless every case is known."""
        scout, change = self.scout, self.change
        chosen = {one.side_cases[1].case for one in self.measurements}
        # The other shards say what their own cases run.
        whole = self.options.selection.words or not self.options.shard
        rest = [case for case in self.matching.cases if whole and case not in chosen]
        if not scout or any(case.key not in scout.known for case in rest):
            return []
        if any(one.running and one not in scout.footprints for one in self.measurements):
            return []
        # A case that changed out of the trace's sight has probably run the rest.
        if any(f.escaped for one in judged if one.row.changed for f in self._footprints(one.whole)):
            return []
        seen = [one for pair in scout.footprints.values() for one in pair]
        seen += (*scout.imports, *(scout.known[case.key].footprint for case in rest))
        # Another process may have run any function of a file that it opened.
        opened = {file for one in seen if one.escaped for file in one.read}
        ran = change.on_head(change.run_by(seen))
        unseen = change.on_head(one for one in change.functions if one[0] not in opened)
        return [name for name in unseen if name not in ran]


def _profiles(measurement: Measurement) -> list[Profile]:
    """The base's and the head's, or none."""
    found = [measurement.profiles.get(one) for one in measurement.side_cases]
    return list(filter(None, found)) if all(found) else []


def _draw(judged: Sequence[Judged]) -> None:
    """Give flame graphs to the timed cases that changed most, the slower ones first."""
    timed = [one for one in judged if one.wants_reason and one.row.metric == "time"]
    timed.sort(key=lambda one: (not one.row.worse, -abs(math.log(one.row.ratio or 1))))
    for one in timed[:_FLAMES]:
        one.row.flame = flames.boxes(_profiles(one.whole), flames.IN_A_REPORT)


def _start_up(row: CaseVerdict) -> str | None:
    if not (row.start_up and row.base and row.head):
        return None
    rest = max(0, row.base - row.start_up[0]), max(0, row.head - row.start_up[1])
    start, other = (
        " → ".join(units.quantity(one, "seconds") for one in pair) for pair in (row.start_up, rest)
    )
    return f"{row.params['command']}: start-up and imports take {start}, and the rest {other}."


def _huge_floors(found: Sequence[CaseVerdict]) -> list[str]:
    """`--floor 10` is 10%, but a benchmark's and asv's thresholds are fractions."""
    floors = {row.name: row.floor for row in found if row.floor and row.floor >= 1}
    return [
        f"{name} has a regression threshold of {floor:g}, which lets a change of {floor:,.0%} pass."
        f" For {floor:g}%, write {floor / 100:g}."
        for name, floor in list(floors.items())[:5]
    ]
