"""What one call does: its Python calls and, where the suite has imported torch, its operators."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from . import blocks, counting, dynamo, lines, memory, operators, python_calls, stacks
from .counting import Fresh
from .modules import Modules
from .places import Places

_WARM_UPS, _REPEATS, _SECONDS = 2, 7, 1.0
# A flame graph has the least times of so many calls, if they fit in the seconds.
_FLAMES, _FLAME_SECONDS = 3, 0.4


def profile(
    fresh: Fresh, suite: str, quantity: str, folder: str | None, warm: bool = False
) -> dict[str, Any]:
    """`folder`, if given, receives the trace and the generated code. A `warm` case has run."""
    places = Places(suite)
    found: dict[str, Any] = {"places": places.listed}
    call, start = fresh(), time.perf_counter()
    with operators.overheard() as profilers:
        if quantity in ("resident", "bytes"):
            found["resident"] = memory.resident(call, places)
        elif quantity == "result":
            found["result"] = memory.by_type(call())
        else:
            call()
    if quantity == "breaks" and not folder:
        return {**found, "graph_breaks": dynamo.graph_breaks(fresh, places)}
    # TorchScript optimises only after its first calls. A slow call is not worth waiting for.
    for _ in range(0 if warm else _WARM_UPS):
        if time.perf_counter() - start < _SECONDS:
            fresh()()
    graphs = dynamo.graphs()
    if profilers:
        # Its memory and its Python calls are largely its profiler's.
        found.pop("resident", None)
    elif folder or quantity in ("time", "other"):
        found["functions"] = python_calls.functions(
            (fresh() for _ in _repeats(_REPEATS, _SECONDS / 2)), places
        )
    timed = bool(folder or quantity == "time") and not profilers
    if "torch" in sys.modules:
        found.update(_torch(fresh, places, bool(profilers), timed, folder))
        found["recompiles"] = dynamo.graphs() - graphs
        found["graph_breaks"] = dynamo.graph_breaks(fresh, places)
    elif timed:
        found["stacks"] = _python_stacks(fresh, places)
    return found


def _torch(
    fresh: Fresh, places: Places, profiles_itself: bool, timed: bool, folder: str | None
) -> dict[str, Any]:
    kit = counting.kit()
    device = kit.device_in_use()
    options = {"record_shapes": True, "use_device": "cuda" if device == "cuda" else None}

    def record(call: Callable[[], object]) -> list[Any]:
        return operators.overhear(call) if profiles_itself else kit.events(call, **options)

    # This run also pays for the profiler's start.
    on_host = profiles_itself or not kit.has_peak(device)
    peak = kit.peak_of(record(fresh())) if on_host else kit.peak_bytes(fresh())
    runs = []
    for _ in _repeats(_FLAMES if timed else 1, _FLAME_SECONDS):
        with operators.overheard() as results:
            recording = operators.Recording(fresh(), record, places, modules=(seen := Modules()))
        outermost = kit.outermost(recording.events)
        runs.append(recording.stacks(outermost))
    found = {
        **recorded(recording, outermost, seen, results, device),
        "peak_bytes": peak,
        "stacks": stacks.least(runs) if timed else [],
        "fallbacks": kit.fallbacks(),
    }
    if folder:
        traces = [] if profiles_itself else [os.path.join(folder, "trace.json")]
        for trace in traces:
            traced = functools.partial(kit.events, trace=trace, **options)
            marks = operators.Recording(fresh(), traced, places, modules=Modules()).marks()
            stacks.put_in_trace(trace, marks)
        found["files"] = [*traces, *_write_code(folder, kit.inductor_code())]
    return found


def recorded(
    recording: operators.Recording,
    outermost: list[list[Any]],
    modules: Modules,
    results: list[Any],
    device: str,
) -> dict[str, Any]:
    """The parts of a profile that one recorded call gives. `results` are its profiler's."""
    changes = [event for event in recording.events if event.name() == "[memory]"]
    at_peak, kept = blocks.alive(changes, blocks.addresses(results))
    names = (event.name() for event in recording.events)
    return {
        "operators": recording.grouped(outermost),
        "modules": [{**one.row(), "stack": recording.stack(one.caller)} for one in modules.called],
        "synchronisations": recording.synchronisations(outermost, device),
        "allocated": operators.allocated(changes),
        "peak_at": recording.peak_at(),
        "at_peak": recording.held(at_peak, outermost),
        "kept": recording.held(kept, outermost),
        "compiled_regions": sum(name.startswith("Torch-Compiled Region") for name in names),
    }


def _python_stacks(fresh: Fresh, places: Places) -> list[dict[str, Any]]:
    runs = []
    for _ in _repeats(_FLAMES, _FLAME_SECONDS):
        runs.append(stacks.Stacks())
        runs[-1].add_python(lines.follow(fresh(), places, lambda _: None, Modules()), {})
    return stacks.least(runs)


def _repeats(most: int, seconds: float) -> itertools.takewhile[int]:
    """Up to `most` repeats, and only one of a slow call."""
    end = time.perf_counter() + seconds
    return itertools.takewhile(lambda i: i == 0 or time.perf_counter() < end, range(most))


def _write_code(folder: str, inductor: list[str]) -> list[str]:
    sources = {f"inductor_{number}.py": code for number, code in enumerate(inductor)}
    # torch keeps the graph of the last scripted function that ran, if one did.
    last = getattr(sys.modules["torch"]._C, "_last_executed_optimized_graph", lambda: None)()
    if last is not None:
        sources["torchscript.txt"] = str(last)
    for name, code in sources.items():
        with open(os.path.join(folder, name), "w", encoding="utf-8") as stream:
            stream.write(code)
    return [os.path.join(folder, name) for name in sources]
