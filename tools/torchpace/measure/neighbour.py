"""Load for trials on a busy machine."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from torchpace import reaper


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    """A neighbour that computes, and also churns the caches and memory that we share with it."""
    work = "while True: bytes(bytearray(1 << 25)); sum(range(1 << 19))"
    with subprocess.Popen([sys.executable, "-c", work], start_new_session=True) as process:
        reaper.watch(process.pid)
        try:
            yield
        finally:
            reaper.end(process.pid)
