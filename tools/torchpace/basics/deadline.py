"""A limit on a whole command, which ends its work as Ctrl-C would."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from torchpace.errors import UsageError


class OutOfTime(KeyboardInterrupt):
    pass


@contextlib.contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Raises `OutOfTime` early enough to end the workers and write the report."""
    if seconds is None:
        yield
        return
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("a deadline works by a signal, so it needs Python's main thread")

    def expire(*_: object) -> None:
        raise OutOfTime

    time_to_finish = 2 + min(0.02 * seconds, 30)
    previous_handler = signal.signal(signal.SIGALRM, expire)
    previous_timer = signal.setitimer(signal.ITIMER_REAL, max(0.01, seconds - time_to_finish))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *previous_timer)
        signal.signal(signal.SIGALRM, previous_handler or signal.SIG_DFL)
