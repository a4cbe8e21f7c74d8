"""The `nn.Module`s that a call runs: their paths, their weights and what they are given."""

from __future__ import annotations

import collections
import contextlib
import gc
import itertools
import math
import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from ..compat import torch

_MOST_SHAPES = 64


class SeenModule:
    """One module. It holds no tensor, so that following a call does not change its memory."""

    def __init__(self, module: Any, path: str) -> None:
        self.module, self.path, self.kind = weakref.ref(module), path, torch.module_kind(module)
        self.calls = 0
        # Where it was first called from.
        self.caller: Any = None
        self.parameters: dict[str, list[int]] = {}
        self.elements: collections.Counter[str] = collections.Counter()
        self.shapes: dict[str, collections.Counter[tuple[int, ...]]] = {}

    def take(self, arguments: Iterable[tuple[str, Any]], tensor: type) -> None:
        for name, value in arguments:
            if isinstance(value, tensor):
                shape = tuple(value.shape)  # type: ignore[attr-defined]
                self.elements[name] += math.prod(shape)
                shapes = self.shapes.setdefault(name, collections.Counter())
                if shape in shapes or len(shapes) < _MOST_SHAPES:
                    shapes[shape] += 1

    def row(self) -> dict[str, Any]:
        within = self.caller and self.caller.module
        return {
            "path": self.path,
            "kind": self.kind,
            "within": within.path if within else "",
            "calls": self.calls,
            "parameters": self.parameters,
            "inputs": {
                name: {"elements": self.elements[name], "shapes": [*shapes]}
                for name, shapes in self.shapes.items()
            },
        }


class Modules:
    """Names the modules that exist by now from the models that hold them, called or not."""

    def __init__(self) -> None:
        self._seen: dict[int, SeenModule] = {}
        self._roots: collections.Counter[str] = collections.Counter()
        self._has_model = False
        # In the order of their first calls.
        self.called: list[SeenModule] = []
        self._holders = _holders()

    def enter(self, variables: Mapping[str, Any], caller: Any) -> SeenModule | None:
        """Note a call, from the variables of `Module._call_impl`."""
        module = variables.get("self")
        if module is None or torch.children(module) is None:
            return None
        seen = self._find(module) or self._name(module, caller and caller.module)
        # A nested or a lazy tensor has no shape.
        with contextlib.suppress(Exception):
            seen.calls += 1
            if seen.calls == 1:
                self.called.append(seen)
                seen.caller = caller
                parameters = torch.own_parameters(module).items()
                seen.parameters = {name: [*tensor.shape] for name, tensor in parameters}
            given = ((f"input {n}" if n else "input", a) for n, a in enumerate(variables["args"]))
            arguments = itertools.chain(given, variables["kwargs"].items())
            seen.take(arguments, sys.modules["torch"].Tensor)
        return seen

    def _find(self, module: Any) -> SeenModule | None:
        seen = self._seen.get(id(module))
        return seen if seen and seen.module() is module else None

    def _name(self, module: Any, within: SeenModule | None) -> SeenModule:
        root, climbed = module, set()
        while (holder := self._holders.get(id(root), _nothing)()) is not None:
            if id(holder) in climbed:
                break
            climbed.add(id(root))
            root = holder
        # The holders were noted before the call, and may have let it go since.
        for top in (root, module):
            if not self._find(module):
                self._name_all(top, within)
        return self._seen[id(module)]

    def _name_all(self, root: Any, within: SeenModule | None) -> None:
        """The first model's paths are as `named_modules` gives them. Others start with a class."""
        name = torch.module_kind(root)
        if within:
            name = f"{within.path}.{name}"
        elif id(root) in self._holders:
            self._roots[name] += 1
            if self._roots[name] > 1:
                name += f"#{self._roots[name]}"
        bare = bool(torch.children(root)) and not (within or self._has_model)
        self._has_model |= bare
        for path, module in root.named_modules():
            parts = [part for part in path.split(".") if part and part not in torch.WRAPPED]
            if not (bare and parts) or parts[0].isdigit():
                parts.insert(0, name)
            if not self._find(module):
                self._seen[id(module)] = SeenModule(module, ".".join(parts))


def _nothing() -> None:
    return None


def _holders() -> dict[int, Any]:
    """For each module that exists, a weak reference to one that holds it, if any does."""
    base = getattr(sys.modules.get("torch.nn"), "Module", None)
    kinds, waiting = set(), [base] if base else []
    while waiting:
        kinds.add(waiting[-1])
        waiting += type.__subclasses__(waiting.pop())
    # By identity, since a metaclass may leave a class with no hash.
    wanted = set(map(id, kinds))
    existing = [value for value in gc.get_objects() if id(type(value)) in wanted] if kinds else []
    holders: dict[int, Any] = dict.fromkeys(map(id, existing), _nothing)
    for module in existing:
        for child in (torch.children(module) or {}).values():
            holders[id(child)] = weakref.ref(module)
    return holders
