"""`adaptive_max_pool2d` with indices, eager against Inductor."""

import functools
import itertools
import math
import os
import tempfile
import time

import torch

from . import _case, _needs, _probes, _settings

# "NxHxW@scale": the output is that fraction of the input's height and width.
if _settings.FULL:
    SHAPES = tuple(
        f"{n}x{height}x{width}@{scale}"
        for n, height, width, scale in itertools.product(
            (512, 1024), (100, 300), (100, 300), (0.1, 0.15, 0.2)
        )
    )
else:
    # Inductor generates a kernel for the first, and falls back to ATen for the second.
    SHAPES = ("64x100x100@0.1", "64x100x100@0.15")
VARIANTS = ("eager", "cuda_graph", "compile", "tuned", *["floor"] * _settings.EVERY_CASE)
CHANNELS = 3
# Inputs repeat these planes, each copy raised by its own number: a GiB then takes well under a
# second to make and to check. A prime, so that no chunk of planes lines up with the repeats.
DISTINCT_PLANES = 7


def reference(x: torch.Tensor, size: tuple[int, int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Pool window by window with `max`, which takes the first of equal values."""
    height, width = x.shape[-2:]
    values = x.new_empty(*x.shape[:-2], *size)
    indices = torch.empty_like(values, dtype=torch.long)
    positions = torch.arange(height * width).view(height, width)
    for i, j in itertools.product(range(size[0]), range(size[1])):
        rows = slice(i * height // size[0], math.ceil((i + 1) * height / size[0]))
        columns = slice(j * width // size[1], math.ceil((j + 1) * width / size[1]))
        values[..., i, j], at = x[..., rows, columns].flatten(-2).max(-1)
        indices[..., i, j] = positions[rows, columns].flatten()[at]
    return values, indices


def _planes(height: int, width: int) -> torch.Tensor:
    """Whole numbers with no two alike in a plane, so that only one index is right."""
    generator = torch.Generator().manual_seed(_settings.SEED)
    planes = [torch.randperm(height * width, generator=generator) for _ in range(DISTINCT_PLANES)]
    return torch.stack(planes).float().view(-1, height, width)


def _repeat(planes: torch.Tensor, n: int, raised: bool = True) -> torch.Tensor:
    number = torch.arange(n * CHANNELS)
    copies = planes.index_select(0, number % DISTINCT_PLANES)
    if raised:
        copies += number.float()[:, None, None]
    return copies.view(n, CHANNELS, *planes.shape[1:])


@_case.memoised
def prepare(variant: str, device: str, shape: str) -> _case.Case:
    sizes, scale = shape.split("@")
    n, height, width = map(int, sizes.split("x"))
    size = round(height * float(scale)), round(width * float(scale))
    if variant == "cuda_graph" and device != "cuda":
        raise _needs.Unmet("CUDA graphs need device=cuda")
    _needs.machine(device, memory=2 * 4 * n * CHANNELS * height * width)
    build = _needs.variant("pooling", variant)
    if variant == "compile":
        _needs.compiler(device)
    planes = _planes(height, width)
    x = _repeat(planes, n).to(device)

    def verify(found: tuple[torch.Tensor, torch.Tensor]) -> None:
        values, indices = reference(planes, size)
        _case.require(torch.equal(found[0].cpu(), _repeat(values, n)), "the values differ")
        _case.require(torch.equal(found[1].cpu(), _repeat(indices, n, False)), "the indices differ")

    def verify_floor(found: torch.Tensor) -> None:
        _case.require(found == height * width + n * CHANNELS - 2, "the maximum differs")

    work = planes, x.shape, size
    if variant != "compile":
        call = functools.partial(build(), x, size)
        return _case.Case(call, verify_floor if variant == "floor" else verify, device, work)
    start = time.perf_counter()
    compiled = _case.compiled(build, x, size)
    facts = {
        "compile_seconds": time.perf_counter() - start,
        "fallback": "adaptive_max_pool2d" in _probes.fallbacks(),
    }
    return _case.Case(compiled, verify, device, work, facts.copy)


class Pooling(_case.Workload):
    """Values and indices of an adaptive max pool over three channels."""

    version = "1"
    param_names = ("variant", "device", "shape")
    params = (VARIANTS, _settings.DEVICES, SHAPES)
    baseline = "eager"
    lower_bound = "floor"

    def setup(self, variant: str, device: str, shape: str) -> None:
        self.use(prepare(variant, device, shape))

    @_case.checked_first(prepare)
    def time_pool(self, *_: object) -> None:
        self.case.call()

    def peakmem_pool(self, *_: object) -> None:
        self.case.call()


class Fallback(_case.Prepared):
    """1 if Inductor's code calls the ATen kernel, 0 if it has a kernel of its own."""

    version = "1"
    param_names = ("device", "shape")
    params = (_settings.DEVICES, SHAPES)

    def setup(self, device: str, shape: str) -> None:
        self.use(prepare("compile", device, shape))

    @_case.declare(unit="fallbacks")
    def track_fallback(self, *_: object) -> int:
        return int(self.facts()["fallback"])


class ColdCompile(_case.Prepared):
    """Seconds from an empty cache to a compiled pool that has run."""

    version = "1"
    param_names = ("device", "shape")
    params = (_settings.DEVICES, SHAPES)

    def setup(self, device: str, shape: str) -> None:
        if not _settings.FULL:
            raise _needs.Unmet("cold compiles belong to the full size")
        # The precompiled header lies in the temporary directory, outside Inductor's cache.
        # asv removes the working directory after each benchmark.
        tempfile.tempdir = tempfile.mkdtemp(dir=os.getcwd())
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = tempfile.tempdir
        self.use(prepare("compile", device, shape))

    @_case.declare(unit="seconds")
    def track_compile_time(self, *_: object) -> float:
        return float(self.facts()["compile_seconds"])
