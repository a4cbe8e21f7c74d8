"""`adaptive_max_pool2d`, with values and indices."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]
Pooled = tuple[Tensor, Tensor]

# Fewer planes spend their time in calls from Python. More gain little, and hold more memory.
_PLANES_PER_CHUNK = 64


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
    """`pool` for the CPU, whose channels-last kernel compares many planes at once.

    Only one row of windows is copied to that layout at a time, so the copy stays small.
    """
    if not _suits_channels(x, size):
        return pool(x, size)
    height, width = x.shape[-2:]
    values = x.new_empty(*x.shape[:-2], *size)
    indices = torch.empty_like(values, dtype=torch.long)
    for planes, out_values, out_indices in zip(*map(_chunks, (x, values, indices)), strict=True):
        for row in range(size[0]):
            top, bottom = row * height // size[0], math.ceil((row + 1) * height / size[0])
            strip = planes[:, :, top:bottom]
            found, places = pool(strip.contiguous(memory_format=torch.channels_last), (1, size[1]))
            out_values[:, :, row : row + 1] = found
            out_indices[:, :, row : row + 1] = places.add_(top * width)
    return values, indices


def _chunks(x: Tensor) -> tuple[Tensor, ...]:
    """Views of `x`, each one image whose channels are some of its planes."""
    return torch.split(x.view(1, -1, *x.shape[-2:]), _PLANES_PER_CHUNK, 1)


def _suits_channels(x: Tensor, size: Size) -> bool:
    return (
        x.is_cpu
        and x.dim() in (3, 4)
        and x.is_contiguous()
        and not x.requires_grad
        and min(x.numel(), *size) > 0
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
