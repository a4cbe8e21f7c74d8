"""One call's operators and synchronisations, each with the lines that ran it."""

from __future__ import annotations

import bisect
import collections
import contextlib
import gc
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..compat import torch
from . import amounts, autograd, blocks, kernels, lines, waits
from .counts import Counts
from .modules import Modules
from .places import Places
from .stacks import Frames, Stacks

_MARK = "torchpace line "
_MOST_MARKS = 200_000
_END = "torchpace end"
_AMOUNTS = ("calls", "launches", "seconds", "allocated", "flops", "moved")


class Origin(NamedTuple):
    """What ran an operator. For a backward one, that is what ran its forward one."""

    stack: tuple[int, ...]
    module: str
    backward: bool


class Block(NamedTuple):
    origin: Origin
    operator: str
    size: int


class LineMarks:
    """Puts a mark among the profiler's events at the end of each line of a call.

    `marking` is told as each mark begins and ends.
    """

    def __init__(
        self,
        places: Places,
        modules: Modules,
        marking: Callable[[bool], None] = lambda _: None,
    ) -> None:
        self._places, self._modules, self._marking = places, modules, marking
        self._stacks: dict[lines.Position, tuple[int, ...]] = {}
        # By its number, where each mark was made.
        self.positions: list[lines.Position] = []
        self.steps: list[lines.CallSite] = []
        # Once the call or a chunk of it has ended, the first node that autograd did not make.
        self.unused_node = 0
        # By its number, the position that made each of autograd's nodes. Each chunk adds its own.
        self.nodes: dict[int, lines.Position] = {}
        self._following: lines.Following | None = None

    @contextlib.contextmanager
    def running(self, midway: bool = False) -> Iterator[None]:
        marker, positions, marking = torch.marker(), self.positions, self._marking

        def mark(position: lines.Position) -> None:
            if len(positions) < _MOST_MARKS:
                marking(True)
                with marker(f"{_MARK}{len(positions)}"):
                    positions.append(position)
                marking(False)

        with lines.following(self._places, mark, self._modules, midway) as self._following:
            yield
        self.steps = list(self._following.sites)
        marking(True)
        self.unused_node = torch.next_node_number()
        # Tensors in a young cycle are not kept, only not yet freed.
        gc.collect(1)
        with marker(_END):
            pass

    @contextlib.contextmanager
    def interrupted(self) -> Iterator[None]:
        """A chunk may end in the middle of a line, whose operators need their mark."""
        self.unused_node = torch.next_node_number()
        with self._following.interrupted() if self._following else contextlib.nullcontext():
            yield

    def run(self, call: Callable[[], object]) -> None:
        with waits.marking(), self.running():
            call()

    def stack(self, position: lines.Position) -> tuple[int, ...]:
        if position not in self._stacks:
            self._stacks[position] = tuple(self._places.stack(lines.frames(position)))
        return self._stacks[position]

    def profile(self) -> dict[str, Any]:
        """The parts of a profile that do not come from the profiler."""
        modules = [
            {**seen.row(), "stack": self.stack(seen.caller)} for seen in self._modules.called
        ]
        return {"modules": modules, "places": self._places.listed}

    def frames_by_mark(self) -> dict[str, Frames]:
        """By its name, the frames of the stretch that each mark ends."""
        stacks = Stacks()
        frames = {f"{_MARK}{n}": stacks.of(position) for n, position in enumerate(self.positions)}
        return {**frames, _END: ()}


