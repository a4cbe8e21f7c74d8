"""What this machine is, and the name under which its results are stored."""

import functools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import psutil

from torchpace.errors import UsageError
from torchpace.records import Hardware


@functools.cache
def hardware() -> Hardware:
    return Hardware(
        cpu=_processor() or platform.processor() or platform.machine(),
        cores=os.cpu_count() or 1,
        memory_bytes=psutil.virtual_memory().total,
        os=f"{platform.system()} {platform.release()}",
        gpu=_ask("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"),
    )


def _processor() -> str | None:
    """Neither psutil nor `platform` knows its model."""
    if psutil.MACOS:
        return _ask("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string")
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return model[1] if model else None


def _ask(*command: str) -> str | None:
    if not shutil.which(command[0]):
        return None
    done = subprocess.run(command, capture_output=True, text=True)
    return ", ".join(done.stdout.splitlines()) if done.returncode == 0 else None


def machine_name(given: str | None) -> str:
    """CI runners have a new host name each time, which would start a new series each time."""
    in_ci = os.environ.get("CI", "").lower() in ("1", "true")
    default = f"ci-{platform.system()}-{platform.machine()}".lower() if in_ci else platform.node()
    name = given or os.environ.get("TORCHPACE_MACHINE") or default
    if not re.fullmatch(r"[^\W_][^/\\\0]{0,99}", name):
        raise UsageError(
            f"the machine name {name!r} names a folder: start it with a letter or digit,"
            " leave out slashes, and keep it to 100 characters"
        )
    return name
