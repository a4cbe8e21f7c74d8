"""The Python functions that a call runs, from cProfile."""

from __future__ import annotations

import contextlib
import cProfile
import operator
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import lines
from .places import Places


def functions(calls: Iterable[Callable[[], object]], places: Places) -> list[dict[str, Any]]:
    """Each function's calls in the last of these, with the least own time that any of them saw."""
    # From Python 3.12 there can be only one profiler, and the project may leave its own on.
    monitoring: Any = getattr(sys, "monitoring", None)
    best: dict[tuple[object, ...], dict[str, Any]] = {}
    for call in calls:
        if monitoring and monitoring.get_tool(monitoring.PROFILER_ID):
            break
        seen = rows(profiled(operator.methodcaller("runcall", call)), places)
        for both in seen.keys() & best.keys():
            seen[both]["seconds"] = min(seen[both]["seconds"], best[both]["seconds"])
        best = seen
    return [row for row in best.values() if row["calls"] > 0]


def rows(
    entries: list[tuple[int, Any]], places: Places
) -> dict[tuple[object, ...], dict[str, Any]]:
    seen: dict[tuple[object, ...], dict[str, Any]] = {}
    for sign, entry in entries:
        if _ours(entry.code):
            continue
        key = _named(entry.code, places)
        row = seen.setdefault(tuple(key.values()), dict(key, calls=0, seconds=0.0, callees=0))
        row["calls"] += sign * entry.callcount
        row["seconds"] += sign * entry.inlinetime
        row["callees"] += sign * sum(callee.callcount for callee in entry.calls or ())
    return seen


def profiled(run: Callable[[cProfile.Profile], object]) -> list[tuple[int, Any]]:
    """What ours, which `run` gets, and any other profiler saw. One with -1 was seen before."""
    ours = cProfile.Profile()
    with _giving_way(ours) as earlier:
        run(ours)
    seen = [(1, entry) for profiler in (ours, *earlier) for entry in profiler.getstats()]
    return [*seen, *((-1, entry) for entries in earlier.values() for entry in entries)]


@contextlib.contextmanager
def _giving_way(ours: cProfile.Profile) -> Iterator[dict[cProfile.Profile, list[Any]]]:
    """Ours rests while one of the case's own runs. Gives those, with what they held at first."""
    earlier: dict[cProfile.Profile, list[Any]] = {}
    kind: Any = cProfile.Profile
    enable, disable = kind.enable, kind.disable
    running: list[cProfile.Profile] = []

    def start(profiler: cProfile.Profile, *arguments: Any, **options: Any) -> None:
        if running:
            disable(running.pop())
        if profiler is not ours and profiler not in earlier:
            earlier[profiler] = profiler.getstats()
        running.append(profiler)
        enable(profiler, *arguments, **options)

    def stop(profiler: cProfile.Profile) -> None:
        if running == [profiler]:
            disable(running.pop())
            if profiler is not ours:
                start(ours)

    kind.enable, kind.disable = start, stop
    try:
        yield earlier
    finally:
        kind.enable, kind.disable = enable, disable


def _ours(code: types.CodeType | str) -> bool:
    if isinstance(code, str):
        return "_lsprof" in code
    return code.co_filename.startswith(os.path.dirname(os.path.dirname(__file__)) + os.sep)


def _named(code: types.CodeType | str, places: Places) -> dict[str, Any]:
    """A name and file that are the same in both sides' environments."""
    if isinstance(code, str):
        name = code.strip("<>").replace("built-in method ", "").partition(" at 0x")[0]
        return {"name": name, "file": ""}
    name = lines.name(code)
    if source := places.source(code.co_filename):
        return {"name": name, "file": source.path, "in_suite": source.in_suite}
    return {"name": name, "file": os.path.basename(code.co_filename)}
