"""Turns what has been measured of a suite so far into verdicts, reasons and rows of work."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchpace.basics import units
from torchpace.basics.progress import Step
from torchpace.compare import forecasts, grown, parts, verdict, work
from torchpace.compare.counters import FORECASTS
from torchpace.compare.scheduler import Scheduler
from torchpace.compare.triage import Triage
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement
from torchpace.measure.orders import GROWTH
from torchpace.reasons import edits, flames, profiling, why
from torchpace.reasons.clues import of_growth, of_memory
from torchpace.reasons.edits import Edit
from torchpace.records import Build, CaseVerdict, Comparison, EditVerdict, WorkChange
from torchpace.records.profiles import Profile
from torchpace.worker.protocol import AT_IMPORT, FIRST_CALL, PROJECT_CLOCK, START_UP

_NOTHING = "nothing in the operators, allocations, Python calls or packages explains this"
_WHY_LINES, _FUNCTIONS_NAMED, _FLAMES = 3, 5, 10


class Judged(NamedTuple):
    # What was measured, and what the verdict is of: the same, or one of its parts.
    whole: Measurement
    part: Measurement
    row: CaseVerdict

    @property
    def wants_reason(self) -> bool:
        return self.row.changed or self.row.gross

    @property
    def wants_profile(self) -> bool:
        return self.wants_reason and not (_is_at_import(self.row) or verdict.hangs(self.whole))


class Results:
    def __init__(self, triage: Triage, scheduler: Scheduler) -> None:
        self._triage, self._scheduler = triage, scheduler
        self._change, self._options = triage.change, triage.options
        self._unprofiled: dict[Measurement, str] = {}

    def judged(self) -> list[Judged]:
        """Every verdict that is worth a row."""
        rows = [judged for whole in self._triage.measurements for judged in self._rows_of(whole)]
        rows = list(self._in_the_light_of_size(rows))
        # Every test of a module has the same import.
        by_size = sorted(rows, key=lambda judged: (judged.row.worse, judged.row.ratio or 1))
        imports = {judged.row.clock: judged for judged in by_size if _is_at_import(judged.row)}
        return [j for j in rows if not _is_at_import(j.row) or imports[j.row.clock] is j]

    def _in_the_light_of_size(self, rows: Sequence[Judged]) -> Iterator[Judged]:
        """A test's rows give way to those of the grown calls that run the same edited lines."""
        for judged in rows:
            row, calls = judged.row, self._triage.at_size(judged.whole)
            at_size = [other for other in rows if other.whole in calls]
            if not at_size or _is_at_import(row) or verdict.hangs(judged.whole):
                yield judged
            elif not _is_of_speed(row):
                if not any(other.row.worse for other in at_size):
                    yield judged
            elif (
                row.verdict != "inconclusive"
                or (row.ratio or 1) >= grown.FAR_SLOWER
                or (row.suspect and self._change.edits_outside_functions)
            ):
                if _is_worse(row) and (cause := self._excuse(row, at_size)):
                    row.excused, row.suspect = cause, False
                yield judged

    def _excuse(self, row: CaseVerdict, at_size: Sequence[Judged]) -> str | None:
        """A function's clock answers only to the calls that run that function."""
        triage, function = self._triage, self._triage.clocks.get(row.clock or "")
        speeds = [
            call.row
            for call in at_size
            if _is_of_speed(call.row)
            if not function or function in self._change.run_by(triage.footprints[call.whole])
        ]
        return grown.excuse(row, speeds, self._change.edits_outside_functions)

    def _rows_of(self, whole: Measurement) -> list[Judged]:
        scheduler = self._scheduler
        rows = [Judged(whole, p, scheduler.verdict(whole, p)) for p in scheduler.judged(whole)]
        if verdict.hangs(whole):
            return rows[:1]
        if not whole.case.policy.must_run:
            # A test that stops is left out, and one that was only counted has no time to give.
            rows = [judged for judged in rows if judged.part.rounds and not whole.stopped]
            # So is a count of its own that has not changed.
            rows = [j for j in rows if self._is_telling(j.row)]
        if self._options.device:
            rows = [judged for judged in rows if self._is_telling(judged.row)]
        if "grown" in whole.case.benchmark and not self._options.grown:
            return _as_one(rows)
        clocks = [judged for judged in rows if judged.row.clock]
        if self._options.clocks or not clocks:
            return rows
        others = [judged for judged in rows if not judged.row.clock]
        if whole.case.policy.must_run:
            return [*others, *_hidden_by_cache(others[0].row, clocks)]
        at_import = [judged for judged in clocks if _is_at_import(judged.row)]
        within = [judged for judged in clocks if judged not in at_import]
        slower_imports = [judged for judged in at_import if _is_worse(judged.row)]
        return [*others, *_telling_clocks(others[0].row, within), *slower_imports]

    def _is_telling(self, row: CaseVerdict) -> bool:
        is_followed = self._options.question or self._options.grown
        is_forecast = row.counter in FORECASTS and (row.grown_from or not row.of_test)
        is_main = is_forecast or row.counter in (None, "cost")
        return bool(is_main or row.verdict != "same" or is_followed)

    def explain(self, launcher: Launcher, step: Step, stage: str) -> None:
        """A timed case that ran the change has its profiles already. Others are run again."""
        changed = {judged.whole: judged.row for judged in self.judged() if judged.wants_profile}
        lacking = [case for case in changed if len(case.profiles) < 2]
        for done, whole in enumerate(lacking):
            step(f"{stage}explaining", done, len(lacking), changed[whole].label)
            # Unless a whole run's counts differ, its Python calls hold the reason.
            operators = any(work.moved(whole)) or bool(work.varying(whole))
            profiles = profiling.attempt(launcher, whole.side_cases, operators)
            if isinstance(profiles, str):
                self._unprofiled[whole] = profiles
            else:
                whole.profiles = dict(zip(whole.side_cases, profiles, strict=True))

    def comparison(self, base: Build, head: Build) -> Comparison:
        triage, judged = self._triage, self.judged()
        for whole, _, row in judged:
            row.reach = triage.causes.get(whole)
        if self._options.explain:
            for changed in (item for item in judged if item.wants_reason):
                self._place(changed)
                changed.row.why = self._why(changed, why.packages(base, head))
            _draw(judged)
        rows, work_rows = [item.row for item in judged], self._work_by_case()
        rows += (self._leak(whole, row) for whole, row in work_rows if row.leak)
        size = triage.sides[1].variables["TORCHPACE_SIZE"]
        result = self._options.result(base, head, size, rows)
        head_side = triage.sides[1]
        threads = {**head_side.suite.variables, **head_side.variables}.get("OMP_NUM_THREADS", "")
        result.threads = int(threads) if threads.isdigit() else None
        result.rule, result.work = self._scheduler.rule, [row for _, row in work_rows]
        result.notes = [*_huge_floors(judged), *filter(None, map(_start_up, rows))]
        result.notes += forecasts.caveats(triage.measurements)
        result.edits = self._account(rows)
        triage.add_to(result)
        if not self._options.device:
            source = triage.sides[1].contents.source
            files = {code.file: source(code.file) for code in triage.edited_code()}
            result.notes += forecasts.hints(result, self._change, files)
        return result

    def _account(self, rows: Sequence[CaseVerdict]) -> list[EditVerdict]:
        """Of the diff: each edit is judged, or run by no case, or not judged for a stated cause."""
        source, account = self._triage.sides[1].contents.source, []
        for code in self._triage.edited_code():
            standing = self._triage.standing(code)
            # A thread or a backward pass may run it within a call that was grown for its test.
            sizes = (row.size for row in rows if row.size and row.function == code.function)
            if standing.not_grown and (size := next(sizes, None)):
                standing = standing._replace(size=size, not_grown=None)
            account.append(
                EditVerdict(
                    path=source(code.file),
                    line=code.line or None,
                    function=code.function or None,
                    state=standing.state,
                    cause=standing.cause,
                    cases=list(standing.cases),
                    cut_short=standing.cut_short,
                    firm=standing.firm,
                    size=standing.size,
                    not_grown=standing.not_grown,
                )
            )
        # A list of what the change reaches is no verdict.
        return [edit for edit in account if edit.state == "not run" or not self._options.listing]

    def _work_by_case(self) -> list[tuple[Measurement, WorkChange]]:
        rows = []
        for whole in self._triage.measurements:
            unmeasured = self._triage.bases.get(whole) == "identical" or whole.stopped
            if not (unmeasured or whole.case.policy.work_by_function):
                edited = next((edit.place for edit in self._edits(whole) if edit.function), None)
                rows += [(whole, row) for row in work.rows(whole, edited)]
        return rows

    def _edits(self, measurement: Measurement) -> list[Edit]:
        """Those that reach a case, by their paths in the repository."""
        source = self._triage.sides[1].contents.source
        edited = self._change.edits_under(self._triage.footprints.get(measurement, ()))
        return [dataclasses.replace(edit, path=source(edit.path)) for edit in edited]

    def _import_edits(self, row: CaseVerdict) -> list[str]:
        """The function whose clock it is, or else the edits outside any function."""
        function = self._triage.clocks[str(row.clock)]
        edited, source = self._triage.edited_code(), self._triage.sides[1].contents.source
        own = [code for code in edited if (code.file, code.function) == function]
        return [
            f"{code.function} at {source(code.file)}:{code.line}".removeprefix(" at ")
            for code in own or [code for code in edited if not code.function] or edited
        ]

    def _leak(self, whole: Measurement, change: WorkChange) -> CaseVerdict:
        row = parts.leak(whole.case, change)
        if profiles := _profiles(whole):
            row.why += of_memory.kept(profiles[0], profiles[1], self._edits(whole))
        return row

    def _place(self, judged: Judged) -> None:
        """Give a row the edit that is nearest to the line whose work has changed most."""
        edited, row = self._edits(judged.whole), judged.row
        function = self._triage.clocks.get(row.clock or "")
        edited = [edit for edit in edited if function and edit.function == function[1]] or edited
        place = next((edit.place for edit in edited if edit.function), None)
        place = place or next((edit.place for edit in edited), None)
        if profiles := _profiles(judged.whole):
            counter = (row.counter or "").removesuffix(GROWTH)
            if lines := work.grown_lines(counter, *profiles):
                nearest = edits.behind(edited, profiles[1], lines[0].stack)
                place = nearest[0].place if nearest else place or lines[0].place
        if place:
            row.place, row.function = str(place), place.function or None
            functions = {(edit.path, edit.function) for edit in edited}
            row.sole_cause = self._change.only_edits_bodies and len(functions) == 1

    def _why(self, judged: Judged, packages: list[str]) -> list[str]:
        whole, lines = judged.whole, list(judged.row.why)
        if _is_at_import(judged.row):
            edited = self._import_edits(judged.row)
            return [f"importing the test's module takes longer; edited: {units.some(edited, 3)}"]
        if judged.row.clock == START_UP:
            lines.append("the script takes longer to reach the end of its first step")
        elif judged.row.clock == FIRST_CALL:
            lines.append("only a process's first call is slower, so a cache hides the work")
        elif profiles := _profiles(whole):
            quantity = why.quantity(judged.part.case)
            # The operators' times in a single first call are mostly page faults.
            if quantity == "time" and whole.case.policy.surveyed and not judged.row.grown_from:
                quantity = "other"
            reasons = why.lines(profiles[0], profiles[1], packages, quantity, self._edits(whole))
            # What became of an operator goes before what follows from that.
            swap = reasons[:1] if judged.row.grown_from else []
            lines = list(dict.fromkeys([*swap, *lines, *reasons]))
        elif not verdict.hangs(whole):
            problem = self._unprofiled.get(whole, "time ran out")
            lines += [*why.package_line(packages), f"could not be profiled: {problem}"]
        ran = self._change.run_by(self._triage.footprints.get(whole, ()))
        names = self._change.on_head(ran)
        # A grown call's title names its function.
        if names and not (judged.row.grown_from and names == [judged.row.function]):
            named = f"changed functions that it ran: {units.some(names, _FUNCTIONS_NAMED)}"
            lines = [*lines[: _WHY_LINES - 1], named]
        return lines[:_WHY_LINES] or [_NOTHING]


