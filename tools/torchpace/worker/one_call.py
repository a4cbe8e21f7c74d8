"""What a call does that cannot be made twice, as a whole program's cannot."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from . import counting, dynamo, inspection, operators, origins, python_calls, seeding, stacks
from .modules import Modules
from .places import Places


def calls(call: Callable[[], object], suite: str) -> dict[str, Any]:
    """Its Python functions."""
    places = Places(suite)
    entries = python_calls.profiled(call)
    codes = [one.code for _, one in entries if isinstance(one.code, types.CodeType)]
    ran = (
        (origins.named(code.co_filename, suite), code.co_firstlineno)
        for code in codes
        if code.co_flags & inspect.CO_OPTIMIZED and places.source(code.co_filename)
    )
    return {
        "functions": list(python_calls.rows(entries, places).values()),
        "ran": sorted(set(ran)),
        "torch": "torch" in sys.modules,
    }


def operators_of(call: Callable[[], object], suite: str) -> dict[str, Any]:
    importlib.import_module("torch")
    sys.meta_path.insert(0, seeding.OnImport())
    seeding.seed()
    kit, places = counting.kit(), Places(suite)
    record = functools.partial(kit.events, record_shapes=True)
    with operators.overheard() as results:
        recording = operators.Recording(call, record, places, modules=(modules := Modules()))
    outermost = kit.outermost(recording.events)
    profile = {
        **inspection.recorded(recording, outermost, modules, results, "cpu"),
        "places": places.listed,
        "peak_bytes": kit.peak_of(recording.events),
        "stacks": stacks.least([recording.stacks(outermost)]),
    }
    counts = {
        "operators": len(outermost),
        "allocated_bytes": profile["allocated"],
        "synchronisations": sum(row["amount"] for row in profile["synchronisations"]),
        "graphs": dynamo.graphs(),
    }
    return {"profile": profile, "counts": counts}
