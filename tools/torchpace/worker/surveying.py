"""Runs many cases once each in one process, as pytest would, to see what each of them runs."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from . import protocol, timing
from .adapters.base import Adapter
from .compat import compiler
from .failures import stop_for
from .probes import dynamo
from .probes.clocks import Clocks
from .probes.tracing import Tracer
from .protocol import Request, Surveyed

# A case that is compiling gets its time limit so many times in all.
COMPILING_LIMITS = 4


class _OutOfTime(BaseException):
    pass


def serve(
    adapter: Adapter, survey: protocol.Survey, exchange: Callable[[object], Request[Any]]
) -> NoReturn:
    """Goes on until the controller ends this process."""

    def run_cases() -> None:
        request = exchange({})
        while isinstance(request, protocol.RunOnce):
            os.chdir(survey.folder)
            request = exchange(_run(adapter, request, survey.watchlist))

    adapter.within(survey.names, run_cases)
    os._exit(1)


def _run(
    adapter: Adapter, request: protocol.RunOnce, watchlist: protocol.Watchlist | None
) -> Surveyed:
    had_compiler, graphs = compiler.is_loaded(), dynamo.graphs()
    tracer = None if watchlist else Tracer(adapter.root, calls=True, of_survey=True)
    clocks = Clocks(watchlist, adapter.root, lines=True)
    result = Surveyed(
        status="passed",
        reason="",
        seconds=0.0,
        clocks={},
        lines=[],
        loaded_compiler=False,
        compiled=False,
        backward=False,
    )
    start = timing.now()
    with _time_limit(request.timeout) as rang:
        try:
            result["seconds"] = adapter.run_in_place(request.case, clocks, tracer)
        except (Exception, _OutOfTime) as error:
            stop = stop_for(error)
            result["status"] = "skipped" if stop["status"] == "skipped" else "failed"
            result["reason"], result["seconds"] = stop["reason"], timing.now() - start
    if rang:
        result["status"] = "timed out"
        result["reason"] = f"it had not ended after {request.timeout:.3g} s"
    if tracer:
        result["trace"] = tracer.finish()
        result["backward"] = tracer.ran_backward
    result["clocks"], result["lines"] = clocks.seconds(), clocks.lines()
    result["loaded_compiler"] = compiler.is_loaded() and not had_compiler
    result["compiled"] = dynamo.graphs() > graphs
    return result


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[list[bool]]:
    """Stops the case from within, so that its trace is not lost. The list says whether it did."""
    rang: list[bool] = []
    limits = 0

    def ring(*_: object) -> None:
        nonlocal limits
        limits += 1
        if limits >= COMPILING_LIMITS or not compiler.is_running():
            rang.append(True)
            raise _OutOfTime

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        yield rang
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
