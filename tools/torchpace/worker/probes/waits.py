"""Which of a CPU's operators would make the host wait for a GPU.

The rules follow `test_sync_warning` in torch's own tests, and the notes of `torch.linalg`. Any
tensor is taken to be on the GPU, except those that a loader or an optimiser keeps on the host.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..compat import torch
from . import kernels

# Scopes that stand for one wait, for one after which the values are on the host, and for none.
_WAIT, _FETCH, _HOST = "torchpace wait", "torchpace fetch", "torchpace host"
COUNTED_SCOPES = _WAIT, _FETCH
_SCOPES = *COUNTED_SCOPES, _HOST, "enumerate(DataLoader)"
# All that the profiler shows of `tolist` and `numpy` is `resolve_conj` and `resolve_neg`.
_READS = {f"aten::{name}" for name in ("item", "_local_scalar_dense", "is_nonzero", "resolve_neg")}
# The shape of their result depends on values, or they check a value on the host.
WAITING = frozenset({
    "nonzero", "masked_select", "unique_consecutive", "_unique2", "unique_dim", "bincount", "equal",
    "allclose", "_linalg_check_errors", "_linalg_svd", "_linalg_eigh", "linalg_eig",
    "linalg_eigvals", "linalg_lstsq",
})  # fmt: skip
_WAITING = {f"aten::{name}" for name in WAITING}


@contextlib.contextmanager
def marking() -> Iterator[None]:
    """Puts a scope around the calls whose operators do not show whether they wait."""
    module = torch.loaded()
    scopes = [
        (module.Tensor, "cpu", _FETCH),
        (module.Tensor, "__repr__", _WAIT),
        (module.cuda, "empty_cache", _WAIT),
        *((owner, name, _HOST) for owner, name in torch.host_side_readers()),
    ]
    with contextlib.ExitStack() as undo:
        for owner, name, scope in scopes:
            undo.enter_context(torch.replaced(owner, name, _scoped(getattr(owner, name), scope)))
        yield


def _scoped(function: Callable[..., object], scope: str) -> Callable[..., object]:
    module = torch.loaded()

    @functools.wraps(function)
    def scoped(*arguments: object, **keywords: object) -> object:
        if module.compiler.is_compiling():
            return function(*arguments, **keywords)
        with module.autograd.profiler.record_function(scope):
            return function(*arguments, **keywords)

    return scoped


class Waits:
    """What it has seen carries over from one of the profiler's chunks to the next."""

    def __init__(self) -> None:
        # Whether the last values that were worked on are on the host, and the last operator.
        self._fetched, self._previous = False, ""

    def among(self, events: list[Any], operators: list[list[Any]], device: str) -> list[Any]:
        """The events at which the host waits. A real GPU's runtime says so itself."""
        if device == "cuda":
            return [event for event in events if event.name() in kernels.WAITS]
        scopes = [[event] for event in events if event.name().startswith(_SCOPES)]
        waits, scope_ends = [], 0
        for operator in sorted([*scopes, *operators], key=lambda within: within[0].start_ns()):
            first = operator[0]
            name = first.name()
            if scope_ends and first.start_ns() < scope_ends:
                continue
            if name.startswith(_SCOPES):
                if name == _FETCH or (name == _WAIT and not self._fetched):
                    waits.append(first)
                scope_ends, self._fetched = first.end_ns(), name == _FETCH
            elif name in _READS:
                waits += [] if self._fetched else [first]
            elif len(operator) > 1 or name in _WAITING:
                waits += [first] if _waits_within(operator, self._previous) else []
                self._fetched &= torch.may_give_view(name.removeprefix("aten::"))
            self._previous = name
        return waits


def _waits_within(operator: list[Any], previous: str) -> bool:
    """An `item` within an operator is mostly the CPU kernel's own way, and so no sign."""
    first = operator[0]
    name, within = first.name(), [event.name() for event in operator]
    if name == "aten::one_hot":
        return bool(first.concrete_inputs()[1] == -1)
    if name == "aten::repeat_interleave":
        has_counts = any(event.name() == name and len(event.shapes()) == 2 for event in operator)
        return has_counts and first.concrete_inputs()[-1] is None
    if name == "aten::normal":
        return "aten::item" in within
    if name == "aten::index_put_" and "aten::masked_fill_" in within:
        # A GPU takes this short cut only for a Python number, which has just been made a tensor.
        return previous != "aten::lift_fresh"
    return not _WAITING.isdisjoint(within)
