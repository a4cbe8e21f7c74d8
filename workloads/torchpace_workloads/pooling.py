"""`adaptive_max_pool2d`, with values and indices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]
Pooled = tuple[Tensor, Tensor]

_MAXIMA_PER_CHUNK = 100_000
_EXACT_IN_FLOAT32 = 1 << 24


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
    """Pool down the columns with ATen's vectorised kernel, then across the little that is left."""
    if x.dim() not in (3, 4) or x.requires_grad or not x.is_contiguous():
        return pool(x, size)
    height, width = x.shape[-2:]
    if min(x.numel(), *size) == 0 or height * width > _EXACT_IN_FLOAT32:
        return pool(x, size)
    planes = x.flatten(0, -3)
    values = x.new_empty(len(planes), *size)
    indices = torch.empty_like(values, dtype=torch.long)
    windows = _window_columns(width, size[1], x.device)
    step = max(1, _MAXIMA_PER_CHUNK // (size[0] * width))
    for start in range(0, len(planes), step):
        part = slice(start, start + step)
        values[part], indices[part] = _pool_planes(planes[part], size, windows)
    return values.view(*x.shape[:-2], *size), indices.view(*x.shape[:-2], *size)


def _window_columns(width: int, outputs: int, device: torch.device) -> Tensor:
    """Each window's columns, `[widest, outputs]`. A narrow window repeats its last column."""
    output = torch.arange(outputs, device=device)
    first = output * width // outputs
    last = ((output + 1) * width - 1) // outputs
    offsets = torch.arange(int((last - first).max()) + 1, device=device)
    return torch.minimum(first + offsets[:, None], last)


def _pool_planes(planes: Tensor, size: Size, windows: Tensor) -> Pooled:
    count, height, width = planes.shape
    # Read as channels, the columns are already channels-last: the input is never transposed.
    maxima, rows = pool(planes[:, :, None, :].permute(0, 3, 1, 2), (size[0], 1))
    columns = windows.flatten()

    def by_window(pooled: Tensor, dtype: torch.dtype) -> Tensor:
        by_column = pooled.new_empty(width, count, size[0], 1, dtype=dtype)
        by_column.copy_(pooled.transpose(0, 1))
        return by_column.index_select(0, columns).view(*windows.shape, count, size[0])

    maxima = by_window(maxima, maxima.dtype)
    best = maxima.amax(0)
    if best.max().isnan():
        return pool(planes, size)
    # Among equal maxima ATen gives the first in row-major order: the lowest position.
    positions = by_window(rows, torch.float32).mul_(width).add_(windows[..., None, None].float())
    first = positions.add_(maxima.ne_(best), alpha=height * width).amin(0)
    return best.permute(1, 2, 0), first.permute(1, 2, 0)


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
