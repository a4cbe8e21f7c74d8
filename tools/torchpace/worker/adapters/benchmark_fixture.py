"""The `benchmark` fixture. It hands the call to the worker, and returns when that is measured."""

from __future__ import annotations

import functools
import gc
import inspect
import itertools
import json
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from asv_runner.benchmarks.time import TimeBenchmark

from .. import protocol, seeding, timing, whole_calls
from ..compat import cpython
from ..failures import Failed
from . import pytest_cases
from .base import Runnable
from .benchmark_stats import Metadata
from .repeated_call import RepeatedCall

# Keywords of the mark that say how much to sample. torchpace decides that, and names them.
SAMPLING = (
    "min_rounds", "min_time", "max_time", "warmup", "warmup_iterations", "calibration_precision",
    "precision", "confidence", "max_rounds",
)  # fmt: skip
_HONOURED = ("group", "timer", "disable_gc")
# What `run` takes of a pedantic test's rounds: so many samples at most, in so many seconds.
_STORED_SAMPLES, _STORED_SECONDS = 100, 1.0
# The calls that a pedantic test still expects are made if they take no longer than this.
_SECONDS_TO_FINISH = 0.05


class Unsupported(Failed, AttributeError):
    def __init__(self, what: str) -> None:
        super().__init__(f"torchpace does not support {what}")


