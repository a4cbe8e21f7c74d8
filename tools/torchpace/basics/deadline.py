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

    def ring(*_: object) -> None:
        raise OutOfTime

    earlier = signal.signal(signal.SIGALRM, ring)
    theirs = signal.setitimer(signal.ITIMER_REAL, max(0.01, seconds - 2 - min(0.02 * seconds, 30)))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *theirs)
        signal.signal(signal.SIGALRM, earlier or signal.SIG_DFL)
