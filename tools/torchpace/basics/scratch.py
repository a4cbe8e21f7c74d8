"""Temporary folders. What a killed run leaves behind, the next one clears.

A folder is locked while it is in use, and the system drops a lock when its process ends.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

_PREFIX, _SUFFIX = "torchpace-", ".scratch"


@contextlib.contextmanager
def folder(within: Path | None = None) -> Iterator[Path]:
    """An empty folder, in the system's temporary one unless another is named."""
    within = within or Path(tempfile.gettempdir())
    for leftover in within.glob(f"{_PREFIX}*{_SUFFIX}"):
        with contextlib.suppress(OSError), _locked(leftover, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(leftover, ignore_errors=True)
    with contextlib.ExitStack() as stack:
        while True:
            directory = tempfile.TemporaryDirectory(
                _SUFFIX, _PREFIX, within, ignore_cleanup_errors=True
            )
            path = Path(stack.enter_context(directory))
            with contextlib.suppress(FileNotFoundError):
                stack.enter_context(_locked(path, fcntl.LOCK_SH))
            # Another run may have cleared it before it was locked.
            if path.exists():
                break
        yield path


def hold(path: Path, user: object) -> None:
    """Keep a folder that runs share for as long as `user` lives. The first to come empties it."""
    path.mkdir(exist_ok=True)
    with contextlib.suppress(OSError), _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
        for leftover in path.iterdir():
            shutil.rmtree(leftover, ignore_errors=True)
    stack = contextlib.ExitStack()
    stack.enter_context(_locked(path, fcntl.LOCK_SH))
    weakref.finalize(user, stack.close)


@contextlib.contextmanager
def _locked(path: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
