"""The bytes of the modules that a call runs."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from torchpace.ranking.callables import state, values


def used_by(call: Callable[[], object]) -> int | None:
    """The bytes of the parameters and buffers. None if the call runs no module."""
    # By address, so that tied weights count once.
    stored: dict[object, Any] = {}
    counted: set[int] = set()
    for module in _modules(call):
        if id(module) not in counted:
            counted.update(map(id, module.modules()))
            # A quantised layer's packed weights are neither parameters nor buffers.
            held = [*module.parameters(), *module.buffers(), module.state_dict()]
            for tensor in values.tensors(held):
                stored |= {(part.device, part.data_ptr()): part for part in _stored(tensor)}
    return sum(part.numel() * part.element_size() for part in stored.values()) or None


def _modules(call: Callable[[], object]) -> list[Any]:
    """The modules that the call runs, the outer ones first."""
    torch, called = state.torch(), {}

    def record(module: object, _: object) -> None:
        called[id(module)] = module

    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        # Compiled code calls no modules, and a hook would make it compile again.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(record))
        call()
    return list(called.values())


def _stored(tensor: Any) -> Iterator[Any]:
    """A subclass, as torchao's are, keeps its data in other tensors."""
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _stored(getattr(tensor, name))
    else:
        yield tensor
