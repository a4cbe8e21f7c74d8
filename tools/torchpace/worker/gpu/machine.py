"""The simulated GPU's memory: which storages are on it, and which hold no values."""

from __future__ import annotations

import contextlib
import math
import mmap
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from ..protocol import Device

torch: Any = sys.modules["torch"]
# A floating-point tensor of so many elements is large. Integers and masks steer control flow more
# often, so they are computed for longer.
LARGE, LARGE_INTEGERS = 1 << 18, 1 << 26
# CUDA's caching allocator rounds each request up to this.
_GRAIN = 512
# Linux's MAP_NORESERVE lets one tensor be larger than the machine. Python names it from 3.13.
_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (0x4000 if sys.platform == "linux" else 0)


class _State:
    def __init__(self) -> None:
        self.device: Device
        # The bytes on the device: now, at most since the user last asked, and at most ever.
        self.held = self.peak = self.highest = 0
        self.blocks: dict[int, Entry] = {}
        # The bytes of large tensors that may yet be really computed.
        self.allowance = 512 << 20
        # The processor's real time for all operators so far, and the waits for a loader.
        self.operator_seconds = 0.0
        # The `Ledger` that is recording, if one is. That module builds on this one.
        self.ledger: Any = None


class _Thread(threading.local):
    # Where the operators in hand are to put their results, if Python has said: True for the device.
    target: bool | None = None
    # Whether torchpace itself is at work on tensors, which are then plain CPU tensors.
    paused = False


STATE, THREAD = _State(), _Thread()


class Entry:
    """What is known of some memory on the device. It outlives that memory, in a ledger."""

    __slots__ = ("origin", "role", "size")

    def __init__(self, size: int) -> None:
        self.size, self.role = size, "activations"
        # The lines and the operator that allocated it, if that was recorded.
        self.origin: tuple[tuple[int, ...], str] = (), ""


class Mark:
    """It hangs on a storage, and so dies with it. A storage with none is plain host memory."""

    __slots__ = ("allowed", "entry", "guessed", "hollow", "pinned", "undecided")

    def __init__(self) -> None:
        self.entry: Entry | None = None
        # A hollow storage is never written. A guessed one has stand-ins for its values.
        self.hollow = self.guessed = self.pinned = False
        # Made within one of torch's own operators, which goes by the tensors' real device.
        self.undecided = False
        self.allowed = 0

    def __del__(self, state: _State = STATE) -> None:
        state.allowance += self.allowed
        if entry := self.entry:
            state.held -= entry.size
            del state.blocks[id(entry)]
            if state.ledger:
                state.ledger.freed(entry)


def _storage(tensor: Any) -> Any:
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return _storage(torch._C._functorch.get_unwrapped(tensor))
        if tensor.layout in (torch.strided, torch._mkldnn):
            return None
        with paused():
            return (tensor._values() if tensor.is_sparse else tensor.values()).untyped_storage()


def mark_on(storage: Any) -> Mark | None:
    return getattr(storage, "_torchpace", None)


def mark_of(tensor: Any) -> Mark | None:
    return mark_on(_storage(tensor))


def marked(tensor: Any) -> Mark:
    storage = _storage(tensor)
    mark = mark_on(storage) or Mark()
    if storage is not None:
        storage._torchpace = mark
    return mark


def is_on_device(tensor: Any) -> bool:
    mark = None if THREAD.paused else mark_of(tensor)
    return bool(mark and mark.entry)


def place(tensor: Any) -> Entry | None:
    """Put a tensor's storage on the device, with no copy. Gives its entry, if that is new."""
    mark, storage = marked(tensor), _storage(tensor)
    if mark.entry or storage is None:
        return None
    size = storage.nbytes()
    if tensor.layout != torch.strided:
        size += 8 * tensor._nnz() * (tensor.sparse_dim() if tensor.is_sparse else 1)
    entry = mark.entry = Entry(math.ceil(size / _GRAIN) * _GRAIN)
    mark.undecided = False
    STATE.blocks[id(entry)] = entry
    STATE.held += entry.size
    STATE.peak, STATE.highest = max(STATE.peak, STATE.held), max(STATE.highest, STATE.held)
    if STATE.ledger:
        STATE.ledger.allocated(entry)
    return entry


def give_role(tensors: Iterator[Any], role: str) -> None:
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and (mark := mark_of(tensor)) and mark.entry:
            mark.entry.role = role


def hollow(shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Any:
    """Pages that are never touched cost nothing, and read as zeros."""
    elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    pages = mmap.mmap(-1, elements * dtype.itemsize, _FLAGS)
    tensor = torch.frombuffer(pages, dtype=dtype).as_strided(shape, strides)
    mark = marked(tensor)
    mark.hollow = mark.guessed = True
    return tensor


@contextlib.contextmanager
def aiming(target: bool | None) -> Iterator[None]:
    outer, THREAD.target = THREAD.target, target
    try:
        yield
    finally:
        THREAD.target = outer


@contextlib.contextmanager
def paused() -> Iterator[None]:
    outer, THREAD.paused = THREAD.paused, True
    try:
        yield
    finally:
        THREAD.paused = outer


def note(kind: str, what: str) -> None:
    """Of something at the line in hand. The kinds are those of `Ledger.note`."""
    if STATE.ledger:
        STATE.ledger.note(kind, what)


def wait(what: str) -> None:
    if STATE.ledger:
        STATE.ledger.wait(what)
