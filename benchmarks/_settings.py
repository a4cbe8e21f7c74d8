"""The size, the axes and the one-off settings of this run."""

import os

from . import kit

_SIZE = os.environ.get("TORCHPACE_SIZE", "quick")
if _SIZE not in ("quick", "full"):
    raise ValueError(f"TORCHPACE_SIZE must be quick or full, not {_SIZE!r}")

FULL = _SIZE == "full"
# The quick suite is a selection. `rank` and `explain` may pick any case, at either size.
EVERY_CASE = FULL or "TORCHPACE_ONE_OFF" in os.environ

DEVICES = ("cpu", "cuda")
THREADS = (1, 2, 4, 8, 16, 32) if EVERY_CASE else (1,)
SEED = kit.setting("seed", 0)
