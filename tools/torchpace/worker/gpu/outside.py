"""The real time that the host spends outside torch's operators, which no forecast covers."""

from __future__ import annotations

import importlib
import mmap
import time
from typing import Any

from .. import timing
from .machine import STATE
from .placing import replace

_data = importlib.import_module("torch.utils.data")
# The seconds that a loader's worker last took for a batch, over the number of workers.
_shared: list[Any] = []


def seconds() -> float:
    """A clock, which stands still within an operator and while this process waits for a core."""
    return timing.now() - timing.seconds_queued() - STATE.operator_seconds


def loading_seconds() -> float:
    return float(_shared[0][0]) if _shared else 0.0


def _begin_loading(original: Any, *arguments: Any, **keywords: Any) -> None:
    """Its workers are forked next, and so share this memory."""
    _shared[:] = _shared or [memoryview(mmap.mmap(-1, 8)).cast("d")]
    original(*arguments, **keywords)


def _fetch(original: Any, *arguments: Any) -> Any:
    """Workers run ahead, so a few steps would not have to wait for a slow one."""
    start, batch = time.thread_time(), original(*arguments)
    if _shared and (worker := _data.get_worker_info()):
        _shared[0][0] = (time.thread_time() - start) / worker.num_workers
    return batch


def _await_batch(original: Any, *arguments: Any) -> Any:
    """The simulation's pace has no bearing on how long a real run would wait."""
    start = seconds()
    try:
        return original(*arguments)
    finally:
        STATE.operator_seconds += seconds() - start


def install() -> None:
    replace(_data.dataloader._MultiProcessingDataLoaderIter, "__init__")(_begin_loading)
    replace(_data.dataloader._MultiProcessingDataLoaderIter, "_get_data")(_await_batch)
    for fetcher in (
        _data._utils.fetch._MapDatasetFetcher,
        _data._utils.fetch._IterableDatasetFetcher,
    ):
        replace(fetcher, "fetch")(_fetch)
