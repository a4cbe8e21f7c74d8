"""What a call does that cannot be made twice, as a whole test's or a whole program's cannot."""

from __future__ import annotations

import cProfile
import importlib
import inspect
import json
import os
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable
from typing import Any, Literal

from .. import origins, seeding
from ..compat import cpython
from ..failures import Failed, Refused
from . import imports, python_calls, tracing, work
from .places import Places

# Its imports; those and its Python calls; its counts; those, each with its lines; or its bytes.
Probe = Literal["imports", "calls", "counts", "placed", "bytes"]


def observe(probe: Probe, call: Callable[[], object], suite: str) -> dict[str, Any]:
    if probe == "calls":
        return calls(lambda profiler: profiler.runcall(call), suite)
    places = Places(suite) if probe == "placed" else None
    return {**work.record(call, places, cold=True, bytes_only=probe == "bytes")}


def of_program(probe: Probe, call: Callable[[], object], suite: str) -> dict[str, Any]:
    """Its work is counted only if an earlier run has shown that it imports torch."""
    if probe == "imports":
        return {"imports": imports.of(call, Places(suite))}
    if probe != "calls":
        importlib.import_module("torch")
        sys.meta_path.insert(0, seeding.OnImport())
        seeding.seed()
    try:
        return observe(probe, call, suite)
    except Refused as refusal:
        return {"refused": str(refusal)}


def import_alone(module: str, suite: str) -> dict[str, Any]:
    """The profile of an import in a new interpreter, which has loaded nothing else."""
    program = os.path.join(os.path.dirname(os.path.dirname(__file__)), "program.py")
    with tempfile.NamedTemporaryFile(dir=os.getcwd()) as outcome:
        command = [
            sys.executable,
            program,
            "imports",
            outcome.name,
            suite,
            "-c",
            f"import {module}",
        ]
        if subprocess.run(command).returncode:
            raise Failed(f"{module} cannot be imported alone")
        return {"places": [], **json.load(outcome)}


def calls(run: Callable[[cProfile.Profile], object], suite: str) -> dict[str, Any]:
    """`run` enters the profiler for what is to be seen."""
    places, entries = Places(suite), list[tuple[int, Any]]()
    with tracing.counting_processes() as started:
        imported = imports.of(lambda: entries.extend(python_calls.profiled(run)), places)
    seen = of_calls(entries, suite)
    return {**seen, "imports": imported, "seen_whole": seen["seen_whole"] and not started}


def of_calls(entries: list[tuple[int, Any]], suite: str) -> dict[str, Any]:
    """What cProfile's entries say."""
    places = Places(suite)
    codes = [entry.code for _, entry in entries if isinstance(entry.code, types.CodeType)]
    ran = {
        (origins.named(code.co_filename, suite), code.co_firstlineno)
        for code in codes
        if code.co_flags & inspect.CO_OPTIMIZED and places.source(code.co_filename)
    }
    return {
        "functions": list(python_calls.rows(entries, places).values()),
        "ran": sorted(ran),
        "seen_whole": not any(map(cpython.starts_thread_or_process, codes)),
        "torch": "torch" in sys.modules,
    }
