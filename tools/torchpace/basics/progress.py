"""How long work says where it is."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    # Such as "building main" or "round 3".
    stage: str
    # The steps done and to do in this stage.
    done: int
    total: int
    # The case in hand, if there is one.
    detail: str


# Told the four fields of a `Progress`.
Step = Callable[[str, int, int, str], None]
