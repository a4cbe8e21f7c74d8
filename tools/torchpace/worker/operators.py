"""One call's operators and synchronisations, each with the lines that ran it."""

from __future__ import annotations

import bisect
import collections
import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import kernels, lines
from .places import Places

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


class Recording:
    """The profiler's events for one call, with a mark among them at the end of each line."""

    def __init__(
        self,
        call: Callable[[], object],
        record: Callable[[Callable[[], object]], list[Any]],
        places: Places,
        also: Callable[[lines.Position], None] = lambda _: None,
    ) -> None:
        """`also` is told of each line as it ends."""
        self._places = places
        self._stacks: dict[lines.Position, tuple[int, ...]] = {}
        marker = sys.modules["torch"]._C._profiler._RecordFunctionFast
        positions: list[lines.Position] = []

        def mark(position: lines.Position) -> None:
            also(position)
            if len(positions) < _MOST_MARKS:
                with marker(f"{_MARK}{len(positions)}"):
                    positions.append(position)

        def marked() -> None:
            lines.follow(call, places, mark)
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

    def _stack(self, event: Any) -> tuple[int, ...]:
        following = bisect.bisect_left(self._times, event.start_ns())
        position = self._positions[following] if following < len(self._times) else None
        if position not in self._stacks:
            self._stacks[position] = tuple(self._places.stack(lines.frames(position)))
        return self._stacks[position]

    def grouped(self, operators: list[list[Any]]) -> list[dict[str, Any]]:
        """Each operator is its own event, then those within it."""
        rows: dict[tuple[object, ...], dict[str, Any]] = {}
        timed = [(events[0].name(), events, self._kernels.seconds(events)) for events in operators]
        timed += self._kernels.outside(operators, self.events)
        for name, events, seconds in timed:
            own = events[0]
            tensors = [
                (shape, _DTYPES.get(dtype, dtype))
                for shape, dtype in zip(own.shapes(), own.dtypes())
                if dtype not in ("", "Scalar", "ScalarList")
            ]
            key = {
                "name": name,
                "shapes": ", ".join("×".join(map(str, shape)) or "()" for shape, _ in tensors),
                "dtypes": ", ".join(dtype for _, dtype in tensors),
                "stack": self._stack(own),
                "takes": _floats([own]),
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
        return {"stack": self._stack(changes[held.index(max(held))])} if held else None

    def synchronisations(self, operators: list[list[Any]], device: str) -> list[dict[str, Any]]:
        counts = collections.Counter(map(self._stack, waits(self.events, operators, device)))
        return [{"stack": stack, "amount": count} for stack, count in counts.items()]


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
