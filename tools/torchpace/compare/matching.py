"""Matches the cases of two sides' suites, and picks those that a paired test is to measure."""

from collections.abc import Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.compare import counters
from torchpace.compare.options import Options
from torchpace.errors import BrokenError
from torchpace.measure.inventory import Inventory
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement
from torchpace.measure.process import Stopped
from torchpace.measure.workers import SideCase


class Matching:
    def __init__(self, launcher: Launcher, options: Options) -> None:
        self.base, self.head = base, head = _inventories(launcher)
        self._clash = launcher.clash
        self._counterparts = {case: base.counterpart(case) for case in head.cases}
        matched = set(self._counterparts.values())
        # The cases that either side has.
        self.cases = [*self._counterparts, *(case for case in base.cases if case not in matched)]
        if not self.cases:
            reasons = "; ".join(head.errors.values()) or "it has no benchmarks"
            raise BrokenError(f"nothing to measure in {launcher.sides[1].suite}: {reasons}")
        self.cases += _unseen_modules(head, self.cases)
        self._counters = counters.of_suite(self.cases)
        self._options, self._picked = options, set[Case]()
        parts = dict.fromkeys(one for own in self._counters.values() for one in own)
        self.cases = [case for case in self.cases if case not in parts]
        self.known = [*self.cases, *parts]

    def measurements(self) -> list[Measurement]:
        """Those of the chosen cases, and of the timed cases whose counters alone are chosen."""
        options = self._options
        self._picked = set(filter(options.only, options.selection.take(self.known)))
        counted = (case for case, own in self._counters.items() if self._picked.intersection(own))
        chosen = sorted(
            dict.fromkeys([*filter(self._picked.__contains__, self.cases), *counted]),
            key=lambda case: case.name,
        )
        return list(map(self._measurement, options.shard.take(chosen) if options.shard else chosen))

    def judged(self, measurement: Measurement) -> list[Measurement]:
        """What gets a verdict: itself if it was chosen, and its counters as they stand."""
        case = measurement.side_cases[1].case
        chosen = case in self._picked
        own = filter(
            self._options.only if chosen else self._picked.__contains__,
            self._counters.get(case, ()),
        )
        found = (counters.of(measurement, counter, not chosen) for counter in own)
        return [*[measurement] * chosen, *filter(None, found)]

    def _measurement(self, case: Case) -> Measurement:
        counterparts = self._counterparts
        found = Measurement([SideCase(0, counterparts.get(case) or case), SideCase(1, case)])
        present = counterparts.get(case, not _is_module(case)), case in counterparts
        for one, inventory, has in zip(
            found.side_cases, (self.base, self.head), present, strict=True
        ):
            if not has:
                error = inventory.import_error(case)
                absent = Stopped("skipped", "this version has no such case", {"absent": True})
                found.stopped[one] = Stopped("failed", error) if error else absent
        found.clash = self._clash
        return found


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
    heads = (measurement.side_cases[1].case for measurement in measurements if measurement.rounds)
    copied = [case.label for case in heads if case.metric == "memory"]
    shallow = (
        f"As in asv, a shallow copy is sized for {units.some(copied, 3)}. That counts no tensor's"
        " data, and nothing inside a list or a dict."
    )
    return apart[:10] + found[:3] + ([shallow] if copied else [])
