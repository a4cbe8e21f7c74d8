"""Sees which files of a side's commit are opened, by any process and from any language."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import psutil

from torchpace.checkout.sides import Side
from torchpace.measure.sandbox import Sandbox
from torchpace.measure.traces import UNWATCHED, Trace
from torchpace.sandbox.ignored import is_environment

_COMPILED = re.compile(r"__pycache__/(?:([^/.]+)\.[^/]*)?$")


class Watcher(contextlib.AbstractContextManager["Watcher"]):
    """Only Linux tells of this. Elsewhere, and past its limits, any file may have been opened."""

    def __init__(self, side: Side, sandbox: Sandbox, number: int) -> None:
        suite = sandbox.suite(number)
        self._side, self._suite = side, suite and sandbox.as_workers_see(suite)
        self._folders: dict[int, str] = {}
        self._events: Any = None
        if psutil.LINUX:
            import inotify_simple

            try:
                self._events, self._opened = inotify_simple.INotify(), inotify_simple.flags.OPEN
                self._watch(sandbox.as_workers_see(sandbox.tree(number)))
                # An editable install may lead there.
                self._watch(side.contents.checkout)
            except OSError:
                self.__exit__()

    def __exit__(self, *_: object) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def _watch(self, top: Path) -> None:
        for folder, inner, names in os.walk(top):
            paths = (Path(folder, name) for name in inner if name != ".git")
            inner[:] = [p.name for p in paths if p != self._suite and not is_environment(p)]
            if any(name.endswith(".py") for name in names):
                # Bytecode stands for its source, in this process and in a later one.
                Path(folder, "__pycache__").mkdir(exist_ok=True)
                inner[:] = {*inner, "__pycache__"}
            self._folders[self._events.add_watch(folder, self._opened)] = os.path.relpath(
                folder, top
            )

    def take(self) -> Trace:
        """What has been opened since this was last asked. A folder's name ends in a slash."""
        if self._events is None:
            return Trace(read=frozenset([UNWATCHED]))
        read = set()
        for folder, name in {(event.wd, event.name) for event in self._events.read(timeout=0)}:
            # The queue has overflowed.
            if folder not in self._folders:
                return Trace(read=frozenset([UNWATCHED]))
            path = _COMPILED.sub(r"\1.py", f"{self._folders[folder]}/{name}")
            read.add(self._side.contents.name(path) + ("" if name else "/"))
        return Trace(read=frozenset(read))
