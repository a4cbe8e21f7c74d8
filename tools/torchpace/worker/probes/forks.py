"""Lets the forks of a traced process, such as a loader's workers, tell it what they run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import sys
import tempfile
import threading
import types
from typing import Any, Literal

# A function's file and first line; a name as in `Lookups.names`; or that a program was started.
Kind = Literal["ran", "asked", "escaped"]


class ForkLog:
    """A fork may end at any moment, so it writes each thing down as it meets it."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        # The process that reads the log, and how far it has.
        self._reader, self._offset = 0, 0
        self._follows_next = False
        os.register_at_fork(after_in_child=self._in_fork)

    def follow_next(self) -> None:
        """Call this just before a fork."""
        if self._descriptor is None:
            with tempfile.TemporaryFile("ab+") as file:
                self._descriptor, self._reader = os.dup(file.fileno()), os.getpid()
        self._follows_next = True

    def _in_fork(self) -> None:
        if self._follows_next:
            sys.setprofile(functools.partial(self._note, {}))
            threading.setprofile(sys.getprofile())

    def stop_following(self) -> None:
        self._follows_next = False

    def _note(self, seen: dict[int, Any], frame: types.FrameType, event: str, _: object) -> None:
        if event == "call" and id(code := frame.f_code) not in seen:
            seen[id(code)] = code
            if code.co_flags & inspect.CO_OPTIMIZED:
                self.write("ran", [code.co_filename, code.co_firstlineno])

    def write(self, kind: Kind, what: object = None) -> None:
        """It does nothing in the process that reads."""
        if self._descriptor is not None and os.getpid() != self._reader:
            with contextlib.suppress(OSError):
                os.write(self._descriptor, f"{json.dumps([kind, what])}\n".encode())

    def take(self) -> dict[Kind, list[Any]]:
        """What the forks have written since this was last asked."""
        entries: dict[Kind, list[Any]] = {"ran": [], "asked": [], "escaped": []}
        if self._descriptor is not None:
            size = os.fstat(self._descriptor).st_size - self._offset
            whole_lines = os.pread(self._descriptor, size, self._offset).rpartition(b"\n")[0]
            self._offset += len(whole_lines) + bool(whole_lines)
            for kind, what in map(json.loads, whole_lines.splitlines()):
                entries[kind].append(what)
        return entries


@functools.cache
def log() -> ForkLog:
    """One for the process: a fork outlives the trace in which it was made."""
    return ForkLog()
