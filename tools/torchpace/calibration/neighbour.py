"""Load for trials on a busy machine."""

import contextlib
import sys
from collections.abc import Iterator

from torchpace.sandbox.processes import Supervised


@contextlib.contextmanager
def busy_neighbours() -> Iterator[None]:
    """Two neighbours that compute, and also churn the caches and memory that we share with them."""
    work = "while True: bytes(bytearray(1 << 25)); sum(range(1 << 19))"
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            stack.callback(Supervised([sys.executable, "-c", work]).end)
        yield
