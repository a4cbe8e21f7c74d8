"""k nearest neighbours, by `cdist` and `topk`."""

import functools
import os
from typing import Any

import torch

from . import _settings, kit
from ._workload import Workload, builder, compiled, configure, require, uniform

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
    require(indices.sort().values.diff().all(), "a neighbour is listed twice")


class Knn(Workload):
    """The 16 nearest neighbours of a batch of queries."""

    version = "1"
    param_names = ("variant", "device", "threads")
    params = (VARIANTS, _settings.DEVICES, _settings.THREADS)
    baseline = "eager"
    lower_bound = "floor"
    rank_params = {"device": "cpu", "threads": 1}
    rank_settings = ("seed",)

    def setup(self, variant: str, device: str, threads: int) -> None:
        kit.needs(device, cores=threads, compiler=variant == "compile")
        if variant == "script" and not hasattr(torch.jit, "ScriptFunction"):
            kit.skip("this torch has no TorchScript")
        if variant == "script" and os.environ.get("PYTORCH_JIT") == "0":
            kit.skip("TorchScript is switched off")
        configure(threads)
        build = builder("knn", variant)
        queries = uniform(0, QUERIES, FEATURES).to(device)
        neighbours = uniform(1, 2, NEIGHBOURS, FEATURES).to(device)
        self.variant, self.args = variant, (queries, K, neighbours)
        self.search = compiled(build, *self.args) if variant == "compile" else build()
        if variant == "script":
            require(isinstance(self.search, torch.jit.ScriptFunction), "it is not scripted")
            # The executor profiles its first calls, and only then optimises.
            for _ in range(3):
                self.search(*self.args)

    def time_search(self, *_: object) -> Any:
        return self.search(*self.args)

    def check_search(self, found: Any) -> None:
        queries, k, neighbours = self.args
        if self.variant == "floor":
            exact = torch.einsum("nf,bmf->bnm", queries.double(), neighbours.double())
            torch.testing.assert_close(found.double(), exact, rtol=1e-4, atol=1e-4)
        else:
            verify(found, queries, k, neighbours)

    def peakmem_search(self, *_: object) -> None:
        self.time_search()

    track_peak_bytes = kit.track(kit.peak_bytes, time_search)
    track_operators = kit.track(kit.operator_count, time_search)
