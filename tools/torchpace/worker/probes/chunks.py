"""Runs torch's profiler over a call of any length in bounded memory.

The profiler keeps every event until it stops, and then needs kilobytes for each. So a long call is
profiled in chunks, each of which is digested and dropped. The counts do not depend on where the
chunks end.
"""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..compat import torch

# In seconds of this process's own computing: a chunk's length, and how often to try to end one.
_FIRST_CHUNK, _LONGEST_CHUNK, _TICK = 0.15, 0.4, 0.01
_EVENTS_A_CHUNK = 40_000


class ChunkedProfiler:
    """`digest` gets each chunk's results, and gives the number of its events."""

    def __init__(self, digest: Callable[[Any], int], placing: bool, cuda: bool) -> None:
        self._digest, self._cuda = digest, cuda
        # These may be changed while the call runs.
        self.placing, self.may_end_chunk = placing, True
        self.chunks = 1
        # What went wrong with the profiler or its results, which is not the call's fault.
        self.error: Exception | None = None
        self._profiler: Any = None
        self._scopes: set[int] = set()
        self._seconds = _FIRST_CHUNK

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with torch.open_scopes() as self._scopes:
            self._start()
            try:
                with self._ticking():
                    yield
            finally:
                self._stop()

    @contextlib.contextmanager
    def _ticking(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        torch.hide_from_dynamo(self._tick.__code__)
        earlier = signal.signal(signal.SIGVTALRM, self._tick)
        signal.siginterrupt(signal.SIGVTALRM, False)
        signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds, _TICK)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, earlier or signal.SIG_IGN)

    def _tick(self, _: int, frame: types.FrameType | None) -> None:
        if not (self._profiler and self.may_end_chunk) or self._scopes:
            return
        if not torch.is_between_operators(frame):
            return
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        tracer = sys.gettrace()
        sys.settrace(None)
        events = self._stop()
        self._seconds = min(_LONGEST_CHUNK, self._seconds * _EVENTS_A_CHUNK / max(1, events))
        self.chunks += 1
        self._start()
        # Following lines is of no use once operators are no longer placed.
        sys.settrace(tracer if self.placing else None)
        signal.setitimer(signal.ITIMER_VIRTUAL, max(_TICK, self._seconds), _TICK)

    def _start(self) -> None:
        try:
            self._profiler = None if self.error else torch.start_profiler(self._cuda)
        except Exception as error:
            self.error = error

    def _stop(self) -> int:
        profiler, self._profiler = self._profiler, None
        try:
            return self._digest(torch.stop_profiler(profiler)) if profiler else 0
        except Exception as error:
            self.error = error
            return 0
