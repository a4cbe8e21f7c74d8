"""What the kernel and the C library know of this process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import glob
import mmap
import os
import platform
import random
import resource
import sys
import time

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4
_MADV_HUGEPAGE, _HUGE_PAGE, _HEAP_AHEAD = 14, 2 << 20, 1 << 30
_MOST_FRAMES = 2048


def seconds_elsewhere() -> float:
    """The processor time of this process's other threads and finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() - time.thread_time() + children.ru_utime + children.ru_stime


def pages() -> tuple[int, int]:
    """The page faults so far, and the most small pages that have been resident."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    # macOS gives bytes, where others give kibibytes.
    return usage.ru_minflt, usage.ru_maxrss // (4096 if sys.platform == "darwin" else 4)


def children_peak_bytes() -> int:
    """The peak resident memory of the largest child, whether or not it has ended."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peaks = [ended if sys.platform == "darwin" else ended << 10]
    for listing in glob.glob("/proc/self/task/*/children"):
        with contextlib.suppress(OSError), open(listing, encoding="ascii") as children:
            peaks += (_status_bytes(pid, b"VmHWM:") for pid in children.read().split())
    return max(peaks)


def file_backed_bytes() -> int:
    return _status_bytes("self", b"RssFile:") if os.path.exists("/proc/self/status") else 0


def _status_bytes(process: str, field: bytes) -> int:
    with open(f"/proc/{process}/status", "rb") as status:
        return sum(int(line.split()[1]) << 10 for line in status if line.startswith(field))


class _Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ("a", "b", "c", "d", "mapped", "e", "f", "used", "g", "h")
    ]


class _Zones(ctypes.Structure):
    """macOS's `malloc_statistics_t`."""

    _fields_ = [("blocks", ctypes.c_uint), *((n, ctypes.c_size_t) for n in ("used", "a", "b"))]


def heap_bytes() -> int:
    """What malloc has handed out and not had back. Where it will not say, the most resident."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_zone_statistics"):
        libc.malloc_zone_statistics(None, ctypes.byref(zones := _Zones()))
        return int(zones.used)
    ask = getattr(libc, "mallinfo2", None)
    if ask is None:
        return pages()[1] * 4096
    ask.restype = _Heap
    heap = ask()
    return int(heap.mapped + heap.used)


class _Symbol(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = [("file", ctypes.c_char_p), *((name, ctypes.c_void_p) for name in "abc")]


def libraries_on_stack() -> set[str]:
    """The files of the native functions that this thread is within."""
    addresses = (ctypes.c_void_p * _MOST_FRAMES)()
    depth = ctypes.CDLL(None).backtrace(addresses, _MOST_FRAMES)
    return set(map(_library_at, addresses[:depth]))


@functools.cache
def _library_at(address: int) -> str:
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(symbol := _Symbol()))
    return os.path.basename(os.fsdecode(symbol.file or b""))


_ballast: list[bytes] = []


def disturb_heap() -> None:
    """Move what is allocated next, so that forks of one forker do not all lie alike in memory."""
    chance = random.Random()
    for size in (*range(16, 512, 16), *(chance.randrange(512, 4096) for _ in range(8))):
        _ballast.extend(bytes(size) for _ in range(chance.randrange(4)))


def steady_allocator() -> None:
    """Stop glibc moving its thresholds, which makes identical processes differ by 20%."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        # Fast bins are merged only when the heap runs out, which it now does not. The offcuts of
        # small aligned tensors would pile up in them, by hundreds of megabytes.
        libc.mallopt(_M_MXFAST, 0)
        _ask_for_huge_pages(libc)


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Small pages fall on the caches' sets by luck, and each process keeps its luck for good."""
    libc.malloc.restype = ctypes.c_void_p
    libc.malloc(random.Random().randrange(_HUGE_PAGE))
    if start := libc.malloc(_HEAP_AHEAD):
        aligned = ctypes.c_void_p(start + -start % mmap.PAGESIZE)
        libc.madvise(aligned, ctypes.c_size_t(_HEAP_AHEAD - mmap.PAGESIZE), _MADV_HUGEPAGE)
        # It stays part of the heap, untouched until it is needed.
        libc.free(ctypes.c_void_p(start))
