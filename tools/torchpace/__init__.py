"""Benchmark verdicts for PyTorch code that hold on noisy machines."""

import importlib
from typing import TYPE_CHECKING

from torchpace.basics.progress import Progress
from torchpace.basics.version import VERSION
from torchpace.errors import BrokenError, BuildError, UsageError

if TYPE_CHECKING:
    from torchpace.project.api import Project
    from torchpace.ranking.callables.of_callables import rank

__version__ = VERSION
__all__ = ["BrokenError", "BuildError", "Progress", "Project", "UsageError", "rank"]

# Imported on first use, so that the command line starts quickly.
_MODULES = {"Project": "project.api", "rank": "ranking.callables.of_callables"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'torchpace' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torchpace.{_MODULES[name]}"), name)
