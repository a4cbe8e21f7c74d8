"""One call's operators and synchronisations, each with the lines that ran it."""

from __future__ import annotations

import bisect
import collections
import contextlib
import gc
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from . import autograd, kernels, lines
from .modules import Modules
from .places import Places
from .stacks import Frames, Stacks

_MARK = "torchpace line "
_MOST_MARKS = 200_000
_END = "torchpace end"
# These bring values to the host, so on a GPU they would wait for it. All that the profiler shows
# of `tolist` and `numpy` is `resolve_conj` and `resolve_neg`.
_HOST_READS = {
    f"aten::{name}"
    for name in (
        *("item", "_local_scalar_dense", "is_nonzero", "resolve_neg", "equal", "allclose"),
        *("masked_select", "unique_consecutive", "_unique2", "unique_dim"),
    )
}
# The profiler gives C++ names.
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "long int": "int64",
    "long long": "int64",
    "int": "int32",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}


@contextlib.contextmanager
def overheard() -> Iterator[list[Any]]:
    """The results of the profilers that a case runs itself, made to record shapes and memory.

    Profilers do not nest, so such a case cannot be run within ours.
    """
    results: list[Any] = []
    profiler: Any = sys.modules.get("torch.autograd.profiler")
    if profiler is None:
        yield results
        return
    configure, disable = profiler.profile.config, profiler._disable_profiler

    def config(self: Any, *arguments: Any, **options: Any) -> Any:
        self.record_shapes = self.profile_memory = True
        return configure(self, *arguments, **options)

    def keep() -> Any:
        results.append(disable())
        return results[-1]

    profiler.profile.config, profiler._disable_profiler = config, keep
    try:
        yield results
    finally:
        profiler.profile.config, profiler._disable_profiler = configure, disable


def overhear(call: Callable[[], object]) -> list[Any]:
    """The events, in order, of a call that runs the profiler itself."""
    with overheard() as results:
        call()
    events = itertools.chain.from_iterable(result.events() for result in results)
    return sorted(events, key=lambda event: (event.start_ns(), -event.end_ns()))


class Origin(NamedTuple):
    """What ran an operator. For a backward one, that is what ran its forward one."""

    stack: tuple[int, ...]
    module: str
    backward: bool


