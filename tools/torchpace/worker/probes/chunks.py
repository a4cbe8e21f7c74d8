"""Runs torch's profiler over a call of any length in bounded memory.

The profiler keeps every event until it stops, and then needs kilobytes for each. So a long call is
profiled in chunks, each of which is digested and dropped. Neither the counts nor their lines
depend on where the chunks end.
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

# A chunk's length, in seconds of this process's own computing. The longest holds 100 MiB of the
# quickest operators' events. A GPU's profiler is slow to start, so its chunks are longer.
_SHORTEST_CHUNK, _LONGEST_CHUNK, _LONGEST_ON_GPU = 0.001, 0.008, 0.4
# So few stay in the processor's cache, which halves what each costs.
_EVENTS_A_CHUNK = 2000


class ChunkedProfiler:
    """`digest` gets each chunk's results, and gives the number of its events.

    One chunk gives way to the next within `interrupted`.
    """

    def __init__(
        self,
        digest: Callable[[Any], int],
        interrupted: Callable[[], contextlib.AbstractContextManager[None]],
        placing: bool,
        cuda: bool,
    ) -> None:
        self._digest, self._interrupted, self._cuda = digest, interrupted, cuda
        # These may be changed while the call runs.
        self.placing, self.may_end_chunk = placing, True
        # What went wrong with the profiler or its results, which is not the call's fault.
        self.error: Exception | None = None
        self._profiler: Any = None
        self._scopes: set[int] = set()
        self._seconds = _LONGEST_ON_GPU if cuda else _LONGEST_CHUNK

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
        signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds, _SHORTEST_CHUNK)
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
        with self._interrupted():
            events = self._stop()
            self._start()
        if not self._cuda:
            fitting = self._seconds * _EVENTS_A_CHUNK / max(1, events)
            self._seconds = max(_SHORTEST_CHUNK, min(_LONGEST_CHUNK, fitting))
        # Following lines is of no use once operators are no longer placed.
        sys.settrace(tracer if self.placing else None)
        signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds, _SHORTEST_CHUNK)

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
