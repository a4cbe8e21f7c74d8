"""torch's compiler takes seconds to load, so a forker loads it for the cases that turn out to."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import types
from collections.abc import Callable

# The second is most of its weight, and nested tensors import it too.
_FIRST = ("torch._dynamo", "torch.fx.experimental.symbolic_shapes")
MODULES = [*_FIRST, "torch._inductor.compile_fx", "torch._inductor.codegen.cpp"]
# Each of these takes up to seconds, once a process: one tries the processor, one hashes torch.
_CACHED = [("cpu_vec_isa", "pick_vec_isa"), ("codecache", "torch_key")]


class Tripwire:
    """A finder that finds nothing, and calls `trip` just before the compiler is imported."""

    def __init__(self, trip: Callable[[], None]) -> None:
        self._trip = trip
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        if name in _FIRST:
            sys.meta_path.remove(self)
            self._trip()


def is_loaded() -> bool:
    return _FIRST[0] in sys.modules


def is_running() -> bool:
    """Whether Inductor is among this thread's callers."""
    frame: types.FrameType | None = sys._getframe()
    while frame and "/torch/_inductor/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def has_inductor() -> bool:
    return "torch._inductor.compile_fx" in sys.modules


def warm() -> None:
    """Only where Inductor has been used: an optimiser imports the compiler too, to no end."""
    if not os.path.isdir(os.path.join(os.environ["TORCHINDUCTOR_CACHE_DIR"], "fxgraph")):
        return
    for module, function in _CACHED:
        # They are private, and a case that needs one runs it itself.
        with contextlib.suppress(Exception):
            getattr(importlib.import_module(f"torch._inductor.{module}"), function)()
