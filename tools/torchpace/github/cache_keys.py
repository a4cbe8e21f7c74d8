"""Keys for GitHub's two caches: of the environments, and of the records of work.

An entry can never be changed. So a key ends in a digest of what is costly to make, and a job saves
a new entry when it has gained any of that.
"""

import hashlib
import sys
import time
from pathlib import Path

import psutil

from torchpace.basics.version import VERSION
from torchpace.measure.hardware import hardware

# Under env_dir: the matrix's environments, and the layers that commits share.
_ENVIRONMENTS = ("torchpace/*/*/asv-env-info.json", "torchpace/*/*/*/*/complete")
# In the cache of work: the records, and compiled C++.
_WORK = ("*/records/*.json", "*/inductor/**/*.so")


def shared_key(environments: Path) -> str:
    """The start of every key whose entry can be used here.

    The month is in it so that dependencies without a pin do not stay at old releases for good.
    """
    must_match = environments, sys.executable, sys.version, VERSION, _instruction_set()
    return f"torchpace-{time.strftime('%Y-%m')}-{_digest(must_match)}-"


def key(environments: Path, job: object) -> str:
    """The start of the keys of one kind of job, whose entries suit it best."""
    return f"{shared_key(environments)}{_digest(job)}-"


def environments_key(folder: Path, key: str, restored: str) -> str | None:
    """The key to save them under, unless the entry that was restored has them all."""
    built = sorted(str(path) for pattern in _ENVIRONMENTS for path in folder.glob(pattern))
    return _unless_restored(key, built, restored) if folder.is_dir() else None


def work_key(folder: Path, key: str, restored: str) -> str | None:
    # Sizes count too: a record keeps its name, and grows as later runs cover more of the tests.
    sizes = {str(path): path.stat().st_size for pattern in _WORK for path in folder.glob(pattern)}
    return _unless_restored(key, sorted(sizes.items()), restored) if sizes else None


def _unless_restored(key: str, contents: object, restored: str) -> str | None:
    return None if restored.endswith(_digest(contents)) else key + _digest(contents)


def _instruction_set() -> list[str]:
    """Inductor compiles for the processor that it runs on, and hosted runners have many kinds."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if psutil.LINUX else []
    flags = [line for line in lines if line.startswith(("flags", "Features"))]
    return flags[:1] or [hardware().cpu]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
