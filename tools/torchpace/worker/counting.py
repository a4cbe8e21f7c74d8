"""What one call does, in numbers that are the same on any machine."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import runpy
import sys
import types
from collections.abc import Callable
from typing import Any

from . import dynamo, kernels, operators, seeding, system, timing

# Runs `setup` again, and gives the call.
Fresh = Callable[[], Callable[[], object]]

# A call that takes longer than this is warmed up less.
_SLOW_SECONDS = 0.5
# Python says how many small objects there are, and not how large.
_SMALL_OBJECT_BYTES = 48


@functools.cache
def kit() -> Any:
    """The suite's environment has no torchpace to import it from."""
    file = os.path.join(os.path.dirname(__file__), "..", "kit.py")
    return types.SimpleNamespace(**runpy.run_path(file))


def count(fresh: Fresh) -> dict[str, int]:
    """Of a case that has made its first call. Those that cannot be had are left out."""
    if "torch" not in sys.modules:
        return {}
    # Profilers do not nest, so first see whether the case runs one.
    start = timing.now()
    with operators.overheard() as profilers:
        fresh()()
    # TorchScript optimises only after its second call.
    if timing.now() - start < _SLOW_SECONDS:
        fresh()()
    found = {}
    if not (profilers or sys.modules["torch"].autograd._profiler_enabled()):
        seeding.seed()
        # The call has just run, so what fails now is the profiler, as an old torch's does.
        with contextlib.suppress(Exception):
            found = _of_a_call(fresh)
        seeding.part_ways()
    return {**found, "graphs": dynamo.graphs(), "graph_breaks": kit().breaks_so_far()}


def _of_a_call(fresh: Fresh) -> dict[str, int]:
    device = kit().device_in_use()
    everything = kit().events(fresh(), use_device="cuda" if device == "cuda" else None)
    events = list(filter(kernels.on_host, everything))
    outermost = kit().outermost(events)
    found = {
        "operators": len(outermost),
        "allocated_bytes": operators.allocated(events),
        # The profiler itself waits for the GPU as it stops.
        "synchronisations": len(operators.waits(events, outermost, device)) - (device == "cuda"),
    }
    if kit().has_peak(device):
        found["peak_bytes"] = (
            kit().peak_of(events) if device == "cpu" else kit().peak_bytes(fresh())
        )
    return found


def retained(fresh: Fresh, calls: int, seconds: float) -> tuple[int, int]:
    """The bytes that up to so many calls leave behind, and the calls made in the time."""
    end, made, before = timing.now() + seconds, 0, _held()
    while made < calls and (not made or timing.now() < end):
        fresh()()
        made += 1
    return _held() - before, made


def _held() -> int:
    gc.collect()
    on_gpus: int = kit().device_bytes() if "torch" in sys.modules else 0
    return system.heap_bytes() + sys.getallocatedblocks() * _SMALL_OBJECT_BYTES + on_gpus
