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


def whole_number(name: str, default: int, least: int = 1, most: int = 1_000_000) -> int:
    """A one-off setting. `torchpace rank` shows the error for a value that would not work."""
    value = kit.setting(name, default)
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} takes a whole number from {least} to {most:,}, not {value!r}")
    return value


SEED = whole_number("seed", 0, least=0, most=2**31)
