"""How a call's arguments grow. It is said by sizes alone, so that it holds on both sides."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..protocol import Dimension, Growth

Shape = Sequence[int]


def axes_of(shape: Shape, dimension: Dimension) -> set[int]:
    """Those of a tensor's axes that belong to the dimension."""
    if dimension["only"] not in (None, list(shape)):
        return set()
    rank, named = len(shape), dimension["axes"]
    axes = range(rank) if named is None else (a % rank for a in named if -rank <= a < rank)
    return {axis for axis in axes if shape[axis] == dimension["size"]}


def repeats(shape: Shape, growth: Growth) -> list[int]:
    """How many times a tensor is tiled along each of its axes."""
    axes = {axis for dimension in growth["dimensions"] for axis in axes_of(shape, dimension)}
    return [growth["factor"] if axis in axes else 1 for axis in range(len(shape))]


def shape_at(shape: Shape, growth: Growth) -> list[int]:
    return [size * times for size, times in zip(shape, repeats(shape, growth))]


def number_at(number: int, growth: Growth) -> int:
    grows = any(d["numbers"] and d["size"] == number for d in growth["dimensions"])
    return number * growth["factor"] if grows else number


def by_size(shapes: Sequence[Shape]) -> list[Shape]:
    """The largest first."""
    return sorted(shapes, key=lambda shape: (-math.prod(shape), -len(shape)))
