"""Runs many cases once each, on every core. A module's cases share a process, as under pytest."""

import collections
import contextlib
import dataclasses
import os
import select
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from typing import Literal

from torchpace.measure.launcher import Launcher
from torchpace.measure.process import IMPORT_TIMEOUT, Child, Stopped
from torchpace.measure.traces import Trace, trace_in
from torchpace.measure.workers import SideCase
from torchpace.worker import protocol
from torchpace.worker.surveying import COMPILING_LIMITS

_MOST_AT_ONCE = 4
# A process that imports the suite for itself takes further modules until it has so many cases.
_WORTH_AN_IMPORT = 300


@dataclasses.dataclass
class Outcome:
    """One run of one case. The fields are those of `protocol.Surveyed`."""

    side_case: SideCase
    status: Literal["passed", "skipped", "failed", "timed out"] = "passed"
    reason: str = ""
    seconds: float = 0.0
    trace: Trace = dataclasses.field(default_factory=Trace)
    clocks: dict[str, float] = dataclasses.field(default_factory=dict)
    lines: frozenset[tuple[str, int]] = frozenset()
    compiled: bool = False
    backward: bool = False


def run(
    launcher: Launcher, side_cases: Sequence[SideCase], timeout: Callable[[SideCase], float]
) -> Generator[Outcome, None, None]:
    """The cases are traced, unless the launcher has watchlists."""
    batches = _batches(side_cases, _WORTH_AN_IMPORT if launcher.spawns else 1)
    runners: list[_Runner] = []
    try:
        while batches or runners:
            while batches and len(runners) < min(_MOST_AT_ONCE, os.cpu_count() or 1):
                runners.append(_Runner(launcher, batches.popleft(), timeout))
            for runner in _due(launcher, runners):
                yield from runner.advance()
                if runner.ended:
                    runners.remove(runner)
                    runner.close()
                    # After a crash, the rest of the module gets another process.
                    batches.extendleft([runner.waiting] if runner.waiting else [])
    finally:
        for runner in runners:
            runner.close()


def _batches(
    side_cases: Sequence[SideCase], fewest: int
) -> collections.deque[collections.deque[SideCase]]:
    """Whole modules of one side, in the order of their first cases."""
    by_module: dict[tuple[str, int], list[SideCase]] = collections.defaultdict(list)
    for side_case in side_cases:
        by_module[side_case.case.module, side_case.side].append(side_case)
    batches = collections.deque[collections.deque[SideCase]]()
    filling: dict[int, collections.deque[SideCase]] = {}
    for (_, side), module in by_module.items():
        if side not in filling or len(filling[side]) >= fewest:
            filling[side] = collections.deque()
            batches.append(filling[side])
        filling[side] += module
    return batches


def _due(launcher: Launcher, runners: Sequence["_Runner"]) -> list["_Runner"]:
    """Those that have answered, or are out of time."""
    ready = select.select([runner.child for runner in runners], [], [], 0.2)[0]
    for side, watcher in launcher.watchers.items():
        # Which process opened a file is not known, so each case in hand may have.
        opened = watcher.take()
        for runner in runners:
            if runner.current and runner.current.side_case.side == side:
                runner.current.trace |= opened
    return [r for r in runners if r.child in ready or time.monotonic() > r.deadline]


class _Runner(contextlib.ExitStack):
    """One process, the cases that are left for it, and the one in hand unless it is starting."""

    def __init__(
        self,
        launcher: Launcher,
        waiting: collections.deque[SideCase],
        timeout: Callable[[SideCase], float],
    ) -> None:
        super().__init__()
        self._launcher, self.waiting, self._timeout = launcher, waiting, timeout
        self.current: Outcome | None = None
        self.ended = False
        self.deadline = time.monotonic() + IMPORT_TIMEOUT
        side = waiting[0].side
        folder = tempfile.TemporaryDirectory(dir=launcher.folder, ignore_cleanup_errors=True)
        names = sorted({side_case.case.name for side_case in waiting})
        survey = protocol.Survey(names, self.enter_context(folder), launcher.watchlists.get(side))
        self.child: Child = self.enter_context(launcher.child(side, IMPORT_TIMEOUT))
        self.child.send(survey)

    def advance(self) -> list[Outcome]:
        """Take the process's answer, and give it its next case."""
        finished = [self.current] if self.current else []
        try:
            self._finish()
        except Stopped as stop:
            self.ended = True
            # A process that cannot start takes all its cases with it.
            while not self.current and self.waiting:
                finished.append(Outcome(self.waiting.popleft()))
            for outcome in finished:
                outcome.status = "timed out" if stop.timed_out else stop.status
                outcome.reason = "it did not end" if stop.timed_out else stop.reason
        self.ended |= not self.waiting
        if not self.ended:
            self.current = Outcome(side_case := self.waiting.popleft())
            # The worker stops the case itself, unless that is stuck outside Python.
            limit = self._timeout(side_case)
            self.deadline = time.monotonic() + (COMPILING_LIMITS + 1) * limit
            self.child.send(protocol.RunOnce(side_case.case.id, limit))
        return finished

    def _finish(self) -> None:
        patience = max(0, self.deadline - time.monotonic())
        if self.current is None:
            self.child.receive(protocol.Survey, patience)
            return
        reply, outcome = self.child.receive(protocol.RunOnce, patience), self.current
        outcome.status, outcome.reason = reply["status"], reply["reason"]
        outcome.seconds, outcome.clocks = reply["seconds"], reply["clocks"]
        outcome.lines = frozenset((file, line) for file, line in reply["lines"])
        outcome.compiled, outcome.backward = reply["compiled"], reply["backward"]
        outcome.trace |= trace_in(reply)
        # What was stopped halfway may have left the process in any state.
        self.ended = outcome.status == "timed out"
        if reply["loaded_compiler"]:
            self._launcher.preload_compiler(outcome.side_case.side)
