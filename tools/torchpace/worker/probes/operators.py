"""One call's operators and synchronisations, each with the lines that ran it."""

from __future__ import annotations

import bisect
import collections
import contextlib
import gc
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..compat import torch
from . import amounts, autograd, blocks, kernels, lines, waits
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
        # Once the call has ended, the number of the first node that autograd did not make.
        self.unused_node: int | None = None

    @contextlib.contextmanager
    def running(self, midway: bool = False) -> Iterator[None]:
        marker, positions, marking = torch.marker(), self.positions, self._marking

        def mark(position: lines.Position) -> None:
            if len(positions) < _MOST_MARKS:
                marking(True)
                with marker(f"{_MARK}{len(positions)}"):
                    positions.append(position)
                marking(False)

        with lines.following(self._places, mark, self._modules, midway) as sites:
            yield
        self.steps = list(sites)
        marking(True)
        self.unused_node = torch.next_node_number()
        # Tensors in a young cycle are not kept, only not yet freed.
        gc.collect(1)
        with marker(_END):
            pass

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
    """The profiler's events for a marked call, or for one chunk of it.

    `earlier_nodes` has the position that made each of the autograd nodes of earlier chunks.
    """

    def __init__(
        self,
        everything: list[Any],
        call: LineMarks,
        earlier_nodes: Mapping[int, lines.Position] | None = None,
    ) -> None:
        self.stack, self._earlier_nodes = call.stack, earlier_nodes or {}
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
        self._kernels = kernels.Kernels(everything)
        self._passes = autograd.Passes(self.events, call.unused_node)

    def nodes(self) -> dict[int, lines.Position]:
        """For the next chunk."""
        own = {number: self._position(event) for number, event in self._passes.makers.items()}
        return {**self._earlier_nodes, **own}

    def profile(
        self, operators: list[list[Any]], results: list[Any], device: str
    ) -> dict[str, Any]:
        """The parts of a profile that the events give. `results` are their profiler's."""
        changes = [event for event in self.events if event.name() == "[memory]"]
        at_peak, kept = blocks.alive(changes, torch.addresses_of(results))
        names = (event.name() for event in self.events)
        return {
            "operators": self.grouped(operators),
            "synchronisations": self.synchronisations(operators, device),
            "allocated": allocated(changes),
            "peak_at": self._peak_at(changes),
            "at_peak": self._held(at_peak, operators),
            "kept": self._held(kept, operators),
            "compiled_regions": sum(name.startswith("Torch-Compiled Region") for name in names),
        }

    def _position(self, event: Any) -> lines.Position:
        following = bisect.bisect_left(self._times, event.start_ns())
        return self._positions[following] if following < len(self._times) else None

    def _source(self, event: Any) -> tuple[lines.Position, bool]:
        """A module that runs within a backward pass, as a checkpointed one does, is its own."""
        position, node = self._position(event), self._passes.node_at(event.start_ns())
        if node is not None and not (position and position.module):
            maker = self._passes.makers.get(node)
            position = self._position(maker) if maker else self._earlier_nodes.get(node, position)
        return position, node is not None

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
                **self._origin(own)._asdict(),
                "recorded": self._passes.records(events),
                "takes": _floats(again or [own]),
                "touches": _floats(events),
            }
            row = rows.setdefault(tuple(key.values()), key | dict.fromkeys(_AMOUNTS, 0))
            work = amounts.of(events)
            added = 1, work.is_launch, seconds, work.allocated, work.flops, work.moved
            for amount, more in zip(_AMOUNTS, added):
                row[amount] += more
        return list(rows.values())

    def _peak_at(self, changes: list[Any]) -> dict[str, Any] | None:
        held = list(itertools.accumulate(event.nbytes() for event in changes))
        return self._origin(changes[held.index(max(held))])._asdict() if held else None

    def _held(self, allocations: list[Any], operators: list[list[Any]]) -> list[dict[str, Any]]:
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
        counts = collections.Counter(map(self._origin, waits.among(self.events, operators, device)))
        return [{**origin._asdict(), "amount": count} for origin, count in counts.items()]

    def add_stacks(self, stacks: Stacks, operators: list[list[Any]]) -> None:
        """A backward operator goes under the line that started the pass, by its forward modules."""
        for events in operators:
            stacks.in_operators[self._position(events[0])] += events[0].duration_ns() / 1e9
        for name, events, seconds in self._timed(operators):
            if position := self._position(events[0]):
                source, backward = self._source(events[0])
                frames = stacks.of(position)
                if backward and not position.module:
                    frames += ("backward", *(() if source is position else stacks.of(source, True)))
                stacks.seconds[(*frames, name)] += seconds
                size = 1 + sum(map(math.prod, events[0].shapes())) + allocated(events)
                stacks.sizes[(*frames, name)] += size


def on_host(everything: list[Any], cuda: bool) -> list[Any]:
    """Of an unmarked call's events. The profiler itself waits for the GPU as it stops."""
    if not cuda:
        return everything
    events = list(filter(kernels.on_host, everything))
    own_waits = [event for event in events if event.name() in kernels.WAITS][-1:]
    return [event for event in events if event not in own_waits]


def merged(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Rows of `Recording.grouped`, with those that differ only in their amounts added up."""
    by_key: dict[tuple[object, ...], dict[str, Any]] = {}
    for row in rows:
        key = tuple(value for name, value in row.items() if name not in _AMOUNTS)
        if (first := by_key.setdefault(key, row)) is not row:
            first.update({name: first[name] + row[name] for name in _AMOUNTS})
    return list(by_key.values())


def allocated(events: list[Any]) -> int:
    return sum(max(0, event.nbytes()) for event in events if event.name() == "[memory]")


def _floats(events: list[Any]) -> tuple[str, ...]:
    """Tensors with no dimensions are left out, since a Python float becomes one of float64."""
    dtypes = {
        amounts.dtype_name(dtype)
        for event in events
        for shape, dtype in zip(event.shapes(), event.dtypes())
        if shape
    }
    return tuple(sorted(dtype for dtype in dtypes if "float" in dtype))
