"""Sees every operator of the main thread, gives its results, and puts them where CUDA would."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import formulas
from ..probes.waits import WAITING
from . import kernels, machine, values
from .ledger import Launch, Ledger
from .machine import STATE, THREAD, Mark, torch
from .values import leaves

importlib.import_module("torch.utils._python_dispatch")

_Tensor = torch.Tensor
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_VIEWS = "_unsafe_view", "lift_fresh", "_has_compatible_shallow_copy_type", "is_pinned", "_nnz"
_INDEXING = "index", "index_put", "index_put_", "_index_put_impl_"
# What Python gets of a tensor's values, or of what depends on them.
_READS = WAITING | {"_local_scalar_dense"}
# With fewer elements than this in each argument, no result can be large.
_FEW_ELEMENTS = 512


class Operator(NamedTuple):
    namespace: str
    name: str
    kind: str | None
    is_view: bool
    # Under `inference_mode`, such an operator arrives before it has been taken apart.
    is_composite: bool
    # The places and the names of the arguments that it writes, and whether it returns no other.
    writes: tuple[tuple[int, str], ...]
    only_writes: bool


@functools.cache
def _described(operator: Any) -> Operator:
    schema = operator._schema
    namespace, _, name = schema.name.partition("::")
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    is_known = torch._C._dispatch_has_kernel(operator.name())
    writes = tuple(
        (place, argument.name)
        for place, argument in enumerate(schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    )
    is_view = operator.is_view or name in _VIEWS or torch.Tag.inplace_view in operator.tags
    return Operator(
        namespace=namespace,
        name=name,
        kind=kernels.kind_of(name),
        is_view=is_view or namespace in ("prim", "profiler") or name.startswith("sym_"),
        is_composite=is_known and has(_COMPOSITE) and not has("CPU"),
        writes=writes,
        only_writes=bool(writes) and all(result.alias_info for result in schema.returns),
    )


class _Call:
    """One operator with its arguments."""

    def __init__(
        self, function: Any, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> None:
        self.function, self.operator, self.name = function, operator, operator.name
        self.arguments, self.keywords = arguments, keywords
        self.tensors = leaves([*arguments, *keywords.values()], _Tensor)
        self.marks = list(map(machine.mark_of, self.tensors))
        given = (
            arguments[place] if place < len(arguments) else keywords.get(name)
            for place, name in operator.writes
        )
        self.changed = leaves(list(given), _Tensor) if operator.writes else []
        self.from_device = any(mark and mark.entry for mark in self.marks)
        self._reads_values = not formulas.ignores_values(self.name)
        self._guessed = self._reads_values and any(mark and mark.guessed for mark in self.marks)

    @functools.cached_property
    def key(self) -> object:
        keywords = tuple(self.keywords.items())
        return self.function, values.signature(self.arguments), values.signature(keywords)

    def run(self) -> Any:
        result = self._result()
        given = set(map(id, self.tensors))
        new = [tensor for tensor in leaves(result, _Tensor) if id(tensor) not in given]
        if self._guessed:
            for tensor in (*new, *self.changed):
                machine.marked(tensor).guessed = True
        self._account(new)
        return result

    # Values.

    def _result(self) -> Any:
        is_hollow = any(mark and mark.hollow for mark in self.marks)
        if self.operator.only_writes:
            return self._skipped() if is_hollow else self._computed()
        is_tiny = all(tensor.numel() < _FEW_ELEMENTS for tensor in self.tensors)
        if (
            self.tensors
            and is_tiny
            and self._reads_values
            and not (self._guessed or self.name == "repeat")
        ):
            return self._computed()
        results = values.layouts(self.function, self.arguments, self.keywords, self.key)
        if results is None:
            return self._computed()
        flops = kernels.flops_of(self.name, self.arguments)
        if (is_hollow and self._reads_values) or not values.is_affordable(results, flops):
            return values.stand_ins(self.name, results)
        try:
            return self._computed()
        except (RuntimeError, IndexError):
            # Stand-ins may be singular, or out of range.
            if not self._guessed:
                raise
            return values.stand_ins(self.name, results)

    def _computed(self) -> Any:
        is_product = self.operator.kind == "product" or self.name.startswith("convolution")
        widen = is_product and not self.operator.writes
        result = values.computed(self.function, self.arguments, self.keywords, widen)
        values.charge(leaves(result, _Tensor))
        return result

    def _skipped(self) -> Any:
        """What it would have written keeps its values, and `out=` only gets its shape."""
        if "out" in self.keywords and not self.keywords["out"].numel():
            layout = values.layouts(self.function, self.arguments, self.keywords, self.key)
            self.keywords["out"].set_(values.stand_ins(self.name, layout))
        count = len(self.function._schema.returns)
        return self.changed[0] if count == 1 else tuple(self.changed[:count]) or None

    # Places and costs.

    def _account(self, new: list[Any]) -> None:
        ledger, target = STATE.ledger, THREAD.target
        if self.name in ("_to_copy", "copy_") and self._crosses(new):
            return
        if target is None and not self.tensors:
            self._made_within_torch(new)
        elif self.from_device or target:
            self._adopt()
        on_device = self.from_device if target is None else target
        if ledger:
            ledger.begin(self.name)
        for tensor in new if on_device else ():
            machine.place(tensor)
        if ledger:
            is_device_work = on_device or any(map(machine.is_on_device, new))
            ledger.operator(self._launch(new), is_device_work)
            self._note()

    def _made_within_torch(self, new: list[Any]) -> None:
        """In a backward pass it is a gradient. Otherwise its first use will show where it is."""
        is_gradient = STATE.held and torch._C._current_graph_task_id() != -1
        for tensor in new:
            if is_gradient:
                machine.place(tensor)
            else:
                machine.marked(tensor).undecided = True

    def _adopt(self) -> None:
        """A host tensor may be one number, or an index. With any other, CUDA would have raised."""
        for tensor, mark in zip(self.tensors, self.marks):
            if (mark and mark.entry) or not (tensor.dim() or (mark and mark.undecided)):
                continue
            is_index = self.name in _INDEXING and not tensor.is_floating_point()
            if is_index and not (mark and mark.undecided):
                _copied(tensor, mark, to_device=True, blocking=True)
            elif self._reads_values:
                machine.place(tensor)

    def _crosses(self, new: list[Any]) -> bool:
        """Whether it is a copy between the host and the device, which is then accounted for."""
        if self.name == "_to_copy":
            source, host_mark, to_device = self.tensors[0], self.marks[0], THREAD.target
            blocking = not self.keywords.get("non_blocking")
            if to_device is None or to_device == self.from_device:
                return False
            if STATE.ledger:
                STATE.ledger.begin(self.name)
            if to_device:
                machine.place(new[0])
        else:
            (target, source), blocking = self.tensors[:2], not any(self.arguments[2:])
            to_device = machine.is_on_device(target)
            host_mark = self.marks[to_device]
            is_number = to_device and not source.dim()
            if to_device == machine.is_on_device(source) or is_number:
                return False
            if host_mark and host_mark.undecided and not to_device:
                return False
        _copied(source, host_mark, to_device, blocking)
        return True

    def _launch(self, new: list[Any]) -> Launch:
        ledger: Ledger = STATE.ledger
        if (launch := ledger.launches.get(self.key)) is None:
            arguments = (
                self.name,
                self.operator.kind,
                self.arguments,
                self.tensors,
                new,
                self.changed,
            )
            launch = ledger.launches[self.key] = Launch.of(
                f"{self.operator.namespace}::{self.name}", self.tensors, kernels.of(*arguments)
            )
        return launch

    def _note(self) -> None:
        reads = self.name in _READS or self._has_mask() or self._has_counts()
        if reads and self._guessed:
            machine.note("guessed", self.name.replace("_local_scalar_dense", "item"))
        if reads and self.from_device:
            machine.wait(self.name)
        if self.from_device and kernels.accumulates(self.name, self.arguments):
            machine.note("slow_calls", "an accumulating index_put, which sorts its indices")
        if self.operator.namespace in ("c10d", "_c10d_functional"):
            machine.note("unmodelled", f"the collective {self.name.rstrip('_')}")
        elif self.operator.namespace != "aten" and self.from_device:
            machine.note(
                "unmodelled", f"the custom operator {self.operator.namespace}::{self.name}"
            )

    def _has_mask(self) -> bool:
        """To set a mask's places to one Python number needs no `nonzero`."""
        if self.name not in _INDEXING:
            return False
        masks = (
            i for i in self.arguments[1] if i is not None and i.dtype in (torch.bool, torch.uint8)
        )
        is_fill = self.name != "index" and not machine.is_on_device(self.arguments[2])
        return any(map(machine.is_on_device, masks)) and not is_fill

    def _has_counts(self) -> bool:
        return self.name == "repeat_interleave" and self.keywords.get("output_size") is None


