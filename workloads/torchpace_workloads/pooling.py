"""`adaptive_max_pool2d`, with values and indices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]
Pooled = tuple[Tensor, Tensor]

# Fewer spend their time in calls from Python, and more no longer fit in the cache.
_COLUMNS_PER_CHUNK = 1 << 16
# float32 holds every whole number up to this.
_MOST_PIXELS = 1 << 24


def pool(x: Tensor, size: Size) -> Pooled:
    values, indices = functional.adaptive_max_pool2d(x, size, return_indices=True)
    return values, indices


class GraphReplay:
    """`pool` captured as a CUDA graph on the first call. The graph is tied to that input."""

    def __init__(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._captured: tuple[Tensor, Size, Pooled] | None = None

    def __call__(self, x: Tensor, size: Size) -> Pooled:
        if self._captured is None:
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                pool(x, size)
            torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(self._graph):
                self._captured = x, size, pool(x, size)
        source, captured_size, result = self._captured
        if x is not source or size != captured_size:
            raise ValueError("a CUDA graph replays only the tensor and size that it captured")
        self._graph.replay()
        return result


def tuned(x: Tensor, size: Size) -> Pooled:
    """`pool` for the CPU: down the columns, and then across what is left of them.

    A plane's columns lie in memory as a channels-last image's channels do. So ATen's kernel for
    that layout, which compares many channels at once, does the first step with no copy.
    """
    if not _suits_channels(x, size):
        return pool(x, size)
    width = x.shape[-1]
    values = x.new_empty(*x.shape[:-2], *size)
    indices = torch.empty_like(values, dtype=torch.long)
    windows, planes_per_chunk = _windows(width, size[1]), -(-_COLUMNS_PER_CHUNK // size[0] // width)
    chunks = (tensor.flatten(0, -3).split(planes_per_chunk) for tensor in (x, values, indices))
    for planes, out_values, out_indices in zip(*chunks, strict=True):
        found, places = _pool_chunk(planes, size[0], windows)
        out_values.view(-1, size[1]).copy_(found.T)
        out_indices.view(-1, size[1]).copy_(places.T)
    # A NaN equals nothing, so its place has not been found.
    return pool(x, size) if values.sum().isnan() else (values, indices)


def _windows(length: int, count: int) -> Tensor:
    """Each window's positions. One that is shorter than the rest repeats its last."""
    edges = torch.arange(count + 1)[:, None] * length
    firsts, lasts = edges[:-1] // count, (edges[1:] - 1) // count
    return torch.minimum(firsts + torch.arange(int((lasts - firsts).max()) + 1), lasts)


def _pool_chunk(planes: Tensor, height: int, windows: Tensor) -> Pooled:
    """For each of the `windows` across, the values and places of every plane's `height` rows."""

    def by_window(columns: Tensor) -> Tensor:
        return columns.index_select(0, windows.flatten()).view(*windows.shape, -1)

    # Each step takes over a name, so that the next can have the memory of the last.
    tops, rows = pool(planes.unsqueeze(2).movedim(3, 1), (height, 1))
    rows = rows.transpose(0, 1).to(torch.float32, memory_format=torch.contiguous_format)
    tops = by_window(tops.transpose(0, 1).contiguous())
    rows = by_window(rows)
    found = tops.amax(1, keepdim=True)
    # The earlier a place, the higher its rank. Arithmetic is vectorised, and `where` is not.
    ranks = rows.mul_(-planes.shape[-1]).add_(_MOST_PIXELS - windows[..., None].float())
    return found[:, 0], _MOST_PIXELS - ranks.mul_(tops.eq_(found)).amax(1)


def _suits_channels(x: Tensor, size: Size) -> bool:
    return (
        x.is_cpu
        and x.dim() in (3, 4)
        and x.is_contiguous()
        and not x.requires_grad
        and min(x.numel(), *size) > 0
        and x.shape[-2] * x.shape[-1] <= _MOST_PIXELS
    )


def floor(x: Tensor, size: Size) -> Tensor:
    """One read of the input, which any pooling must pay for. It pools nothing."""
    return x.amax()


VARIANTS: dict[str, Callable[[], Callable[..., Any]]] = {
    "eager": lambda: pool,
    "cuda_graph": GraphReplay,
    "compile": lambda: torch.compile(
        pool, fullgraph=True, dynamic=False, options={"triton.cudagraphs": False}
    ),
    "tuned": lambda: tuned,
    "floor": lambda: floor,
}
