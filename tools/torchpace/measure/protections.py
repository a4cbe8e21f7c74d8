"""Says which of the method's protections this system lacks."""

import ctypes
import os
import platform

import psutil

from torchpace.worker import timing


def caveats(workers: bool = True) -> list[str]:
    """For a report's notes. Without `workers`, the calls are timed in the user's own process."""
    lacking = {
        "time spent waiting for a core stays in the readings": not os.path.exists(timing.STATISTICS)
    }
    if workers:
        heap_is_told = psutil.MACOS or hasattr(ctypes.CDLL(None), "mallinfo2")
        lacking |= {
            "the sides do not share one core": not hasattr(os, "sched_setaffinity"),
            "the allocator is not steadied": platform.libc_ver()[0] != "glibc",
            "a leak shows only once it raises the process's peak": not heap_is_told,
            "opened files are not seen, so any case may read a changed data file and no record of"
            " work is kept": not psutil.LINUX,
        }
    named = "; ".join(what for what, lacks in lacking.items() if lacks)
    return [f"This system lacks some protections: {named}."] if named else []
