"""Load for trials on a busy machine."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from torchpace.basics import reaper


@contextlib.contextmanager
def busy_neighbours() -> Iterator[None]:
    """Two neighbours that compute, and also churn the caches and memory that we share with them."""
    work = "while True: bytes(bytearray(1 << 25)); sum(range(1 << 19))"
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            process = subprocess.Popen([sys.executable, "-c", work], start_new_session=True)
            stack.enter_context(process)
            reaper.watch(process.pid)
            stack.callback(reaper.end, process.pid)
        yield
