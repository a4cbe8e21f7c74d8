"""Kills the process groups of workers and builds when the controller ends, even if by SIGKILL.

It runs as a process of its own, and reads "+group" and "-group" lines until the pipe closes.
"""

import contextlib
import functools
import os
import signal
import subprocess
import sys

_watched: set[int] = set()


def kill(group: int, how: signal.Signals = signal.SIGKILL) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, how)


def start() -> None:
    _pipe()


def watch(group: int) -> None:
    _watched.add(group)
    os.write(_pipe()[0], b"+%d\n" % group)


def end(group: int) -> None:
    kill(group)
    _watched.discard(group)
    os.write(_pipe()[0], b"-%d\n" % group)


def end_all() -> None:
    for group in list(_watched):
        end(group)


@functools.cache
def _pipe() -> tuple[int, "subprocess.Popen[bytes]"]:
    theirs, ours = os.pipe()
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=theirs,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    os.close(theirs)
    return ours, process


def _reap() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        kill(group)


if __name__ == "__main__":
    _reap()
