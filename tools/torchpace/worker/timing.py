"""The timing loop, for a worker's case and for a plain function alike."""

from __future__ import annotations

import functools
import os
import threading
import time
import timeit
from collections.abc import Callable, Iterable

STATISTICS = "/proc/thread-self/schedstat"

# freezegun and its like replace `perf_counter` in every module, but cannot see into a partial.
now = functools.partial(time.perf_counter)


def is_wall_clock(timer: object) -> bool:
    return timer is now or timer is now.func


@functools.cache
def _statistics(thread: int) -> int | None:
    """By thread, since a fork must not read its forker's."""
    return os.open(STATISTICS, os.O_RDONLY) if os.path.exists(STATISTICS) else None


def seconds_queued() -> float:
    """How long this thread has waited, ready to run, while another had its core."""
    descriptor = _statistics(threading.get_native_id())
    return int(os.pread(descriptor, 128, 0).split()[1]) / 1e9 if descriptor else 0.0


def sample(
    timer: timeit.Timer, batches: Iterable[int], before: Callable[[], object]
) -> tuple[float, float]:
    """The seconds that batches of calls take, and those of them spent waiting for a core."""
    timed = waited = 0.0
    for calls in batches:
        before()
        start, queued = now(), seconds_queued()
        seconds = timer.timeit(calls)
        queued = seconds_queued() - queued
        # Only as much of the wait as cannot have fallen outside the timed calls.
        waited += max(0.0, queued - (now() - start - seconds))
        timed += seconds
    return timed, waited
