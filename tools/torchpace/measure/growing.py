"""Finds the dimensions along which a captured call can grow, and the size at which to measure it.

The size follows from exact counts, so it is the same on any machine. Only a call that spends its
time outside torch is stopped by the clock.
"""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence

from torchpace.cases import Case, Policy
from torchpace.measure import orders
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Stopped
from torchpace.measure.workers import SideCase, Workers
from torchpace.worker import protocol
from torchpace.worker.growing import sizes
from torchpace.worker.protocol import Dimension, Growth, SeenCall, Trial

_POLICY = Policy(
    surveyed=True,
    must_run=False,
    counters=(
        "peak_bytes", "kept_bytes", "rising_bytes", "rising_operators",
        *(name + orders.GROWTH for name in protocol.ORDERED),
    ),
    work_by_function=True,
    floor=0.2,
    counter_floor=0.2,
    timeout=20,
)  # fmt: skip
# A grown call's label: its test's, its function, and its size.
LABEL = re.compile(r"(?P<test>.+):(?P<function>[\w.]+)\((?P<size>[\d×]+)\)")

# In `formulas.cost`: what growing has to add to each side, and the most that it may add to any.
_ENOUGH, _MOST_COST = 5e6, 2.5e8
_MOST_BYTES, _MOST_ELEMENTS, _MOST_SECONDS = 512 << 20, 1 << 24, 0.5
_MOST_DIMENSIONS, _MOST_TRIALS, _SEARCH_SECONDS = 3, 40, 3.0
# A count of the head's pulls away if a doubling adds so much to its ratio to the base's.
_PULLING_AWAY = 0.02
# A simulated GPU computes no large tensor, and needs so much more work to be kept busy.
_ON_A_GPU = 16
_AS_TESTED = Growth(dimensions=[], factor=1)


class NotGrown(Exception):
    """Its message says why."""


def calls_of(launcher: Launcher, tests: Sequence[SideCase]) -> list[list[SeenCall]]:
    """On each side, the calls that its version of a test makes. Raises `Stopped` if one stops."""
    stopped: dict[SideCase, Stopped] = {}
    with launcher.workers(tests, stopped) as workers, launcher.phase("growing calls"):
        replies = workers.ask_all(protocol.ListCalls())
    for stop in stopped.values():
        raise stop
    by_side = [replies[test]["calls"] for test in tests]
    # After a new base class or export, the sides may be entered by different functions.
    old, new = (
        [c for c in own if c["id"]["outermost"] and all(c["id"] != o["id"] for o in other)]
        for own, other in ((by_side[0], by_side[-1]), (by_side[-1], by_side[0]))
    )
    for before, after in zip(old, new, strict=True) if len(old) == len(new) else ():
        after["ids"].append(before["id"])
    return by_side


def grow(
    launcher: Launcher, tests: Sequence[SideCase], call: SeenCall, until: str | None = None
) -> list[SideCase]:
    """The call as a case of each side, as large as is worth it, or else at the size `until`."""
    held = [SideCase(side, _case(test, call, _AS_TESTED, "", "")) for side, test in tests]
    stopped: dict[SideCase, Stopped] = {}
    with launcher.workers(held, stopped) as workers, launcher.phase("growing calls"):
        search = _Search(workers, _ON_A_GPU if launcher.sides[0].simulates_gpu else 1)
        growth = search.largest(search.dimensions(call), until)
    size, tested = (search.size(growth["dimensions"], factor) for factor in (growth["factor"], 1))
    return [SideCase(side, _case(test, call, growth, size, tested)) for side, test in tests]


def constructs(call: SeenCall) -> bool:
    return call["id"]["function"].endswith("__init__")


