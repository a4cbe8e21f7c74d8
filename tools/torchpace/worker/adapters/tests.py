"""Ordinary pytest tests. A case is a whole test, run once in a fresh fork, fixtures included."""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import protocol, system, timing
from ..compat import torch
from ..failures import Failed, Skipped, raise_again, stop_for
from ..growing import capture
from ..growing.grown_call import GrownCall
from ..probes import once
from ..probes.clocks import Clocks
from ..probes.tracing import Function, Tracer
from .base import Runnable
from .pytest_session import PytestAdapter
from .whole_run import WholeRun

if TYPE_CHECKING:
    from .test_plugin import TestPlugin

# Other threads and processes that take less than this share of a test's time do not count.
_IDLE = 0.05
_SHORT_RUN = 0.5
# A worker reads the clocks in further runs until those have taken so long.
_CLOCKED_SECONDS = 0.01
_NAMING = (
    "By default it looks only in files named test_*.py or *_test.py. For others, name one file, or"
    " set python_files in pytest's settings."
)


class Tests(PytestAdapter["TestPlugin"]):
    def __init__(self, spec: protocol.SuiteSpec) -> None:
        super().__init__(spec)
        self._ran_for: dict[str, set[Function]] = {}

    def new_plugin(self, *arguments: Any) -> TestPlugin:
        from .test_plugin import TestPlugin

        plugin, watchlist = TestPlugin(*arguments), self.spec["at_import"]
        # Whatever is edited, the project's own import may take longer.
        watchlist = watchlist and {**watchlist, "project_clock": True}
        plugin.clock_imports(lambda: Clocks(watchlist, self.root, lines=True))
        return plugin

    def described(self, plugin: TestPlugin, selected: set[Any]) -> protocol.Contents:
        benchmarks = [
            {**test.describe(selected), "module": test.module}
            for test in plugin.tests.values()
            if not selected.isdisjoint(test.items)
        ]
        errors = plugin.errors
        if not benchmarks and not errors:
            errors = {"": f"pytest selects no test. {_NAMING}"}
        return {"benchmarks": benchmarks, "errors": errors, "notes": []}

    def run_item(
        self,
        plugin: TestPlugin,
        item: Any,
        setup: protocol.SetUp,
        measure: Callable[[Runnable], object],
    ) -> None:
        if grown := setup.case.get("grown"):
            self._run_until(plugin, item, grown, measure)
        else:
            # A process that had to import the suite for itself has threads, and cannot be forked.
            measure(WholeTest(plugin, item, self.root, setup.watchlist, forks=not self.spawned))

    def _run_until(
        self,
        plugin: TestPlugin,
        item: Any,
        grown: protocol.GrownSpec,
        measure: Callable[[Runnable], object],
    ) -> None:
        """Run a test as far as one of its calls, and measure that."""
        outcomes: list[BaseException | None] = []

        def serve(captured: capture.Captured) -> None:
            # The test, or pytest, would swallow what is raised.
            try:
                measure(GrownCall(captured, grown, self.root))
                outcomes.append(None)
            except BaseException as error:
                outcomes.append(error)

        with contextlib.suppress(Failed, capture.Served):
            plugin.run(item, capture.Calls(self.root, wanted=grown["call"], then=serve).watching)
        if not outcomes:
            raise Skipped(f"the test makes no such call of {grown['call'][0]['function']}")
        if outcomes[0]:
            raise outcomes[0]

    def run_in_place(self, case: protocol.CaseId, clocks: Clocks, tracer: Tracer | None) -> float:
        plugin, item = self.prepare(case)
        if tracer:
            # What a shared fixture ran, for whichever test, is a part of each test that uses it.
            for fixture in self._ran_for.keys() & set(item.fixturenames):
                tracer.include(self._ran_for[fixture])
            plugin.on_shared_fixture = lambda name: self._ran_for.update({name: tracer.so_far()})
        for earlier in plugin.at_import(item):
            clocks.include(earlier, protocol.AT_IMPORT)
        watch = tracer.calls_watched if tracer else lambda: clocks
        return plugin.run(item, watch, share_fixtures=True)["seconds"]


