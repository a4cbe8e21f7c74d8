"""Makes tensors say that they are on the GPU, and go there and back when they are told to.

torch's Python functions are replaced. A function mode could answer the same calls, but is switched
off within `backward` and within torch's own Python, and slows every operator.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from . import kernels, machine
from .machine import STATE, is_on_device, torch

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_Tensor = torch.Tensor
_to, _real_device = _Tensor.to, _Tensor.device.__get__
# These make a tensor on the host, from Python's values, and then copy it.
_FROM_VALUES = "tensor", "as_tensor", "asarray"
_LAYOUTS = "coo", "csr", "csc", "bsr", "bsc", "compressed"


def replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """The function gets the one that it replaces as its first argument."""

    def decorate(function: Callable[..., Any]) -> None:
        if original := getattr(owner, name, None):

            @functools.wraps(original)
            def replacement(*arguments: Any, **keywords: Any) -> Any:
                return function(original, *arguments, **keywords)

            setattr(owner, name, replacement)

    return decorate


def names_gpu(device: Any) -> bool | None:
    """None for neither the GPU nor the host, such as `meta`."""
    kind = "cuda" if isinstance(device, int) else torch.device(device).type
    return {"cuda": True, "cpu": False}.get(kind)


def _default_device() -> Any:
    """`set_default_device` and `with torch.device(...)` each enter a function mode."""
    modes = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    return [CPU, *(mode.device for mode in modes if type(mode).__name__ == "DeviceContext")][-1]


def _factory(original: Any, *arguments: Any, **keywords: Any) -> Any:
    name = original.__name__
    follows_tensor = name.endswith("_like") or name.startswith(("new_", "normal"))
    device, pinned = keywords.get("device"), keywords.pop("pin_memory", False)
    if device is None and follows_tensor:
        return original(*arguments, **keywords)
    target = names_gpu(_default_device() if device is None else device)
    if target is None:
        return original(*arguments, **keywords)
    with machine.aiming(target):
        result = original(*arguments, **{**keywords, "device": CPU})
    if pinned:
        machine.marked(result).pinned = True
    return result


def _from_values(original: Any, *arguments: Any, **keywords: Any) -> Any:
    given = [a for a in (*arguments, *keywords.values()) if isinstance(a, _Tensor)]
    device, pinned = keywords.get("device"), keywords.pop("pin_memory", False)
    target = names_gpu(
        (given[-1].device if given else _default_device()) if device is None else device
    )
    if target is None:
        return original(*arguments, **keywords)
    result = original(*arguments, **{**keywords, "device": CPU})
    if is_on_device(result) == target:
        machine.marked(result).pinned |= bool(pinned)
        return result
    moved = _move(result, CUDA if target else CPU)
    return moved.detach().requires_grad_() if result.is_leaf and result.requires_grad else moved


def _move(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    """`Tensor.to`."""
    copy = keywords.pop("copy", False)
    if arguments and isinstance(arguments[0], _Tensor):
        arguments = arguments[0].device, arguments[0].dtype, *arguments[1:]
    if keywords.get("device", CPU) is None:
        del keywords["device"]
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **keywords)
    target = None if device is None or tensor.is_meta else names_gpu(device)
    options = {"dtype": dtype, "non_blocking": non_blocking, "memory_format": layout}
    if target is None:
        return _to(tensor, device, **options, copy=copy)
    with machine.aiming(target):
        moved = _to(tensor, **options, copy=copy or target != is_on_device(tensor))
    # Another thread's operators are not seen.
    if target:
        machine.place(moved)
    return moved


def _read(original: Any, tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    """Python gets all of a tensor's values."""
    mark = machine.mark_of(tensor)
    if mark and mark.guessed and original.__name__ != "__repr__":
        machine.note("guessed", original.__name__)
    if is_on_device(tensor) and STATE.ledger:
        STATE.ledger.copy(kernels.size_of(tensor), to_device=False, pinned=False, blocking=True)
    with machine.paused():
        return original(tensor, *arguments, **keywords)


def _pin(tensor: Any, device: Any = None) -> Any:
    pinned = tensor.clone()
    machine.marked(pinned).pinned = True
    return pinned


