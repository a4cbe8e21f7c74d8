"""Keys for GitHub's cache of environments.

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

# Under env_dir: the matrix's environments, the layers that commits share, compiled C++, and the
# records of work.
_COSTLY = ("asv-env-info.json", "*/*/complete", "inductor/**/*.so", "records/*.json")


def shared_key(environments: Path) -> str:
    """The start of every key whose entry can be used here.

    The month is in it so that dependencies without a pin do not stay at old releases for good.
    """
    usable = environments, sys.executable, sys.version, VERSION, _instructions()
    return f"torchpace-{time.strftime('%Y-%m')}-{_digest(usable)}-"


def key(environments: Path, job: object) -> str:
    """The start of the keys of one kind of job, whose entries suit it best."""
    return f"{shared_key(environments)}{_digest(job)}-"


def key_to_save(environments: Path, key: str, restored: str) -> str | None:
    found = [path for pattern in _COSTLY for path in environments.glob(f"torchpace/*/*/{pattern}")]
    # A record grows under one name, as later runs come to more of the tests.
    sizes = (path.stat().st_size * (path.parent.name == "records") for path in found)
    contents = _digest(sorted(zip(map(str, found), sizes, strict=True)))
    return key + contents if found and not restored.endswith(contents) else None


def _instructions() -> list[str]:
    """Inductor compiles for the processor that it runs on, and hosted runners have many kinds."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if psutil.LINUX else []
    return [line for line in lines if line.startswith(("flags", "Features"))][:1] or [
        hardware().cpu
    ]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
