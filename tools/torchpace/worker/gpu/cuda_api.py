"""Answers the usual calls of `torch.cuda` and `torch.accelerator`, for one GPU with one stream."""

from __future__ import annotations

import contextlib
import importlib
import types
from collections.abc import Iterator
from typing import Any

from . import machine
from .ledger import Ledger
from .machine import STATE, torch
from .placing import CUDA, replace

# `empty_cache` gives memory back to the driver, from which the next step has to ask for it again.
_EMPTYING_SECONDS = 0.01


class _Event:
    def __init__(self, *_: object, **__: object) -> None:
        self._seconds = 0.0

    def record(self, stream: object = None) -> None:
        self._seconds = STATE.ledger.seconds if STATE.ledger else 0.0

    def elapsed_time(self, end: _Event) -> float:
        """Never 0, since scripts divide by it."""
        return max(1e-3, 1e3 * (end._seconds - self._seconds))

    def synchronize(self) -> None:
        machine.wait("synchronize")

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None:
        """All kernels run in turn anyway."""


class _Stream(contextlib.nullcontext):  # type: ignore[type-arg]
    device, device_index, cuda_stream = CUDA, 0, 0
    synchronize, query = _Event.synchronize, _Event.query
    wait_stream = wait_event = _Event.wait

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__(self)

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()

    def is_capturing(self) -> bool:
        return False


class _Graph:
    """A replay takes the captured kernels' time, for one launch. It computes nothing anew."""

    def __init__(self, *_: object, **__: object) -> None:
        self._captured, self._outer = Ledger(None), STATE.ledger

    def capture_begin(self, *_: object, **__: object) -> None:
        self._captured, self._outer = Ledger(None), STATE.ledger
        STATE.ledger = self._captured

    def capture_end(self) -> None:
        STATE.ledger = self._outer

    def replay(self) -> None:
        if STATE.ledger:
            STATE.ledger.replay(self._captured)


@contextlib.contextmanager
def _capturing(graph: _Graph, *_: object, **__: object) -> Iterator[None]:
    graph.capture_begin()
    try:
        yield
    finally:
        graph.capture_end()


def _empty_cache() -> None:
    machine.note("slow_calls", "empty_cache, which waits for the GPU and gives its memory back")
    if STATE.ledger:
        STATE.ledger.wait("empty_cache", _EMPTYING_SECONDS)


def _reset_peak(*_: object, **__: object) -> None:
    STATE.peak = STATE.held


def _other_stream(stream: object) -> contextlib.AbstractContextManager[None]:
    machine.note("unmodelled", "a second stream, whose kernels are forecast in turn with the rest")
    return contextlib.nullcontext()


def _process_group(original: Any, backend: Any = None, *rest: Any, **keywords: Any) -> Any:
    keywords.pop("device_id", None)
    return original("gloo", *rest, **keywords)


def _scatter(_: Any, module: Any, inputs: Any, keywords: Any, device_ids: Any) -> Any:
    """With one device, `DataParallel` only moves the inputs there."""
    trees = importlib.import_module("torch.utils._pytree")
    inputs, keywords = trees.tree_map_only(torch.Tensor, torch.Tensor.cuda, (inputs, keywords))
    return (inputs,), (keywords or {},)


def install() -> None:
    device = STATE.device
    memory, (major, minor) = int(device["memory_gib"] * 2**30), device["capability"]
    properties = types.SimpleNamespace(
        name=device["title"],
        major=major,
        minor=minor,
        total_memory=memory,
        multi_processor_count=device["multiprocessors"],
        warp_size=32,
    )
    constants = {
        **dict.fromkeys(("is_available", "is_initialized"), True),
        **dict.fromkeys(("current_device", "current_device_index", "initial_seed"), 0),
        **dict.fromkeys(("default_stream", "current_stream"), _Stream()),
        **dict.fromkeys(("device", "device_of", "device_index"), contextlib.nullcontext()),
        **dict.fromkeys(_IGNORED),
        "device_count": 1,
        "is_tf32_supported": major >= 8,
        "current_accelerator": torch.device("cuda"),
        "get_device_name": device["title"],
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        "is_current_stream_capturing": False,
    }
    answers: dict[str, Any] = {
        **{name: lambda *_, value=value, **__: value for name, value in constants.items()},
        **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda *_, **__: STATE.held),
        **dict.fromkeys(
            ("max_memory_allocated", "max_memory_reserved"), lambda *_, **__: STATE.peak
        ),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), _reset_peak),
        "is_bf16_supported": lambda including_emulation=True: including_emulation or major >= 8,
        "mem_get_info": lambda *_, **__: (max(0, memory - STATE.held), memory),
        "synchronize": lambda *_, **__: machine.wait("synchronize"),
        "get_rng_state": lambda *_, **__: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state()],
        "empty_cache": _empty_cache,
        "stream": _other_stream,
        "Stream": _Stream,
        "Event": _Event,
        "CUDAGraph": _Graph,
        "graph": _capturing,
    }
    accelerator = getattr(torch, "accelerator", None)
    for owner in filter(None, (torch.cuda, torch.cuda.random, torch.cuda.memory, accelerator)):
        vars(owner).update({name: answers[name] for name in vars(owner).keys() & answers.keys()})
    vars(torch.cuda.nvtx).update(
        dict.fromkeys(("range_push", "range_pop", "mark"), answers["init"])
    )
    replace(torch.nn.DataParallel, "scatter")(_scatter)
    if torch.distributed.is_available():
        replace(torch.distributed, "init_process_group")(_process_group)


# These have nothing to act on. The host's generator serves the device too.
_IGNORED = (
    "init", "_lazy_init", "set_device", "set_device_index", "set_stream", "manual_seed",
    "manual_seed_all", "seed", "seed_all", "set_rng_state", "set_rng_state_all", "ipc_collect",
    "set_per_process_memory_fraction", "reset_accumulated_memory_stats",
)  # fmt: skip
