"""Reads the clock as an edited function is entered and left, and notes which of its lines run.

It works through the interpreter's own hook, which fires at each resume of a generator or a
coroutine and in every thread, so no function is wrapped. The totals lie in shared memory, so that
forked children, such as a loader's workers, add to them.
"""

from __future__ import annotations

import functools
import inspect
import mmap
import os
import sys
import threading
import timeit
import types
from typing import Any

from .. import origins, protocol, timing
from ..compat import torch
from ..protocol import PROJECT_CLOCK, SUITE, WatchedFunction, Watchlist

# To ask how long the thread has waited for a core takes microseconds, so a shorter gap is let be.
_LEAST_WAIT = 2e-4
# To start and stop a clock costs about as much as so many calls that the hook only looks at.
_CALLS_AN_ENTRY = 12


class _Thread(threading.local):
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.process = os.getpid()
        # The clocks of the edited functions that are running, innermost last.
        self.running: list[int] = []
        self.since = self.last_reading = self.queued = 0.0
        self.in_project = False

    def now(self) -> float:
        """A clock that stands still while this thread waits for a core."""
        if timing.now() - self.last_reading > _LEAST_WAIT:
            self.queued = timing.seconds_queued()
        self.last_reading = timing.now()
        return self.last_reading - self.queued


