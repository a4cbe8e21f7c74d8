"""What one call does: its Python calls and, where the suite has imported torch, its operators."""

from __future__ import annotations

import functools
import itertools
import os
import time
from typing import Any

from .. import gpu
from ..compat import torch
from . import dynamo, lines, memory, operators, python_calls, stacks, work
from .counts import Counts
from .modules import Modules
from .places import Places
from .work import Fresh

_WARM_UPS, _REPEATS, _SECONDS = 2, 7, 1.0
# A flame graph has the least times of so many calls, if they fit in the seconds.
_FLAMES, _FLAME_SECONDS = 3, 0.4


def take(
    fresh: Fresh, suite: str, quantity: str, folder: str | None, warm: bool = False
) -> dict[str, Any]:
    """`folder`, if given, receives the trace and the generated code. A `warm` case has run."""
    places = Places(suite)
    if gpu.is_simulated():
        fresh()()
        return work.record(fresh(), places)["profile"]
    profile: dict[str, Any] = {"places": places.listed}
    call, start = fresh(), time.perf_counter()
    with torch.overheard() as profilers:
        if quantity in ("resident", "bytes"):
            profile["resident"] = memory.resident(call, places)
        elif quantity == "result":
            profile["result"] = memory.by_type(call())
        else:
            call()
    if quantity == "breaks" and not folder:
        return {**profile, "graph_breaks": dynamo.graph_breaks(fresh, places)}
    # TorchScript optimises only after its first calls. A slow call is not worth waiting for.
    for _ in range(0 if warm else _WARM_UPS):
        if time.perf_counter() - start < _SECONDS:
            fresh()()
    graphs = dynamo.graphs()
    if profilers:
        # Its memory and its Python calls are largely its profiler's.
        profile.pop("resident", None)
    elif folder or quantity in ("time", "other"):
        profile["functions"] = python_calls.functions(
            (fresh() for _ in _repeats(_REPEATS, _SECONDS / 2)), places
        )
    timed = bool(folder or quantity == "time") and not profilers
    if torch.loaded():
        profile.update(_torch(fresh, places, bool(profilers), timed, folder))
        profile["recompiles"] = dynamo.graphs() - graphs
        profile["graph_breaks"] = dynamo.graph_breaks(fresh, places)
    elif timed:
        profile["stacks"] = _python_stacks(fresh, places)
    return profile


def _torch(
    fresh: Fresh, places: Places, profiles_itself: bool, timed: bool, folder: str | None
) -> dict[str, Any]:
    torch.require_supported()
    kit, device = torch.kit(), torch.kit().device_in_use()
    options = {"record_shapes": True, "use_device": "cuda" if device == "cuda" else None}
    held: dict[str, Any] = {}
    if not profiles_itself:
        # This run also pays for the profiler's start.
        counted = work.record(fresh())
        if counted["counts"].get("operators", 0) > work.MOST_PLACED:
            return work.of_fresh(fresh, places).get("profile", {})
        if counted.get("held_back"):
            exact = work.of_fresh(fresh, places)["profile"]
            held = {part: exact[part] for part in ("peak_bytes", "peak_at", "at_peak", "kept")}
        if device != "cpu" and kit.has_peak(device):
            held["peak_bytes"] = kit.peak_bytes(fresh())
    runs = []
    for _ in _repeats(_FLAMES if timed else 1, _FLAME_SECONDS):
        unmarked, call = fresh(), operators.LineMarks(places, Modules())
        with torch.overheard() as results:
            if profiles_itself:
                call.run(unmarked)
            else:
                kit.events(functools.partial(call.run, unmarked), **options)
        recording = operators.Recording(torch.events_of(results), call)
        runs.append(stacks.Stacks())
        recording.add_stacks(runs[-1])
        runs[-1].add_python(call.steps)
    totals = operators.Totals(Counts())
    totals.add(recording, torch.addresses_of(results), device)
    profile = {
        **totals.profile(),
        **call.profile(),
        **held,
        "stacks": stacks.least(runs) if timed else [],
        "fallbacks": kit.fallbacks(),
    }
    if folder:
        traces = [] if profiles_itself else [os.path.join(folder, "trace.json")]
        for trace in traces:
            unmarked, call = fresh(), operators.LineMarks(places, Modules())
            kit.events(functools.partial(call.run, unmarked), trace, **options)
            stacks.put_in_trace(trace, call.frames_by_mark())
        profile["files"] = [*traces, *_write_code(folder, kit.inductor_code())]
    return profile


def _python_stacks(fresh: Fresh, places: Places) -> list[dict[str, Any]]:
    runs = []
    for _ in _repeats(_FLAMES, _FLAME_SECONDS):
        runs.append(stacks.Stacks())
        runs[-1].add_python(lines.follow(fresh(), places, lambda _: None, Modules()))
    return stacks.least(runs)


def _repeats(most: int, seconds: float) -> itertools.takewhile[int]:
    """Up to `most` repeats, and only one of a slow call."""
    end = time.perf_counter() + seconds
    return itertools.takewhile(lambda i: i == 0 or time.perf_counter() < end, range(most))


def _write_code(folder: str, inductor: list[str]) -> list[str]:
    sources = {f"inductor_{number}.py": code for number, code in enumerate(inductor)}
    if graph := torch.last_scripted_graph():
        sources["torchscript.txt"] = graph
    for name, code in sources.items():
        with open(os.path.join(folder, name), "w", encoding="utf-8") as stream:
            stream.write(code)
    return [os.path.join(folder, name) for name in sources]
