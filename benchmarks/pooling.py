"""`adaptive_max_pool2d` with indices, eager against Inductor."""

import itertools
import math
import time
from typing import Any

import torch

from . import _settings, kit
from ._workload import Workload, builder, compiled, configure, require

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


class _Pool(Workload):
    """The input and the check that the three classes below share."""

    version = "1"

    def prepare(self, variant: str, device: str, shape: str) -> None:
        sizes, scale = shape.split("@")
        n, height, width = map(int, sizes.split("x"))
        if variant == "cuda_graph" and device != "cuda":
            kit.skip("CUDA graphs need device=cuda")
        memory = 2 * 4 * n * CHANNELS * height * width
        kit.needs(device, memory=memory, compiler=variant == "compile")
        if device == "cuda":
            # The input is made on the host.
            kit.needs(memory=memory // 2)
        configure()
        self.variant, self.build = variant, builder("pooling", variant)
        self.size = round(height * float(scale)), round(width * float(scale))
        self.planes = _planes(height, width)
        self.x = _repeat(self.planes, n).to(device)

    def compile(self) -> None:
        self.function = compiled(self.build, self.x, self.size)

    def pool(self, *_: object) -> Any:
        return self.function(self.x, self.size)

    def check_pool(self, found: Any) -> None:
        n, _, height, width = self.x.shape
        if self.variant == "floor":
            require(found == height * width + n * CHANNELS - 2, "the maximum differs")
            return
        values, indices = reference(self.planes, self.size)
        require(torch.equal(found[0].cpu(), _repeat(values, n)), "the values differ")
        require(torch.equal(found[1].cpu(), _repeat(indices, n, False)), "the indices differ")


def _falls_back() -> bool:
    return "adaptive_max_pool2d" in kit.fallbacks()


class Pooling(_Pool):
    """Values and indices of an adaptive max pool over three channels."""

    param_names = ("variant", "device", "shape")
    params = (VARIANTS, _settings.DEVICES, SHAPES)
    baseline = "eager"
    lower_bound = "floor"
    rank_params = {"device": "cpu"}
    rank_settings = ("seed",)
    rank_table = "abreast"
    rank_star = {"fallback": "Inductor falls back to the ATen kernel"}

    def setup(self, variant: str, device: str, shape: str) -> None:
        self.prepare(variant, device, shape)
        start = time.perf_counter()
        if variant == "compile":
            self.compile()
        else:
            self.function = self.build()
        self.seconds = time.perf_counter() - start

    def time_pool(self, *_: object) -> Any:
        return self.function(self.x, self.size)

    def peakmem_pool(self, *_: object) -> None:
        self.time_pool()

    track_peak_bytes = kit.track(kit.peak_bytes, time_pool)
    track_operators = kit.track(kit.operator_count, time_pool)

    def facts(self) -> dict[str, Any]:
        """What `torchpace rank` shows beside the time."""
        if self.variant != "compile":
            return {}
        return {"compile_seconds": self.seconds, "fallback": _falls_back()}


class Fallback(_Pool):
    """1 if Inductor's code calls the ATen kernel, 0 if it has a kernel of its own."""

    param_names = ("device", "shape")
    params = (_settings.DEVICES, SHAPES)
    unit = "fallbacks"
    warm_compiler = True

    def setup(self, device: str, shape: str) -> None:
        self.prepare("compile", device, shape)
        self.compile()

    def track_fallback(self, *_: object) -> int:
        return int(_falls_back())


class ColdCompile(_Pool):
    """Seconds from an empty cache to a compiled pool that has run."""

    param_names = ("device", "shape")
    params = (_settings.DEVICES, SHAPES)
    unit = "seconds"

    def setup(self, device: str, shape: str) -> None:
        if not _settings.FULL:
            kit.skip("cold compiles belong to the full size")
        self.prepare("compile", device, shape)
        self.seconds = kit.compile_time(self.compile)

    def track_compile_time(self, *_: object) -> float:
        return self.seconds