class Clocks:
    """They run within a `with` block. A function's clock stops while another's runs within it."""

    def __init__(self, watchlist: Watchlist | None, suite: str, lines: bool = False) -> None:
        self._suite, self._watches_lines = suite, lines
        self._functions = watchlist["functions"] if watchlist else []
        self._project_clock = bool(watchlist and watchlist["project_clock"])
        lazy = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
        self._kinds = lazy if watchlist and watchlist["generators"] else inspect.CO_OPTIMIZED
        names = (function["clock"] for function in self._functions)
        self._names = [PROJECT_CLOCK, *dict.fromkeys(filter(None, names))]
        self._seconds = memoryview(mmap.mmap(-1, 8 * len(self._names))).cast("d")
        self._seen: dict[str, mmap.mmap] = {}
        for function in sorted(self._functions, key=lambda function: function["end_line"]):
            self._seen[function["file"]] = mmap.mmap(-1, function["end_line"] if lines else 1)
        # By the name of a file as Python has it, its watched functions. None if not the project's.
        self._files: dict[str, list[WatchedFunction] | None] = {}
        self._thread = _Thread()
        self._on = False
        # The calls that the hook has seen in this process. Some cost it as much as so many more.
        self._calls = self._extra = 0
        # Both, as far as they have been charged, and by clock.
        self._charged = 0, 0
        self._within = [(0, 0)] * len(self._names)
        self._included: list[tuple[Clocks, str]] = []

    def include(self, other: Clocks, suffix: str) -> None:
        """From now on its lines count as ours, and its clocks too, with a suffix to their names."""
        self._included.append((other, suffix))

    def seconds(self) -> dict[str, float]:
        seconds = {name: spent for name, spent in zip(self._names, self._seconds) if spent}
        for other, suffix in self._included:
            for name, spent in other.seconds().items():
                seconds[name + suffix] = seconds.get(name + suffix, 0) + spent
        return seconds

    def calls(self) -> dict[str, float]:
        """What is needed to tell the hook's own time from each clock's reading."""
        known = dict(zip((protocol.A_CALL, protocol.A_HOOKED_CALL), _seconds_a_call()))
        for name, (calls, extra) in zip(self._names, self._within):
            known |= {name + protocol.CALLS: calls, name + protocol.HOOKED_CALLS: calls + extra}
        return known

    def lines(self) -> list[tuple[str, int]]:
        own = [
            (file, n) for file, seen in self._seen.items() for n, ran in enumerate(seen[:]) if ran
        ]
        return own + [line for other, _ in self._included for line in other.lines()]

    def __enter__(self) -> None:
        self._on = bool(self._functions or self._project_clock)
        if self._on:
            self._hide()
            threading.settrace(self._call)
            sys.settrace(self._call)

    def __exit__(self, *_: object) -> None:
        if self._on:
            self._on = False
            sys.settrace(None)
            threading.settrace(None)

    def _hide(self) -> None:
        for function in (Clocks._call, Clocks._enter):
            torch.hide_from_dynamo(function.__code__)

    def _call(self, frame: types.FrameType, event: str, _: object) -> Any:
        self._calls += 1
        try:
            watched = self._files[frame.f_code.co_filename]
        except KeyError:
            watched = self._look_at(frame.f_code.co_filename)
        if watched is None or not (watched or self._project_clock):
            return None
        return self._enter(frame, watched)

    def _look_at(self, file: str) -> list[WatchedFunction] | None:
        name = origins.named(file, self._suite) if origins.may_be_own(file) else ""
        own = [function for function in self._functions if function["file"] == name]
        self._files[file] = own if name and not name.startswith(SUITE) else None
        if file.endswith(os.path.join("torch", "__init__.py")) or "_dynamo" in file:
            self._hide()
        return self._files[file]

    def _enter(self, frame: types.FrameType, watched: list[WatchedFunction]) -> Any:
        code, thread = frame.f_code, self._thread
        # So far it has cost as much again as a call elsewhere.
        self._extra += 2
        # A comprehension or a lambda that a watched function runs is on that one's clock.
        caller = frame.f_back
        if code.co_name[0] == "<" and thread.running and caller and caller.f_trace:
            return None
        function = None
        if code.co_flags & self._kinds:
            spans = (f for f in watched if f["first_line"] <= code.co_firstlineno < f["end_line"])
            function = next(spans, None)
        if thread.process != os.getpid():
            thread.reset()
        enters_project = self._project_clock and not thread.in_project
        if not (self._on and (function or enters_project)):
            return None
        clock = self._names.index(function["clock"]) if function and function["clock"] else None
        seen = self._seen[function["file"]] if function and self._watches_lines else None
        frame.f_trace_lines = seen is not None

        def within(frame: types.FrameType, event: str, _: object) -> Any:
            if event == "line" and seen is not None and frame.f_lineno < len(seen):
                seen[frame.f_lineno] = 1
            elif event == "return":
                self._leave(clock is not None, entered if enters_project else None)
                # Otherwise a generator would keep this function when it is resumed unwatched.
                frame.f_trace = None
                return None
            return within

        self._extra += _CALLS_AN_ENTRY
        entered = thread.now()
        thread.in_project |= enters_project
        if clock is not None:
            self._charge(entered)
            thread.running.append(clock)
        return within

    def _leave(self, clocked: bool, entered_project: float | None) -> None:
        thread = self._thread
        now = thread.now()
        if clocked and thread.running:
            self._charge(now)
            thread.running.pop()
        if entered_project is not None:
            self._seconds[0] += max(0.0, now - entered_project)
            self._within[0] = self._calls, self._extra
            thread.in_project = False

    def _charge(self, now: float) -> None:
        thread = self._thread
        if thread.running:
            clock, (calls, extra) = thread.running[-1], self._within[thread.running[-1]]
            self._seconds[clock] += max(0.0, now - thread.since)
            self._within[clock] = (
                calls + self._calls - self._charged[0],
                extra + self._extra - self._charged[1],
            )
        thread.since, self._charged = now, (self._calls, self._extra)


@functools.cache
def _seconds_a_call() -> tuple[float, float]:
    """Of an empty function that is none of the project's: without the hook, and with it."""

    def seconds() -> float:
        return min(timeit.repeat(lambda: None, timer=timing.now, repeat=5, number=100)) / 100

    bare = seconds()
    with Clocks({"functions": [], "project_clock": True, "generators": False}, ""):
        return bare, seconds()
