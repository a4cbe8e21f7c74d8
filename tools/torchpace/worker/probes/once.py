"""What a call does that cannot be made twice, as a whole test's or a whole program's cannot."""

from __future__ import annotations

import cProfile
import importlib
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, Literal

from .. import origins, seeding
from ..compat import cpython
from ..failures import Refused
from . import python_calls, tracing, work
from .places import Places

# Its Python calls; its counts; or its counts, each with the lines that led to it.
Probe = Literal["calls", "counts", "placed"]


def observe(probe: Probe, call: Callable[[], object], suite: str) -> dict[str, Any]:
    if probe == "calls":
        return calls(lambda profiler: profiler.runcall(call), suite)
    return {**work.record(call, Places(suite) if probe == "placed" else None, cold=True)}


def of_program(probe: Probe, call: Callable[[], object], suite: str) -> dict[str, Any]:
    """Its work is counted only if an earlier run has shown that it imports torch."""
    if probe != "calls":
        importlib.import_module("torch")
        sys.meta_path.insert(0, seeding.OnImport())
        seeding.seed()
    try:
        return observe(probe, call, suite)
    except Refused as refusal:
        return {"refused": str(refusal)}


def calls(run: Callable[[cProfile.Profile], object], suite: str) -> dict[str, Any]:
    """`run` enters the profiler for what is to be seen."""
    places = Places(suite)
    with tracing.counting_processes() as started:
        entries = python_calls.profiled(run)
    codes = [entry.code for _, entry in entries if isinstance(entry.code, types.CodeType)]
    ran = {
        (origins.named(code.co_filename, suite), code.co_firstlineno)
        for code in codes
        if code.co_flags & inspect.CO_OPTIMIZED and places.source(code.co_filename)
    }
    return {
        "functions": list(python_calls.rows(entries, places).values()),
        "ran": sorted(ran),
        "seen_whole": not (started or any(map(cpython.starts_thread_or_process, codes))),
        "torch": "torch" in sys.modules,
    }
