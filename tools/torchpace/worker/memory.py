"""Memory that torch's profiler does not see."""

from __future__ import annotations

import collections
import gc
import sys
import types
from collections.abc import Callable
from typing import Any

from asv_runner.benchmarks._maxrss import get_maxrss

from . import lines, system
from .places import Places

# An object refers to these, but does not own them.
_SHARED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)


def resident(call: Callable[[], object], places: Places) -> dict[str, Any]:
    """The peak that `peakmem_` reads, around a process's first call."""
    raised: collections.Counter[lines.Position] = collections.Counter()
    peak = get_maxrss()
    before = peak - system.file_backed_bytes()

    def ended(position: lines.Position) -> None:
        nonlocal peak
        now = get_maxrss()
        if now > peak:
            raised[position] += now - peak
            peak = now

    lines.follow(call, places, ended)
    return {
        "before": before,
        "after": get_maxrss() - system.file_backed_bytes(),
        "raised": [
            {"stack": places.stack(lines.frames(position)), "amount": size}
            for position, size in raised.items()
        ],
    }


def by_type(result: object) -> dict[str, int]:
    """The bytes of an object and of all that it holds."""
    sizes: collections.Counter[str] = collections.Counter()
    seen, waiting = set(), [result]
    while waiting:
        one = waiting.pop()
        if id(one) not in seen and not isinstance(one, _SHARED):
            seen.add(id(one))
            sizes[type(one).__name__] += sys.getsizeof(one, 0)
            # The collector passes over keys that are all strings.
            waiting += [*gc.get_referents(one), *(one if isinstance(one, dict) else ())]
    return sizes
