"""Makes one case really slower, for `calibrate`. A link loads it as `sitecustomize`.

That reaches torchpace's workers and stock asv's alike, and leaves the suite as it is.
"""

from __future__ import annotations

import itertools
import json
import os
import runpy
import time
from collections.abc import Callable
from typing import Any


def _plant(name: str, values: list[str], commit: str, slowdown: float, every: int) -> None:
    from asv_runner.benchmarks.time import TimeBenchmark

    timing = os.path.join(os.path.dirname(os.path.realpath(__file__)), "timing.py")
    queued: Callable[[], float] = runpy.run_path(timing)["seconds_queued"]

    def clock() -> float:
        return time.perf_counter() - queued()

    choose = TimeBenchmark.set_param_idx
    set_up = TimeBenchmark.do_setup

    def slowed(original: Callable[..., object]) -> Callable[..., None]:
        # The base gets the wrapper too, with nothing to wait for.
        extra = slowdown if os.environ.get("ASV_COMMIT") == commit else 0.0
        calls, owed = 0, 0.0

        def call(*params: object) -> None:
            nonlocal calls, owed
            start = clock()
            original(*params)
            now = clock()
            calls, owed = calls + 1, owed + (now - start) * extra
            if calls % every == 0:
                end, owed = now + owed, 0.0
                while now < end:
                    now = clock()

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
