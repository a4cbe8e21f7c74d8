"""k nearest neighbours, by `cdist` and `topk`."""

import functools
from typing import Any

import torch

from . import _case, _needs, _settings

QUERIES, NEIGHBOURS = (1024, 512) if _settings.FULL else (256, 256)
FEATURES, K = 256, 16
VARIANTS = (
    ("eager", "script", "compile", "tuned", "floor")
    if _settings.EVERY_CASE
    else ("eager", "script", "tuned")
)


def verify(
    found: tuple[torch.Tensor, torch.Tensor],
    queries: torch.Tensor,
    k: int,
    neighbours: torch.Tensor,
    p: float = 2.0,
    ordered: bool = True,
    atol: float = 1e-4,
) -> None:
    """Check against differences taken one by one in float64. Ties may go either way."""
    distances, indices = (tensor.cpu() for tensor in found)
    rows, points = queries.cpu().double(), neighbours.cpu().double()
    batch = torch.broadcast_tensors(rows[..., :0, :0], points[..., :0, :0])[0].shape[:-2]
    # Filled in place: small results kept between large temporaries would pin 2 GiB of heap.
    exact = rows.new_empty(*batch, rows.shape[-2], points.shape[-2])
    for number, row in enumerate(rows.unbind(-2)):
        exact[..., number, :] = torch.linalg.vector_norm(row[..., None, :] - points, p, dim=-1)
    close = functools.partial(torch.testing.assert_close, rtol=1e-5, atol=atol, equal_nan=True)
    nearest_first = distances if ordered else distances.sort().values
    close(nearest_first.double(), exact.sort().values[..., :k])
    close(distances.double(), exact.gather(-1, indices))
    _case.require(indices.sort().values.diff().all(), "a neighbour is listed twice")


def _verify_floor(found: torch.Tensor, queries: torch.Tensor, neighbours: torch.Tensor) -> None:
    exact = torch.einsum("nf,bmf->bnm", queries.double(), neighbours.double())
    torch.testing.assert_close(found.double(), exact, rtol=1e-4, atol=1e-4)


def _scripted(function: Any, *args: Any) -> Any:
    _case.require(isinstance(function, torch.jit.ScriptFunction), "the variant is not scripted")
    # The executor profiles its first calls, and only then optimises.
    for _ in range(3):
        function(*args)
    return functools.partial(function, *args)


@_case.memoised
def prepare(variant: str, device: str, threads: int) -> _case.Case:
    _needs.machine(device, threads)
    build = _needs.variant("knn", variant)
    if variant == "compile":
        _needs.compiler(device)
    if variant == "script" and not hasattr(torch.jit, "ScriptFunction"):
        raise _needs.Unmet("this torch has no TorchScript")
    queries = _case.uniform(0, QUERIES, FEATURES).to(device)
    neighbours = _case.uniform(1, 2, NEIGHBOURS, FEATURES).to(device)
    args = queries, K, neighbours
    if variant == "compile":
        call = _case.compiled(build, *args)
    elif variant == "script":
        call = _scripted(build(), *args)
    else:
        call = functools.partial(build(), *args)
    if variant == "floor":
        return _case.Case(call, lambda out: _verify_floor(out, queries, neighbours), device, args)
    return _case.Case(call, lambda found: verify(found, *args), device, args)


class Knn(_case.Workload):
    """The 16 nearest neighbours of a batch of queries."""

    version = "1"
    param_names = ("variant", "device", "threads")
    params = (VARIANTS, _settings.DEVICES, _settings.THREADS)
    baseline = "eager"
    lower_bound = "floor"

    def setup(self, variant: str, device: str, threads: int) -> None:
        self.use(prepare(variant, device, threads))

    @_case.checked_first(prepare)
    def time_search(self, *_: object) -> None:
        self.case.call()

    def peakmem_search(self, *_: object) -> None:
        self.case.call()
