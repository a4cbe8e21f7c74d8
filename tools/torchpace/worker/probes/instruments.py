"""Switches off tracers and profilers, under which Python is slow and compiled code is not.

One that the project's own code has started stays on, since the project's users pay for it too.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import tracemalloc
from collections.abc import Iterator
from typing import Any

from .. import origins
from ..compat import cpython
from .places import Places

# They start coverage in the processes that a case starts.
_VARIABLES = "COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG", "COV_CORE_SOURCE"
_MONITORING: Any = getattr(sys, "monitoring", None)


class Instruments:
    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._spared: list[object] = []
        self._tracemalloc_from = ""
        for name in _VARIABLES:
            os.environ.pop(name, None)
        self.switch_off()
        start = tracemalloc.start

        def noted(*frames: int) -> None:
            self._tracemalloc_from = sys._getframe(1).f_code.co_filename
            start(*frames)

        tracemalloc.start = noted

    def spare(self) -> None:
        """What is on before a case is set up is the worker's own."""
        self._spared = [sys.gettrace(), sys.getprofile(), *_tools()]

    def switch_off(self) -> contextlib.ExitStack:
        """Leaving what this gives switches them on again."""
        undo = contextlib.ExitStack()
        hooks: list[tuple[Any, Any]] = [
            (sys.gettrace(), sys.settrace),
            (sys.getprofile(), sys.setprofile),
            *zip(cpython.thread_hooks(), (threading.settrace, threading.setprofile)),
        ]
        for hook, install in hooks:
            if hook is not None and self._is_foreign(hook):
                install(None)
                # cProfile's is no function, and is stopped as well without.
                if callable(hook):
                    undo.callback(install, hook)
        for tool in (tool for tool in _tools() if tool not in self._spared):
            self._silence(tool, undo)
        if tracemalloc.is_tracing() and not self._of_project(self._tracemalloc_from):
            undo.callback(tracemalloc.start, tracemalloc.get_traceback_limit())
            tracemalloc.stop()
        return undo

    def _silence(self, tool: int, undo: contextlib.ExitStack) -> None:
        with contextlib.ExitStack() as restore:
            hooks = []
            for event in filter(None, vars(_MONITORING.events).values()):
                # Only replacing a callback shows it.
                hooks.append(_MONITORING.register_callback(tool, event, None))
                restore.callback(_MONITORING.register_callback, tool, event, hooks[-1])
            if all(map(self._is_foreign, filter(None, hooks))):
                restore.callback(_MONITORING.set_events, tool, _MONITORING.get_events(tool))
                _MONITORING.set_events(tool, 0)
                undo.push(restore.pop_all())

    def _is_foreign(self, hook: Any) -> bool:
        file = origins.file(getattr(hook, "__module__", None) or type(hook).__module__)
        return hook not in self._spared and not self._of_project(file or "")

    def _of_project(self, file: str) -> bool:
        source = Places(self._suite).source(file) if file else None
        return source is not None and not source.in_suite


def _tools() -> Iterator[int]:
    """Those of `sys.monitoring`, which coverage and cProfile use from Python 3.12."""
    return (tool for tool in range(6) if _MONITORING and _MONITORING.get_tool(tool))
