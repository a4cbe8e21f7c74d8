"""What the five workloads share, beyond the kit."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from . import _settings, kit


class Workload(kit.Benchmark):
    timeout = 900 if _settings.FULL else 180
    # With a `setup`, each of asv's samples is one call, so take many. (At least, at most, seconds.)
    repeat = (3, 30, 1.5) if _settings.FULL else (5, 25, 0.15)
    rounds = 1 if _settings.FULL else 2
    warmup_time = 0.03


def configure(threads: int = 1) -> None:
    torch.set_num_threads(threads)
    # NVIDIA's containers turn TF32 on. That is other work than float32, and fails the checks.
    torch.set_float32_matmul_precision("highest")


def builder(workload: str, variant: str) -> Callable[..., Any]:
    """The installed commit's builder of a variant. Only absence skips; a bad import fails."""
    path = f"torchpace_workloads.{workload}"
    try:
        module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        if error.name not in (path, "torchpace_workloads"):
            raise
        kit.skip(f"this commit has no {workload} workload")
    if variant not in module.VARIANTS:
        kit.skip(f"this commit has no {workload} variant {variant}")
    build: Callable[..., Any] = module.VARIANTS[variant]
    return build


def compiled(build: Callable[[], Callable[..., Any]], *args: Any) -> Callable[..., Any]:
    """Compile now, and prove that Inductor's code is what runs."""
    # After eight shapes Dynamo quietly runs eagerly.
    torch.compiler.reset()
    function = build()
    function(*args)
    require(kit.ran_compiled(lambda: function(*args)), "the compiled variant ran eagerly")
    return function


def uniform(seed: int, *shape: int) -> torch.Tensor:
    """Seeded values in [0, 1). Unlike `randn`, `rand` gives the same bits on every CPU."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(_settings.SEED * 16 + seed))


def require(holds: object, problem: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not holds:
        raise AssertionError(problem)
