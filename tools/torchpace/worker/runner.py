"""Answers the controller's requests, in a process that serves one case or one survey."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from typing import Any

from . import gpu, protocol, surveying, system, timing
from .adapters.base import Adapter, Runnable
from .compat import compiler
from .failures import Skipped
from .probes import once
from .probes.clocks import Clocks
from .probes.tracing import Tracer
from .protocol import Request, Traced


class CaseRunner:
    """`exchange` sends a reply, and gives the next request."""

    def __init__(self, adapter: Adapter, exchange: Callable[[object], Request[Any]]) -> None:
        self._adapter, self._exchange = adapter, exchange
        self._tracer: Tracer | None = None
        self._had_inductor = compiler.has_inductor()

    def handle(self, request: Request[Any]) -> object:
        """Of a process's first request. Gives its last reply."""
        if isinstance(request, protocol.Describe):
            return self._adapter.describe(request.trace)
        if isinstance(request, protocol.SetUpCache):
            return self._set_up_cache(request)
        if isinstance(request, protocol.ImportAlone):
            return {"profile": once.import_alone(request.module, self._adapter.root)}
        if isinstance(request, protocol.Survey):
            surveying.serve(self._adapter, request, self._exchange)
        assert isinstance(request, protocol.SetUp), request
        return self._hold(request)

    def _begin(self, folder: str, tracing: protocol.Tracing) -> None:
        os.chdir(folder)
        if tracing != "off":
            self._tracer = Tracer(self._adapter.root, calls=tracing == "calls")

    def _end_trace(self) -> Traced:
        """What has been seen since the trace began, for a reply."""
        tracer, self._tracer = self._tracer, None
        return {"trace": tracer.finish()} if tracer else {}

    def _set_up_cache(self, request: protocol.SetUpCache) -> Traced:
        self._begin(request.folder, request.tracing)
        try:
            cache = self._adapter.setup_cache(request.name)
        except NotImplementedError as error:
            raise Skipped(str(error)) from None
        with open(os.path.join(request.folder, "cache.pickle"), "wb") as stream:
            pickle.dump(cache, stream)
        reply = self._end_trace()
        self._adapter.verify()
        return reply

    def _hold(self, setup: protocol.SetUp) -> object:
        """Serve the requests up to `Run` or `TearDown`, and give the reply to that one."""
        if setup.steady:
            system.steady_allocator()
        # A simulated GPU need not give the right answer.
        if setup.checked or gpu.is_simulated():
            os.environ["TORCHPACE_CHECKED"] = "1"
        self._begin(setup.folder, setup.tracing)
        served: list[tuple[Runnable, Request[Any], dict[str, Any]]] = []

        def serve(case: Runnable) -> None:
            self._adapter.verify()
            request = self._exchange(case.readiness())
            while not isinstance(request, (protocol.Run, protocol.TearDown)):
                request = self._exchange(self._answer(case, request, setup))
            last = self._value(case, request) if isinstance(request, protocol.Run) else {}
            served.append((case, request, {**last, **self._end_trace()}))

        self._adapter.hold(setup, serve)
        self._adapter.verify()
        ((case, request, reply),) = served
        # A pytest-benchmark test may add to its facts after it has been measured.
        if isinstance(request, protocol.Run):
            return {**reply, "facts": case.facts()["facts"]}
        return {**reply, **protocol.Ended(observed=case.observed())}

    def _answer(self, case: Runnable, request: Request[Any], setup: protocol.SetUp) -> object:
        if isinstance(request, protocol.TakeSample):
            return case.sample(request.number)
        if isinstance(request, protocol.Warm):
            traced: Traced = {}
            warmed = case.warm(
                request.seconds, setup.steady, lambda: traced.update(self._end_trace())
            )
            return {**warmed, **traced}
        if isinstance(request, protocol.Count):
            return self._count(case, request, setup)
        if isinstance(request, protocol.TraceOn):
            return self._trace_on(case, request)
        if isinstance(request, protocol.ListCalls):
            return {"calls": case.list_calls()}
        if isinstance(request, protocol.TrySize):
            return case.try_size(request)
        if isinstance(request, protocol.Retain):
            return case.retained(request.calls, request.seconds)
        if isinstance(request, protocol.TakeProfile):
            traced = self._end_trace()
            return {**traced, "profile": case.profile(request)}
        assert isinstance(request, protocol.Facts), request
        return case.facts()

    def _count(
        self, case: Runnable, request: protocol.Count, setup: protocol.SetUp
    ) -> protocol.Work:
        """The first call ends a trace, and a later one is counted."""
        with (watched := Clocks(setup.watchlist, self._adapter.root, lines=True)):
            case.first_call()
        traced = self._end_trace()
        work = case.record(request.placed)
        work["lines"] = watched.lines()
        if "trace" in traced:
            work["trace"] = traced["trace"]
            work["trace"]["ran"] += work.pop("ran", [])
        return work

    def _trace_on(self, case: Runnable, request: protocol.TraceOn) -> Traced:
        self._tracer, start, calls = Tracer(self._adapter.root, calls=True), timing.now(), 0
        with case.beyond_its_calls():
            while (spent := timing.now() - start) < request.least_seconds or (
                calls < request.calls and spent < request.most_seconds
            ):
                case.sample(1)
                calls += 1
        return self._end_trace()

    def _value(self, case: Runnable, request: protocol.Run) -> protocol.Value:
        value = case.value(request.attributes)
        value["file_backed"] = system.file_backed_bytes()
        value["loaded_inductor"] = compiler.has_inductor() and not self._had_inductor
        return value