class Recording:
    """The profiler's events for one call, with a mark among them at the end of each line."""

    def __init__(
        self,
        call: Callable[[], object],
        record: Callable[[Callable[[], object]], list[Any]],
        places: Places,
        also: Callable[[lines.Position], None] = lambda _: None,
        modules: Modules | None = None,
    ) -> None:
        """`also` is told of each line as it ends. With `modules`, autograd is followed too."""
        self._places = places
        self._stacks: dict[lines.Position, tuple[int, ...]] = {}
        marker = sys.modules["torch"]._C._profiler._RecordFunctionFast
        positions: list[lines.Position] = []
        self._marked = positions
        self.steps: list[lines.Step] = []
        unused = None

        def mark(position: lines.Position) -> None:
            also(position)
            if len(positions) < _MOST_MARKS:
                with marker(f"{_MARK}{len(positions)}"):
                    positions.append(position)

        def marked() -> None:
            nonlocal unused
            self.steps = lines.follow(call, places, mark, modules)
            if modules:
                unused = autograd.next_number()
                # Tensors in a young cycle are not kept, only not yet freed.
                gc.collect(1)
            with marker(_END):
                pass

        # The host's events.
        self.events: list[Any] = []
        self._times: list[int] = []
        self._positions: list[lines.Position] = []
        everything = record(marked)
        for event in filter(kernels.on_host, everything):
            name = event.name()
            if name == _END:
                # What follows is the profiler's, which waits for the GPU as it stops.
                break
            if name.startswith(_MARK):
                self._times.append(event.start_ns())
                self._positions.append(positions[int(name[len(_MARK) :])])
            else:
                self.events.append(event)
        self._kernels = kernels.Kernels(everything)
        self._passes = autograd.Passes(self.events if modules else [], unused)

    def _position(self, event: Any) -> lines.Position:
        following = bisect.bisect_left(self._times, event.start_ns())
        return self._positions[following] if following < len(self._times) else None

    def stack(self, position: lines.Position) -> tuple[int, ...]:
        if position not in self._stacks:
            self._stacks[position] = tuple(self._places.stack(lines.frames(position)))
        return self._stacks[position]

    def _source(self, event: Any) -> tuple[lines.Position, bool]:
        """A module that runs within a backward pass, as a checkpointed one does, is its own."""
        position, (backward, forward) = self._position(event), self._passes.of(event.start_ns())
        if forward and not (position and position.module):
            position = self._position(forward)
        return position, backward

    def _origin(self, event: Any) -> Origin:
        position, backward = self._source(event)
        module = position.module.path if position and position.module else ""
        return Origin(self.stack(position), module, backward)

    def _timed(self, operators: list[list[Any]]) -> list[tuple[str, list[Any], float]]:
        timed = [(events[0].name(), events, self._kernels.seconds(events)) for events in operators]
        return [*timed, *self._kernels.outside(operators, self.events)]

    def grouped(self, operators: list[list[Any]]) -> list[dict[str, Any]]:
        """Each operator is its own event, then those within it."""
        rows: dict[tuple[object, ...], dict[str, Any]] = {}
        for name, events, seconds in self._timed(operators):
            own = events[0]
            tensors = [
                (shape, _DTYPES.get(dtype, dtype))
                for shape, dtype in zip(own.shapes(), own.dtypes())
                if dtype not in ("", "Scalar", "ScalarList")
            ]
            # Autocast casts the arguments, and then calls the operator again.
            again = [event for event in events if event.name() == name][-1:]
            key = {
                "name": name,
                "shapes": ", ".join("×".join(map(str, shape)) or "()" for shape, _ in tensors),
                "dtypes": ", ".join(dtype for _, dtype in tensors),
                **self._origin(own)._asdict(),
                "recorded": self._passes.records(events),
                "takes": _floats(again or [own]),
                "touches": _floats(events),
            }
            row = rows.setdefault(tuple(key.values()), dict(key, calls=0, seconds=0.0, allocated=0))
            row["calls"] += 1
            row["seconds"] += seconds
            row["allocated"] += allocated(events)
        return list(rows.values())

    def peak_at(self) -> dict[str, Any] | None:
        changes = [event for event in self.events if event.name() == "[memory]"]
        held = list(itertools.accumulate(event.nbytes() for event in changes))
        return self._origin(changes[held.index(max(held))])._asdict() if held else None

    def held(self, allocations: list[Any], operators: list[list[Any]]) -> list[dict[str, Any]]:
        """These allocations' bytes, by what made them."""
        starts = [events[0].start_ns() for events in operators]
        sizes: collections.Counter[tuple[Origin, str]] = collections.Counter()
        for event in allocations:
            last = bisect.bisect_right(starts, event.start_ns()) - 1
            within = last >= 0 and event.start_ns() <= operators[last][0].end_ns()
            name = operators[last][0].name() if within else ""
            sizes[self._origin(event), name] += event.nbytes()
        return [
            {**origin._asdict(), "operator": name, "amount": size}
            for (origin, name), size in sizes.items()
        ]

    def synchronisations(self, operators: list[list[Any]], device: str) -> list[dict[str, Any]]:
        counts = collections.Counter(map(self._origin, waits(self.events, operators, device)))
        return [{**origin._asdict(), "amount": count} for origin, count in counts.items()]

    def stacks(self, operators: list[list[Any]]) -> Stacks:
        """A backward operator goes under the line that started the pass, by its forward modules."""
        stacks = Stacks()
        within: dict[lines.Position, float] = collections.defaultdict(float)
        for events in operators:
            within[self._position(events[0])] += events[0].duration_ns() / 1e9
        for name, events, seconds in self._timed(operators):
            if position := self._position(events[0]):
                source, backward = self._source(events[0])
                frames = stacks.of(position)
                if backward and not position.module:
                    frames += ("backward", *stacks.of(source, True) * (source is not position))
                stacks.seconds[(*frames, name)] += seconds
                size = 1 + sum(map(math.prod, events[0].shapes())) + allocated(events)
                stacks.sizes[(*frames, name)] += size
        stacks.add_python(self.steps, within)
        return stacks

    def marks(self) -> dict[str, Frames]:
        """By its name, the frames of the stretch that each mark ends."""
        stacks = Stacks()
        found = {f"{_MARK}{n}": stacks.of(position) for n, position in enumerate(self._marked)}
        return {**found, _END: ()}


def waits(events: list[Any], operators: list[list[Any]], device: str) -> list[Any]:
    """The host's synchronisations. On a CPU, those are the operators that would wait for a GPU."""
    if device == "cuda":
        return [event for event in events if event.name() in kernels.WAITS]
    return [operator[0] for operator in operators if _reads(operator)]


def allocated(events: list[Any]) -> int:
    return sum(max(0, event.nbytes()) for event in events if event.name() == "[memory]")


def _reads(operator: list[Any]) -> bool:
    # Indexing by a mask has a `nonzero` within it. An `item` within is only the CPU kernel's way.
    within = [event.name() for event in operator]
    return within[0] in _HOST_READS or "aten::nonzero" in within


def _floats(events: list[Any]) -> tuple[str, ...]:
    """Tensors with no dimensions are left out, since a Python float becomes one of float64."""
    dtypes = {
        _DTYPES.get(dtype, dtype)
        for event in events
        for shape, dtype in zip(event.shapes(), event.dtypes())
        if shape
    }
    return tuple(sorted(dtype for dtype in dtypes if "float" in dtype))
