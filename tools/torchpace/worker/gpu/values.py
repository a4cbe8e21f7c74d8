"""Gives an operator's results: computed where that is cheap, and otherwise only in shape."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import machine
from .machine import LARGE, LARGE_INTEGERS, STATE, torch

# One operator may really do so much arithmetic, while the allowance lasts, and after that so much.
_MOST_FLOPS, _FEW_FLOPS = 1 << 32, 1 << 24
_MOST_REMEMBERED = 20_000
_HALVES = torch.float16, torch.bfloat16


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any

    @property
    def is_large(self) -> bool:
        is_number = self.dtype.is_floating_point or self.dtype.is_complex
        return math.prod(self.shape) >= (LARGE if is_number else LARGE_INTEGERS)


_layouts: dict[object, object] = {}


def signature(value: Any) -> object:
    """All that the layout of a result, and its cost, can depend on."""
    if isinstance(value, torch.Tensor):
        is_plain = value.layout == torch.strided and not value.is_nested
        return (value.shape, value.stride(), value.dtype) if is_plain else object()
    if isinstance(value, (list, tuple)):
        return tuple(map(signature, value))
    # 1 and 1.0 are equal, and give results of other types.
    return (value, float) if isinstance(value, float) else value


def _mapped(function: Any, value: Any, kind: type) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, (list, tuple)):
        return type(value)(_mapped(function, inner, kind) for inner in value)
    return value


def leaves(value: Any, kind: type) -> list[Any]:
    if isinstance(value, kind):
        return [value]
    if isinstance(value, (list, tuple)):
        return [leaf for inner in value for leaf in leaves(inner, kind)]
    return []


def layouts(operator: Any, arguments: Sequence[Any], keywords: dict[str, Any], key: object) -> Any:
    """The results with a `Layout` for each tensor. None where their shapes depend on values."""
    if key not in _layouts:
        if len(_layouts) > _MOST_REMEMBERED:
            _layouts.clear()
        _layouts[key] = None
        with contextlib.suppress(Exception), machine.paused():
            on_meta = {name: _mapped(_meta, v, torch.Tensor) for name, v in keywords.items()}
            if any(argument.name == "device" for argument in operator._schema.arguments):
                on_meta |= {"device": torch.device("meta"), "pin_memory": None}
            results = operator(*_mapped(_meta, arguments, torch.Tensor), **on_meta)
            _layouts[key] = _mapped(_layout, results, torch.Tensor)
    return _layouts[key]


def _meta(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _layout(tensor: Any) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def is_affordable(results: Any, flops: int) -> bool:
    large = (each for each in leaves(results, Layout) if each.is_large)
    size = sum(math.prod(each.shape) * each.dtype.itemsize for each in large)
    return size <= max(0, STATE.allowance) and flops <= (
        _MOST_FLOPS if STATE.allowance > 0 else _FEW_FLOPS
    )


def charge(results: Sequence[Any]) -> None:
    """Large results that were really computed use up the allowance while they live."""
    for tensor in (t for t in results if t.numel() >= LARGE and t.layout == torch.strided):
        mark = machine.marked(tensor)
        if not mark.allowed:
            mark.allowed = tensor.untyped_storage().nbytes()
            STATE.allowance -= mark.allowed


def stand_ins(name: str, results: Any) -> Any:
    """Values with which most code goes its usual way: finite, not zero, and index 0."""

    def stand_in(layout: Layout) -> Any:
        if math.prod(layout.shape) >= LARGE:
            return machine.hollow(*layout)
        tensor = torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype)
        machine.marked(tensor).guessed = True
        return tensor.fill_(layout.dtype.is_floating_point or name == "all")

    return _mapped(stand_in, results, Layout)


def computed(operator: Any, arguments: Sequence[Any], keywords: dict[str, Any], widen: bool) -> Any:
    """With `widen`, in single precision: most processors are very slow at a product of halves."""
    dtypes = (t.dtype for t in leaves(arguments, torch.Tensor) if t.dtype in _HALVES)
    if not (widen and (half := next(dtypes, None))):
        return operator(*arguments, **keywords)

    def cast(source: Any, target: Any) -> Any:
        return lambda tensor: tensor.to(target) if tensor.dtype == source else tensor

    results = operator(*_mapped(cast(half, torch.float32), arguments, torch.Tensor), **keywords)
    return _mapped(cast(torch.float32, half), results, torch.Tensor)
