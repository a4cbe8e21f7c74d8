"""A bench holds the sides of one command, and starts their processes."""

import collections
import contextlib
import dataclasses
import random
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchpace import cases, template
from torchpace.cases import Benchmark, Case
from torchpace.checkout.sides import Side
from torchpace.measure.process import IMPORT_TIMEOUT, Child, Parent, Reply, Stopped
from torchpace.records import Build

PROBES = str(template.root() / "benchmarks" / "_probes.py")


class Entry(NamedTuple):
    """A case on one of the bench's sides."""

    side: int
    case: Case


@dataclasses.dataclass(frozen=True)
class Inventory:
    """What a side has."""

    build: Build
    benchmarks: list[Benchmark]
    # Modules of the suite that do not import, with the reason. "" is the suite itself.
    errors: dict[str, str]

    @property
    def cases(self) -> list[Case]:
        return cases.expand(self.benchmarks)

    def import_error(self, case: Case) -> str | None:
        for module, reason in self.errors.items():
            if f"{case.name}.".startswith(f"{module}.") or not module:
                return reason
        return None


class Bench(contextlib.AbstractContextManager["Bench"]):
    """With `preload`, parents import torch's compiler once a case has used it on every side.

    That saves two seconds a process, but adds to the resident memory of every later child, so it
    is only for measurements that are relative.
    """

    def __init__(self, sides: Sequence[Side], steady: bool = False, preload: bool = False) -> None:
        self.sides, self.steady, self._preload = sides, steady, preload
        # The variants, or first parameters, whose setup compiles.
        self._compiling: set[tuple[str, ...]] = set()
        # Wall seconds by activity.
        self.phases: dict[str, float] = collections.defaultdict(float)
        self._folder = Path(tempfile.mkdtemp(prefix="torchpace-"))
        self._parents: dict[int, Parent] = {}
        self._caches: dict[tuple[int, str], Path | Stopped] = {}
        self._checked: set[tuple[int, str, tuple[str, ...]]] = set()

    def __exit__(self, *_: object) -> None:
        self.retire_parents()
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start, within = time.perf_counter(), sum(self.phases.values())
        try:
            yield
        finally:
            nested = sum(self.phases.values()) - within
            self.phases[name] += time.perf_counter() - start - nested

    def retire_parents(self) -> None:
        """Children of one parent share its bias, so each round gets new parents."""
        while self._parents:
            self._parents.popitem()[1].close()

    def start_parents(self, names: Sequence[str] = ()) -> None:
        if self._parents:
            return
        with self.phase("importing"):
            for number in random.sample(range(len(self.sides)), len(self.sides)):
                self._parents[number] = Parent(self.sides[number], self._folder, names)
            for parent in self._parents.values():
                parent.wait_ready()

    def inventory(self, number: int) -> Inventory:
        side = self.sides[number]
        try:
            with self.phase("importing"), self._child(number, IMPORT_TIMEOUT) as child:
                reply = child.ask("describe")
        except Stopped as stopped:
            reply = {"python": "", "packages": {}, "benchmarks": [], "errors": {"": stopped.reason}}
        build = Build(
            label=side.label, commit=side.commit, python=reply["python"], packages=reply["packages"]
        )
        return Inventory(build, reply["benchmarks"], reply["errors"])

    @contextlib.contextmanager
    def trials(self, entries: Sequence[Entry], stopped: dict[Entry, Stopped]) -> Iterator["Trials"]:
        """A fresh process for each entry, set up. Those that stop are entered in `stopped`."""
        with self.phase("starting and ending processes"), contextlib.ExitStack() as stack:
            trials = Trials({}, stopped)
            self.start_parents()
            if any(entry.case.values[:1] in self._compiling for entry in entries):
                self._load_compiler()
            for entry in entries:
                try:
                    trials.children[entry] = self._start(entry, stack)
                except Stopped as stop:
                    stopped[entry] = stop
            with self.phase("setup, checks and compiling"):
                replies = trials.gather()
            compiling = [entry for entry, reply in replies.items() if reply["compiles"]]
            telling = self._preload and not self._parents[0].has_compiler
            if telling and len({entry.side for entry in compiling}) == len(self.sides):
                self._compiling.update(entry.case.values[:1] for entry in compiling)
            yield trials
        for entry in trials.children:
            self._checked.add((entry.side, entry.case.owner, entry.case.values))
        for entry in entries:
            if entry not in trials.children:
                self._checked.discard((entry.side, entry.case.owner, entry.case.values))

    def _load_compiler(self) -> None:
        with self.phase("importing"):
            for parent in self._parents.values():
                parent.begin_loading_compiler()
            for parent in self._parents.values():
                parent.wait_ready()

    def _start(self, entry: Entry, stack: contextlib.ExitStack) -> Child:
        case = entry.case
        folder = self._cache(entry) or stack.enter_context(
            tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True)
        )
        child = stack.enter_context(self._child(entry.side, self._timeout(entry)))
        child.send(
            "setup",
            name=case.name,
            values=case.values,
            folder=str(folder),
            # A heap that never shrinks would change what the memory benchmarks read.
            steady=self.steady and case.metric == "time",
            checked=(entry.side, case.owner, case.values) in self._checked,
        )
        return child

    def _timeout(self, entry: Entry) -> float:
        return float(entry.case.benchmark.get("timeout", self.sides[entry.side].default_timeout))

    def _cache(self, entry: Entry) -> Path | None:
        """The folder where the side's `setup_cache` has run, once."""
        benchmark = entry.case.benchmark
        if "setup_cache_key" not in benchmark:
            return None
        key = entry.side, benchmark["setup_cache_key"]
        if key not in self._caches:
            folder = self._caches[key] = Path(tempfile.mkdtemp(dir=self._folder))
            timeout = benchmark.get("setup_cache_timeout", self._timeout(entry))
            try:
                with self._child(entry.side, timeout) as child:
                    child.ask("setup_cache", name=entry.case.name, folder=str(folder))
            except Stopped as stop:
                self._caches[key] = Stopped(stop.status, f"setup_cache: {stop.reason}")
        found = self._caches[key]
        if isinstance(found, Stopped):
            raise found
        return found

    @contextlib.contextmanager
    def _child(self, side: int, timeout: float) -> Iterator[Child]:
        self.start_parents()
        child = Child(self._parents[side], timeout)
        try:
            yield child
        except Stopped:
            child.close()
            child.collect()
            raise
        finally:
            child.close()
        child.collect()


@dataclasses.dataclass
class Trials:
    """Live processes. One that fails or skips leaves the group, and the others go on."""

    children: dict[Entry, Child]
    stopped: dict[Entry, Stopped]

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
        self.children.pop(entry).close()

    def _receive(self, entry: Entry) -> Reply | None:
        child = self.children[entry]
        try:
            return child.receive(child.timeout)
        except Stopped as stop:
            self.stop(entry, stop)
            return None
