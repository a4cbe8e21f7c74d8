"""The size, the axes and the one-off settings of this run."""

import json
import os

_SIZE = os.environ.get("TORCHPACE_SIZE", "quick")
if _SIZE not in ("quick", "full"):
    raise ValueError(f"TORCHPACE_SIZE must be quick or full, not {_SIZE!r}")

# Set by `torchpace rank` and `torchpace explain`, which store nothing.
_ONE_OFF = os.environ.get("TORCHPACE_ONE_OFF")

FULL = _SIZE == "full"
# The quick suite is a selection. A one-off measurement may pick any case, at either size.
EVERY_CASE = FULL or _ONE_OFF is not None

DEVICES = ("cpu", "cuda")
THREADS = (1, 2, 4, 8, 16, 32) if EVERY_CASE else (1,)


def setting(name: str, default: int) -> int:
    return int(json.loads(_ONE_OFF or "{}").get(name, default))


SEED = setting("seed", 0)
