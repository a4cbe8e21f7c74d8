"""Copies of a call's arguments, with larger tensors in the place of the test's."""

from __future__ import annotations

import collections
import copy
import dataclasses
import types
import weakref
from collections.abc import Callable
from typing import Any

from .. import gpu, origins
from ..compat import torch
from ..failures import Failed
from ..protocol import Growth
from . import sizes

_MOST_OBJECTS = 50_000
_PLAIN = (type(None), bool, int, float, str, bytes, type, types.ModuleType, types.FunctionType)


class Arguments:
    """A module's own tensors are weights, which all copies share. Any other is data, and grows."""

    def __init__(self, values: dict[str, Any], suite: str) -> None:
        self._values, self._suite = values, suite
        found: dict[int, Any] = {}
        copier = _Copier(suite, lambda tensor: found.setdefault(id(tensor), tensor))
        copier.copy(values)
        self.weights = [tensor for key, tensor in found.items() if key in copier.weights]
        self.data = [tensor for key, tensor in found.items() if key not in copier.weights]
        gpu.move_in_place([t for t in found.values() if t.dim() or t.requires_grad])
        self._data = set(map(id, self.data))
        self._with_graph = {id(tensor) for tensor in self.weights if tensor.requires_grad}
        # By the test's tensor: the grown one, and its version when that was made.
        self._grown: dict[int, tuple[Any, int]] = {}
        self._growth: Growth | None = None

    @property
    def shapes(self) -> list[list[int]]:
        return [list(tensor.shape) for tensor in self.data if _can_be_tiled(tensor)]

    @property
    def numbers(self) -> list[int]:
        """The whole numbers that the call is given itself, which may be sizes."""
        numbers: list[int] = []

        def note(number: int) -> int:
            numbers.append(number)
            return number

        _with_numbers(self._values, note)
        return numbers

    def at(self, growth: Growth) -> dict[str, Any]:
        """As the call was first given them, whatever earlier calls did to their copies."""
        if growth != self._growth:
            self._grown, self._growth = {}, growth
        values = _with_numbers(self._values, lambda number: sizes.number_at(number, growth))
        copied: dict[str, Any] = _Copier(self._suite, lambda t: self._fresh(t, growth)).copy(values)
        return copied

    def _fresh(self, tensor: Any, growth: Growth) -> Any:
        if id(tensor) not in self._data:
            # A graph that an earlier call built cannot be gone through twice.
            had_graph = id(tensor) in self._with_graph
            return tensor if tensor.is_leaf else tensor.detach().requires_grad_(had_graph).clone()
        if not _can_be_tiled(tensor):
            return tensor
        grown, version = self._grown.get(id(tensor), (None, None))
        if grown is None or grown.is_inference() or torch.version_of(grown) != version:
            grown = _tiled(tensor.detach(), growth)
            self._grown[id(tensor)] = grown, 0 if grown.is_inference() else torch.version_of(grown)
        fresh = grown.detach()
        if isinstance(tensor, torch.loaded().nn.Parameter):
            fresh = torch.loaded().nn.Parameter(fresh, requires_grad=False)
        if tensor.is_leaf and tensor.grad is not None and _can_be_tiled(tensor.grad):
            fresh.grad = _tiled(tensor.grad.detach(), growth)
        return fresh.requires_grad_(tensor.requires_grad)


def renewed(value: Any, with_graph: bool, depth: int = 3) -> Any:
    """With copies of the call's own tensors, as of a new batch. An object's are its state."""
    if depth and type(value) is dict:
        return {name: renewed(inner, with_graph, depth - 1) for name, inner in value.items()}
    if depth and type(value) is tuple:
        return tuple(renewed(inner, with_graph, depth - 1) for inner in value)
    if type(value) is not torch.loaded().Tensor:
        return value
    needs_graph = value.requires_grad or (with_graph and value.is_floating_point())
    return value.detach().requires_grad_(needs_graph).clone()


def _can_be_tiled(tensor: Any) -> bool:
    module = torch.loaded()
    is_plain = type(tensor) in (module.Tensor, module.nn.Parameter)
    return is_plain and tensor.layout == module.strided and not (tensor.is_nested or tensor.is_meta)


def _tiled(tensor: Any, growth: Growth) -> Any:
    """A symmetric or triangular matrix is repeated on its diagonal, so that it keeps its rank."""
    times = sizes.repeats(tensor.shape, growth)
    grown = tensor.repeat(times)
    if len(times) > 1 and min(times[-2:]) > 1 and _is_structured(tensor):
        blocks = torch.loaded().eye(times[-1], dtype=tensor.dtype, device=tensor.device)
        size = tensor.shape[-1]
        grown *= blocks.repeat_interleave(size, 0).repeat_interleave(size, 1)
    elif times and times[-1] > 1 and _is_grid(tensor):
        grown = _refined(tensor, times[-1]).repeat([*times[:-1], 1])
    grown = grown.sort().values if _is_sorted_index(tensor) else grown
    return grown if tensor.is_contiguous() else _laid_out_like(tensor, grown)


