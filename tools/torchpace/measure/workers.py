"""A group of live workers, one for each case."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

from torchpace.cases import Case
from torchpace.measure.process import Child, Stopped
from torchpace.measure.traces import Trace, trace_in
from torchpace.measure.watching import Watcher
from torchpace.worker import protocol
from torchpace.worker.protocol import Request

_Reply = TypeVar("_Reply", bound=Mapping[str, object])

# A call under the profiler may take so many times as long as the case's own limit allows.
_PROFILING_SLACK = 10


class SideCase(NamedTuple):
    """A case on one of the launcher's sides."""

    side: int
    case: Case

    @property
    def family(self) -> tuple[object, ...]:
        """The same for a class's benchmarks at the same parameters, which share a `setup`."""
        return self.side, self.case.owner, self.case.values


@dataclasses.dataclass
class Workers:
    """Live processes. One that fails or skips leaves the group, and the others go on."""

    children: dict[SideCase, Child]
    stopped: dict[SideCase, Stopped]
    # What each said once it was set up, what it has run, and what it has counted.
    readiness: dict[SideCase, protocol.Readiness] = dataclasses.field(default_factory=dict)
    traces: dict[SideCase, Trace] = dataclasses.field(default_factory=dict)
    work: dict[SideCase, protocol.Work] = dataclasses.field(default_factory=dict)
    # By side, where the workers are traced.
    watchers: Mapping[int, Watcher] = dataclasses.field(default_factory=dict)

    @property
    def counts(self) -> dict[SideCase, dict[str, int]]:
        return {side_case: work["counts"] for side_case, work in self.work.items()}

    def count(self, placed: bool) -> dict[SideCase, protocol.Work]:
        self.work = self.ask_all(protocol.Count(placed))
        # Another worker may have held its port or its lock.
        for side_case in [case for case in self.work if "problem" in self.work[case]]:
            if len(self.work) > 1 and (alone := self.ask(side_case, protocol.Count(placed))):
                self.work[side_case] = alone
        return self.work

    def ask(self, side_case: SideCase, request: Request[_Reply]) -> _Reply | None:
        self.children[side_case].send(request)
        return self._receive(side_case, type(request))

    def ask_all(self, request: Request[_Reply]) -> dict[SideCase, _Reply]:
        """All at once, for work that is not timed."""
        for child in self.children.values():
            child.send(request)
        return self.gather(type(request))

    def ask_each(self, request: Request[_Reply]) -> dict[SideCase, _Reply]:
        """One after another."""
        replies = {side_case: self.ask(side_case, request) for side_case in list(self.children)}
        return {side_case: reply for side_case, reply in replies.items() if reply is not None}

    def gather(self, kind: type[Request[_Reply]]) -> dict[SideCase, _Reply]:
        replies = {side_case: self._receive(side_case, kind) for side_case in list(self.children)}
        return {side_case: reply for side_case, reply in replies.items() if reply is not None}

    def watch_anew(self) -> None:
        """What has been opened so far was not the workers' doing."""
        for watcher in self.watchers.values():
            watcher.take()

    def stop(self, side_case: SideCase, why: Stopped) -> None:
        self.stopped[side_case] = why
        if child := self.children.pop(side_case, None):
            child.close()

    @contextlib.contextmanager
    def noting(self, side_case: SideCase) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            self.stop(side_case, stop)

    def _receive(self, side_case: SideCase, kind: type[Request[_Reply]]) -> _Reply | None:
        child = self.children[side_case]
        # A repeated call's count begins with a plain call, which the limit is to hold for.
        profiles = kind in (protocol.Count, protocol.TakeProfile)
        slack = _PROFILING_SLACK if profiles and not side_case.case.policy.must_run else 1
        with self.noting(side_case):
            reply = child.receive(kind, slack * child.timeout)
            if "trace" in reply:
                self.traces[side_case] |= trace_in(reply)
                if watcher := self.watchers.get(side_case.side):
                    self.traces[side_case] |= watcher.take()
            return reply
        return None
