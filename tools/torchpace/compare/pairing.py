"""The paired test of two built sides, which `compare`, `calibrate`, `bisect` and anchors share."""

import math
import time
from collections.abc import Callable, Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare import counters, reach
from torchpace.compare.effort import Effort, traces
from torchpace.compare.matching import Matching, remarks
from torchpace.compare.options import Options
from torchpace.measure import rounds
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, Need, Plan
from torchpace.measure.traces import SUITE
from torchpace.reasons import profiling, why
from torchpace.records import CaseVerdict, Comparison, Rule
from torchpace.stats import estimate
from torchpace.stats.estimate import Round

_NOTHING = "nothing in the operators, allocations, Python calls or packages explains this"
_WHY_LINES, _FUNCTIONS_NAMED = 3, 5
# As a share of the threshold, or of 5% if that is less: below it, more pairs help and turns do not.
_PAIR_ERROR = 0.25


class Pairing:
    def __init__(
        self, workspace: Workspace, base: Side, head: Side, options: Options, stage: str = ""
    ) -> None:
        self._sides, self._options, self._stage = (base, head), options, stage
        self._step, self._note = workspace.step, workspace.note
        self._thresholds = workspace.thresholds
        # After `run`: every case of the suite, and the rounds of those measured, by label.
        self.known: list[Case] = []
        self.rounds: dict[str, list[Round]] = {}

    def run(self) -> Comparison:
        start, options = time.perf_counter(), self._options
        self._step(f"{self._stage}importing the suite", 0, 1, "")
        change = self._change()
        directs = not options.measure_all
        trace = change.worth_tracing if directs else options.explain and bool(change.functions)
        with Launcher(
            self._sides, options.allocator == "steady", trace and not change.empty
        ) as launcher:
            matching = Matching(launcher, options)
            base, head, self.known = matching.base, matching.head, matching.known
            measurements = matching.measurements()
            change.take_suite(case.name for case in matching.cases)
            if trace:
                change.take_imports([base.trace, head.trace])
            loaded = [(set(one.dependencies), one.trace.imported) for one in (base, head)]
            effort = Effort(
                options.rule(), self._thresholds, change if directs else None,
                loaded[0] != loaded[1], options.question, options.totals,
            )  # fmt: skip
            if directs and change.empty:
                found = [_identical(measurement, effort) for measurement in measurements]
            else:
                measurements = self._measure(launcher, matching, measurements, effort, trace)
                found = [effort.verdict(measurement) for measurement in measurements]
            if options.explain:
                self._explain(
                    launcher, measurements, found, change, why.packages(base.build, head.build)
                )

        result = options.result(
            base.build, head.build, self._sides[1].variables["TORCHPACE_SIZE"], found
        )
        result.rule, result.suite_cases = effort.rule, len(matching.cases)
        result.notes = [*launcher.notes, *remarks(measurements), *_huge_floors(found)]
        changed = (one for one, row in zip(measurements, found, strict=True) if row.changed)
        # A case that changed out of the trace's sight has probably run the rest.
        if trace and not any(one.escaped for case in changed for one in traces(case)):
            seen = [[base.trace, head.trace], *map(traces, measurements)]
            result.not_benchmarked = change.on_head(
                change.functions.difference(*map(change.run_by, seen))
            )
        result.seconds, result.phases = time.perf_counter() - start, dict(launcher.phases)
        return result

    def _change(self) -> reach.Change:
        base, head = self._sides

        def read(side: int, file: str) -> bytes | None:
            if not file.startswith(SUITE):
                return self._sides[side].contents.read(file)
            path = head.suite / file.removeprefix(SUITE)
            return path.read_bytes() if path.is_file() else None

        files = base.contents.differences(head.contents)
        return reach.Change(files, read, self._options.edited, base.origins != head.origins)

    def _measure(
        self,
        launcher: Launcher,
        matching: Matching,
        chosen: Sequence[Measurement],
        effort: Effort,
        trace: bool,
    ) -> list[Measurement]:
        """Gives the chosen measurements, and those of the counters that they reported."""
        measurements = list(chosen)
        wanted = {one: matching.counters_of(one) for one in chosen}

        def needs(done: Sequence[Measurement]) -> dict[Measurement, Need]:
            new = [c for one in done for c in counters.reported(one, wanted.pop(one, ()))]
            measurements.extend(new)
            return effort.needs([*done, *new])

        def watch(number: int, done: int, total: int, measurement: Measurement) -> None:
            self._step(
                f"{self._stage}round {number}", done, total, measurement.side_cases[1].case.label
            )

        options = self._options
        if measurements:
            launcher.share_imports()
        _name_ignored([measurement.side_cases[1].case for measurement in measurements], self._note)
        budget = math.inf if options.budget is None else options.budget
        plan = Plan(
            needs,
            budget,
            error=_PAIR_ERROR * max(options.within, Rule().threshold),
            screen=options.question is None,
            trace=trace,
            counters=any(wanted.values()),
        )
        rounds.measure(launcher, measurements, plan, watch)
        self.rounds = {
            c.side_cases[1].case.label: estimate.rounds(c.pairs(*c.side_cases))
            for c in measurements
        }
        return measurements

    def _explain(
        self,
        launcher: Launcher,
        measurements: Sequence[Measurement],
        found: Sequence[CaseVerdict],
        change: reach.Change,
        packages: list[str],
    ) -> None:
        changed = [
            pair
            for pair in zip(measurements, found, strict=True)
            if pair[1].changed or pair[1].gross
        ]
        for done, (measurement, result) in enumerate(changed):
            self._step(f"{self._stage}explaining", done, len(changed), result.label)
            lines = [*result.why, *profiling.reasons(launcher, measurement.side_cases, packages)]
            if names := change.on_head(change.run_by(traces(measurement))):
                ran = f"changed functions that it ran: {units.some(names, _FUNCTIONS_NAMED)}"
                lines = [*lines[: _WHY_LINES - 1], ran]
            result.why = lines[:_WHY_LINES] or [_NOTHING]


def _name_ignored(chosen: Sequence[Case], note: Callable[[str], None]) -> None:
    names = {
        name
        for case in chosen
        for name in case.benchmark.get("sampling", ())
        if name != "repeat" or case.benchmark["warmup_time"] != 0
    }
    if names:
        note(f"pairs are sampled as needed, so only `run` uses {', '.join(sorted(names))}")


def _huge_floors(found: Sequence[CaseVerdict]) -> list[str]:
    """`--floor 10` is 10%, but a benchmark's and asv's thresholds are fractions."""
    floors = {row.name: row.floor for row in found if row.floor and row.floor >= 1}
    return [
        f"{name} has a regression threshold of {floor:g}, which lets a change of {floor:,.0%} pass."
        f" For {floor:g}%, write {floor / 100:g}."
        for name, floor in list(floors.items())[:5]
    ]


def _identical(measurement: Measurement, effort: Effort) -> CaseVerdict:
    result = effort.verdict(measurement)
    result.basis = "identical"
    if not measurement.stopped:
        result.verdict, result.ratio = "same", 1.0
    return result
