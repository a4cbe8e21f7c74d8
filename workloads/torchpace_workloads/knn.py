"""k nearest neighbours of queries `[*, N, F]` among neighbours `[*, M, F]`."""

from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor

_QUERIES_PER_CHUNK = 256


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
    """`search` for the CPU: a chunk of queries at a time, taking roots of the k winners only."""
    if neighbours is None:
        neighbours = queries
    if p != 2 or not _suits_products(queries, neighbours):
        return search(queries, k, neighbours, p, ordered)
    # |q - n|² = |q|² + |n|² - 2 q·n. A query's own norm changes no order, so it is added last.
    neighbour_norms = _squared_norms(neighbours).mT
    chunks = []
    for chunk in queries.split(_QUERIES_PER_CHUNK, -2):
        scores = chunk @ neighbours.mT
        torch.sub(neighbour_norms, scores, alpha=2, out=scores)
        chunks.append(scores.topk(k, largest=False, sorted=ordered))
        # Or it would be held beside the next chunk's.
        del scores
    best, indices = (torch.cat(found, -2) for found in zip(*chunks, strict=True))
    return best.add_(_squared_norms(queries)).clamp_(min=0).sqrt_(), indices


def _squared_norms(points: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(points, dim=-1, keepdim=True)
    return norms.square_()


def _suits_products(queries: Tensor, neighbours: Tensor) -> bool:
    """Working in place carries no gradient, and half precision would blur near distances."""
    return (
        queries.is_cpu
        and queries.dtype in (torch.float32, torch.float64)
        and not (queries.requires_grad or neighbours.requires_grad)
        and not torch.is_autocast_enabled("cpu")
    )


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
