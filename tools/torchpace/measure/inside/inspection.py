"""What one call does: its Python calls and, where the suite has imported torch, its operators."""

from __future__ import annotations

import cProfile
import itertools
import os
import runpy
import sys
import time
import types
from collections.abc import Callable
from typing import Any

# Runs `setup` again, and gives the call.
Fresh = Callable[[], Callable[[], object]]

_SYNCHRONISATIONS = ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize")
_REPEATS, _SECONDS = 7, 1.0


def peak_bytes(fresh: Fresh, probes_file: str) -> int | None:
    if "torch" not in sys.modules:
        return None
    return int(_load(probes_file).peak_bytes(fresh(), _device()))


def profile(fresh: Fresh, probes_file: str, folder: str | None) -> dict[str, Any]:
    """`folder`, if given, receives the trace and the generated code."""
    for _ in _repeats(3):
        fresh()()
    graphs = _dynamo_counters("stats").get("unique_graphs", 0)
    found: dict[str, Any] = {"functions": _python(fresh)}
    if "torch" not in sys.modules:
        return found
    probes = _load(probes_file)
    trace = folder and os.path.join(folder, "trace.json")
    # The profiler's first run pays for its own start.
    for _ in _repeats(2):
        events = probes.record(fresh(), _device(), shapes=True, trace=trace)
    names = [event.name() for event in events]
    found.update(
        operators=_grouped(probes.operators(events)),
        allocated=sum(size for size in probes.allocations(events) if size > 0),
        peak_bytes=probes.peak_bytes(fresh(), _device()),
        graph_breaks={
            reason.strip().splitlines()[0]: count
            for reason, count in _dynamo_counters("graph_break").items()
        },
        recompiles=_dynamo_counters("stats").get("unique_graphs", 0) - graphs,
        compiled_regions=sum(name.startswith("Torch-Compiled Region") for name in names),
        fallbacks=probes.fallbacks(),
        synchronisations=sum(name in _SYNCHRONISATIONS for name in names),
    )
    if folder:
        found["files"] = [trace, *_write_code(folder, probes.inductor_code())]
    return found


def _load(file: str) -> Any:
    return types.SimpleNamespace(**runpy.run_path(file))


def _device() -> str:
    return "cuda" if sys.modules["torch"].cuda.is_initialized() else "cpu"


def _repeats(most: int) -> itertools.takewhile[int]:
    """Up to `most` repeats, and only one of a slow call."""
    end = time.perf_counter() + _SECONDS
    return itertools.takewhile(lambda i: i == 0 or time.perf_counter() < end, range(most))


def _dynamo_counters(group: str) -> dict[str, int]:
    utils = sys.modules.get("torch._dynamo.utils")
    return dict(utils.counters[group]) if utils else {}


def _python(fresh: Fresh) -> list[dict[str, Any]]:
    """Each function's calls, with the least own time that any repeat saw."""
    best: dict[tuple[str, str], dict[str, Any]] = {}
    for _ in _repeats(_REPEATS):
        profiler = cProfile.Profile()
        profiler.runcall(fresh())
        seen: dict[tuple[str, str], dict[str, Any]] = {}
        for entry in profiler.getstats():
            if _ours(entry.code):
                continue
            name, file = key = _named(entry.code)
            row = seen.setdefault(
                key, {"name": name, "file": file, "calls": 0, "seconds": 0.0, "callees": 0}
            )
            row["calls"] += entry.callcount
            row["seconds"] += entry.inlinetime
            row["callees"] += sum(callee.callcount for callee in entry.calls or ())
        for key in seen.keys() & best.keys():
            seen[key]["seconds"] = min(seen[key]["seconds"], best[key]["seconds"])
        best = seen
    return list(best.values())


def _ours(code: types.CodeType | str) -> bool:
    if isinstance(code, str):
        return "_lsprof" in code
    return os.path.dirname(code.co_filename) == os.path.dirname(__file__)


def _named(code: types.CodeType | str) -> tuple[str, str]:
    """A name and file that are the same in both sides' environments."""
    if isinstance(code, str):
        return code.strip("<>").replace("built-in method ", "").partition(" at 0x")[0], ""
    name = getattr(code, "co_qualname", code.co_name)
    return name.replace(".<locals>", ""), os.path.basename(code.co_filename)


def _grouped(operators: list[Any]) -> list[dict[str, Any]]:
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for operator in operators:
        tensors = [
            (shape, dtype)
            for shape, dtype in zip(operator.shapes, operator.dtypes)
            if dtype not in ("", "Scalar", "ScalarList")
        ]
        key = {
            "name": operator.name,
            "shapes": ", ".join("×".join(map(str, shape)) or "()" for shape, _ in tensors),
            "dtypes": ", ".join(_DTYPES.get(dtype, dtype) for _, dtype in tensors),
        }
        row = rows.setdefault(tuple(key.values()), dict(key, calls=0, seconds=0.0, allocated=0))
        row["calls"] += 1
        row["seconds"] += operator.seconds
        row["allocated"] += operator.allocated
    return list(rows.values())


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
