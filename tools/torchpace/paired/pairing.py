"""The paired test of two built sides, which `compare`, `calibrate`, `bisect` and anchors share."""

import math
import time
from collections.abc import Callable, Sequence

from torchpace import units
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.decide import estimate, reach, why
from torchpace.decide.estimate import Round
from torchpace.errors import BrokenError
from torchpace.measure import profiles, rounds
from torchpace.measure.inventory import Inventory
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, Plan
from torchpace.measure.process import Stopped
from torchpace.measure.workers import SideCase
from torchpace.paired.effort import Effort, traces
from torchpace.paired.options import Options
from torchpace.records import CaseVerdict, Comparison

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
        with Launcher(self._sides, options.steady, trace and not change.empty) as launcher:
            base, head = _inventories(launcher)
            measurements = self._measurements(base, head, launcher)
            change.take_suite(case.name for case in self.known)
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
                found = self._measure(launcher, measurements, effort, trace)
            if options.explain:
                self._explain(
                    launcher, measurements, found, change, why.packages(base.build, head.build)
                )

        result = options.result(
            base.build, head.build, self._sides[1].variables["TORCHPACE_SIZE"], found
        )
        result.rule, result.suite_cases = effort.rule, len(self.known)
        result.notes = [*launcher.notes, *_remarks(measurements)]
        if trace:
            seen = [[base.trace, head.trace], *map(traces, measurements)]
            result.not_benchmarked = change.on_head(
                change.functions.difference(*map(change.run_by, seen))
            )
        result.seconds, result.phases = time.perf_counter() - start, dict(launcher.phases)
        return result

    def _change(self) -> reach.Change:
        base, head = self._sides

        def read(side: int, file: str) -> bytes | None:
            if not file.startswith(reach.SUITE):
                return self._sides[side].contents.read(file)
            path = head.suite / file.removeprefix(reach.SUITE)
            return path.read_bytes() if path.is_file() else None

        files = base.contents.differences(head.contents)
        return reach.Change(files, read, self._options.edited, base.origins != head.origins)

    def _measurements(
        self, base: Inventory, head: Inventory, launcher: Launcher
    ) -> list[Measurement]:
        options = self._options
        counterparts = {case: base.counterpart(case) for case in head.cases}
        matched = set(counterparts.values())
        self.known = [*counterparts, *(case for case in base.cases if case not in matched)]
        if not self.known:
            reasons = "; ".join(head.errors.values()) or "it has no benchmarks"
            raise BrokenError(f"nothing to measure in {self._sides[1].suite}: {reasons}")
        self.known += _unseen_modules(head, self.known)
        chosen = sorted(
            filter(options.only, options.selection.take(self.known)), key=lambda c: c.name
        )
        measurements = []
        for case in options.shard.take(chosen) if options.shard else chosen:
            measurement = Measurement(
                [SideCase(0, counterparts.get(case) or case), SideCase(1, case)]
            )
            present = counterparts.get(case, not _is_module(case)), case in counterparts
            for side_case, inventory, has in zip(
                measurement.side_cases, (base, head), present, strict=True
            ):
                if not has:
                    error = inventory.import_error(case)
                    absent = Stopped("skipped", "this version has no such case")
                    measurement.stopped[side_case] = Stopped("failed", error) if error else absent
            measurement.clash = launcher.clash
            measurements.append(measurement)
        return measurements

    def _measure(
        self, launcher: Launcher, measurements: Sequence[Measurement], effort: Effort, trace: bool
    ) -> list[CaseVerdict]:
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
            effort.needs,
            budget,
            error=_PAIR_ERROR * max(options.threshold, Options.threshold),
            screen=options.question is None,
            trace=trace,
        )
        rounds.measure(launcher, measurements, plan, watch)
        self.rounds = {
            c.side_cases[1].case.label: estimate.rounds(c.pairs(*c.side_cases))
            for c in measurements
        }
        return [effort.verdict(measurement) for measurement in measurements]

    def _explain(
        self,
        launcher: Launcher,
        measurements: Sequence[Measurement],
        found: Sequence[CaseVerdict],
        change: reach.Change,
        packages: list[str],
    ) -> None:
        changed = [pair for pair in zip(measurements, found, strict=True) if pair[1].changed]
        for done, (measurement, result) in enumerate(changed):
            self._step(f"{self._stage}explaining", done, len(changed), result.label)
            lines = [*result.why, *profiles.reasons(launcher, measurement.side_cases, packages)]
            if names := change.on_head(change.run_by(traces(measurement))):
                ran = f"changed functions that it ran: {units.some(names, _FUNCTIONS_NAMED)}"
                lines = [*[line for line in lines if line != why.NOTHING][: _WHY_LINES - 1], ran]
            result.why = [line for line in lines if line != why.NOTHING][:_WHY_LINES] or lines


def _inventories(launcher: Launcher) -> tuple[Inventory, Inventory]:
    """What imports on one side only is tried again alone: the import may take a port or a lock."""
    together = not launcher.spawns
    errors = [launcher.inventory(side).errors for side in (0, 1)]
    if errors[0].keys() != errors[1].keys() and together:
        side = int(bool(errors[1].keys() - errors[0].keys()))
        if mended := errors[side].keys() - launcher.inventory_alone(side).errors.keys():
            launcher.keep_apart(
                f"one could not import the suite beside the other: {errors[side][min(mended)]}"
            )
    return launcher.inventory(0), launcher.inventory(1)


def _name_ignored(chosen: Sequence[Case], note: Callable[[str], None]) -> None:
    names = {
        name
        for case in chosen
        for name in case.benchmark.get("sampling", ())
        if name != "repeat" or case.benchmark["warmup_time"] != 0
    }
    if names:
        note(f"pairs are sampled as needed, so only `run` uses {', '.join(sorted(names))}")


def _identical(measurement: Measurement, effort: Effort) -> CaseVerdict:
    result = effort.verdict(measurement)
    result.basis = "identical"
    if not measurement.stopped:
        result.verdict, result.ratio = "same", 1.0
    return result


def _unseen_modules(head: Inventory, known: Sequence[Case]) -> list[Case]:
    """A module that imports on neither side has no cases, and must not pass unnoticed."""
    return [
        Case(module, (), {"type": "time"})
        for module in head.errors
        if module and not any(f"{case.name}.".startswith(f"{module}.") for case in known)
    ]


def _is_module(case: Case) -> bool:
    return "name" not in case.benchmark


def _remarks(measurements: Sequence[Measurement]) -> list[str]:
    found = []
    clashes: dict[str, list[str]] = {}
    for measurement in measurements:
        base, head = (side_case.case for side_case in measurement.side_cases)
        if measurement.clash and measurement.rounds:
            clashes.setdefault(measurement.clash, []).append(head.label)
        if base.values != head.values:
            found.append(
                f"The base spells {head.label} as {base.label}; they were paired by position."
            )
    apart = [
        f"The two sides of {units.some(labels, 3)} were measured one after the other, which is"
        f" noisier, because {clash}."
        for clash, labels in clashes.items()
    ]
    return apart[:10] + found[:3]
