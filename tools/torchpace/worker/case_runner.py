"""One case in one process."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import statistics
from collections.abc import Callable
from typing import Any

from . import compiler, counting, inspection, system, timing
from .failures import Skipped, reason
from .suite import Ready, Reply, Suite
from .tracing import Tracer

_SECONDS_A_FAULT, _SETTLE = 1e-6, 0.4
# Threads that work for less than this share of the time, as a compiler's pool does, do not count.
_IDLE = 0.005
# Where a case limits its samples, up to one in so many goes to warming up.
_WARMING_SHARE = 5


class CaseRunner:
    """Each public method is a request. `exchange` sends a reply, and gives the next request."""

    def __init__(self, suite: Suite, exchange: Callable[[Reply], Reply]) -> None:
        self._suite, self._exchange = suite, exchange
        self._ready = Ready(None, dict)
        self._timer: Any = None
        self._steady = False
        self._tracer: Tracer | None = None
        self._ended = False
        self._had_inductor = compiler.has_inductor()

    @property
    def _benchmark(self) -> Any:
        return self._ready.benchmark

    def describe(self, trace: bool) -> Reply:
        return self._suite.describe(trace)

    def setup_cache(self, name: str, folder: str, trace: bool | None) -> Reply:
        self._begin(folder, trace)
        try:
            cache = self._suite.setup_cache(name)
        except NotImplementedError as error:
            raise Skipped(str(error)) from None
        with open("cache.pickle", "wb") as stream:
            pickle.dump(cache, stream)
        return self._end()

    def survey(self, folder: str, names: list[str]) -> None:
        """Run ordinary tests in turn, each traced, until the controller ends this process."""
        self._suite.shares_fixtures = True
        self._suite.within(names, lambda: self._run_tests(folder))

    def _run_tests(self, folder: str) -> None:
        request = self._exchange({})
        while True:
            self._begin(folder, True)
            start, left_out = timing.now(), None
            try:
                self._suite.hold(**request["case"], measure=lambda ready: ready.once())
            except Skipped as skip:
                left_out = f"skipped: {skip}"
            except Exception as error:
                left_out = f"failed: {reason(error)}"
            seconds = timing.now() - start
            request = self._exchange(
                {**self._end_trace(), "left_out": left_out, "seconds": seconds}
            )

    def _begin(self, folder: str, trace: bool | None) -> None:
        """`trace` is True for calls and files, and False for files alone."""
        os.chdir(folder)
        self._tracer = None if trace is None else Tracer(self._suite.root, calls=trace)

    def _end_trace(self) -> Reply:
        """What has been seen since the trace began, for a reply."""
        tracer, self._tracer = self._tracer, None
        return {"trace": tracer.finish()} if tracer else {}

    def setup(
        self,
        name: str,
        values: list[str],
        places: list[int],
        folder: str,
        steady: bool,
        checked: bool,
        trace: bool | None,
    ) -> Reply:
        """Serve the requests up to `run` or `teardown`, and give the reply to that one."""
        self._steady = steady
        if steady:
            system.steady_allocator()
        if checked:
            os.environ["TORCHPACE_CHECKED"] = "1"
        self._begin(folder, trace)
        reply: Reply = {}

        def measure(ready: Ready) -> None:
            nonlocal reply
            self._ready = ready
            self._suite.verify()
            reply = {
                "cold": getattr(ready.benchmark, "warmup_time", None) == 0,
                "turns": self._most_turns(),
                "limited": ready.samples is not None,
            }
            while not self._ended:
                request = self._exchange(reply)
                reply = getattr(self, request.pop("request"))(**request)
            reply.update(self._end_trace())

        self._suite.hold(name, values, places, measure)
        # A test may add to its facts after it has been measured.
        return {**reply, **self._end(), **(self.facts() if "value" in reply else {})}

    def _end(self) -> Reply:
        reply = self._end_trace()
        self._suite.verify()
        return reply

    def _most_warm_ups(self) -> int | None:
        return self._ready.samples and max(1, self._ready.samples // _WARMING_SHARE)

    def _most_turns(self) -> int | None:
        """A `repeat` with no warming up asks for a process's first calls, and for no later ones."""
        benchmark = self._benchmark
        if self._ready.samples:
            return max(1, self._ready.samples - (self._most_warm_ups() or 0))
        if getattr(benchmark, "warmup_time", None) != 0 or not benchmark.repeat:
            return None
        repeat = benchmark.repeat
        return max(1, int(repeat[1] if isinstance(repeat, (tuple, list)) else repeat))

    def run(self, attributes: Reply) -> Reply:
        """The value as `asv run` takes it."""
        value = self._value(attributes)
        self._ended = True
        loaded = compiler.has_inductor() and not self._had_inductor
        return {**value, "file_backed": system.file_backed_bytes(), "loaded_inductor": loaded}

    def _value(self, attributes: Reply) -> Reply:
        if attributes and hasattr(self._benchmark, "_load_vars"):
            self._benchmark._attr_sources.insert(0, type("Attributes", (), attributes))
            self._benchmark._load_vars()
        value = self._benchmark.do_run()
        if isinstance(value, dict) and "samples" in value:
            samples = [float(sample) for sample in value["samples"]]
            median = statistics.median(samples) if samples else None
            return {"value": median, "samples": samples, "number": value.get("number") or 1}
        return {"value": None if value is None else float(value)}

    def warm(self, seconds: float) -> Reply:
        """Warm up, and say how long a call takes and whether it uses only this thread."""
        # The default, -1, is asv's guess. A suite that names a time has a reason to.
        declared = self._benchmark.warmup_time
        number = self._benchmark.number or 1
        begun, least = timing.now(), seconds if declared < 0 else declared
        elsewhere = system.seconds_elsewhere()
        most = self._most_warm_ups() or math.inf
        walls = []
        settled = usual = 0
        traced: Reply = {}
        while True:
            start, before = timing.now(), system.pages()
            sample = self.sample(number)
            now = timing.now()
            walls.append((now - start) / number)
            traced.update(self._end_trace())
            # Calls are slow while the heap still grows, which can take a dozen of them.
            # Faults that come with every call are part of it, and no reason to wait.
            faults, grown = (new - old for new, old in zip(system.pages(), before))
            growing = max(abs(faults - usual), grown) * _SECONDS_A_FAULT > 0.02 * (now - start)
            usual = faults
            settled = 0 if growing else settled + 1
            done = settled >= 2 or not self._steady or now - begun > _SETTLE
            if declared == 0 or len(walls) >= most or (now - begun > least and done):
                break
        self._ready.before_turns()
        return {
            **traced,
            "first": sample if declared == 0 else None,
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
        apart = benchmark._setups and benchmark._setup_isolates_timed_calls

        def set_up() -> None:
            # Then the timer's own `redo_setup` has nothing left to do.
            benchmark.redo_setup()
            benchmark._redo_setup_next = False

        timed, waited = timing.sample(self._timer, [1] * number if apart else [number], set_up)
        if not timing.is_wall_clock(getattr(benchmark, "timer", None)):
            waited = 0.0
        return {"seconds": timed / number, "waited": waited / number}

    def facts(self) -> Reply:
        return {"facts": dict(self._ready.facts()), "checked": self._ready.checked}

    def count(self) -> Reply:
        """The first call, which ends a trace, and then what a later one does."""
        if self._ready.counter:
            reply = {**self._end_trace(), **self._ready.counter()}
            if "trace" in reply:
                reply["trace"]["ran"] += reply.get("ran", ())
            return reply
        self.sample(1)
        reply = {"counts": {}, **self._end_trace()}
        # A `timeraw_` case has no timer: it runs in a process of its own.
        if hasattr(self._benchmark, "timer"):
            with self._beyond_its_calls():
                reply["counts"] = counting.count(self._fresh)
        return reply

    def trace_on(self, calls: int, least: float, most: float) -> Reply:
        """Trace further calls, for the paths that are seldom taken. The others are seconds."""
        self._tracer, start, made = Tracer(self._suite.root, calls=True), timing.now(), 0
        with self._beyond_its_calls():
            while (spent := timing.now() - start) < least or (made < calls and spent < most):
                self.sample(1)
                made += 1
        return self._end_trace()

    def retain(self, calls: int, seconds: float) -> Reply:
        size, made = 0, calls
        with self._beyond_its_calls():
            size, made = counting.retained(self._fresh, calls, seconds)
        return {"bytes": size, "calls": made}

    def _beyond_its_calls(self) -> contextlib.AbstractContextManager[None]:
        """A case that limits its calls need not bear more."""
        limited = self._most_turns() is not None or self._benchmark.warmup_time == 0
        return contextlib.suppress(*[Exception] * limited)

    def profile(self, **arguments: Any) -> Reply:
        warm = self._timer is not None
        if self._ready.profile:
            return {**self._end_trace(), "profile": self._ready.profile()}
        return {
            **self._end_trace(),
            "profile": inspection.profile(self._fresh, self._suite.root, warm=warm, **arguments),
        }

    def teardown(self) -> Reply:
        self._ended = True
        return {"observed": self._ready.observed}

    def _fresh(self) -> Callable[[], object]:
        benchmark = self._benchmark
        benchmark.redo_setup()
        params = benchmark._build_params()
        return lambda: benchmark.func(*params)
