"""A case that one process calls again and again: asv_runner's benchmark, or one made like it."""

from __future__ import annotations

import contextlib
import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import asv_runner.benchmarks.time

from .. import protocol, system, timing
from ..compat import cpython
from ..probes import dynamo, memory, profile, work
from ..probes.places import Places
from .base import Runnable

_SECONDS_A_FAULT, _LONGEST_SETTLING = 1e-6, 0.4
# Threads that work for less than this share of the time, as a compiler's pool does, do not count.
_IDLE = 0.005
# Where a case limits its samples, up to one in so many goes to warming up.
_WARMING_SHARE = 5

# asv's default timer, and the clock by which it stops sampling, must run where a case freezes time.
asv_runner.benchmarks.time.wall_timer = timing.now


class RepeatedCall(Runnable):
    """`samples` is how many one process may take, warming up included, if the case limits that."""

    def __init__(
        self,
        benchmark: Any,
        suite: str,
        facts: Callable[[], Mapping[str, object]] = dict,
        samples: int | None = None,
        checked: bool = False,
        before_turns: Callable[[], None] = lambda: None,
    ) -> None:
        self._benchmark, self._suite, self._facts = benchmark, suite, facts
        self._samples, self._checked, self._before_turns = samples, checked, before_turns
        self._timer: Any = None
        self._observed: dict[str, float] = {}
        self._cold = getattr(benchmark, "warmup_time", None) == 0
        # A `timeraw_` case has no timer: it runs in a process of its own.
        self._runs_here = hasattr(benchmark, "timer")

    def readiness(self) -> protocol.Readiness:
        return {"cold": self._cold, "limited": self._most_turns() is not None}

    def facts(self) -> protocol.CaseFacts:
        return {"facts": dict(self._facts()), "checked": self._checked}

    def _most_warm_ups(self) -> int | None:
        return self._samples and max(1, self._samples // _WARMING_SHARE)

    def _most_turns(self) -> int | None:
        """A `repeat` with no warming up asks for a process's first calls, and for no later ones."""
        if self._samples:
            return max(1, self._samples - (self._most_warm_ups() or 0))
        if not (self._cold and (repeat := self._benchmark.repeat)):
            return None
        return max(1, int(repeat[1] if isinstance(repeat, (tuple, list)) else repeat))

    def beyond_its_calls(self) -> contextlib.AbstractContextManager[None]:
        limited = self._cold or self._most_turns() is not None
        return contextlib.suppress(Exception) if limited else contextlib.nullcontext()

    def value(self, attributes: dict[str, float]) -> protocol.Value:
        benchmark = self._benchmark
        if attributes and hasattr(benchmark, "_load_vars"):
            benchmark._attr_sources.insert(0, type("Attributes", (), attributes))
            benchmark._load_vars()
        with memory.unseen_by_asv(benchmark) as unseen:
            value = benchmark.do_run()
        if isinstance(value, dict) and "samples" in value:
            samples = [float(sample) for sample in value["samples"]]
            median = statistics.median(samples) if samples else None
            return {"value": median, "samples": samples, "number": value.get("number") or 1}
        return {"value": None if value is None else float(value), "unseen_bytes": sum(unseen)}

    def warm(
        self, seconds: float, steady: bool, after_call: Callable[[], object]
    ) -> protocol.Warmed:
        # The default, -1, is asv's guess. A suite that names a time has a reason to.
        declared, number = self._benchmark.warmup_time, self._benchmark.number or 1
        least, most = seconds if declared < 0 else declared, self._most_warm_ups() or math.inf
        begun, elsewhere = timing.now(), system.seconds_elsewhere()
        walls: list[float] = []
        settled = usual_faults = 0
        while True:
            start, before = timing.now(), system.pages()
            sample = self.sample(number) if self._timer else self._first_sample(number)
            now = timing.now()
            walls.append((now - start) / number)
            after_call()
            # Calls are slow while the heap still grows, which can take a dozen of them.
            # Faults that come with every call are part of it, and no reason to wait.
            faults, grown = (new - old for new, old in zip(system.pages(), before))
            paging = max(abs(faults - usual_faults), grown) * _SECONDS_A_FAULT
            usual_faults, settled = faults, 0 if paging > 0.02 * (now - start) else settled + 1
            done = settled >= 2 or not steady or now - begun > _LONGEST_SETTLING
            if self._cold or len(walls) >= most or (now - begun > least and done):
                break
        self._before_turns()
        busy_elsewhere = system.seconds_elsewhere() - elsewhere >= _IDLE * max(now - begun, 0.02)
        return {
            "first": sample if self._cold else None,
            "wall": min(walls),
            "number": self._benchmark.number,
            "most_turns": self._most_turns(),
            "alone": self._runs_here and not busy_elsewhere,
        }

    def _first_sample(self, number: int) -> protocol.Sample:
        """Imports and compiling are a known price of a first call, and say nothing of a cache."""
        samples, graphs = list[protocol.Sample](), dynamo.graphs()
        imports = cpython.import_seconds(lambda: samples.append(self.sample(number)), timing.now)
        (sample,) = samples
        if self._runs_here and not self._cold and dynamo.graphs() == graphs:
            seconds = (sample["seconds"] - sample["waited"]) * number
            on_wall = timing.is_wall_clock(self._benchmark.timer)
            self._observed[protocol.FIRST_CALL] = max(0, seconds - (imports if on_wall else 0))
        return sample

    def observed(self) -> dict[str, float]:
        return self._observed

    def sample(self, number: int) -> protocol.Sample:
        """Over `number` calls. As in asv, `setup` runs again before each."""
        benchmark = self._benchmark
        if self._timer is None:
            self._timer = benchmark._get_timer(*benchmark._build_params())
            if self._runs_here:
                self._timer.collects_garbage = True
        apart = benchmark._setups and benchmark._setup_isolates_timed_calls

        def set_up() -> None:
            # Then the timer's own `redo_setup` has nothing left to do.
            benchmark.redo_setup()
            benchmark._redo_setup_next = False

        timed, waited = timing.sample(self._timer, [1] * number if apart else [number], set_up)
        if not timing.is_wall_clock(getattr(benchmark, "timer", None)):
            waited = 0.0
        return {"seconds": timed / number, "waited": waited / number}

    def first_call(self) -> None:
        self.sample(1)

    def record(self, placed: bool) -> protocol.Work:
        if self._runs_here:
            with self.beyond_its_calls():
                return work.of_warm_call(self._fresh, Places(self._suite) if placed else None)
        return {"counts": {}}

    def retained(self, calls: int, seconds: float) -> protocol.Retained:
        with self.beyond_its_calls():
            return work.retained(self._fresh, calls, seconds)
        return super().retained(calls, seconds)

    def profile(self, request: protocol.TakeProfile) -> protocol.ProfileData:
        warm = self._timer is not None
        return profile.take(self._fresh, self._suite, request.quantity, request.folder, warm)

    def _fresh(self) -> Callable[[], object]:
        benchmark = self._benchmark
        benchmark.redo_setup()
        params = benchmark._build_params()
        return lambda: benchmark.func(*params)
