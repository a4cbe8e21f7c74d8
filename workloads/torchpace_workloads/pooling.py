"""`adaptive_max_pool2d`, with values and indices."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]
Pooled = tuple[Tensor, Tensor]

# What `tuned` may hold beside its result. A small input cannot repay the page faults of so much,
# and gets half.
_CHUNK_BYTES = 7 << 18
_SMALL_BYTES = 16 << 20
# Floats in the widest vector. The kernel takes any channels beyond a multiple of this one by one.
_VECTOR = 16
_CHANNELS = 64
_MOST_CHANNELS = 512
_FEWEST_ELEMENTS = 1 << 17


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
    """`pool` for the CPU: bands of rows become channels, which ATen's kernel pools in vectors."""
    if not _suits_channels(x, size):
        return pool(x, size)
    height, width = x.shape[-2:]
    room = _CHUNK_BYTES // 2 if x.nbytes <= _SMALL_BYTES else _CHUNK_BYTES
    cuts = _bands_per_plane(height, width, size[0], room)
    bands = x.view(-1, height // cuts, width)
    band_size = size[0] // cuts, size[1]
    strips, step = _strips(bands, band_size, room)
    if step < _VECTOR:
        return pool(x, size)

    values = x.new_empty(*x.shape[:-2], *size)
    indices = torch.empty_like(values, dtype=torch.long)
    with torch.inference_mode():
        results = [whole.view(1, -1, *band_size) for whole in (values, indices)]
        starts = torch.empty(band_size, dtype=torch.long, device=x.device)
        for rows, outputs in strips:
            starts[outputs] = rows.start * width
            parts = (result[:, :, outputs].split(step, 1) for result in results)
            for chunk, *targets in zip(bands[:, rows].split(step), *parts, strict=True):
                _pool_as_channels(chunk, *targets)
        # So far each index counts from the start of its own strip.
        band_starts = torch.arange(cuts, device=x.device) * bands[0].numel()
        indices.view(-1, cuts, *band_size).add_(starts + band_starts[:, None, None])
    return values, indices


def _suits_channels(x: Tensor, size: Size) -> bool:
    return (
        x.is_cpu
        and x.dim() in (3, 4)
        and x.is_floating_point()
        and x.is_contiguous()
        and not x.requires_grad
        and x.numel() >= _FEWEST_ELEMENTS
        and min(size) > 0
    )


def _bands_per_plane(height: int, width: int, outputs: int, room: int) -> int:
    """Cuts fall where no window spans them. Long bands stream best, if `_CHANNELS` of them fit."""
    most = math.gcd(height, outputs)
    longest = room // (_CHANNELS * torch.float32.itemsize)
    fitting = (n for n in range(1, most) if most % n == 0 and height // n * width < longest)
    return next(fitting, most)


def _strips(bands: Tensor, size: Size, room: int) -> tuple[list[tuple[slice, slice]], int]:
    """A band's strips, as rows in and rows out, and how many bands' strips to pool at once."""
    count, height, width = bands.shape
    itemsize = bands.element_size()

    def step(elements: int, outputs: int) -> int:
        held = elements * itemsize + outputs * (itemsize + torch.long.itemsize)
        return min(count, _MOST_CHANNELS, room // held) // _VECTOR * _VECTOR

    if whole := step(height * width, size[0] * size[1]):
        return [(slice(0, height), slice(None))], whole
    windows = [
        slice(i * height // size[0], -(-(i + 1) * height // size[0])) for i in range(size[0])
    ]
    tallest = max(rows.stop - rows.start for rows in windows)
    # These strips do not lie end to end, so they are copied once more.
    strips = [(rows, slice(i, i + 1)) for i, rows in enumerate(windows)]
    return strips, step(2 * tallest * width, size[1])


def _pool_as_channels(strips: Tensor, values: Tensor, indices: Tensor) -> None:
    count, height, width = strips.shape
    total = strips.numel()
    # Shuffling the channels of one channels-last pixel is the transposition that ATen vectorises.
    pixel = strips.contiguous().as_strided((1, total, 1, 1), (total, 1, total, total))
    image = torch.channel_shuffle(pixel, count).as_strided(
        (1, count, height, width), (total, 1, width * count, count)
    )
    rows, columns = values.shape[2:]
    if height % rows or width % columns:
        found = pool(image, (rows, columns))
    else:
        found = functional.max_pool2d_with_indices(image, [height // rows, width // columns])
    values.copy_(found[0])
    indices.copy_(found[1])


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
