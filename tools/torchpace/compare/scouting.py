"""A comparison's first step: each case's record of work, and from it how closely to look at it."""

import contextlib
from collections.abc import Sequence

from torchpace.basics import units
from torchpace.checkout.sides import Side
from torchpace.compare import work
from torchpace.compare.kept import Entry, Kept
from torchpace.compare.options import Options
from torchpace.compare.reach import Change, Footprint
from torchpace.errors import UsageError
from torchpace.measure import turns
from torchpace.measure.inventory import Inventory
from torchpace.measure.measurement import Measurement, Need
from torchpace.measure.process import Stopped
from torchpace.measure.traces import Trace
from torchpace.measure.workers import SideCase, Workers
from torchpace.reasons import profiling
from torchpace.records import Basis

_ELSEWHERE = (
    "from the working tree, and the change edits it, so the sides would not each use their own."
    " Find it from __file__, which lies in the side's own copy of the repository"
)


class Scout:
    """`edits` are the repository's files that differ between the sides, the suite's aside."""

    def __init__(
        self,
        sides: Sequence[Side],
        inventories: Sequence[Inventory],
        change: Change,
        edits: Sequence[str],
        options: Options,
    ) -> None:
        self._sides, self._change, self._edits = sides, change, edits
        self._directs, self._times = not options.measure_all, not options.listing
        self.imports = [change.footprint(n, one.trace) for n, one in enumerate(inventories)]
        change.take_imports(self.imports)
        if stray := self._strays(self.imports):
            raise UsageError(f"importing the suite reads {stray} {_ELSEWHERE}")
        # Every `peakmem_` counts the modules that the suite imports.
        loaded = [(set(one.dependencies), one.trace.imported) for one in inventories]
        self._imports_differ = loaded[0] != loaded[1]
        self.bases: dict[Measurement, Basis] = {}
        self.causes: dict[Measurement, str] = {}
        self.footprints: dict[Measurement, list[Footprint]] = {}
        self._kept = [Kept(*pair) for pair in zip(sides, self.imports, strict=True)]
        self.known = self._kept[0].load()
        self._whole: set[Measurement] = set()

    def first(self, measurements: Sequence[Measurement]) -> dict[Measurement, Need]:
        """Those that need workers, the likeliest first. The base's kept record settles the rest."""
        waiting = [one for one in measurements if one.running and not self._recall(one)]
        waiting.sort(key=lambda one: one not in self.causes)
        return {
            one: Need(rough=True, urgent=one in self.causes, counting=one.timed, record=True)
            for one in waiting
        }

    def _recall(self, measurement: Measurement) -> bool:
        base, change = measurement.side_cases[0], self._change
        entry = self.known.get(base.case.key)
        if not (entry and self._directs) or measurement.stopped:
            return False
        if cause := self._cause(measurement, [entry.footprint]):
            self.causes[measurement] = cause
        seen = [entry.footprint]
        sure = entry.whole and change.is_plain_for(seen) and not change.may_add_to(entry.footprint)
        # What it lacked, such as free memory, may be there today.
        if cause or not sure or (entry.skipped and change.in_code):
            return False
        self.bases[measurement], self.footprints[measurement] = "identical", seen
        self._whole.add(measurement)
        for one in measurement.side_cases:
            if entry.skipped:
                measurement.stopped[one] = Stopped("skipped", entry.skipped)
            measurement.counts[one] = [entry.counts]
        return True

    def _cause(self, measurement: Measurement, footprints: Sequence[Footprint]) -> str | None:
        resident = measurement.side_cases[1].case.metric == "peakmem" and self._imports_differ
        stray = self._strays(footprints)
        return (
            self._change.cause(footprints)
            or ("the suite imports other modules" if resident else None)
            or (stray and f"uses {stray}")
        )

    def _strays(self, footprints: Sequence[Footprint]) -> str | None:
        """The edited files that were used from the working tree, or that a program there may be."""
        paths = {path for one in footprints for path in one.outside}
        folders = tuple(f"{path}/".lstrip("/") for path in paths)
        found = [file for file in self._edits if file in paths or file.startswith(folders)]
        return units.some(found, 3) or None

    def _settle(self, measurement: Measurement, traces: dict[SideCase, Trace]) -> Basis:
        """With no trace of a side, nothing is known of its reach."""
        cause: str | None = "it could not be traced"
        if len(traces) == 2:
            seen = [self._change.footprint(one.side, traces[one]) for one in measurement.side_cases]
            self.footprints[measurement], cause = seen, self._cause(measurement, seen)
        self.causes.pop(measurement, None)
        if cause or not self._directs:
            self.causes[measurement] = cause or "--measure-all"
            return "measured"
        return "identical" if self._change.is_plain_for(seen) else "screened"

    def direct(self, measurement: Measurement, workers: Workers) -> Need:
        def basis() -> Basis:
            traced = workers.watchers and len(workers.children) == 2
            return self._settle(measurement, workers.traces if traced else {})

        if (found := basis()) != "measured" and measurement.side_cases[1].case.is_command:
            self._whole.add(measurement)
        elif found != "measured":
            workers.watch_anew()
            limits = {"least": turns.LEAST_SECONDS, "most": turns.LONG_SECONDS}
            workers.ask_all("trace_on", calls=turns.LONG_CALLS, **limits)
            self._whole.add(measurement)
            found = basis()
        if found != "measured" and work.differ(*workers.counts.values()):
            found, self.causes[measurement] = "measured", "its work differs"
        self.bases[measurement] = found
        return Need(rough=True, reading=self._times and found != "identical")

    def follow(self, measurement: Measurement, workers: Workers) -> None:
        measured = self.bases[measurement] == "measured"
        case = measurement.side_cases[1].case
        if self._times and not profiling.runs_elsewhere(case):
            if not case.is_command:
                patient = self.bases[measurement] != "identical"
                measurement.retained |= work.retained(workers, patient)
            ran = self._change.run_by(self.footprints.get(measurement, ()))
            if measured and (ran or work.differ(*workers.counts.values())):
                measurement.profiles |= profiling.of_workers(self._sides, workers)

    def settle(self, measurement: Measurement) -> None:
        """After its first workers have ended."""
        if measurement not in self.bases or measurement.clash or measurement.least_rounds:
            self.bases[measurement] = self._settle(measurement, measurement.traces)
        if stray := self._strays(self.footprints.get(measurement, ())):
            stop = Stopped("failed", f"it uses {stray} {_ELSEWHERE}")
            measurement.stopped[measurement.side_cases[1]] = stop

    def keep(self, measurements: Sequence[Measurement]) -> None:
        """Save what is known of each side. Where nothing reaches, the head's is the base's."""
        found = [dict(self.known), self._kept[1].load()]
        for measurement in (one for one in measurements if one in self.bases):
            seen = self.footprints.get(measurement)
            for one in measurement.side_cases:
                stop, counts = measurement.stopped.get(one), measurement.counts.get(one, [{}])
                if stop and stop.status == "skipped" and not stop.absent:
                    # The footprint of a skip is not known, so it is only trusted of the same code.
                    found[one.side][one.case.key] = Entry(skipped=stop.reason)
                elif seen and not stop:
                    old = found[one.side].get(one.case.key)
                    whole = measurement in self._whole or not measurement.timed
                    if whole or not (old and old.whole):
                        found[one.side][one.case.key] = Entry(
                            footprint=seen[min(one.side, len(seen) - 1)],
                            counts=counts[0],
                            whole=whole,
                        )
        for kept, entries in zip(self._kept, found, strict=True):
            # A record that cannot be kept costs only time.
            with contextlib.suppress(OSError):
                kept.save(entries)
