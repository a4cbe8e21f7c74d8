"""The triage of benchmarks and commands: each case's first workers trace it on both sides."""

from collections.abc import Mapping, Sequence

from torchpace.basics import units
from torchpace.compare import work
from torchpace.compare.triage import (
    AT_IMPORT_ONLY,
    CUT_SHORT,
    HIDDEN,
    Standing,
    Triage,
    standing_of,
)
from torchpace.errors import UsageError
from torchpace.impact.cache import CaseRecord, RecordCache, SuiteRecord
from torchpace.impact.diff import EditedCode
from torchpace.impact.footprint import Footprint
from torchpace.measure import turns
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, NextRound
from torchpace.measure.process import Stopped
from torchpace.measure.traces import Trace
from torchpace.measure.workers import SideCase, Workers
from torchpace.reasons import profiling
from torchpace.records import Basis
from torchpace.records.comparison import CHOSEN_ONLY
from torchpace.worker import protocol

_ELSEWHERE = (
    "from the working tree, and the change edits it, so the sides would not each use their own."
    " Find it from __file__, which lies in the side's own copy of the repository"
)
_DROPPED = (
    " now gives a generator, which the benchmark drops, so its work never runs. Return it from"
    " the benchmark, or iterate over it"
)


class TracedTriage(Triage):
    """The base's cached record spares the workers of a case that the change cannot reach."""

    traces = True

    def first_round(
        self, launcher: Launcher, measurements: Sequence[Measurement]
    ) -> dict[Measurement, NextRound]:
        self.measurements, self._unsettled = measurements, set[Measurement]()
        # Those whose trace has had the calls to meet the paths that are seldom taken.
        self._thorough: set[Measurement] = set()
        # The commands in which no process but the traced one can have run anything.
        self._seen_whole: set[Measurement] = set()
        # Why each case that drops a generator is broken.
        self._dropped: dict[Measurement, str] = {}
        self._take_imports(launcher)
        self._lazy = sorted(self.change.newly_lazy())
        launcher.watchlists = {side: self._watchlist(side) for side in (0, 1)}
        self._caches = [RecordCache(side) for side in self.sides]
        self._recorded = self._caches[0].load().cases
        waiting = [case for case in measurements if case.running and not self._recall(case)]
        waiting.sort(key=lambda case: case not in self.causes)
        self._unsettled.update(waiting)
        return {
            case: NextRound(first=True, counting=case.timed, rough=True, urgent=case in self.causes)
            for case in waiting
        }

    def _take_imports(self, launcher: Launcher) -> None:
        inventories = [launcher.inventory(side) for side in (0, 1)]
        footprint = self.change.sources.footprint
        self._imports = [footprint(side, inventories[side].trace) for side in (0, 1)]
        self.change.take_imports(self._imports)
        if stray := self._strays(self._imports):
            raise UsageError(f"importing the suite reads {stray} {_ELSEWHERE}")
        # Every `peakmem_` counts the modules that the suite imports.
        base, head = ((set(side.dependencies), side.trace.imported) for side in inventories)
        self._imports_differ = base != head

    def imported(self) -> list[Footprint]:
        return self._imports

    def _recall(self, measurement: Measurement) -> bool:
        """Whether the base's record settles it."""
        change, record = self.change, self._recorded.get(measurement.side_cases[0].case.key)
        if record is None or self.options.measure_all or measurement.stopped:
            return False
        seen, skipped = [record.footprint], record.status == "skipped"
        if cause := self._cause(measurement, seen):
            self.causes[measurement] = cause
        sure = record.thorough and change.is_plain_for(seen) and not change.doubt(record.footprint)
        # What a skipped case lacked, such as free memory, may be there today.
        if cause or not sure or (skipped and change.in_code):
            return False
        self.bases[measurement], self.footprints[measurement] = "identical", seen
        self._thorough.add(measurement)
        for side_case in measurement.side_cases:
            if skipped:
                measurement.stopped[side_case] = Stopped("skipped", record.reason)
            measurement.counts[side_case] = [record.counts]
        return True

    def _cause(self, measurement: Measurement, footprints: Sequence[Footprint]) -> str | None:
        if cause := self.change.cause(footprints):
            return cause
        if measurement.case.metric == "peakmem" and self._imports_differ:
            return "the suite imports other modules"
        stray = self._strays(footprints)
        return stray and f"uses {stray}"

    def _strays(self, footprints: Sequence[Footprint]) -> str | None:
        """The edited files that were used from the working tree, or that a program there may be."""
        paths = {path for footprint in footprints for path in footprint.outside}
        folders = tuple(f"{path}/".lstrip("/") for path in paths)
        used = [file for file in self.change.paths if file in paths or file.startswith(folders)]
        return units.some(used, 3) or None

    def _basis(self, measurement: Measurement, traces: Mapping[SideCase, Trace]) -> Basis:
        """With no trace of a side, nothing is known of its reach."""
        cause: str | None = "it could not be traced"
        if len(traces) == 2:
            footprint = self.change.sources.footprint
            seen = [footprint(case.side, traces[case]) for case in measurement.side_cases]
            self.footprints[measurement], cause = seen, self._cause(measurement, seen)
        self.causes.pop(measurement, None)
        if cause or self.options.measure_all:
            self.causes[measurement] = cause or "--measure-all"
            return "measured"
        return "identical" if self.change.is_plain_for(seen) else "screened"

    def after_counting(
        self, measurement: Measurement, workers: Workers, asked: NextRound
    ) -> NextRound:
        def traces() -> Mapping[SideCase, Trace]:
            return workers.traces if workers.watchers and len(workers.children) == 2 else {}

        basis = self._basis(measurement, traces())
        if basis != "measured":
            self._thorough.add(measurement)
            if measurement.case.policy.repeatable:
                workers.watch_anew()
                limits = turns.LONG_CALLS, turns.LEAST_SECONDS, turns.LONG_SECONDS
                workers.ask_all(protocol.TraceOn(*limits))
                basis = self._basis(measurement, traces())
        if basis != "measured" and work.differ(*workers.counts.values()):
            basis, self.causes[measurement] = "measured", "its work differs"
        self.bases[measurement] = basis
        self._note_dropped(measurement, workers)
        if workers.work and all(seen.get("seen_whole") for seen in workers.work.values()):
            self._seen_whole.add(measurement)
        return NextRound(rough=True, reading=basis != "identical" and not self.options.listing)

    def _note_dropped(self, measurement: Measurement, workers: Workers) -> None:
        """A benchmark that drops a new generator would read faster, for work that was not done."""
        if len(workers.work) < 2:
            return
        for function in self._lazy:
            base_ran, head_ran = (
                any(
                    file == function[0] and line in self.change.sources.span(case.side, function)
                    for file, line in workers.work[case]["lines"]
                )
                for case in measurement.side_cases
            )
            if base_ran and not head_ran:
                self._dropped[measurement] = function[1] + _DROPPED

    def _watchlist(self, side: int) -> protocol.Watchlist:
        spans = ((named[0], self.change.sources.span(side, named)) for named in self._lazy)
        functions = [
            protocol.WatchedFunction(file=file, first_line=s.start, end_line=s.stop, clock=None)
            for file, s in spans
        ]
        return {"functions": functions, "project_clock": False, "generators": side == 1}

    def after_turns(self, measurement: Measurement, workers: Workers) -> None:
        basis, case = self.bases[measurement], measurement.case
        if self.options.listing or self.options.device or not case.can_be_profiled:
            return
        if case.policy.repeatable:
            measurement.retained |= work.retained(workers, patient=basis != "identical")
        ran = self.change.run_by(self.footprints.get(measurement, ()))
        if basis == "measured" and (ran or work.differ(*workers.counts.values())):
            measurement.profiles |= profiling.of_workers(self.sides, workers)

    def after_round(self) -> Mapping[Measurement, NextRound]:
        for measurement in [case for case in self._unsettled if case.begun]:
            self._unsettled.remove(measurement)
            if measurement not in self.bases or measurement.clash or measurement.least_rounds:
                self.bases[measurement] = self._basis(measurement, measurement.traces)
            if stray := self._strays(self.footprints.get(measurement, ())):
                stop = Stopped("failed", f"it uses {stray} {_ELSEWHERE}")
                measurement.stopped[measurement.side_cases[1]] = stop
            if reason := self._dropped.get(measurement):
                measurement.stopped[measurement.side_cases[1]] = Stopped("failed", reason)
        return {}

    def finish(self) -> None:
        """Save what is known of each side. Where nothing reaches, the head's is the base's."""
        self.after_round()
        known = [dict(self._recorded), self._caches[1].load().cases]
        for measurement in (case for case in self.measurements if case in self.bases):
            for side_case in measurement.side_cases:
                records, key = known[side_case.side], side_case.case.key
                record, old = self._record(measurement, side_case), records.get(key)
                if record and (record.thorough or not (old and old.thorough)):
                    records[key] = record
        for cache, imports, records in zip(self._caches, self._imports, known, strict=True):
            cache.save(SuiteRecord(imports, records))

    def _record(self, measurement: Measurement, side_case: SideCase) -> CaseRecord | None:
        stop, seen = measurement.stopped.get(side_case), self.footprints.get(measurement)
        if stop and stop.status == "skipped" and not stop.absent:
            # The footprint of a skip is not known, so it is only trusted of the same code.
            return CaseRecord(status="skipped", reason=stop.reason)
        if stop or not seen:
            return None
        return CaseRecord(
            footprint=seen[min(side_case.side, len(seen) - 1)],
            counts=measurement.counts.get(side_case, [{}])[0],
            thorough=measurement in self._thorough or not measurement.timed,
        )

    def _seen(self, measurement: Measurement) -> Sequence[Footprint]:
        """A case that stops on one side still has the other's trace."""
        traces, footprint = measurement.traces.items(), self.change.sources.footprint
        return self.footprints.get(measurement) or [footprint(c.side, t) for c, t in traces]

    def edited_code(self) -> list[EditedCode]:
        return self.change.edited_code(f for case in self.measurements for f in self._seen(case))

    def standing(self, code: EditedCode) -> Standing:
        if any(case.running and case not in self.bases for case in self.measurements):
            return CUT_SHORT
        reached = [case for case in self.measurements if self.bases.get(case) != "identical"]
        function = code.file, code.function
        runners = [case for case in reached if function in self.change.run_by(self._seen(case))]
        if code.function and (standing := standing_of(runners)):
            return standing
        if not code.function or function in self.change.run_by(self._imports):
            standing = standing_of([case for case in reached if len(case.stopped) < 2])
            if standing and standing.state == "judged" and code.function:
                return Standing("judged", AT_IMPORT_ONLY)
            return standing or Standing("not run")
        unseen = (case for case in reached if case not in self._seen_whole)
        hidden = standing_of([case for case in unseen if self._may_hide(case, code.file)])
        if hidden and hidden.state == "judged":
            return Standing("judged", HIDDEN)
        if hidden and hidden.state == "not judged":
            return hidden
        return Standing("not run", self._others_may_run(code))

    def _may_hide(self, measurement: Measurement, file: str) -> bool:
        """Whether it was not traced, or another process of its own has opened the file."""
        seen = self._seen(measurement)
        return not seen or any(footprint.may_hide(file) for footprint in seen)

    def _others_may_run(self, code: EditedCode) -> str | None:
        chosen = {measurement.case for measurement in self.measurements}
        # The other shards say what their own cases run.
        if self.options.shard and not self.options.selection.words:
            return None
        for case in (case for case in self.cases if case not in chosen):
            record = self._recorded.get(case.key)
            if record is None or (code.file, code.function) in record.footprint.functions:
                return CHOSEN_ONLY
        return None
