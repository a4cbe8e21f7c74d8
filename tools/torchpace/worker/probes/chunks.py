"""Runs torch's profiler over a call of any length in bounded memory.

The profiler keeps every event until it stops, and then needs kilobytes for each. So a long call is
profiled in chunks, each of which is digested and dropped. Neither the counts nor their lines
depend on where the chunks end.

To record shapes, the profiler keeps a weak reference to each argument. That holds back the memory
of a tensor that wraps others, as those of `torch.func` and the compressed sparse ones do, until the
chunk is dropped. Those releases are digested too, but the peak must come from a run with no shapes.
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
from ..failures import Failed
from . import waits

# A chunk's length, in seconds of this process's own computing. The longest holds 100 MiB of the
# quickest operators' events. A GPU's profiler is slow to start, so its chunks are longer.
_SHORTEST_CHUNK, _LONGEST_CHUNK, _LONGEST_ON_GPU = 0.001, 0.008, 0.4
# So few stay in the processor's cache, which halves what each costs.
_EVENTS_A_CHUNK = 2000
# No chunk can end within a backward pass, each of whose nodes takes about 30 KiB.
_MOST_NODES = 100_000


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
        shapes: bool,
    ) -> None:
        self._digest, self._interrupted, self._cuda = digest, interrupted, cuda
        self._shapes = shapes
        # Whether some tensor outlived its last use only because of the profiler.
        self.held_back = False
        # These may be changed while the call runs.
        self.placing, self.may_end_chunk = placing, True
        # What went wrong with the profiler or its results, which is not the call's fault.
        self.error: Exception | None = None
        self._profiler: Any = None
        self._scopes: list[Any] = []
        self._first_node = torch.next_node_number()
        self._seconds = _LONGEST_ON_GPU if cuda else _LONGEST_CHUNK

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with torch.open_scopes() as self._scopes:
            self._start()
            try:
                with self._ticking(), self._refusing_large_graphs():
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

    def _refusing_large_graphs(self) -> contextlib.AbstractContextManager[None]:
        autograd, thread = torch.loaded().autograd, threading.get_ident()
        backward = getattr(autograd, torch.BACKWARD)

        def checked(roots: Any, *arguments: object, **keywords: object) -> object:
            if threading.get_ident() == thread:
                self._before_backward(roots)
            return backward(roots, *arguments, **keywords)

        for code in (checked.__code__, self._before_backward.__code__):
            torch.hide_from_dynamo(code)
        return torch.replaced(autograd, torch.BACKWARD, checked)

    def _before_backward(self, roots: Any) -> None:
        """A pass is taken to have the nodes that were made since the last one."""
        nodes = torch.last_node_number(roots) - self._first_node
        self._first_node = torch.next_node_number()
        if nodes > _MOST_NODES and torch.is_between_operators(sys._getframe()):
            self.error = Failed(f"it cannot hold a backward pass of over {_MOST_NODES:,} nodes")
            with self._outside_scopes():
                self._stop()

    def _tick(self, _: int, frame: types.FrameType | None) -> None:
        if not (self._profiler and self.may_end_chunk) or any(map(_is_counted, self._scopes)):
            return
        if not torch.is_between_operators(frame):
            return
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        tracer = sys.gettrace()
        sys.settrace(None)
        with self._interrupted(), self._outside_scopes():
            events = self._stop()
            self._start()
        if not self._cuda:
            fitting = self._seconds * _EVENTS_A_CHUNK / max(1, events)
            self._seconds = max(_SHORTEST_CHUNK, min(_LONGEST_CHUNK, fitting))
        # Following lines is of no use once operators are no longer placed.
        sys.settrace(tracer if self.placing else None)
        signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds, _SHORTEST_CHUNK)

    @contextlib.contextmanager
    def _outside_scopes(self) -> Iterator[None]:
        """A scope cannot outlive its profiler, so each chunk gets a part of it."""
        scopes = list(self._scopes)
        for scope in reversed(scopes):
            scope.__exit__(None, None, None)
        yield
        for scope in scopes:
            scope.__enter__()

    def _start(self) -> None:
        try:
            if not self.error:
                self._profiler = torch.start_profiler(self._cuda, self._shapes)
        except Exception as error:
            self.error = error

    def _stop(self) -> int:
        profiler, self._profiler = self._profiler, None
        if not profiler:
            return 0
        try:
            results = torch.stop_profiler(profiler)
            releasing = torch.start_profiler(cuda=False, shapes=False)
            try:
                events = self._digest(results)
                del profiler, results
            finally:
                released = torch.stop_profiler(releasing)
            self.held_back |= self._digest(released) > 0
            return events
        except Exception as error:
            self.error = error
            return 0


def _is_counted(scope: Any) -> bool:
    """Whether it stands for a wait or is named as an operator is, so that two parts count twice."""
    return scope.name in waits.COUNTED_SCOPES or "::" in scope.name