def halved(side_case: SideCase) -> SideCase:
    """The same grown call, with each of its dimensions half as long."""
    case = side_case.case
    spec = case.id["grown"]
    growth = {**spec["growth"], "factor": spec["growth"]["factor"] // 2}
    own = {**case.id, "grown": {**spec, "growth": growth}}
    return side_case._replace(
        case=dataclasses.replace(case, benchmark=case.benchmark | {"id": own})
    )


def _case(test: Case, call: SeenCall, growth: Growth, size: str, tested: str) -> Case:
    spec = protocol.GrownSpec(call=call["ids"], backward=call["backward"], growth=growth)
    name = f"{test.label}:{call['id']['function']}"
    benchmark = {
        "name": name,
        "type": "time",
        "unit": "seconds",
        "module": test.module,
        "params": [[repr(size)]],
        "param_names": ["size"],
        "id": {**test.id, "grown": spec},
        "grown": {"test": test.label, "size": size, "tested_size": tested},
    }
    policy = dataclasses.replace(_POLICY, count_repeats=test.policy.count_repeats)
    return Case(name, (repr(size),), benchmark, policy)


@dataclasses.dataclass
class _Search:
    workers: Workers
    # What the limits are multiplied by.
    scale: int

    def __post_init__(self) -> None:
        # The first call may import, or fill a cache. A long one would take far longer to count.
        plain = (self._try(_AS_TESTED, counted=False) for _ in range(2))
        if all(max(trial["seconds"] for trial in trials) > _MOST_SECONDS / 2 for trials in plain):
            raise NotGrown("it takes long already")
        self._tested = self._try(_AS_TESTED)
        first = self._tested[0]
        self._shapes, self._numbers = sizes.by_size(first["shapes"]), first["numbers"]
        if any(sizes.by_size(trial["shapes"])[:1] != self._shapes[:1] for trial in self._tested):
            raise NotGrown("the sides give it different tensors")

    def _try(self, growth: Growth, counted: bool = True) -> list[Trial]:
        trials = list(self.workers.ask_all(protocol.TrySize(growth, counted)).values())
        problems = [stop.reason for stop in self.workers.stopped.values()]
        problems += (trial["error"] for trial in trials if trial["error"])
        if problems or (counted and not all(trial["counts"] for trial in trials)):
            raise NotGrown(f"it cannot be run again: {problems[0] if problems else 'no counts'}")
        return trials

    def dimensions(self, call: SeenCall) -> list[Dimension]:
        accepted: list[Dimension] = []
        self._seconds, self._trials = 0.0, 0
        self._refusal = "it refuses or ignores larger tensors"
        # With the accepted dimensions doubled.
        self._costs = _signs_of_work(self._tested)
        for shape, axis in _axes(self._shapes):
            is_grown = any(axis % len(shape) in sizes.axes_of(shape, d) for d in accepted)
            if not is_grown and len(accepted) < _MOST_DIMENSIONS:
                ways = _ways(shape, axis, self._numbers)
                accepted += itertools.islice((w for w in ways if self._takes(accepted, w)), 1)
        # A constructor's numbers are settings, and its time is paid once.
        if not accepted and not constructs(call):
            for number in sorted({n for n in self._numbers if n > 1})[-_MOST_DIMENSIONS:]:
                way = Dimension(size=number, axes=[], only=None, numbers=True)
                accepted += [way] if self._takes(accepted, way) else []
        if not accepted:
            raise NotGrown(self._refusal if self._shapes else "it takes no tensor")
        return accepted

    def _takes(self, accepted: Sequence[Dimension], way: Dimension) -> bool:
        """Sides that agree on the test's input and not on this were not meant for it."""
        self._trials += 1
        if self._trials > _MOST_TRIALS or self._seconds > _SEARCH_SECONDS:
            self._refusal = "no way to grow it was found in the tries that a call gets"
            return False
        self._seconds += 2 * max(trial["seconds"] for trial in self._tested)
        try:
            trials = self._try(Growth(dimensions=[*accepted, way], factor=2))
        except NotGrown as cause:
            self._refusal = str(cause) if self.workers.stopped else self._refusal
            return False
        costs = _signs_of_work(trials)
        # A call may never look at one of its arguments.
        does_more = any(now > before for now, before in zip(costs, self._costs, strict=True))
        if is_taken := does_more and (_agree(trials) or not _agree(self._tested)):
            self._costs = costs
        elif does_more:
            self._refusal = "the sides give different answers for larger tensors"
        return is_taken

    def largest(self, dimensions: list[Dimension], until: str | None) -> Growth:
        ladder, factor = [self._tested], 1
        while factor < 2 or not self._is_last(ladder, dimensions, factor, until):
            try:
                ladder.append(self._try(Growth(dimensions=dimensions, factor=2 * factor)))
            except NotGrown:
                if factor == 1:
                    raise
                break
            factor *= 2
        return Growth(dimensions=dimensions, factor=factor)

    def _is_last(
        self, ladder: list[list[Trial]], dimensions: list[Dimension], factor: int, until: str | None
    ) -> bool:
        now, following = (self._elements(dimensions, times) for times in (factor, 2 * factor))
        if following > self.scale * _MOST_ELEMENTS or self.size(dimensions, factor) == until:
            return True
        by_side = list(zip(*ladder, strict=True))
        costs, peaks = (
            [[trial["counts"].get(name, 0) // self.scale for trial in trials] for trials in by_side]
            for name in ("cost", "peak_bytes")
        )
        # What a call costs at any size must not hide what its size costs.
        is_enough = factor > 2 and all(c[-1] - c[0] >= max(_ENOUGH, c[0]) for c in costs)
        is_enough = is_enough and not any(_pulls_away(ladder, name) for name in protocol.ORDERED)
        seconds = max(trial["seconds"] for trial in ladder[-1]) * following / now / self.scale
        too_large = max(map(_next, costs)) > _MOST_COST or max(map(_next, peaks)) > _MOST_BYTES
        return too_large or (not until and (is_enough or seconds > _MOST_SECONDS))

    def _grown_shape(self, dimensions: list[Dimension], factor: int) -> list[int]:
        """Of the tensor that grows largest, or else the numbers that grow."""
        doubled = Growth(dimensions=dimensions, factor=2)
        growing = (shape for shape in self._shapes if 2 in sizes.repeats(shape, doubled))
        shape = max(growing, key=lambda s: math.prod(sizes.shape_at(s, doubled)), default=None)
        if shape is None:
            return [dimension["size"] * factor for dimension in dimensions]
        return sizes.shape_at(shape, Growth(dimensions=dimensions, factor=factor))

    def _elements(self, dimensions: list[Dimension], factor: int) -> int:
        return max(1, math.prod(self._grown_shape(dimensions, factor)))

    def size(self, dimensions: list[Dimension], factor: int) -> str:
        return "×".join(map(str, self._grown_shape(dimensions, factor)))


def _axes(shapes: Sequence[sizes.Shape]) -> Iterator[tuple[list[int], int]]:
    """Of the largest tensors: a batch, then the last axes. A lone number is no batch."""
    for shape in list(dict.fromkeys(map(tuple, shapes)))[:3]:
        rank = len(shape)
        for axis in [0, *range(-1, -rank, -1)][:rank]:
            if shape[axis] > 1 or (axis == 0 and rank > 1 and shape[0] == 1):
                yield list(shape), axis


def _ways(shape: list[int], axis: int, numbers: Sequence[int]) -> Iterator[Dimension]:
    """Of growing one axis, those that take most else with it first."""
    size = shape[axis]
    is_square = len(shape) > 1 and axis % len(shape) >= len(shape) - 2 and shape[-1] == shape[-2]
    groups: list[list[int] | None] = [None] if size > 1 else []
    groups += [[-2, -1], [axis]] if is_square and size > 1 else [[axis]]
    # A smaller number is likelier to name an axis than its size.
    with_numbers = [True, False] if size > 2 and size in numbers else [False]
    for only, axes, numbers_too in itertools.product((None, shape), groups, with_numbers):
        yield Dimension(size=size, axes=axes, only=only, numbers=numbers_too)


def _signs_of_work(trials: Sequence[Trial]) -> list[float]:
    """Each side's cost, and the size of the result: a thread's or a child's work is not counted."""
    return [*(trial["counts"]["cost"] for trial in trials), sum(trials[-1]["answer"][:1])]


def _agree(trials: Sequence[Trial]) -> bool:
    first, last = trials[0]["answer"], trials[-1]["answer"]
    pairs = zip(first, last, strict=False)
    return len(first) == len(last) and all(
        math.isclose(*p, rel_tol=0.01, abs_tol=1e-3) for p in pairs
    )


def _pulls_away(ladder: Sequence[Sequence[Trial]], name: str) -> bool:
    """Whether the head's extra work is ever more of the whole, but as yet too little to fail."""
    first, second, last = (
        trials[-1]["counts"].get(name, 0) / max(1, trials[0]["counts"].get(name, 0))
        for trials in ladder[-3:]
    )
    return 1 < last < orders.CLEARLY_MORE and last - second > max(_PULLING_AWAY, second - first)


def _next(counts: Sequence[int]) -> float:
    """What the next doubling will have added to a count, if it goes on as it has."""
    last, earlier = counts[-1] - counts[0], counts[-2] - counts[0]
    return last * (last / earlier if earlier > 0 else 8)