def _copied(source: Any, host: Mark | None, to_device: bool, blocking: bool) -> None:
    if STATE.ledger:
        pinned = bool(host and host.pinned)
        STATE.ledger.copy(kernels.size_of(source), to_device, pinned, blocking)


class _Mode(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and to hide this class from Dynamo would import it."""
        return False

    def __torch_dispatch__(
        self,
        function: Any,
        types: Sequence[Any],
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        keywords, operator = keywords or {}, _described(function)
        if any(kind.__torch_dispatch__ is not _Tensor.__torch_dispatch__ for kind in types):
            # A subclass has its turn first, and its own operators come back here.
            return NotImplemented
        if THREAD.paused:
            return function(*arguments, **keywords)
        if operator.is_composite:
            with self:
                return function._op_dk(_COMPOSITE, *arguments, **keywords)
        if operator.is_view:
            if STATE.ledger:
                STATE.ledger.view()
            return function(*arguments, **keywords)
        call = _Call(function, operator, arguments, keywords)
        if keywords.get("device") == _META or any(tensor.is_meta for tensor in call.tensors):
            return function(*arguments, **keywords)
        start = time.thread_time()
        try:
            return call.run()
        finally:
            STATE.operator_seconds += time.thread_time() - start


_META = torch.device("meta")


def install() -> None:
    _Mode().__enter__()
