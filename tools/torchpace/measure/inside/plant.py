"""Makes one case really slower, for `calibrate`. It is loaded as `sitecustomize`.

That reaches torchpace's workers and stock asv's alike, and leaves the suite as it is.
"""

from __future__ import annotations

import itertools
import json
import os
import time
from typing import Any


def _plant(name: str, values: list[str], commit: str, slowdown: float) -> None:
    from asv_runner.benchmarks.time import TimeBenchmark

    choose = TimeBenchmark.set_param_idx
    set_up = TimeBenchmark.do_setup
    # The base gets the wrapper too, with nothing to wait for.
    extra = slowdown if os.environ.get("ASV_COMMIT") == commit else 0.0

    def set_param_idx(self: Any, index: int) -> None:
        choose(self, index)
        self._planted_values = list(list(itertools.product(*self.params))[index])

    def do_setup(self: Any) -> Any:
        skip = set_up(self)
        ours = (self.name, getattr(self, "_planted_values", [])) == (name, values)
        if ours and not hasattr(self, "_planted"):
            original = self._planted = self.func

            def slowed(*params: object) -> None:
                start = time.perf_counter()
                original(*params)
                end = start + (time.perf_counter() - start) * (1 + extra)
                while time.perf_counter() < end:
                    pass

            self.func = slowed
        return skip

    TimeBenchmark.set_param_idx = set_param_idx
    TimeBenchmark.do_setup = do_setup


# asv sets ASV_COMMIT for benchmarks and builds, by which time asv_runner is installed.
if "TORCHPACE_PLANT" in os.environ and "ASV_COMMIT" in os.environ:
    _plant(**json.loads(os.environ["TORCHPACE_PLANT"]))
