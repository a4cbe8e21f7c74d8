"""Probes of one call, shared by the `track_` methods and `torchpace explain`.

torchpace loads this file by itself into any suite's process, so it imports only torch.
"""

from __future__ import annotations

import itertools
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

Call = Callable[[], object]

# Comments and the module's docstring quote the source graph, so match only assignments to buffers.
_ATEN_CALL = re.compile(r"^\s*buf\d+ = torch\.ops\.aten\.(\w+)", re.MULTILINE)


class Operator(NamedTuple):
    """An operator that the code called itself; time and bytes include the operators within it."""

    name: str
    shapes: list[list[int]]
    dtypes: list[str]
    seconds: float
    allocated: int
    # Its own event, then those within it.
    events: list[Any]


def device_timer(device: str) -> Callable[[], float]:
    """A clock that first waits for the device's queued work."""
    if device != "cuda":
        return time.perf_counter

    def synchronised() -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    return synchronised


def record(
    call: Call, device: str = "cpu", shapes: bool = False, trace: str | None = None
) -> list[Any]:
    """The profiler's events for one call, in order. `trace` names a file for Perfetto."""
    # torch.profiler wraps this class, and imports Inductor to do it, which takes seconds.
    with torch.autograd.profiler.profile(
        record_shapes=shapes,
        profile_memory=True,
        use_kineto=True,
        use_device="cuda" if device == "cuda" else None,
    ) as profile:
        call()
    events = sorted(profile.kineto_results.events(), key=lambda e: (e.start_ns(), -e.end_ns()))
    if trace:
        profile.export_chrome_trace(trace)
    return events


def operators(events: list[Any]) -> list[Operator]:
    """The outermost operators. Those within are torch's business, and vary with its version."""
    found: list[Operator] = []
    running: dict[int, tuple[int, int]] = {}
    for event in events:
        end, place = running.get(event.start_thread_id(), (0, 0))
        name = event.name()
        if event.start_ns() < end:
            found[place].events.append(event)
            if name == "[memory]" and event.nbytes() > 0:
                outer = found[place]
                found[place] = outer._replace(allocated=outer.allocated + event.nbytes())
        elif _is_operator(name) and event.device_type().name == "CPU":
            running[event.start_thread_id()] = event.end_ns(), len(found)
            seconds = event.duration_ns() / 1e9
            found.append(Operator(name, event.shapes(), event.dtypes(), seconds, 0, [event]))
    return found


def _is_operator(name: str) -> bool:
    namespace, separator, operator = name.partition("::")
    return bool(separator) and namespace.isidentifier() and operator.isidentifier()


def allocations(events: list[Any]) -> list[int]:
    """Bytes allocated (positive) and freed (negative), in order."""
    return [event.nbytes() for event in events if event.name() == "[memory]"]


def peak(events: list[Any]) -> int:
    return max(itertools.accumulate(allocations(events), initial=0))


def peak_bytes(call: Call, device: str) -> int:
    """The most tensor memory that the call holds at once, its result included."""
    if device != "cuda":
        return peak(record(call))
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    torch.cuda.synchronize()
    return torch.cuda.max_memory_allocated() - before


def ran_compiled(call: Call) -> bool:
    return any("CompiledFxGraph" in event.name() for event in record(call))


def inductor_code() -> list[str]:
    """The source of each module that Inductor has loaded into this process."""
    cache = sys.modules.get("torch._inductor.codecache")
    modules = cache.PyCodeCache.modules if cache else []
    return [Path(module.__file__).read_text(encoding="utf-8") for module in modules]


def fallbacks() -> list[str]:
    """The ATen kernels that the generated code calls, where Inductor wrote none of its own."""
    calls = (_ATEN_CALL.findall(code) for code in inductor_code())
    return sorted(set(itertools.chain.from_iterable(calls)))
