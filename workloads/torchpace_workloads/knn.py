"""k nearest neighbours of queries `[*, N, F]` among neighbours `[*, M, F]`."""

import itertools
from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor

_SCORES_PER_CHUNK = 1 << 17
_GROUP = 8


def search(
    queries: Tensor,
    k: int,
    neighbours: Optional[Tensor] = None,  # noqa: UP045 - TorchScript reads this annotation
    p: float = 2.0,
    ordered: bool = True,
) -> tuple[Tensor, Tensor]:
    """Distances and indices, each `[*, N, k]`; nearest first when `ordered`."""
    if neighbours is None:
        neighbours = queries
    distances, indices = torch.cdist(queries, neighbours, p).topk(k, largest=False, sorted=ordered)
    return distances, indices


def tuned(
    queries: Tensor,
    k: int,
    neighbours: Tensor | None = None,
    p: float = 2.0,
    ordered: bool = True,
) -> tuple[Tensor, Tensor]:
    """`search`, a chunk of rows at a time, taking roots of the k winners only."""
    if neighbours is None:
        neighbours = queries
    if p != 2 or not _suits_products(queries, neighbours, k):
        return search(queries, k, neighbours, p, ordered)
    query_norms = torch.linalg.vector_norm(queries, dim=-1, keepdim=True).square_()
    neighbour_norms = torch.linalg.vector_norm(neighbours, dim=-1).square_()
    # A NaN would hide the rest of its group from _smallest.
    if not (2 * (query_norms.max() + neighbour_norms.max())).isfinite():
        return search(queries, k, neighbours, p, ordered)

    batch = torch.broadcast_tensors(query_norms[..., 0, 0], neighbour_norms[..., 0])[0].shape
    rows, columns = queries.shape[-2], neighbours.shape[-2]
    queries = queries.expand(*batch, rows, -1)
    neighbours = neighbours.expand(*batch, columns, -1)
    neighbour_norms = neighbour_norms.expand(*batch, columns)
    distances = queries.new_empty(*batch, rows, k)
    indices = torch.empty_like(distances, dtype=torch.long)
    step = min(rows, max(32, _SCORES_PER_CHUNK // columns))
    buffer = queries.new_empty(step, columns)
    for at in itertools.product(*map(range, batch)):
        for start in range(0, rows, step):
            part: tuple[int | slice, ...] = (*at, slice(start, start + step))
            chunk = queries[part]
            # The query's own norm is the same along a row, so it cannot change the order.
            scores = buffer[: len(chunk)]
            torch.addmm(neighbour_norms[at], chunk, neighbours[at].T, alpha=-2, out=scores)
            distances[part], indices[part] = _smallest(scores, k, ordered)
    return distances.add_(query_norms).clamp_(min=0).sqrt_(), indices


def _suits_products(queries: Tensor, neighbours: Tensor, k: int) -> bool:
    # Up to 25 points cdist subtracts instead of multiplying, which is more exact.
    return (
        min(queries.dim(), neighbours.dim()) >= 2
        and min(queries.numel(), neighbours.numel(), k) > 0
        and neighbours.shape[-2] > 25
        and queries.dtype in (torch.float32, torch.float64)
        and not (queries.requires_grad or neighbours.requires_grad)
    )


def _smallest(scores: Tensor, k: int, ordered: bool) -> tuple[Tensor, Tensor]:
    """`topk` in two short steps: the k smallest lie in the k groups with the smallest minima.

    `amin` is vectorised and `topk` is not, so this pays once a row is much longer than k.
    """
    rows, columns = scores.shape
    groups = columns // _GROUP
    if groups < 2 * k:
        return scores.topk(k, largest=False, sorted=ordered)
    grouped = groups * _GROUP
    minima = scores[:, :grouped].view(rows, _GROUP, groups).amin(1)
    best = minima.topk(k, largest=False, sorted=False).indices
    members = torch.arange(0, grouped, groups, device=scores.device)
    candidates = (best[:, None, :] + members[:, None]).flatten(1)
    if grouped < columns:
        rest = torch.arange(grouped, columns, device=scores.device)
        candidates = torch.cat([candidates, rest.expand(rows, -1)], dim=1)
    values, places = scores.gather(1, candidates).topk(k, largest=False, sorted=ordered)
    return values, candidates.gather(1, places)


def floor(queries: Tensor, k: int, neighbours: Tensor) -> Tensor:
    """The matrix product that any exact search must pay for. It finds no neighbours."""
    return queries @ neighbours.mT


VARIANTS: dict[str, Callable[[], Callable[..., Any]]] = {
    "eager": lambda: search,
    "script": lambda: torch.jit.script(search),
    "compile": lambda: torch.compile(search, fullgraph=True, dynamic=False),
    "tuned": lambda: tuned,
    "floor": lambda: floor,
}
