"""The FLOPs and the bytes of an operator, from the shapes of its arguments.

The profiler's events and the simulated GPU both use these. `torch.utils.flop_counter` has similar
formulas, but needs the tensors themselves, which a profiler's event no longer has.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

Shape = Sequence[int]
# Takes the shape of each argument, and the value of each that is no tensor.
Formula = Callable[[Sequence[Shape], Sequence[Any]], float]

# These only move data.
COPIES = frozenset({
    "to", "_to_copy", "copy_", "clone", "contiguous", "reshape", "flatten", "cat", "concat",
    "stack", "hstack", "vstack", "repeat", "tile", "zeros", "ones", "full", "zero_", "fill_",
    "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "flip", "roll",
    "pad", "constant_pad_nd", "type_as",
})  # fmt: skip
# These allocate, and touch nothing.
ALLOCATIONS = frozenset(["empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"])
# These read no more of their first argument than they write, or write no more than they read.
GATHERS = frozenset(
    ["index", "index_select", "gather", "embedding", "take", "take_along_dim", "masked_select"]
)
SCATTERS = frozenset({
    "index_put_", "index_add_", "index_copy_", "scatter_", "scatter_add_", "scatter_reduce_",
    "put_",
})  # fmt: skip


def ignores_values(name: str) -> bool:
    """Whether it only asks its tensor for a shape and a type."""
    return name.endswith("_like") or name.startswith("new_")


def _product(first: int) -> Formula:
    def flops(shapes: Sequence[Shape], _: Sequence[Any]) -> float:
        left, right = shapes[first], shapes[first + 1]
        return 2 * math.prod(left) * (right[-1] if len(right) > 1 else 1)

    return flops


def _convolution(shapes: Sequence[Shape], values: Sequence[Any]) -> float:
    image, weight = shapes[:2]
    stride, padding, dilation, transposed = values[3:7]
    positions = math.prod(image[2:]) if transposed else 1
    for axis, size in enumerate(() if transposed else image[2:]):
        step, pad, gap = (each[axis % len(each)] for each in (stride, padding, dilation))
        positions *= (size + 2 * pad - gap * (weight[axis + 2] - 1) - 1) // step + 1
    return 2 * image[0] * positions * math.prod(weight)


def _convolution_backward(shapes: Sequence[Shape], values: Sequence[Any]) -> float:
    gradient, image, weight = shapes[:3]
    smaller, passes = image if values[7] else gradient, sum(map(bool, values[10][:2]))
    return 2 * passes * smaller[0] * math.prod(smaller[2:]) * math.prod(weight)


def _attention(query: int, causal: int, products: int) -> Formula:
    def flops(shapes: Sequence[Shape], values: Sequence[Any]) -> float:
        whole = 2 * products * math.prod(shapes[query]) * shapes[query + 1][-2]
        return whole / 2 if causal < len(values) and values[causal] else whole

    return flops


def _factorisation(times: float) -> Formula:
    return lambda shapes, _: times * math.prod(shapes[0]) * min(shapes[0][-2:])


def _solve(shapes: Sequence[Shape], _: Sequence[Any]) -> float:
    return max(math.prod(shape) * shapes[0][-2] for shape in shapes[:2]) / 2


def _distances(shapes: Sequence[Shape], _: Sequence[Any]) -> float:
    return 3 * math.prod(shapes[0]) * shapes[1][-2]


def _sorting(shapes: Sequence[Shape], _: Sequence[Any]) -> float:
    return math.prod(shapes[0]) * math.log2(max(2, *shapes[0], 2))


FLOPS: dict[str, Formula] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), _product(0)),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "addmv"), _product(1)),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "_scaled_dot_product_flash_attention_for_cpu": _attention(0, causal=4, products=2),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention(1, causal=7, products=5),
    "_scaled_dot_product_flash_attention": _attention(0, causal=4, products=2),
    "_scaled_dot_product_flash_attention_backward": _attention(1, causal=11, products=5),
    "_scaled_dot_product_efficient_attention": _attention(0, causal=6, products=2),
    "_scaled_dot_product_efficient_attention_backward": _attention(1, causal=11, products=5),
    "linalg_cholesky_ex": _factorisation(1 / 3),
    "linalg_lu_factor_ex": _factorisation(2 / 3),
    "linalg_inv_ex": _factorisation(2),
    "linalg_qr": _factorisation(3),
    "_linalg_eigh": _factorisation(9),
    "_linalg_svd": _factorisation(20),
    "linalg_eig": _factorisation(25),
    **dict.fromkeys(("linalg_solve_triangular", "triangular_solve", "cholesky_solve"), _solve),
    "_linalg_solve_ex": _solve,
    "_cdist_forward": _distances,
    **dict.fromkeys(("sort", "_fft_r2c", "_fft_c2c", "_fft_c2r"), _sorting),
}


def flops(name: str, shapes: Sequence[Shape], values: Sequence[Any]) -> int:
    """Of an operator in `FLOPS`. An overload that its formula does not fit has none."""
    try:
        return int(FLOPS[name](shapes, values))
    except (IndexError, TypeError, ValueError, ZeroDivisionError):
        return 0


def cost(operators: int, flops: int, moved: int) -> int:
    """One number for some work: about its nanoseconds on one core of a usual processor."""
    return 4000 * operators + flops // 30 + moved // 8


def elements(shape: Shape, strides: Sequence[int]) -> int:
    """Those in memory: an expanded axis has none of its own."""
    if 0 in strides:
        return math.prod(size for size, stride in zip(shape, strides) if stride)
    return math.prod(shape)


def moved_bytes(name: str, read: Sequence[int], written: int) -> int:
    """`read` has the bytes of each tensor argument, and `written` those of the new results."""
    if name in ALLOCATIONS:
        return 0
    if ignores_values(name) or not read:
        return written
    if name in GATHERS:
        return 2 * written + sum(read[1:])
    if name in SCATTERS:
        return 2 * sum(read[1:])
    is_overwritten = name in ("copy_", "fill_", "zero_")
    in_place = name.endswith("_") and not is_overwritten
    return sum(read) + written + (read[0] if in_place else 0)