def _as_one(rows: Sequence[Judged]) -> list[Judged]:
    """A grown call fails once. All else that is worse in it is among the reasons."""
    worse = [judged for judged in rows if judged.row.worse]
    reasons = (of_growth.line(j.row.counter, j.row) for j in worse if j.row.counter)
    for first in worse[:1]:
        # Its own values stand beside a row of memory.
        lines = list(filter(None, reasons))
        first.row.why += lines[1:] if first.row.counter == "peak_bytes" else lines
    return [judged for judged in rows if judged not in worse[1:]]


def _hidden_by_cache(later_calls: CaseVerdict, first_call: Sequence[Judged]) -> list[Judged]:
    return [] if later_calls.worse else [judged for judged in first_call if _is_worse(judged.row)]


def _telling_clocks(test: CaseVerdict, clocks: Sequence[Judged]) -> list[Judged]:
    """A clock gets a row where it shows what the whole test does not. Otherwise it is a reason."""
    rows = [judged.row for judged in clocks]
    # A function's clock says more than the project's.
    own_clocks = [judged for judged in clocks if judged.row.clock != PROJECT_CLOCK]
    worse = [j for j in own_clocks if _is_worse(j.row)] or [j for j in clocks if _is_worse(j.row)]
    if test.changed and clocks:
        _give_as_reason(max((j.row for j in worse or own_clocks or clocks), key=_size), test)
    if test.worse:
        return []
    return [judged for judged in worse if not _has_only_moved(judged.row, test, rows)]


