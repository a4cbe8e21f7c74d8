"""One case in one process."""

from __future__ import annotations

import itertools
import os
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any

from . import inspection, system
from .suite import Reply, Suite

COMPILER = "torch._inductor.compile_fx"
_SECONDS_A_FAULT, _SETTLE = 1e-6, 0.4
# Threads that work for less than this share of the time, as a compiler's pool does, do not count.
_IDLE = 0.005


class Skipped(Exception):
    pass


class Trial:
    """Each public method is a request."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._benchmark: Any = None
        self._timer: Any = None
        self._steady = False

    def describe(self) -> Reply:
        return self._suite.describe()

    def setup_cache(self, name: str, folder: str) -> Reply:
        os.chdir(folder)
        try:
            cache = self._suite.get(name).do_setup_cache()
        except NotImplementedError as error:
            raise Skipped(str(error)) from None
        with open("cache.pickle", "wb") as stream:
            pickle.dump(cache, stream)
        return {}

    def setup(
        self, name: str, values: list[str], folder: str, steady: bool, checked: bool
    ) -> Reply:
        os.chdir(folder)
        self._steady = steady
        if steady:
            system.steady_allocator()
        if checked:
            os.environ["TORCHPACE_CHECKED"] = "1"
        benchmark = self._benchmark = self._suite.get(name)
        combinations = list(itertools.product(*benchmark.params))
        if tuple(values) not in combinations:
            raise Skipped("this version has no such parameters")
        benchmark.set_param_idx(combinations.index(tuple(values)))
        if benchmark.setup_cache_key is not None:
            with open("cache.pickle", "rb") as stream:
                benchmark.set_cache(pickle.load(stream))
        # asv_runner swallows the reason for a skip.
        setups, benchmark._setups = benchmark._setups, list(map(_telling, benchmark._setups))
        if benchmark.do_setup():
            raise Skipped("skipped by skip_params")
        benchmark._setups = setups
        return {"compiles": COMPILER in sys.modules}

    def run(self, attributes: Reply) -> Reply:
        """The value as `asv run` takes it."""
        if attributes and hasattr(self._benchmark, "_load_vars"):
            self._benchmark._attr_sources.insert(0, type("Attributes", (), attributes))
            self._benchmark._load_vars()
        value = self._benchmark.do_run()
        if not (isinstance(value, dict) and "samples" in value):
            value = {"value": None if value is None else float(value)}
        mapped = system.file_backed_bytes()
        self.teardown()
        return {**value, **self.facts(), "file_backed": mapped}

    def warm(self, seconds: float) -> Reply:
        """Warm up, and say how long a call takes and whether it uses only this thread."""
        # The default, -1, is asv's guess. A suite that names a time has a reason to.
        declared = self._benchmark.warmup_time
        begun, least = time.perf_counter(), seconds if declared < 0 else declared
        elsewhere = system.seconds_elsewhere()
        number = self._benchmark.number or 1
        walls = []
        settled = 0
        while True:
            start, faults = time.perf_counter(), system.page_faults()
            self.sample(number)
            now = time.perf_counter()
            walls.append((now - start) / number)
            # Calls are slow while the heap still grows, which can take a dozen of them.
            growing = (system.page_faults() - faults) * _SECONDS_A_FAULT > 0.02 * (now - start)
            settled = 0 if growing else settled + 1
            if now - begun > least and (settled >= 2 or not self._steady or now - begun > _SETTLE):
                break
        return {
            "wall": min(walls),
            "number": self._benchmark.number,
            # A `timeraw_` case has no timer: it runs in a process of its own.
            "alone": hasattr(self._benchmark, "timer")
            and system.seconds_elsewhere() - elsewhere < _IDLE * max(now - begun, 0.02),
        }

    def sample(self, number: int) -> Reply:
        """Seconds a call, over `number` calls. As in asv, `setup` runs again before each."""
        benchmark = self._benchmark
        if self._timer is None:
            self._timer = benchmark._get_timer(*benchmark._build_params())
        if benchmark._setups and benchmark._setup_isolates_timed_calls:
            batches = [1] * number
        else:
            batches = [number]
        timed = waited = 0.0
        for calls in batches:
            # Set up first, so that the timer's own `redo_setup` has nothing left to do.
            benchmark.redo_setup()
            benchmark._redo_setup_next = False
            start, queued = time.perf_counter(), system.seconds_queued()
            seconds = self._timer.timeit(calls)
            queued = system.seconds_queued() - queued
            # Only as much of the wait as cannot have fallen outside the timed calls.
            waited += max(0.0, queued - (time.perf_counter() - start - seconds))
            timed += seconds
        if getattr(benchmark, "timer", None) is not time.perf_counter:
            waited = 0.0
        return {"seconds": timed / number, "waited": waited / number}

    def facts(self) -> Reply:
        facts = getattr(getattr(self._benchmark.func, "__self__", None), "facts", None)
        return {"facts": dict(facts()) if callable(facts) else {}}

    def peak_bytes(self, probes: str) -> Reply:
        return {"peak_bytes": inspection.peak_bytes(self._fresh, probes)}

    def profile(self, **arguments: Any) -> Reply:
        return {"profile": inspection.profile(self._fresh, **arguments)}

    def teardown(self) -> Reply:
        self._benchmark.do_teardown()
        return {}

    def _fresh(self) -> Callable[[], object]:
        benchmark = self._benchmark
        benchmark.redo_setup()
        params = benchmark._build_params()
        return lambda: benchmark.func(*params)


def _telling(setup: Callable[..., object]) -> Callable[..., None]:
    def wrapped(*params: object) -> None:
        try:
            setup(*params)
        except NotImplementedError as error:
            raise Skipped(str(error)) from None

    return wrapped