def _laid_out_like(tensor: Any, grown: Any) -> Any:
    """What is transposed, expanded or sliced stays so, since that decides what a copy costs."""
    layout = list(zip(tensor.shape, tensor.stride(), strict=True))
    stored = [axis for axis, (size, stride) in enumerate(layout) if stride or size == 1]
    strides, end, step = [0] * len(layout), 1, 1
    for axis in sorted(stored, key=lambda axis: (layout[axis][0] == 1, layout[axis][1])):
        size, stride = layout[axis]
        has_gap = size > 1 and stride > end
        strides[axis] = step + has_gap
        end, step = size * stride, strides[axis] * grown.shape[axis]
    laid_out = grown.new_empty_strided(grown.shape, strides)
    once = tuple(slice(None if stride else 1) for stride in strides)
    laid_out[once] = grown[once]
    return laid_out


def _is_sorted_index(tensor: Any) -> bool:
    """Such as the group of each row, which its user may rely on being in order."""
    is_index = tensor.dim() == 1 and tensor.dtype in (torch.loaded().int64, torch.loaded().int32)
    return is_index and len(tensor) > 1 and bool((tensor.diff() >= 0).all())


def _is_grid(tensor: Any) -> bool:
    """Such as times, knots or the edges of bins. Repeats of those would add no work, or fail."""
    if not tensor.is_floating_point() or tensor.shape[-1] < 2 or not tensor.numel():
        return False
    steps = tensor.diff()
    return bool(((steps > 0).all() or (steps < 0).all()) and steps.isfinite().all())


def _refined(grid: Any, times: int) -> Any:
    """With so many times the points, between the same ends."""
    rows, points = grid.reshape(-1, 1, grid.shape[-1]), times * grid.shape[-1]
    interpolate = torch.loaded().nn.functional.interpolate
    refined = interpolate(rows, points, mode="linear", align_corners=True)
    return refined.reshape(*grid.shape[:-1], points)


def _is_structured(matrix: Any) -> bool:
    if not matrix.is_floating_point() or not 1 < matrix.shape[-1] == matrix.shape[-2]:
        return False
    return any(matrix.allclose(other) for other in (matrix.mT, matrix.tril(), matrix.triu()))


def _with_numbers(value: Any, replace: Callable[[int], int], depth: int = 3) -> Any:
    """Only the call's own: those within an object are its settings."""
    if type(value) is int:
        return replace(value)
    if depth and type(value) is dict:
        return {name: _with_numbers(inner, replace, depth - 1) for name, inner in value.items()}
    is_size = isinstance(value, tuple) or type(value) is list
    if depth and is_size and len(value) <= 8 and not hasattr(value, "_fields"):
        return type(value)(_with_numbers(inner, replace, depth - 1) for inner in value)
    return value


class _Copier:
    """Copies containers, modules and the project's objects. All else is shared.

    `copy.deepcopy` would stop at a lock, and leaves out most of an optimiser's attributes.
    """

    def __init__(self, suite: str, tensor: Callable[[Any], Any]) -> None:
        self._suite, self._tensor = suite, tensor
        # Each original is held too, so that its id is not used again.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._in_module = False
        self.weights: set[int] = set()

    def copy(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return value
        if self._in_module and isinstance(value, torch.loaded().Tensor):
            self.weights.add(id(value))
        if id(value) not in self._copies:
            if len(self._copies) > _MOST_OBJECTS:
                raise Failed(f"its arguments hold more than {_MOST_OBJECTS:,} objects")
            self._copies[id(value)] = value, self._new(value)
        return self._copies[id(value)][1]

    def _new(self, value: Any) -> Any:
        if isinstance(value, torch.loaded().Tensor):
            return self._tensor(value)
        if isinstance(value, tuple):
            items = list(map(self.copy, value))
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, weakref.ref) and id(value()) in self._copies:
            return weakref.ref(self.copy(value()))
        if isinstance(value, (list, dict, set, collections.deque)):
            return self._container(value)
        return self._object(value) if self._is_state(value) else value

    def _container(self, value: Any) -> Any:
        new = copy.copy(value)
        self._copies[id(value)] = value, new
        if isinstance(value, dict):
            items = [(self.copy(key), self.copy(inner)) for key, inner in value.items()]
            new.clear()
            for key, inner in items:
                new[key] = inner
        elif not isinstance(value, set):
            for place, inner in enumerate(value):
                new[place] = self.copy(inner)
        return new

    def _object(self, value: Any) -> Any:
        try:
            new = object.__new__(type(value))
        except TypeError:
            return value
        self._copies[id(value)] = value, new
        outer = self._in_module
        self._in_module |= isinstance(value, torch.loaded().nn.Module)
        vars(new).update({name: self.copy(inner) for name, inner in vars(value).items()})
        self._in_module = outer
        return new

    def _is_state(self, value: Any) -> bool:
        module, kinds = torch.loaded(), type(value).__mro__
        if "__dict__" not in dir(type(value)) or any(vars(k).get("__slots__") for k in kinds):
            return False
        if isinstance(value, (module.nn.Module, module.optim.Optimizer)):
            return True
        files = filter(None, (origins.file(kind.__module__) for kind in kinds))
        is_own = any(origins.may_be_own(f) and origins.named(f, self._suite) for f in files)
        return is_own or dataclasses.is_dataclass(value)


def tensors_in(value: object, suite: str) -> list[Any]:
    """But for modules' weights."""
    found: dict[int, Any] = {}
    copier = _Copier(suite, lambda tensor: found.setdefault(id(tensor), tensor))
    copier.copy(value)
    return [tensor for key, tensor in found.items() if key not in copier.weights]
