"""Makes a call do all of its work: what it returns is awaited, or iterated to its end."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import inspect
import io
import itertools
import sys
import timeit
import types
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from .compat import cpython
from .failures import Failed

Call = Callable[..., Any]

_LAZY = types.CoroutineType, types.GeneratorType, types.AsyncGeneratorType
_NO_WORK = io.IOBase, itertools.count, itertools.cycle, itertools.repeat
_MOST_ITEMS = 10**7
_ENDLESS = (
    f"the call returns an iterator that has not ended after {_MOST_ITEMS:,} items."
    " Take those that are to be timed, as itertools.islice does"
)
# A loop that is freed unclosed gives a warning, which a suite may take for an error.
_loops: list[object] = []


def _run(awaitable: Awaitable[Any]) -> Any:
    """On the thread's loop, so that what a setup has opened still works in the call."""
    import asyncio  # Most suites have no use for it, and it is slow to import.

    with cpython.running_loop_set_aside():
        loop = None
        with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
            warnings.simplefilter("ignore")
            loop = asyncio.get_event_loop()
        if loop is None or loop.is_closed() or loop.is_running():
            _loops.append(loop := asyncio.new_event_loop())
            asyncio.set_event_loop(loop)
        return loop.run_until_complete(awaitable)


def awaited(result: Any) -> Any:
    return _run(result) if inspect.isawaitable(result) else result


def is_async(function: Call) -> bool:
    tests = inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return any(test(layer) for layer in (function, inspect.unwrap(function)) for test in tests)


def synchronous(function: Call) -> Call:
    """A setup, or its like, as a plain function."""
    if not is_async(function):
        return function
    return functools.wraps(function)(lambda *args, **kwargs: awaited(function(*args, **kwargs)))


def judged(function: Call, /, *args: object, **kwargs: object) -> tuple[bool, Any]:
    """Whether a call leaves work for its caller to do, and what it returns."""
    result, fresh = function(*args, **kwargs), object()
    # An iterator that something else holds, as a method's `self`, is not ours to use up.
    own = sys.getrefcount(result) <= sys.getrefcount(fresh)
    kind = type(result)
    streams = own and (hasattr(kind, "__next__") or hasattr(kind, "__anext__"))
    lazy = kind in _LAZY or hasattr(kind, "__await__")
    return lazy or (streams and not isinstance(result, _NO_WORK)), result


def _drain(items: Iterator[object], keep: bool) -> list[object] | None:
    taken = collections.deque(itertools.islice(items, _MOST_ITEMS), None if keep else 0)
    for _ in items:
        raise Failed(_ENDLESS)
    return list(taken) if keep else None


async def completed(result: Any, keep: bool) -> Any:
    while hasattr(type(result), "__await__"):
        result = await result
        if type(result) not in _LAZY:
            return result
    if not isinstance(result, AsyncIterator):
        return _drain(result, keep) if isinstance(result, Iterator) else result
    items, count = [], 0
    async for item in result:
        if (count := count + 1) > _MOST_ITEMS:
            raise Failed(_ENDLESS)
        if keep:
            items.append(item)
    return items if keep else None


@contextlib.contextmanager
def _nothing_unawaited() -> Iterator[None]:
    with cpython.dropped_coroutines() as dropped:
        yield
    if dropped:
        raise Failed(f"the coroutine {dropped[0]} is never run. Await it, or return it")


class Whole:
    """A function whose first call shows whether it leaves work for its caller to do.

    `ordinary` is called if it leaves none. Then the bare function serves, at no cost.
    """

    def __init__(self, function: Call, ordinary: Callable[[], None] = lambda: None) -> None:
        self.function, self._ordinary = function, ordinary
        # None until the first call.
        self.lazy: bool | None = None
        self.awaits = is_async(function)

    def __call__(self, *args: object, keep: bool = False) -> Any:
        """Its result. With `keep`, that of an iterator is the list of its items."""
        if self.lazy is not None:
            return self._complete(self.function(*args), keep)
        with _nothing_unawaited():
            self.lazy, result = judged(self.function, *args)
            self.awaits = self.lazy and not isinstance(result, Iterator)
            if not self.lazy:
                self._ordinary()
            return self._complete(result, keep)

    def _complete(self, result: Any, keep: bool) -> Any:
        if self.awaits:
            return _run(completed(result, keep))
        return _drain(result, keep) if self.lazy and isinstance(result, Iterator) else result

    def time_in_loop(
        self, args: tuple[object, ...], number: int, clock: Callable[[], float], collects: bool
    ) -> float:
        """Entering the loop takes longer than many a coroutine, so the clock is read within it."""

        async def batch() -> float:
            function, start = self.function, clock()
            for _ in itertools.repeat(None, number):
                await completed(function(*args), False)
            return clock() - start

        with contextlib.ExitStack() as stack:
            if self.lazy is None:
                stack.enter_context(_nothing_unawaited())
            if gc.isenabled() and not collects:
                gc.disable()
                stack.callback(gc.enable)
            self.lazy = True
            return float(_run(batch()))


class Timed:
    """Makes a benchmark's `func`, and its timer, do the whole work."""

    def __init__(self, benchmark: Any) -> None:
        function = benchmark.func
        self.whole = Whole(function, lambda: setattr(benchmark, "func", function))
        self._benchmark, self._make_timer = benchmark, benchmark._get_timer
        self._params: tuple[object, ...] = ()
        self._timers: dict[bool, timeit.Timer] = {}
        # asv times with the collector off. A comparison leaves it on, as it is for users.
        self.collects_garbage = False
        # Seconds a call, in each of the latest samples.
        self.samples: collections.deque[float] = collections.deque(maxlen=1000)
        benchmark.func, benchmark._get_timer = self.whole, self._get_timer

    def _get_timer(self, *params: object) -> Timed:
        self._params, self._timers = params, {}
        return self

    def timeit(self, number: int) -> float:
        benchmark, bare = self._benchmark, self.whole.lazy is False
        if self.whole.awaits:
            benchmark.redo_setup()
            seconds = self.whole.time_in_loop(
                self._params, number, benchmark.timer, self.collects_garbage
            )
        else:
            if bare not in self._timers:
                self._timers[bare] = self._make_timer(*self._params)
            timer: Any = self._timers[bare]
            if self.collects_garbage:
                # `timeit` is this, with the collector off.
                seconds = float(timer.inner(itertools.repeat(None, number), timer.timer))
            else:
                seconds = timer.timeit(number)
        self.samples.append(seconds / number)
        return seconds


def complete(benchmark: Any) -> None:
    """For an asv benchmark of any kind. Only time and peak memory take in an iterator's work."""
    if hasattr(benchmark, "timer"):
        Timed(benchmark)
    elif benchmark.type == "peakmemory":
        benchmark.func = Whole(benchmark.func)
    else:
        function = benchmark.func
        benchmark.func = lambda *params: awaited(function(*params))
