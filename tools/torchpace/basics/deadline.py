"""A limit on a whole command, which ends its work as Ctrl-C would."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

from torchpace.errors import UsageError

_SOON = 0.01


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

    def retry(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised within a finaliser, or a hook of `fork`."""
        if lost.exc_type is OutOfTime:
            signal.setitimer(signal.ITIMER_REAL, _SOON)
        else:
            previous_hook(lost)

    previous_hook, sys.unraisablehook = sys.unraisablehook, retry
    time_to_finish = 2 + min(0.02 * seconds, 30)
    previous_handler = signal.signal(signal.SIGALRM, expire)
    previous_timer = signal.setitimer(signal.ITIMER_REAL, max(_SOON, seconds - time_to_finish))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *previous_timer)
        signal.signal(signal.SIGALRM, previous_handler or signal.SIG_DFL)
        sys.unraisablehook = previous_hook
