"""What each of the profiler's operators amounts to: a launch, FLOPs and bytes."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from .. import formulas
from ..compat import torch

# The profiler gives C++ names.
_DTYPES = {
    "float": ("float32", 4),
    "double": ("float64", 8),
    "c10::Half": ("float16", 2),
    "c10::BFloat16": ("bfloat16", 2),
    "long int": ("int64", 8),
    "long long": ("int64", 8),
    "int": ("int32", 4),
    "short int": ("int16", 2),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "bool": ("bool", 1),
    "c10::complex<float>": ("complex64", 8),
    "c10::complex<double>": ("complex128", 16),
}
# Their schemas do not say so, but they too may give back what they were given.
_MAY_DO_NOTHING = frozenset({
    "type_as", "dropout", "feature_dropout", "broadcast_tensors", "meshgrid", "atleast_1d",
    "atleast_2d", "atleast_3d", "result_type", "detach_", "requires_grad_", "unsqueeze_",
    "squeeze_", "_unsafe_view", "is_floating_point", "_has_compatible_shallow_copy_type",
})  # fmt: skip
_FORMULAS = {f"aten::{name}" for name in formulas.FLOPS}
# The elements of each tensor argument, and the bytes of one.
_Tensors = tuple[tuple[int, int], ...]


class Amounts(NamedTuple):
    # False for a view, and for a cast that changes nothing.
    is_launch: bool
    flops: int = 0
    moved: int = 0
    allocated: int = 0


def of(operator: list[Any]) -> Amounts:
    """An operator is its own event, then those within it."""
    allocated, flops, counted_until = 0, 0, 0
    for event in operator:
        if size := event.nbytes():
            allocated += size if size > 0 else 0
        elif (name := event.name()) in _FORMULAS and event.start_ns() >= counted_until:
            flops += formulas.flops(name[6:], event.shapes(), event.concrete_inputs())
            counted_until = event.end_ns()
    name = operator[0].name().removeprefix("aten::")
    if not allocated and (name in _MAY_DO_NOTHING or torch.may_give_view(name)):
        return Amounts(is_launch=False)
    return _of_launch(name, _tensors(operator[0]), allocated, flops)


# A long call is a loop, whose operators repeat.
@functools.lru_cache(maxsize=4096)
def _of_launch(name: str, tensors: _Tensors, allocated: int, flops: int) -> Amounts:
    read = [count * width for count, width in tensors]
    if not (flops or name in formulas.COPIES or name in formulas.GATHERS) and tensors:
        # One for each element, which a broadcast may have more of than any argument.
        widest = max(width for _, width in tensors)
        flops = max(*(count for count, _ in tensors), allocated // max(4, widest))
    flops = 0 if formulas.ignores_values(name) else flops
    return Amounts(True, flops, formulas.moved_bytes(name, read, allocated), allocated)


def _tensors(event: Any) -> _Tensors:
    tensors = []
    for shape, strides, dtype in zip(*torch.layouts_of(event), event.dtypes()):
        if dtype in _DTYPES:
            tensors.append((formulas.elements(shape, strides), _DTYPES[dtype][1]))
        elif dtype == "TensorList":
            # The profiler does not say what type a list has.
            tensors.append((sum(map(math.prod, shape)), 4))
    return tuple(tensors)


def dtype_name(name: str) -> str:
    return _DTYPES[name][0] if name in _DTYPES else name