class WholeTest(WholeRun):
    def __init__(
        self,
        plugin: TestPlugin,
        item: Any,
        suite: str,
        watchlist: protocol.Watchlist | None,
        forks: bool,
    ) -> None:
        super().__init__()
        self._plugin, self._item, self._suite = plugin, item, suite
        self._watchlist, self._forks = watchlist, forks
        self.most_turns = None if forks else 1
        self._clocked_seconds = 0.0
        self._readings: dict[str, list[float]] = collections.defaultdict(list)

    def sample(self, number: int) -> protocol.Sample:
        """The clocks' hook slows each Python call, so they get runs of their own."""
        run = self._fresh(functools.partial(self._timed, clocked=not self._forks))
        self.alone = run["elsewhere"] < _IDLE * run["seconds"]
        clocked = run
        if self._forks and self._watchlist and self._clocked_seconds < _CLOCKED_SECONDS:
            clocked = self._fresh(functools.partial(self._timed, clocked=True))
            self._clocked_seconds += clocked["seconds"]
        for name, seconds in clocked["clocks"].items():
            self._readings[name].append(seconds)
        return {"seconds": run["seconds"], "waited": run["waited"]}

    def _timed(self, clocked: bool) -> dict[str, Any]:
        clocks = Clocks(self._watchlist if clocked else None, self._suite)
        before = system.seconds_elsewhere()
        sample = self._plugin.run(self._item, lambda: clocks)
        elsewhere = system.seconds_elsewhere() - before + _end_children()
        readings = {}
        if clocked:
            readings = clocks.calls()
            for earlier in self._plugin.at_import(self._item):
                clocks.include(earlier, protocol.AT_IMPORT)
        return {**sample, "clocks": readings | clocks.seconds(), "elsewhere": elsewhere}

    def observed(self) -> dict[str, float]:
        """The least of each clock's readings: noise only ever adds to so short a time."""
        return {name: min(readings) for name, readings in self._readings.items()}

    def record(self, placed: bool) -> protocol.Work:
        try:
            return super().record(placed)
        except Failed as failure:
            # It may run a profiler of its own. If it fails anyhow, a timed run shows that.
            return {"counts": {}, "problem": f"it fails when its work is counted: {failure}"}

    def observe(self, probe: once.Probe) -> dict[str, Any]:
        def run(watch: Any = None) -> None:
            self._plugin.run(self._item, (lambda: watch) if watch else contextlib.nullcontext)

        if probe == "calls":
            # Without pytest's own, between the test's phases.
            return self._fresh(lambda: once.calls(run, self._suite))
        return self._fresh(lambda: once.observe(probe, run, self._suite))

    def list_calls(self) -> list[protocol.SeenCall]:
        def run() -> dict[str, Any]:
            calls = capture.Calls(self._suite, self._watchlist)
            self._plugin.run(self._item, calls.watching)
            return {"calls": calls.listed if torch.loaded() else []}

        return list(self._fresh(run)["calls"])

    def calls(self) -> dict[str, Any]:
        """The quicker of two short runs: in one alone, any hitch would look like a cause."""
        if self._forks and self._calls is None:
            start, runs = timing.now(), [self.observe("calls")]
            if timing.now() - start < _SHORT_RUN:
                runs.append(self.observe("calls"))
            self._calls = min(runs, key=lambda run: sum(f["seconds"] for f in run["functions"]))
        return super().calls()

    def _fresh(self, run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        return _in_fork(run) if self._forks else run()


def _in_fork(run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    # A file, since a process that the test leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as outcome:
        sys.stdout.flush()
        if not (pid := os.fork()):
            _be_fork(run, outcome.fileno())
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        outcome.seek(0)
        text = outcome.read()
    if not text:
        crash = f"crashed: {signal.strsignal(-status)}" if status < 0 else None
        raise Failed(crash or f"exited with status {status}")
    result: dict[str, Any] = json.loads(text)
    if "stop" in result:
        raise_again(result["stop"])
    return result


def _be_fork(run: Callable[[], dict[str, Any]], outcome: int) -> None:
    pid = os.getpid()
    try:
        try:
            result = run()
        except BaseException as error:
            result = {"stop": stop_for(error)}
        # A process that the test forked may have come this way too.
        if os.getpid() == pid:
            with open(outcome, "wb") as stream:
                stream.write(protocol.encode(result))
            _end_children()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _end_children() -> int:
    """Those that multiprocessing would end as the interpreter does. Gives how many there were."""
    processes = sys.modules.get("multiprocessing.process")
    children = processes.active_children() if processes else []
    if children:
        # A loader's handler would raise an error for each of its workers.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for child in children:
        child.kill()
    return len(children)


ADAPTER = Tests
