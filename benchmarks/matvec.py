"""Grouped mat-vec: each row times its own group's matrix, as in a mixture of experts."""

from typing import Any

import torch

from . import _settings, kit
from ._workload import Workload, builder, configure, require, uniform

ROWS, GROUPS, FEATURES = (100_000, 1024, 256) if _settings.FULL else (6250, 64, 32)
VARIANTS = (
    "linear",
    "bmm",
    "vmap",
    "padded",
    "nested",
    "grouped_mm",
    "embedding_bag",
    "tuned",
    "shared",
)
# On a GPU, `grouped_mm` has a kernel of its own only in bfloat16.
DTYPES = ("float32", "float16", "bfloat16") if _settings.EVERY_CASE else ("float32",)


def verify(found: torch.Tensor, weight: torch.Tensor, x: torch.Tensor, group: torch.Tensor) -> None:
    """Check each group in float64, picking its rows by mask: nothing here sorts."""
    require(found.shape == (len(x), weight.shape[1]), f"the shape is {tuple(found.shape)}")
    require(found.dtype == x.dtype, f"the dtype is {found.dtype}")
    tolerance = 2e-2 if x.dtype in (torch.float16, torch.bfloat16) else 1e-4
    for number, matrix in enumerate(weight):
        rows = group == number
        exact = x[rows].double() @ matrix.double().T
        torch.testing.assert_close(
            found[rows].double(), exact, rtol=tolerance, atol=tolerance, equal_nan=True
        )


def _bytes_needed(variant: str, dtype: torch.dtype) -> int:
    matrices = 3 * GROUPS + (ROWS if variant in ("bmm", "vmap") else 0)
    return (matrices * FEATURES + 6 * ROWS) * FEATURES * dtype.itemsize


class Matvec(Workload):
    """`out[i] = weight[group[i]] @ x[i]`."""

    version = "1"
    param_names = ("variant", "device", "dtype")
    params = (VARIANTS, _settings.DEVICES, DTYPES)
    baseline = "linear"
    lower_bound = "shared"
    rank_params = {"device": "cpu", "dtype": "float32"}
    rank_settings = ("seed",)
    rank_table = "listed"

    def setup(self, variant: str, device: str, dtype_name: str) -> None:
        dtype = getattr(torch, dtype_name)
        kit.needs(device, memory=_bytes_needed(variant, dtype))
        if variant == "grouped_mm" and not hasattr(torch.nn.functional, "grouped_mm"):
            kit.skip("this torch has no grouped_mm")
        if (device, dtype_name) == ("cuda", "bfloat16"):
            if torch.cuda.get_device_capability() < (8, 0):
                kit.skip("this GPU has no bfloat16")
            if variant == "grouped_mm" and GROUPS >= 1024:
                kit.skip("grouped_mm's kernel takes at most 1,023 groups")
        configure()
        build = builder("matvec", variant)
        self.weight = uniform(0, GROUPS, FEATURES, FEATURES).sub_(0.5).to(device, dtype)
        self.x = uniform(1, ROWS, FEATURES).sub_(0.5).to(device, dtype)
        self.group = (uniform(2, ROWS) * GROUPS).long().to(device)
        self.variant, self.multiply = variant, build(self.weight)

    def time_multiply(self, *_: object) -> Any:
        return self.multiply(self.x, self.group)

    def check_multiply(self, found: torch.Tensor) -> None:
        used = torch.zeros_like(self.group) if self.variant == "shared" else self.group
        verify(found, self.weight, self.x, used)

    def peakmem_multiply(self, *_: object) -> None:
        self.time_multiply()

    track_peak_bytes = kit.track(kit.peak_bytes, time_multiply)
    track_operators = kit.track(kit.operator_count, time_multiply)
