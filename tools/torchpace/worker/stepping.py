"""Marks the end of each of a script's steps, with no edit to the script.

A step ends with a step of its first optimiser. Until it has made one, a step ends with each
outermost call of a module that has weights.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .compat import torch


def on_each_step(ended: Callable[[], None]) -> None:
    """For as long as the process lives."""
    module = torch.loaded()
    layer, optimiser = module.nn.Module, module.optim.Optimizer
    call, create, hook = layer.__call__, optimiser.__init__, optimiser.profile_hook_step
    trains, first, depth = False, None, 0

    def outermost_call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if module.compiler.is_compiling():
            return call(self, *arguments, **keywords)
        # Its layers are called as they always are, and at no cost.
        layer.__call__ = call
        try:
            result = call(self, *arguments, **keywords)
        finally:
            layer.__call__ = call if trains else outermost_call
        if not trains and next(self.parameters(), None) is not None:
            ended()
        return result

    def created(self: Any, *arguments: Any, **keywords: Any) -> None:
        nonlocal trains
        trains, layer.__call__ = True, call
        create(self, *arguments, **keywords)

    def hooked(step: Callable[..., Any]) -> Callable[..., Any]:
        """torch's own hooks run within a profiler's scope, in which no profiler can stop."""
        profiled = hook(step)

        @functools.wraps(profiled)
        def stepping(self: Any, *arguments: Any, **keywords: Any) -> Any:
            nonlocal first, depth
            first, depth = first or self, depth + 1
            try:
                result = profiled(self, *arguments, **keywords)
            finally:
                depth -= 1
            if self is first and not depth:
                ended()
            return result

        return stepping

    layer.__call__, optimiser.__init__ = outermost_call, created
    optimiser.profile_hook_step = staticmethod(hooked)
