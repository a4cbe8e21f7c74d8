"""The record of a call's work on the simulated GPU, and the forecast that follows from it.

The host and the device each have a clock. The host queues kernels and runs ahead, until it waits.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import formulas
from ..probes import lines
from ..probes.places import Places
from ..protocol import OVERLAPPED, Work
from . import machine, outside, roofline
from .machine import STATE, Entry, torch
from .roofline import Kernel

Stack = tuple[int, ...]
NOTES = "slow_calls", "host_copies", "unmodelled", "guessed"
# The host's own operators run on several cores.
_HOST_CORES = 4


class Launch(NamedTuple):
    """An operator on arguments of certain layouts."""

    name: str
    shapes: str
    dtypes: str
    floats: tuple[str, ...]
    kernels: tuple[Kernel, ...]
    seconds: float

    @classmethod
    def of(cls, name: str, tensors: Sequence[Any], kernels: Sequence[Kernel]) -> Launch:
        shown = [tensor for tensor in tensors[:4] if not tensor.is_nested]
        dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in shown]
        return cls(
            name=name.replace("_for_cpu", ""),
            shapes=", ".join("×".join(map(str, tensor.shape)) or "()" for tensor in shown),
            dtypes=", ".join(dtypes),
            floats=tuple(sorted({d for d, t in zip(dtypes, shown) if "float" in d and t.dim()})),
            kernels=tuple(kernels),
            seconds=sum(roofline.seconds(kernel, STATE.device) for kernel in kernels),
        )


class Ledger:
    """With `places`, it knows the lines of all that it records."""

    def __init__(self, places: Places | None) -> None:
        self._places = places
        self.launches: dict[object, Launch] = {}
        self.kernels: collections.Counter[Kernel] = collections.Counter()
        self._host = self._device = 0.0
        self._host_operators = 0
        # By operator, lines, and whether it is backward.
        self._calls: collections.Counter[tuple[Launch, Stack, bool]] = collections.Counter()
        self._bytes: collections.Counter[tuple[Launch, Stack, bool]] = collections.Counter()
        self._notes: collections.Counter[tuple[str, str, Stack]] = collections.Counter()
        self._copied: collections.Counter[tuple[str, Stack]] = collections.Counter()
        self._at_start = self._peak = STATE.held
        self._initial = list(STATE.blocks.values())
        # Each allocation and release in turn, and how many there had been at the peak.
        self._changes: list[tuple[Entry, bool]] = []
        self._peak_at = self._allocated = 0
        self._origin: tuple[Stack, str] = (), ""
        self._stacks: dict[tuple[object, ...], Stack] = {}
        # The lines that made each of autograd's nodes.
        self._nodes: dict[int, Stack] = {}

    # What happens.

    def begin(self, name: str) -> None:
        """Of an operator, before its results are placed."""
        self._origin, self._allocated = (self._stack(), f"aten::{name}"), 0

    def operator(self, launch: Launch, on_device: bool) -> None:
        if on_device:
            self._host += roofline.LAUNCH * len(launch.kernels) or roofline.VIEW
            self._device = max(self._device, self._host) + launch.seconds
            self.kernels.update(launch.kernels)
            is_backward = torch._C._current_graph_task_id() != -1
            key = launch, self._origin[0], is_backward
            self._calls[key] += 1
            self._bytes[key] += self._allocated
        else:
            work = sum(formulas.cost(0, kernel.flops, kernel.moved) for kernel in launch.kernels)
            self._host_operators += 1
            self._host += roofline.VIEW + work / 1e9 / _HOST_CORES

    def replay(self, graph: Ledger) -> None:
        self._host += roofline.LAUNCH
        self._device = max(self._device, self._host)
        self.kernels.update(graph.kernels)
        for (launch, _, is_backward), calls in graph._calls.items():
            self._device += calls * launch.seconds
            self._calls[launch, self._stack(), is_backward] += calls

    def view(self) -> None:
        self._host += roofline.VIEW
        if self._places and torch.is_grad_enabled():
            self._stack()

    def copy(self, size: int, to_device: bool, pinned: bool, blocking: bool) -> None:
        if not size:
            return
        what = "to the host"
        if to_device:
            what = "to the device" if blocking or not pinned else OVERLAPPED
        self._host += roofline.LAUNCH
        seconds = roofline.copy_seconds(size, pinned, STATE.device)
        self._device = max(self._device, self._host) + seconds
        self._copied[what, self._stack()] += size
        self.note("host_copies", what)
        if blocking:
            self.wait("copy")

    def wait(self, what: str, seconds: float = roofline.WAIT) -> None:
        self._host = max(self._host, self._device) + seconds
        self.note("synchronisations", what)

    def note(self, kind: str, what: str) -> None:
        """`kind` is one of `NOTES`, or "synchronisations"."""
        self._notes[kind, what, self._stack()] += 1

    def allocated(self, entry: Entry) -> None:
        entry.origin = self._origin
        self._allocated += entry.size
        self._changes.append((entry, True))
        if STATE.held > self._peak:
            self._peak, self._peak_at = STATE.held, len(self._changes)

    def freed(self, entry: Entry) -> None:
        self._changes.append((entry, False))

    def _stack(self) -> Stack:
        """A backward operator's lines are those that made its node."""
        if not self._places:
            return ()
        node = torch._C._current_autograd_node()
        if node is not None and (made := self._nodes.get(node._sequence_nr())):
            return made
        own = tuple(self._own_frames(sys._getframe(2)))
        if own not in self._stacks:
            frames = ((code.co_filename, line, lines.name(code)) for code, line in own)
            self._stacks[own] = tuple(self._places.stack(frames))
        # Autograd has made the operator's node before the operator comes here.
        self._nodes.setdefault(torch.autograd._get_sequence_nr() - 1, self._stacks[own])
        return self._stacks[own]

    def _own_frames(self, frame: types.FrameType | None) -> Iterator[tuple[types.CodeType, int]]:
        assert self._places
        while frame:
            if self._places.source(frame.f_code.co_filename):
                yield frame.f_code, frame.f_lineno
            frame = frame.f_back

    # What follows from it.

    @property
    def seconds(self) -> float:
        return max(self._host, self._device)

    def counts(self) -> dict[str, int]:
        kernels = self.kernels.items()
        counts = {
            "operators": sum(
                count for (launch, *_), count in self._calls.items() if launch.kernels
            ),
            "flops": sum(kernel.flops * count for kernel, count in kernels),
            "moved_bytes": sum(kernel.moved * count for kernel, count in kernels),
        }
        noted = collections.Counter[str]()
        for (kind, *_), count in self._notes.items():
            noted[kind] += count
        return {
            **counts,
            **{kind: noted[kind] for kind in ("synchronisations", "slow_calls", "host_copies")},
            "cost": formulas.cost(*counts.values()),
            "allocated_bytes": sum(entry.size for entry, is_new in self._changes if is_new),
            "peak_bytes": self._peak - self._at_start,
            "kept_bytes": max(0, STATE.held - self._at_start),
            "gpu_nanoseconds": round(1e9 * self.seconds),
            "gpu_bytes": self._peak,
        }

    def profile(self) -> dict[str, Any]:
        assert self._places
        at_peak, new = self._alive(self._peak_at), {id(entry) for entry, _ in self._changes}
        roles = collections.Counter[str]()
        for entry in at_peak:
            roles[entry.role] += entry.size
        last = self._changes[self._peak_at - 1][0] if self._peak_at else None
        return {
            "places": self._places.listed,
            "operators": [self._row(*key) for key in self._calls if key[0].kernels],
            "synchronisations": self._noted("synchronisations"),
            "allocated": sum(self._bytes.values()),
            "peak_bytes": self._peak - self._at_start,
            "peak_at": last and {"stack": last.origin[0]},
            "at_peak": _held(entry for entry in at_peak if id(entry) in new),
            "kept": _held(entry for entry in STATE.blocks.values() if id(entry) in new),
            "forecast": {
                "seconds": self.seconds,
                "host_operators": self._host_operators,
                "bytes_by_role": roles,
                **{kind: self._noted(kind) for kind in NOTES},
            },
        }

    def _alive(self, changes: int) -> list[Entry]:
        alive = {id(entry): entry for entry in self._initial}
        for entry, is_new in self._changes[:changes]:
            if is_new:
                alive[id(entry)] = entry
            else:
                alive.pop(id(entry), None)
        return list(alive.values())

    def _row(self, launch: Launch, stack: Stack, backward: bool) -> dict[str, Any]:
        calls = self._calls[launch, stack, backward]
        return {
            "name": launch.name,
            "shapes": launch.shapes,
            "dtypes": launch.dtypes,
            "stack": stack,
            "backward": backward,
            "takes": launch.floats,
            "touches": launch.floats,
            "calls": calls,
            "launches": calls,
            "seconds": calls * launch.seconds,
            "allocated": self._bytes[launch, stack, backward],
            "flops": calls * sum(kernel.flops for kernel in launch.kernels),
            "moved": calls * sum(kernel.moved for kernel in launch.kernels),
        }

    def _noted(self, wanted: str) -> list[dict[str, Any]]:
        return [
            {"what": what, "stack": stack, "amount": count, "size": self._copied[what, stack]}
            for (kind, what, stack), count in self._notes.items()
            if kind == wanted
        ]


def _held(entries: Iterable[Entry]) -> list[dict[str, Any]]:
    sizes: collections.Counter[tuple[Stack, str]] = collections.Counter()
    for entry in entries:
        sizes[entry.origin] += entry.size
    return [{"stack": stack, "operator": name, "amount": n} for (stack, name), n in sizes.items()]


@contextlib.contextmanager
def recording(work: Work, places: Places | None) -> Iterator[None]:
    """Fills `work` in as the block ends."""
    ledger = STATE.ledger = Ledger(places)
    start = outside.seconds()
    try:
        yield
    finally:
        STATE.ledger = None
    outside_seconds = max(0, outside.seconds() - start), outside.loading_seconds()
    work["counts"] = ledger.counts()
    if places:
        weights = (value for value in gc.get_objects() if type(value) is torch.nn.Parameter)
        machine.give_role(weights, "weights")
        work["profile"] = ledger.profile()
        work["profile"]["forecast"]["outside_seconds"] = outside_seconds
