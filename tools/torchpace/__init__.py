"""Benchmark verdicts for PyTorch code that hold on noisy machines."""

import importlib
from typing import TYPE_CHECKING

from torchpace.errors import BrokenError, BuildError, UsageError
from torchpace.progress import Progress

if TYPE_CHECKING:
    from torchpace.api import Project
    from torchpace.callables.ranking import rank

__version__ = "0.1.0"
__all__ = ["BrokenError", "BuildError", "Progress", "Project", "UsageError", "rank"]

# Imported on first use, so that the command line starts quickly.
_MODULES = {"Project": "api", "rank": "callables.ranking"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'torchpace' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torchpace.{_MODULES[name]}"), name)
