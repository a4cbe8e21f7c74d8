"""Seeds the global generators, so that a suite that does not gives both sides the same inputs."""

from __future__ import annotations

import importlib.machinery
import random
import sys
from collections.abc import Sequence
from typing import Any

_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}


def seed() -> None:
    for name in _SEEDERS:
        _seed(name)


def part_ways() -> None:
    """Draw differently from the other side, where each call gets new inputs.

    A call on the very numbers that the other side has just had finds the core's branch predictor
    trained on them. For a sort, that makes whichever goes second a quarter faster.
    """
    own = random.SystemRandom().getrandbits(32)
    for name in _SEEDERS:
        _seed(name, own)


def _seed(name: str, value: int = 0) -> None:
    module: Any = sys.modules.get(name)
    if name == "torch" and hasattr(module, "default_generator") and not _may_use_a_gpu(module):
        # `manual_seed` formats the whole stack for each kind of GPU, which takes milliseconds.
        module.default_generator.manual_seed(value)
    elif seeder := getattr(module, _SEEDERS[name], None):
        seeder(value)


def _may_use_a_gpu(torch: Any) -> bool:
    version = torch.version
    built_for = version.cuda or version.hip or getattr(version, "xpu", None)
    return bool(built_for or torch.backends.mps.is_built())


class OnImport:
    """A finder that seeds each as it is imported: the importing module may draw from it at once."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _SEEDERS else None
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        loader: Any = spec.loader

        def exec_module(module: object) -> None:
            del loader.exec_module
            loader.exec_module(module)
            _seed(name)

        loader.exec_module = exec_module
        return spec
