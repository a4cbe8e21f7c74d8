"""Grouped mat-vec: each row times its own group's matrix, as in a mixture of experts."""

import functools

import torch

from . import _case, _needs, _settings

ROWS, GROUPS, FEATURES = (100_000, 1024, 256) if _settings.FULL else (6250, 64, 32)
VARIANTS = ("linear", "bmm", "vmap", "padded", "nested", "grouped_mm", "tuned", "shared")
DTYPES = ("float32", "float16") if _settings.EVERY_CASE else ("float32",)


def verify(found: torch.Tensor, weight: torch.Tensor, x: torch.Tensor, group: torch.Tensor) -> None:
    """Check each group in float64, picking its rows by mask: nothing here sorts."""
    _case.require(found.shape == (len(x), weight.shape[1]), f"the shape is {tuple(found.shape)}")
    _case.require(found.dtype == x.dtype, f"the dtype is {found.dtype}")
    tolerance = 2e-2 if x.dtype == torch.float16 else 1e-4
    for number, matrix in enumerate(weight):
        rows = group == number
        exact = x[rows].double() @ matrix.double().T
        torch.testing.assert_close(
            found[rows].double(), exact, rtol=tolerance, atol=tolerance, equal_nan=True
        )


def _bytes_needed(variant: str, dtype: torch.dtype) -> int:
    matrices = 3 * GROUPS + (ROWS if variant in ("bmm", "vmap") else 0)
    return (matrices * FEATURES + 6 * ROWS) * FEATURES * dtype.itemsize


@_case.memoised
def prepare(variant: str, device: str, dtype_name: str) -> _case.Case:
    dtype = getattr(torch, dtype_name)
    _needs.machine(device, memory=_bytes_needed(variant, dtype))
    build = _needs.variant("matvec", variant)
    if variant == "grouped_mm" and not hasattr(torch.nn.functional, "grouped_mm"):
        raise _needs.Unmet("this torch has no grouped_mm")
    weight = _case.uniform(0, GROUPS, FEATURES, FEATURES).sub_(0.5).to(device, dtype)
    x = _case.uniform(1, ROWS, FEATURES).sub_(0.5).to(device, dtype)
    group = (_case.uniform(2, ROWS) * GROUPS).long().to(device)
    used = torch.zeros_like(group) if variant == "shared" else group
    return _case.Case(
        functools.partial(build(weight), x, group),
        lambda found: verify(found, weight, x, used),
        device,
        (weight, x, group),
    )


class Matvec(_case.Workload):
    """`out[i] = weight[group[i]] @ x[i]`."""

    version = "1"
    param_names = ("variant", "device", "dtype")
    params = (VARIANTS, _settings.DEVICES, DTYPES)
    baseline = "linear"
    lower_bound = "shared"

    def setup(self, variant: str, device: str, dtype: str) -> None:
        self.use(prepare(variant, device, dtype))

    @_case.checked_first(prepare)
    def time_multiply(self, *_: object) -> None:
        self.case.call()

    def peakmem_multiply(self, *_: object) -> None:
        self.case.call()