def _deep_copy(original: Any, tensor: Any, memo: dict[int, Any]) -> Any:
    if type(tensor) is not _Tensor or not (tensor.is_leaf and machine.mark_of(tensor)):
        return original(tensor, memo)
    return memo.setdefault(id(tensor), tensor.detach().clone().requires_grad_(tensor.requires_grad))


def _type(original: Any, tensor: Any, dtype: Any = None, **keywords: Any) -> Any:
    if dtype is None:
        return original(tensor).replace("torch.", "torch.cuda.", is_on_device(tensor))
    name = f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, type) else dtype
    if not isinstance(name, str):
        return original(tensor, dtype, **keywords)
    return original(tensor, name.replace("cuda.", "")).to(CUDA if "cuda" in name else CPU)


def _load(original: Any, file: Any, map_location: Any = None, *rest: Any, **keywords: Any) -> Any:
    """A file that was saved from a GPU would ask for a real one."""
    loaded = original(file, CPU, *rest, **keywords)
    if isinstance(map_location, (str, torch.device)) and names_gpu(map_location):
        trees = importlib.import_module("torch.utils._pytree")
        return trees.tree_map_only(_Tensor, lambda tensor: tensor.to(CUDA), loaded)
    return loaded


def _saved(original: Any, storage: Any) -> Any:
    """`torch.save` asks where each storage is, and then copies it to the host."""
    mark = machine.mark_on(storage)
    if mark and mark.entry and STATE.ledger:
        STATE.ledger.copy(storage.nbytes(), to_device=False, pinned=False, blocking=True)
    return original(storage)


def _grouped(original: Any, lists: Any, with_indices: bool = False) -> Any:
    """The optimisers and `clip_grad_norm_` take the device from these keys."""
    groups = original(lists, with_indices).items()
    return {
        (tensors[0][0].device, dtype): (tensors, rest) for (_, dtype), (tensors, rest) in groups
    }


def _generator(original: type) -> type:
    class Kind(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, original)

    return Kind("Generator", (original,), {"__new__": lambda _, device=None: original()})


def install() -> None:
    # `with torch.device(...)` knows the factories by identity, and remembers them when first asked.
    importlib.import_module("torch.utils._device")._device_constructors()
    schemas = (s for s in torch._C._jit_get_all_schemas() if s.name.startswith("aten::"))
    takers = {s.name[6:] for s in schemas if any(a.name == "pin_memory" for a in s.arguments)}
    for name in sorted(name for name in takers if not name.startswith(("_", "sparse_", "to"))):
        owner = _Tensor if name.startswith("new_") else torch.fft if "fft_" in name else torch
        replace(owner, name.removeprefix("fft_"))(_factory)
    for name in (*_FROM_VALUES, *(f"sparse_{layout}_tensor" for layout in _LAYOUTS)):
        replace(torch, name)(_from_values)
    replace(_Tensor, "new_tensor")(_from_values)
    for name in "tolist", "numpy", "__repr__":
        replace(_Tensor, name)(_read)
    replace(_Tensor, "__deepcopy__")(_deep_copy)
    replace(_Tensor, "type")(_type)
    replace(torch, "load")(_load)
    replace(torch.serialization, "location_tag")(_saved)
    replace(torch._C, "_group_tensors_by_device_and_dtype")(_grouped)
    torch.Generator = _generator(torch.Generator)
    answers = {
        "device": property(lambda t: CUDA if is_on_device(t) else _real_device(t)),
        "is_cuda": property(is_on_device),
        "is_cpu": property(lambda t: t.device == CPU),
        "get_device": lambda t: 0 if is_on_device(t) else -1,
        "to": _move,
        "cuda": lambda t, device=None, non_blocking=False, **k: _move(
            t, CUDA, None, non_blocking, **k
        ),
        "cpu": lambda t, **keywords: _move(t, CPU, **keywords),
        "type_as": lambda t, other: _move(t, other),
        "pin_memory": _pin,
        "is_pinned": lambda t, device=None: bool((mark := machine.mark_of(t)) and mark.pinned),
        "record_stream": lambda t, stream: None,
    }
    for name, answer in answers.items():
        setattr(_Tensor, name, answer)
