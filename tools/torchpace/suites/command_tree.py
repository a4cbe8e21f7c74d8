"""Runs a shell command, and writes its time and the peak memory of all its processes as JSON.

Usage: command_tree.py FILE COMMAND. A process starts with its parent's peak, so a worker, which may
be large, has this small one start the command.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

_SECONDS_A_LOOK = 0.05
# Looking may take no more than this share of the time.
_LOOKING_SHARE = 0.04


def _together(shell: psutil.Process) -> int:
    """Pages that the processes share count once, where the system can tell."""
    processes, total = shell.children(recursive=True), 0
    for process in [shell, *processes] if processes else ():
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def main(file: str, command: str) -> None:
    peak, ended = 0, threading.Event()

    def look(pid: int) -> None:
        nonlocal peak
        spent = 0.0
        with contextlib.suppress(psutil.Error):
            while not ended.wait(max(_SECONDS_A_LOOK, spent / _LOOKING_SHARE)):
                before = time.thread_time()
                peak = max(peak, _together(psutil.Process(pid)))
                spent = time.thread_time() - before

    # To Debian's sh, `&> log` would put the command in the background.
    program = shutil.which("bash") or "/bin/sh"
    began, start = time.time(), time.perf_counter()
    shell = subprocess.Popen([program, "-c", command], stdin=subprocess.DEVNULL)
    threading.Thread(target=look, args=[shell.pid], daemon=True).start()
    _, status, usage = os.wait4(shell.pid, 0)
    seconds, shell.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    ended.set()
    # The largest single process's peak is exact, however brief.
    peak = max(peak, usage.ru_maxrss * (1 if psutil.MACOS else 1024))
    run = {"began": began, "seconds": seconds, "bytes": peak, "status": shell.returncode}
    Path(file).write_text(json.dumps(run), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
