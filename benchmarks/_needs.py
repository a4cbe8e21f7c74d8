"""What a case needs of the machine and the commit. A case that lacks it skips, with the reason."""

import importlib
import importlib.util
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_GIB = 1 << 30


class Unmet(NotImplementedError):
    """asv skips a case whose `setup` raises NotImplementedError."""


def gpus(count: int) -> None:
    # Unlike is_available(), device_count() leaves CUDA usable in a process forked later.
    found = torch.cuda.device_count()
    if found < count:
        raise Unmet(f"needs {count} GPUs" if found else "no GPU")


def cores(count: int) -> None:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (found or 1) < count:
        raise Unmet(f"too few cores: this machine has {found}")


def machine(device: str, threads: int = 1, memory: int = 0) -> None:
    """Skip unless the case fits, before it allocates; then use that many threads."""
    if device == "cuda":
        gpus(1)
    cores(threads)
    if memory and memory > _free_bytes(device):
        raise Unmet(f"too little memory: needs {memory / _GIB:.1f} GiB")
    torch.set_num_threads(threads)


def compiler(device: str) -> None:
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++"]
    if not any(shutil.which(name) for name in names):
        raise Unmet("no C++ compiler")
    if device == "cuda" and importlib.util.find_spec("triton") is None:
        raise Unmet("Triton is not installed")


def variant(workload: str, name: str) -> Callable[..., Any]:
    """The installed commit's builder of a variant. Only absence skips; a bad import fails."""
    path = f"torchpace_workloads.{workload}"
    try:
        module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        if error.name not in (path, "torchpace_workloads"):
            raise
        raise Unmet(f"this commit has no {workload} workload") from None
    if name not in module.VARIANTS:
        raise Unmet(f"this commit has no {workload} variant {name}")
    build: Callable[..., Any] = module.VARIANTS[name]
    return build


def _free_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.mem_get_info()[0]
    free = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    meminfo, container = Path("/proc/meminfo"), Path("/sys/fs/cgroup/memory.max")
    if meminfo.exists():
        free.append(int(meminfo.read_text().partition("MemAvailable:")[2].split()[0]) * 1024)
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        free.append(int(limit))
    return min(free)
