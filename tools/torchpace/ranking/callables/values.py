"""Arguments and answers: nests of tensors, arrays and other objects.

torch's pytree needs torch, and does not look into a dataclass or an object that is not registered.
"""

import contextlib
import copy
import dataclasses
import enum
import hashlib
import pickle
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from torchpace.ranking.callables import state

# Values of these types are compared as a whole.
_OPAQUE = (type, enum.Enum, types.ModuleType, types.FunctionType, types.MethodType)
_FLAT = (str, bytes, bytearray, memoryview, range)
# What most long lists hold. They are passed over quickly.
PLAIN = {int, float, str, bool, bytes, type(None)}


def is_tensor(value: object) -> bool:
    return bool(state.torch()) and isinstance(value, state.torch().Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) or is_tensor(value)


def parts(value: Any) -> Mapping[Any, Any] | Sequence[Any] | None:
    """What a value holds, by key or in order. None for one that is compared as a whole."""
    if is_tensor(value):
        return value.unbind() if value.is_nested else None
    if isinstance(value, (*_OPAQUE, *_FLAT, Iterator)) or is_array(value):
        return None
    if isinstance(value, Mapping | Sequence):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if lacks_equality(value) or isinstance(value, types.SimpleNamespace):
        return getattr(value, "__dict__", None) or None
    return None


def lacks_equality(value: object) -> bool:
    """Whether its `==` only asks if two are the same object."""
    equals: object = type(value).__eq__
    return equals is object.__eq__


def leaves(value: object) -> Iterator[Any]:
    """The innermost values of a nest in a fixed order, without its plain numbers and texts."""
    waiting, seen = [value], {}
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        # Holding the item keeps its id from being reused.
        seen[id(item)] = item
        contents = None if is_tensor(item) else parts(item)
        if contents is None:
            yield item
        else:
            children = contents.values() if isinstance(contents, Mapping) else contents
            waiting += (child for child in children if type(child) not in PLAIN)


def tensors(value: object) -> list[Any]:
    return list(filter(is_tensor, leaves(value)))


def copied(
    values: tuple[Any, ...], note: Callable[[str], None] = lambda _: None
) -> tuple[Any, ...]:
    """Deep copies, with the same strides and shared storage. What has no copy stays itself."""
    memo: dict[int, Any] = {}
    # Their ids are in the memo, so they must outlive it.
    detached = []
    for leaf in leaves(values):
        if is_tensor(leaf) and not leaf.is_leaf:
            # torch refuses to copy a result of autograd.
            detached.append(leaf.detach())
            memo[id(leaf)] = copy.deepcopy(detached[-1], memo).requires_grad_()
        elif type(leaf) is object or isinstance(leaf, types.ModuleType):
            memo[id(leaf)] = leaf

    def copy_of(value: Any) -> Any:
        try:
            return copy.deepcopy(value, memo)
        except Exception:
            if is_tensor(value):
                return value.detach().clone().requires_grad_(value.requires_grad)
            note(f"A {type(value).__name__} cannot be copied, so every call got the same one.")
            return value

    return tuple(map(copy_of, values))


def fingerprint(value: object) -> bytes:
    """A hash of the state that `parts` does not show, such as a stream's position."""
    digest, visible_tensors = hashlib.sha256(), set(map(id, tensors(value)))

    class Pickler(pickle.Pickler):
        def reducer_override(self, item: object) -> Any:
            if is_tensor(item):
                return repr, (None if id(item) in visible_tensors else array(item).tobytes(),)
            if isinstance(item, type | types.FunctionType | types.ModuleType):
                return repr, (getattr(item, "__name__", ""),)
            return NotImplemented

    with contextlib.suppress(Exception):
        Pickler(types.SimpleNamespace(write=digest.update)).dump(value)
    return digest.digest()


def gradients(value: object) -> list[Any]:
    return [tensor.grad if tensor.is_leaf else None for tensor in tensors(value)]


def versions(value: object) -> list[int]:
    """torch counts each tensor's changes in place, even those that leave its values alone."""
    return [tensor._version for tensor in tensors(value) if not tensor.is_inference()]


def array(value: Any) -> Any:
    if not is_tensor(value):
        return np.asarray(value)
    torch = state.torch()
    value = value.detach()
    value = value.dequantize() if value.is_quantized else value.to_dense()
    # NumPy has no bfloat16, and no floats of 8 bits.
    if value.is_floating_point() and value.dtype != torch.float64:
        value = value.float()
    return value.numpy(force=True)


def described(value: Any) -> str:
    """Such as 512×64 for a tensor."""
    if is_array(value) and not getattr(value, "is_nested", False) and value.shape:
        return "×".join(map(str, value.shape))
    if value is None or isinstance(value, int | float):
        return str(value)
    if isinstance(value, str) and len(value) <= 20:
        return value
    size = f" of {len(value):,}" if isinstance(value, Mapping | Sequence) else ""
    return type(value).__name__ + size
