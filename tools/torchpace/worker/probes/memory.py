"""Memory that torch's profiler does not see."""

from __future__ import annotations

import collections
import contextlib
import gc
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from asv_runner.benchmarks._maxrss import get_maxrss

from .. import system
from ..compat import torch
from . import lines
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
    storages = set()
    for part in _parts(result):
        sizes[type(part).__name__] += sys.getsizeof(part, 0)
        if (storage := _storage(part)) and storage not in storages:
            storages.add(storage)
            sizes[type(part).__name__] += storage[1]
    return sizes


@contextlib.contextmanager
def unseen_by_asv(benchmark: Any) -> Iterator[list[int]]:
    """Gives the bytes that asv's value leaves out: children's memory, or a result's tensors."""
    unseen: list[int] = []
    if benchmark.type == "memory":
        function = benchmark.func

        def weighed(*params: object) -> object:
            result = function(*params)
            unseen.extend(size for _, size in set(filter(None, map(_storage, _parts(result)))))
            return result

        benchmark.func = weighed
    before = system.children_peak_bytes()
    yield unseen
    if benchmark.type == "peakmemory" and (peak := system.children_peak_bytes()) > before:
        # A fork starts with this process's pages, which are counted already.
        unseen.append(max(0, peak - get_maxrss()))


def _parts(whole: object) -> Iterator[object]:
    seen, waiting = set(), [whole]
    while waiting:
        part = waiting.pop()
        if id(part) not in seen and not isinstance(part, _SHARED):
            seen.add(id(part))
            yield part
            # The collector passes over keys that are all strings.
            waiting += [*gc.get_referents(part), *(part if isinstance(part, dict) else ())]


def _storage(value: Any) -> tuple[int, int] | None:
    """The address and the bytes of a tensor's data."""
    if torch.loaded() and isinstance(value, torch.loaded().Tensor):
        # Sparse tensors and wrappers have none of their own.
        with contextlib.suppress(RuntimeError):
            return value.untyped_storage().data_ptr(), value.untyped_storage().nbytes()
    return None