class BenchmarkFixture:
    """Both plugins' fixture, for one case."""

    enabled, disabled, skipped, has_error = True, False, False, False

    def __init__(
        self, item: Any, case: protocol.CaseId, suite: str, measure: Callable[[Runnable], object]
    ) -> None:
        mark, call = pytest_cases.mark_of(item), getattr(item, "callspec", None)
        options = mark.kwargs if mark else {}
        if mark and mark.args:
            raise Unsupported("positional arguments in the benchmark mark")
        if unknown := [k for k, v in options.items() if v and k not in (*SAMPLING, *_HONOURED)]:
            raise Unsupported(f"{unknown[0]} in the benchmark mark")
        self.name, self.fullname = item.name, item.nodeid
        self.param, self.params = call and call.id, call and call.params
        self.group: object = options.get("group")
        self.extra_info: dict[str, object] = {}
        self.stats: Metadata | None = None
        self.used = False
        # What went wrong while it was measured, which the test may have caught.
        self.error: BaseException | None = None
        self._rounds: _Rounds | None = None
        self._case, self._values = case["name"], case["values"]
        self._suite, self._measure = suite, measure
        self._timer = options.get("timer", timing.now)
        self._disables_gc = bool(options.get("disable_gc"))

    def __repr__(self) -> str:
        return "benchmark"

    def __getattr__(self, name: str) -> Any:
        raise Unsupported(f"benchmark.{name}")

    @property
    def overran(self) -> bool:
        """Whether counters or a profile have taken more calls than the test allows."""
        return self._rounds is not None and self._rounds.left < 0

    def __call__(self, function_to_benchmark: Any, /, *args: object, **kwargs: object) -> Any:
        self._use()
        call = functools.partial(function_to_benchmark, *args, **kwargs)
        benchmark = self._benchmark(call)
        timed = whole_calls.Timed(benchmark)
        self._hand_over(benchmark)
        start = self._timer()
        result = _for_test(call())
        self._summarise(timed, self._timer() - start, 1)
        return result

    def pedantic(
        self,
        target: Any,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        setup: Callable[..., Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        self._use()
        least = {"rounds": (rounds, 1), "iterations": (iterations, 1)}
        for name, (count, lowest) in {**least, "warmup_rounds": (warmup_rounds, 0)}.items():
            if not isinstance(count, int) or count < lowest:
                raise ValueError(f"{name} must be a whole number of at least {lowest}")
        if setup and iterations > 1:
            raise ValueError("with a setup function, iterations must be 1")
        # pytest-benchmark makes one more call for the result, where a round has several.
        calls = (warmup_rounds + rounds) * iterations + (iterations > 1)
        own = self._rounds = _Rounds(target, args, kwargs or {}, setup, teardown, calls)
        # The last round of warming up is the worker's, which traces it.
        for _ in range(warmup_rounds - 1):
            own.round(iterations)
        samples = rounds + min(warmup_rounds, 1)
        benchmark = self._benchmark(
            own.call,
            number=iterations,
            # To asv, the least time is one sample of warming up, and none is a first call.
            warmup_time=1e-9 if samples > 1 else 0,
            repeat=(1, max(1, min(samples - 1, _STORED_SAMPLES)), _STORED_SECONDS),
        )
        if setup or teardown:
            benchmark._setups, benchmark._teardowns = [own.set_up], [own.tear_down]
        timed = whole_calls.Timed(benchmark)
        timed.whole.awaits = whole_calls.is_async(target)
        self._hand_over(benchmark, samples, draws=bool(setup))
        benchmark.do_teardown()
        own.finish(iterations)
        self._summarise(timed, own.seconds, iterations)
        return (
            _as_awaitable(own.result)
            if timed.whole.awaits and cpython.loop_is_running()
            else own.result
        )

    def _summarise(self, timed: whole_calls.Timed, last: float, iterations: int) -> None:
        """The first sample warms up. A worker that only counts has none but the `last` call."""
        samples = list(timed.samples)
        names = "name", "fullname", "group", "param", "params", "extra_info"
        described = {name: getattr(self, name) for name in names}
        self.stats = Metadata(samples[1:] or samples or [last], iterations, **described)

    def _use(self) -> None:
        if self.used:
            raise Unsupported("a second use of benchmark in one test, nor does pytest-benchmark")
        self.used = True

    def _benchmark(self, call: Callable[[], object], **attributes: object) -> Any:
        sources = [types.SimpleNamespace(timer=self._timer, **attributes)]
        # A stand-in with no source, which asv_runner would read and hash in every worker.
        benchmark = TimeBenchmark(self._case, len, sources)
        benchmark.func, benchmark.params = call, [[value] for value in self._values]
        benchmark.set_param_idx(0)
        return benchmark

    def _hand_over(self, benchmark: Any, samples: int | None = None, draws: bool = False) -> None:
        """`draws` is whether each call has a setup, which may draw new inputs."""
        if self._disables_gc:
            gc.disable()
        try:
            if benchmark.do_setup():
                raise NotImplementedError("raised by pedantic's setup")
            before_turns = seeding.part_ways if draws else lambda: None
            self._measure(
                RepeatedCall(
                    benchmark, self._suite, self._facts, samples, before_turns=before_turns
                )
            )
        except BaseException as error:
            self.error = error
            raise

    def _facts(self) -> dict[str, object]:
        facts = {**({} if self.group is None else {"group": self.group}), **self.extra_info}
        # They are stored as JSON, which has no NaN.
        text = json.dumps(facts, skipkeys=True, default=repr)
        return dict(json.loads(text, parse_constant=str))


def _for_test(result: object) -> object:
    """An async test awaits the result for itself."""
    return result if cpython.loop_is_running() else whole_calls.awaited(result)


async def _as_awaitable(result: object) -> object:
    return result


def _needs_arguments(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError) as error:
        return isinstance(error, TypeError)
    return False


class _Rounds:
    """A pedantic test's calls. `left` counts down those that it allows."""

    def __init__(
        self,
        target: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        setup: Callable[..., Any] | None,
        teardown: Callable[..., object] | None,
        left: int,
    ) -> None:
        # pytest-codspeed gives it the arguments, and pytest-benchmark none.
        if setup and _needs_arguments(setup):
            setup = functools.partial(setup, *args, **kwargs)
        self._target, self._setup, self._teardown = target, setup, teardown
        self._given = self._args, self._kwargs = args, kwargs
        self.left = left
        # Of the last call.
        self.result: object = None
        self.seconds = 0.0
        self._whole = whole_calls.Whole(self.call)

    def set_up(self) -> None:
        # The last round's arguments must not be alive beside the next's.
        self._args, self._kwargs = self._given
        if self._setup and (made := whole_calls.awaited(self._setup())):
            if any(map(len, self._given)):
                raise TypeError("give pedantic args and kwargs, or a setup that returns them")
            self._args, self._kwargs = made

    def tear_down(self) -> None:
        if self._teardown:
            whole_calls.awaited(self._teardown(*self._args, **self._kwargs))

    def call(self) -> object:
        self.left -= 1
        # A result that is kept would be freed within the next call, and lower its peak.
        if self.left:
            return self._target(*self._args, **self._kwargs)
        start = timing.now()
        lazy, self.result = whole_calls.judged(self._target, *self._args, **self._kwargs)
        self.seconds = timing.now() - start
        return self._shared(self.result) if lazy else None

    def _shared(self, lazy: Any) -> object:
        """The last call's work is done like any other's, and the test still gets what it gave."""
        if isinstance(lazy, Iterator):
            self.result, own = itertools.tee(lazy)
            return own

        async def keep() -> None:
            self.result = await whole_calls.completed(lazy, keep=True)

        return keep()

    def round(self, calls: int) -> None:
        self.set_up()
        for _ in range(calls):
            self._whole()
        self.tear_down()

    def finish(self, iterations: int) -> None:
        """A test may count its calls, so the rest are made too if they are quick."""
        if self.left > 0:
            start, rest = timing.now(), self.left - 1
            self.left = 1
            self.round(1)
            if (timing.now() - start) * rest < _SECONDS_TO_FINISH:
                self.left = rest
                while self.left:
                    self.round(min(iterations, self.left))
