"""A clock that runs only while a test is inside the project's functions."""

from __future__ import annotations

import gc
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from . import timing

_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# A function's code can be replaced only by one with as many free variables.
_RELAY = """
def outer({free}):
    def relay(*args, _torchpace_timed, **kwargs):
        [{free}]
        return _torchpace_timed(*args, **kwargs)
    return relay
"""


class Share:
    """The test's first call shows by which functions it enters the project. Only those are timed,
    so that all else runs at its own speed, as it would not under a profiler.
    """

    def __init__(self, call: Callable[[], object], is_project: Callable[[str], bool]) -> None:
        self._call, self._is_project = call, is_project
        self._seconds, self._inside, self._ready = 0.0, False, False

    def read(self) -> float:
        return self._seconds

    def run(self) -> None:
        if not self._ready:
            self._ready, entries = True, self._entries()
            gc.unfreeze()
            for function in gc.get_referrers(*entries):
                if isinstance(function, types.FunctionType) and function.__code__ in entries:
                    self._time(function)
            gc.freeze()
        self._call()

    def _entries(self) -> set[types.CodeType]:
        found, outermost = set(), None

        def see(frame: types.FrameType, event: str, _: object) -> None:
            nonlocal outermost
            code = frame.f_code
            if event == "return" and frame is outermost:
                outermost = None
            # What a generator does runs after its function has returned.
            elif event == "call" and outermost is None and not code.co_flags & _LAZY:  # noqa: SIM102
                if self._is_project(code.co_filename):
                    found.add(code)
                    outermost = frame

        sys.setprofile(see)
        try:
            self._call()
        finally:
            sys.setprofile(None)
        return found

    def _time(self, function: Any) -> None:
        """Every name for the function then leads through the clock."""
        own = types.FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        own.__kwdefaults__ = function.__kwdefaults__

        def timed(*args: object, **kwargs: object) -> object:
            if self._inside:
                return own(*args, **kwargs)
            self._inside, queued, start = True, timing.seconds_queued(), timing.now()
            try:
                return own(*args, **kwargs)
            finally:
                seconds = timing.now() - start
                waited = timing.seconds_queued() - queued
                self._inside = False
                # A longer wait fell just outside the call.
                self._seconds += seconds - waited * (waited < seconds)

        names: dict[str, Any] = {}
        free = [f"v{number}" for number in range(len(own.__code__.co_freevars))]
        exec(_RELAY.format(free=", ".join(free)), names)
        function.__signature__ = inspect.signature(function)
        function.__code__ = names["outer"](*free).__code__
        function.__defaults__, function.__kwdefaults__ = None, {"_torchpace_timed": timed}