class Recording:
    """The profiler's events for a marked call, or for one chunk of it."""

    def __init__(self, everything: list[Any], call: LineMarks) -> None:
        self.stack, self._nodes = call.stack, call.nodes
        # The host's events.
        self.events: list[Any] = []
        self._times: list[int] = []
        self._positions: list[lines.Position] = []
        for event in filter(kernels.on_host, everything):
            name = event.name()
            if name == _END:
                # What follows is the profiler's, which waits for the GPU as it stops.
                break
            if name.startswith(_MARK):
                self._times.append(event.start_ns())
                self._positions.append(call.positions[int(name[len(_MARK) :])])
            else:
                self.events.append(event)
        self._passes = autograd.Passes(self.events, call.unused_node)
        for node, event in self._passes.makers.items():
            self._nodes[node] = self._position(event)
        # Each is its own event, then those within it.
        self.operators: list[list[Any]] = torch.kit().outermost(self.events)
        self._spans = [(own.start_ns(), own.end_ns()) for own, *_ in self.operators]
        launched = kernels.Kernels(everything)
        # The operators, and then the kernels that none launched: a name, events and seconds.
        self._timed = [(each[0].name(), each, launched.seconds(each)) for each in self.operators]
        self._timed += launched.outside(self.operators, self.events)

    def _step(self, event: Any) -> tuple[lines.Position, int]:
        """The position that was running as the event began, and when it was left."""
        mark = bisect.bisect_left(self._times, event.start_ns())
        return (self._positions[mark], self._times[mark]) if mark < len(self._times) else (None, 0)

    def _position(self, event: Any) -> lines.Position:
        return self._step(event)[0]

    def _source(self, event: Any) -> tuple[lines.Position, bool]:
        """What Python runs within a backward pass, as a checkpoint or a hook does, is its own."""
        (position, left), node = self._step(event), self._passes.node_at(event.start_ns())
        if node is None:
            return position, False
        ends_within = self._passes.node_at(left) == node
        is_own = position and (position.module or (position.line and ends_within))
        return position if is_own else self._nodes.get(node, position), True

    def origin(self, event: Any) -> Origin:
        position, backward = self._source(event)
        module = position.module.path if position and position.module else ""
        return Origin(self.stack(position), module, backward)

    def add_operators(
        self, rows: dict[tuple[object, ...], dict[str, Any]], counted: list[amounts.Amounts]
    ) -> None:
        """Calls that differ only in their amounts share a row. `counted` are the operators'."""
        outside = (amounts.of(events) for _, events, _ in self._timed[len(counted) :])
        for (name, events, seconds), work in zip(self._timed, [*counted, *outside]):
            own = events[0]
            tensors = [
                (shape, amounts.dtype_name(dtype))
                for shape, dtype in zip(own.shapes(), own.dtypes())
                if dtype not in ("", "Scalar", "ScalarList")
            ]
            # Autocast casts the arguments, and then calls the operator again.
            again = [event for event in events if event.name() == name][-1:]
            key = {
                "name": name,
                "shapes": ", ".join("×".join(map(str, shape)) or "()" for shape, _ in tensors),
                "dtypes": ", ".join(dtype for _, dtype in tensors),
                **self.origin(own)._asdict(),
                "recorded": self._passes.records(events),
                "takes": _floats(again or [own]),
                "touches": _floats(events),
            }
            row = rows.setdefault(tuple(key.values()), key | dict.fromkeys(_AMOUNTS, 0))
            added = 1, work.is_launch, seconds, work.allocated, work.flops, work.moved
            for amount, more in zip(_AMOUNTS, added):
                row[amount] += more

    def block(self, allocation: Any) -> Block:
        within = autograd.spanning(self._spans, allocation.start_ns())
        name = "" if within is None else self.operators[within][0].name()
        return Block(self.origin(allocation), name, allocation.nbytes())

    def add_stacks(self, stacks: Stacks) -> None:
        """A backward operator goes under the line that started the pass, by its forward modules."""
        for events in self.operators:
            stacks.in_operators[self._position(events[0])] += events[0].duration_ns() / 1e9
        for name, events, seconds in self._timed:
            if position := self._position(events[0]):
                source, backward = self._source(events[0])
                frames = stacks.of(position)
                if backward and not position.module:
                    frames += ("backward", *(() if source is position else stacks.of(source, True)))
                stacks.seconds[(*frames, name)] += seconds
                size = 1 + sum(map(math.prod, events[0].shapes())) + allocated(events)
                stacks.sizes[(*frames, name)] += size


class Totals:
    """Counts a marked call's chunks, and adds up the parts of a profile that their events give."""

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._rows: dict[tuple[object, ...], dict[str, Any]] = {}
        self._waited = collections.Counter[Origin]()
        self._blocks = blocks.Blocks[Block]()
        self._allocated = self._compiled_regions = 0

    def add(self, recording: Recording, addresses: list[int], device: str) -> None:
        events = recording.events
        chunk = self._counts.add(events, recording.operators, device)
        recording.add_operators(self._rows, chunk.amounts)
        self._waited.update(map(recording.origin, chunk.waits))
        changes = [event for event in events if event.name() == "[memory]"]
        self._blocks.add(changes, addresses, chunk.peak, recording.block)
        self._allocated += allocated(changes)
        self._compiled_regions += sum(e.name().startswith("Torch-Compiled Region") for e in events)

    def profile(self) -> dict[str, Any]:
        at_peak = self._blocks.at_peak
        return {
            "operators": list(self._rows.values()),
            "synchronisations": [
                {**origin._asdict(), "amount": count} for origin, count in self._waited.items()
            ],
            "allocated": self._allocated,
            "peak_bytes": self._counts.peak,
            "peak_at": at_peak[-1].origin._asdict() if at_peak else None,
            "at_peak": _by_maker(at_peak),
            "kept": _by_maker(self._blocks.alive.values()),
            "compiled_regions": self._compiled_regions,
        }


def _by_maker(held: Iterable[Block]) -> list[dict[str, Any]]:
    sizes: collections.Counter[tuple[Origin, str]] = collections.Counter()
    for block in held:
        sizes[block.origin, block.operator] += block.size
    return [
        {**origin._asdict(), "operator": name, "amount": size}
        for (origin, name), size in sizes.items()
    ]


def on_host(everything: list[Any], cuda: bool) -> list[Any]:
    """Of an unmarked call's events. The profiler itself waits for the GPU as it stops."""
    if not cuda:
        return everything
    events = list(filter(kernels.on_host, everything))
    own_waits = [event for event in events if event.name() in kernels.WAITS][-1:]
    return [event for event in events if event not in own_waits]


def allocated(events: list[Any]) -> int:
    return sum(max(0, event.nbytes()) for event in events)


def _floats(events: list[Any]) -> tuple[str, ...]:
    """Tensors with no dimensions are left out, since a Python float becomes one of float64."""
    dtypes = {
        amounts.dtype_name(dtype)
        for event in events
        for shape, dtype in zip(event.shapes(), event.dtypes())
        if shape
    }
    return tuple(sorted(dtype for dtype in dtypes if "float" in dtype))
