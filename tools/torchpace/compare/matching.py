"""Matches the cases of two sides' suites, and picks those that a paired test is to measure."""

from collections.abc import Callable, Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.compare import parts
from torchpace.compare.options import Options
from torchpace.errors import BrokenError
from torchpace.measure.inventory import Inventory
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement
from torchpace.measure.process import Stopped
from torchpace.measure.workers import SideCase


class Matching:
    def __init__(self, launcher: Launcher, options: Options, clocks: Sequence[str]) -> None:
        self.base, self.head = base, head = _inventories(launcher)
        self._clash = launcher.clash
        self._counterparts = {case: base.counterpart(case) for case in head.cases}
        matched = set(self._counterparts.values())
        # The cases that either side has.
        self.cases = [*self._counterparts, *(case for case in base.cases if case not in matched)]
        if not (self.cases or options.modules):
            reasons = "; ".join(head.errors.values()) or "it has no benchmarks"
            raise BrokenError(f"nothing to measure in {launcher.sides[1].suite.folder}: {reasons}")
        self.cases += _unseen_modules(head, self.cases)
        self._parts_of = parts.of_suite(self.cases, options)
        self._options, self._clocks, self.picked = options, clocks, set[Case]()
        self.parts = dict.fromkeys(part for own in self._parts_of.values() for part in own)
        self.cases = [case for case in self.cases if case not in self.parts]

    def measurements(self, choose: Callable[[Sequence[Case]], list[Case]]) -> list[Measurement]:
        """Those of the chosen cases, and of the timed cases whose parts alone are chosen."""
        self.picked = set(choose([*self.cases, *self.parts]))
        wholes = (case for case, own in self._parts_of.items() if self.picked.intersection(own))
        chosen = sorted(
            dict.fromkeys([*filter(self.picked.__contains__, self.cases), *wholes]),
            key=lambda case: case.name,
        )
        # A surveyed suite has been shared out by its modules.
        if (shard := self._options.shard) and not self.head.policy.surveyed:
            chosen = shard.take(chosen)
        return list(map(self._measurement, chosen))

    def adopt(self, measurements: Sequence[Measurement]) -> None:
        """Take in the cases that were made after the suite's were picked, as grown calls are."""
        new = [m.case for m in measurements if m.timed and m.case not in self._parts_of]
        grown = [case for case in new if "grown" in case.benchmark]
        self._parts_of |= parts.of_suite(grown, self._options)
        self.picked.update(grown)

    def judged(self, whole: Measurement) -> list[Measurement]:
        """What gets a verdict: itself if it was chosen, and its parts as they stand."""
        known = self._parts_of.get(whole.case, ())
        if whole.case not in self.picked:
            named = (parts.of(whole, part, named=True) for part in known if part in self.picked)
            return list(filter(None, named))
        own = (parts.of(whole, part, named=False) for part in filter(self._options.only, known))
        return [whole, *filter(None, own), *parts.clocks(whole, self._clocks)]

    def _measurement(self, case: Case) -> Measurement:
        counterparts = self._counterparts
        side_cases = [SideCase(0, counterparts.get(case) or case), SideCase(1, case)]
        measurement = Measurement(side_cases, clash=self._clash, untimed=not self._options.timed)
        present = counterparts.get(case, not _is_module(case)), case in counterparts
        for side_case, inventory, has in zip(
            side_cases, (self.base, self.head), present, strict=True
        ):
            if not has:
                error = inventory.import_error(case)
                absent = Stopped("skipped", "this version has no such case", absent=True)
                measurement.stopped[side_case] = Stopped("failed", error) if error else absent
        return measurement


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


def _unseen_modules(head: Inventory, known: Sequence[Case]) -> list[Case]:
    """A module that imports on neither side has no cases, and must not pass unnoticed."""
    return [
        Case(module, (), {"type": "time"})
        for module in head.errors
        if module and not any(f"{case.name}.".startswith(f"{module}.") for case in known)
    ]


def _is_module(case: Case) -> bool:
    return "name" not in case.benchmark


def remarks(measurements: Sequence[Measurement]) -> list[str]:
    notes = []
    clashes: dict[str, list[str]] = {}
    for measurement in measurements:
        base, head = (side_case.case for side_case in measurement.side_cases)
        if measurement.clash and measurement.rounds:
            clashes.setdefault(measurement.clash, []).append(head.label)
        if base.values != head.values:
            notes.append(
                f"The base spells {head.label} as {base.label}; they were paired by position."
            )
    apart = [
        f"The two sides of {units.some(labels, 3)} were measured one after the other, which is"
        f" noisier, because {clash}."
        for clash, labels in clashes.items()
    ]
    return apart[:10] + notes[:3]
