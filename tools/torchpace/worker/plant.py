"""Makes one case really slower, for `calibrate`. It is loaded as `sitecustomize`.

That reaches torchpace's workers and stock asv's alike, and leaves the suite as it is.
"""

from __future__ import annotations

import itertools
import json
import os
import time
from collections.abc import Callable
from typing import Any

_STATISTICS = "/proc/self/schedstat"


def _clock(statistics: int | None) -> float:
    """The time, less what this process has spent waiting for a core."""
    queued = int(os.pread(statistics, 128, 0).split()[1]) if statistics else 0
    return time.perf_counter() - queued / 1e9


def _plant(name: str, values: list[str], commit: str, slowdown: float, every: int) -> None:
    from asv_runner.benchmarks.time import TimeBenchmark

    choose = TimeBenchmark.set_param_idx
    set_up = TimeBenchmark.do_setup

    def slowed(original: Callable[..., object]) -> Callable[..., None]:
        # The base gets the wrapper too, with nothing to wait for.
        extra = slowdown if os.environ.get("ASV_COMMIT") == commit else 0.0
        statistics = os.open(_STATISTICS, os.O_RDONLY) if os.path.exists(_STATISTICS) else None
        calls, owed = 0, 0.0

        def call(*params: object) -> None:
            nonlocal calls, owed
            start = _clock(statistics)
            original(*params)
            now = _clock(statistics)
            calls, owed = calls + 1, owed + (now - start) * extra
            if calls % every == 0:
                end, owed = now + owed, 0.0
                while now < end:
                    now = _clock(statistics)

        return call

    def set_param_idx(self: Any, index: int) -> None:
        choose(self, index)
        self._planted_values = list(list(itertools.product(*self.params))[index])

    def do_setup(self: Any) -> Any:
        skip = set_up(self)
        ours = (self.name, getattr(self, "_planted_values", [])) == (name, values)
        if ours and not hasattr(self, "_planted"):
            self._planted, self.func = True, slowed(self.func)
        return skip

    TimeBenchmark.set_param_idx = set_param_idx
    TimeBenchmark.do_setup = do_setup


# asv sets ASV_COMMIT for benchmarks and builds, by which time asv_runner is installed.
if "TORCHPACE_PLANT" in os.environ and "ASV_COMMIT" in os.environ:
    _plant(**json.loads(os.environ["TORCHPACE_PLANT"]))