def _give_as_reason(clock: CaseVerdict, test: CaseVerdict) -> None:
    if _added(clock) * _added(test) > 0 and _size(clock) > _size(test) / 4:
        times = " → ".join(units.quantity(time, "seconds") for time in (clock.base, clock.head))
        name = "the project's code" if clock.clock == PROJECT_CLOCK else clock.clock
        test.why = [f"{name} takes {times}", *test.why]


def _is_of_speed(row: CaseVerdict) -> bool:
    return row.metric == "time" or row.counter in ("cost", "gpu_seconds")


def _is_at_import(row: CaseVerdict) -> bool:
    return (row.clock or "").endswith(AT_IMPORT)


def _is_worse(row: CaseVerdict) -> bool:
    return row.worse or row.suspect


def _added(row: CaseVerdict) -> float:
    return (row.head or 0) - (row.base or 0)


def _size(row: CaseVerdict) -> float:
    return abs(_added(row))


def _has_only_moved(clock: CaseVerdict, test: CaseVerdict, clocks: Sequence[CaseVerdict]) -> bool:
    """Whether what a function has gained is seen to have been saved elsewhere in the test."""
    gained = _added(clock)
    faster = (row for row in clocks if (row.ratio or 1) < 0.75 and row.clock != PROJECT_CLOCK)
    saved_by_edits = -sum(map(_added, faster))
    would_show = gained > (test.base or 0) / 4
    return saved_by_edits > gained / 2 or (would_show and _added(test) < gained / 4)


