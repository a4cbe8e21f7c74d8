"""k nearest neighbours of queries `[*, N, F]` among neighbours `[*, M, F]`."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import functional

# `_largest` beats `topk` up to this k, given this many scores for each of its k rounds.
_MOST_ROUNDS = 32
_SCORES_PER_ROUND = 512
# With smaller groups, the second step's calls cost more than the shorter scans save.
_FEWEST_MEMBERS = 6
# `mm` goes to MKL, which leaves AVX-512 unused on AMD's processors. Elsewhere it is the quicker.
_CPU: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
_CONVOLVE = bool(_CPU.get("avx512_f")) and "AMD" in _CPU.get("cpu_name", "")
# The convolution also holds a copy of its queries.
_SCORES_PER_CHUNK = 1 << (17 if _CONVOLVE else 18)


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
    if p != 2 or not _suits_products(queries, neighbours, k):
        return search(queries, k, neighbours, p, ordered)
    query_norms = torch.linalg.vector_norm(queries, dim=-1, keepdim=True).square_()
    neighbour_norms = torch.linalg.vector_norm(neighbours, dim=-1, keepdim=True).square_()
    # `_best` needs finite scores.
    most = query_norms.max().item() + neighbour_norms.max().item()
    if not 2 * most < torch.finfo(queries.dtype).max:
        return search(queries, k, neighbours, p, ordered)

    sizes = itertools.zip_longest(queries.shape[-3::-1], neighbours.shape[-3::-1], fillvalue=1)
    batch = [*map(max, sizes)][::-1]
    count, points = queries.shape[-2], neighbours.shape[-2]
    queries, neighbours, neighbour_norms = (
        each.expand(*batch, -1, -1).reshape(-1, *each.shape[-2:])
        for each in (queries, neighbours, neighbour_norms)
    )
    step = min(count, max(32, _SCORES_PER_CHUNK // points // 16 * 16))
    # Sets of neighbours that share their queries also share a product, and the picking's calls.
    sets = max(1, _SCORES_PER_CHUNK // (points * count)) if queries.stride(0) == 0 else 1
    chunks = []
    for first, start in itertools.product(range(0, len(queries), sets), range(0, count, step)):
        part = slice(first, first + sets)
        scores = _products(queries[first, start : start + step], neighbours[part].flatten(0, 1))
        # Twice a score is the query's squared norm less the squared distance: high is near.
        scores = scores.view(-1, points, scores.shape[1]).sub_(neighbour_norms[part], alpha=0.5)
        values, places = _best(scores, k)
        # Narrow, since they are held beside every later chunk's scores.
        chunks.append((values.mT, places.mT.int()))
        del scores, places
    best, indices = (
        torch.cat(found, 0 if step == count else 1).view(*batch, count, k)
        for found in zip(*chunks, strict=True)
    )
    return torch.sub(query_norms, best, alpha=2, out=best).clamp_(min=0).sqrt_(), indices.long()


def _products(queries: Tensor, neighbours: Tensor) -> Tensor:
    """`neighbours @ queries.T`, by MKL's product or by oneDNN's 1×1 convolution."""
    if not _CONVOLVE:
        return neighbours @ queries.T
    image = neighbours.contiguous()[None, :, None].permute(0, 3, 1, 2)
    # The dilation changes no value: without it, one thread's 1×1 convolution goes to MKL too.
    found = functional.conv2d(image, queries[:, :, None, None], dilation=2)
    return found[0, :, :, 0].T.contiguous()


def _suits_products(queries: Tensor, neighbours: Tensor, k: int) -> bool:
    # Up to 25 points cdist subtracts instead of multiplying, which is more exact.
    return (
        queries.is_cpu
        and min(queries.dim(), neighbours.dim()) >= 2
        and min(queries.numel(), neighbours.numel(), k) > 0
        and max(25, k) < neighbours.shape[-2] < 2**31
        and queries.dtype in (torch.float32, torch.float64)
        and not (queries.requires_grad or neighbours.requires_grad)
        and not torch.is_autocast_enabled("cpu")
    )


def _best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`_largest` in two short steps: the k largest lie in the k groups with the largest maxima."""
    sets, points, queries = scores.shape
    members = math.isqrt(points // k)
    if members < _FEWEST_MEMBERS:
        return _largest(scores, k)
    groups = points // members
    grouped = groups * members
    _, leading = _largest(scores[:, :grouped].unflatten(1, (members, groups)).amax(1), k)
    offsets = torch.arange(0, grouped, groups, device=scores.device)
    candidates = (leading[:, None] + offsets[:, None, None]).flatten(1, 2)
    if grouped < points:
        rest = torch.arange(grouped, points, device=scores.device)
        candidates = torch.cat([candidates, rest[:, None].expand(sets, -1, queries)], 1)
    values, places = _largest(scores.gather(1, candidates), k)
    return values, candidates.gather(1, places)


def _largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k, dim=1)` for `[sets, points, queries]`, which may overwrite `scores`.

    `topk` takes one column at a time, and mispredicts a branch for most scores. Channels-last
    pooling is an argmax that takes a vector of columns at a time, so k rounds of it are quicker.
    """
    if k > _MOST_ROUNDS or scores.numel() < k * _SCORES_PER_ROUND:
        return scores.topk(k, dim=1)
    sets, points, queries = scores.shape
    image = scores[:, :, None].permute(0, 3, 1, 2)
    rounds = [functional.max_pool2d_with_indices(image, [points, 1])]
    while len(rounds) < k:
        image.scatter_(2, rounds[-1][1], -math.inf)
        rounds.append(functional.max_pool2d_with_indices(image, [points, 1]))
    values, places = (torch.cat(found, 1) for found in zip(*rounds, strict=True))
    return values.view(sets, k, queries), places.view(sets, k, queries)


def floor(queries: Tensor, k: int, neighbours: Tensor) -> Tensor:
    """The matrix product that any exact search must pay for. It finds no neighbours."""
    if not queries.is_cpu or queries.dim() != 2:
        return queries @ neighbours.mT
    return _products(queries, neighbours.flatten(0, -2)).view(*neighbours.shape[:-1], -1).mT


VARIANTS: dict[str, Callable[[], Callable[..., Any]]] = {
    "eager": lambda: search,
    "script": lambda: torch.jit.script(search),
    "compile": lambda: torch.compile(search, fullgraph=True, dynamic=False),
    "tuned": lambda: tuned,
    "floor": lambda: floor,
}
