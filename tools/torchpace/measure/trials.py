"""A group of live processes, one for each entry."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from torchpace.cases import Case
from torchpace.decide.reach import Trace
from torchpace.measure.inventory import trace_in
from torchpace.measure.process import Child, Reply, Stopped


class Entry(NamedTuple):
    """A case on one of the bench's sides."""

    side: int
    case: Case

    @property
    def family(self) -> tuple[object, ...]:
        """The same for a class's benchmarks at the same parameters, which share a `setup`."""
        return self.side, self.case.owner, self.case.values


@dataclasses.dataclass
class Trials:
    """Live processes. One that fails or skips leaves the group, and the others go on."""

    children: dict[Entry, Child]
    stopped: dict[Entry, Stopped]
    # What each said once it was set up, and what it has run.
    setups: dict[Entry, Reply] = dataclasses.field(default_factory=dict)
    traces: dict[Entry, Trace] = dataclasses.field(default_factory=dict)

    def ask(self, entry: Entry, request: str, **arguments: object) -> Reply | None:
        self.children[entry].send(request, **arguments)
        return self._receive(entry)

    def ask_all(self, request: str, **arguments: object) -> dict[Entry, Reply]:
        """All at once, for work that is not timed."""
        for child in self.children.values():
            child.send(request, **arguments)
        return self.gather()

    def ask_each(self, request: str, **arguments: object) -> dict[Entry, Reply]:
        """One after another."""
        replies = {entry: self.ask(entry, request, **arguments) for entry in list(self.children)}
        return {entry: reply for entry, reply in replies.items() if reply is not None}

    def gather(self) -> dict[Entry, Reply]:
        replies = {entry: self._receive(entry) for entry in list(self.children)}
        return {entry: reply for entry, reply in replies.items() if reply is not None}

    def stop(self, entry: Entry, why: Stopped) -> None:
        self.stopped[entry] = why
        if child := self.children.pop(entry, None):
            child.close()

    @contextlib.contextmanager
    def noting(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            self.stop(entry, stop)

    def _receive(self, entry: Entry) -> Reply | None:
        child = self.children[entry]
        with self.noting(entry):
            reply = child.receive(child.timeout)
            if "trace" in reply:
                self.traces[entry] |= trace_in(reply)
            return reply
        return None