def _profiles(measurement: Measurement) -> list[Profile]:
    """The base's and the head's, or none."""
    profiles = [measurement.profiles.get(side_case) for side_case in measurement.side_cases]
    return list(filter(None, profiles)) if all(profiles) else []


def _draw(judged: Sequence[Judged]) -> None:
    """Give flame graphs to the timed cases that changed most, the slower ones first."""
    timed = [item for item in judged if item.wants_reason and item.row.metric == "time"]
    timed.sort(key=lambda item: (not item.row.worse, -abs(math.log(item.row.ratio or 1))))
    for whole, _, row in timed[:_FLAMES]:
        row.flame = flames.boxes(_profiles(whole), flames.IN_A_REPORT)


def _start_up(row: CaseVerdict) -> str | None:
    if row.before_steps:
        times = " → ".join(units.quantity(time, "seconds") for time in row.before_steps)
        return f"{row.params['command']}: start-up and the first step take {times}."
    if not (row.start_up and row.base and row.head):
        return None
    rest = max(0, row.base - row.start_up[0]), max(0, row.head - row.start_up[1])
    start, other = (
        " → ".join(units.quantity(time, "seconds") for time in pair)
        for pair in (row.start_up, rest)
    )
    return f"{row.params['command']}: start-up and imports take {start}, and the rest {other}."


def _huge_floors(judged: Sequence[Judged]) -> list[str]:
    """`--floor 10` is 10%, but a benchmark's and asv's thresholds are fractions."""
    rows = (item.row for item in judged if not item.row.counter_of)
    floors = {row.name: row.floor for row in rows if row.floor and row.floor >= 1}
    return [
        f"{name} has a regression threshold of {floor:g}, which lets a change of {floor:,.0%} pass."
        f" For {floor:g}%, write {floor / 100:g}."
        for name, floor in list(floors.items())[:5]
    ]
