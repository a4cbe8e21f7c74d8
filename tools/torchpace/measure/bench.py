"""A bench holds the sides of one command, and starts their processes."""

import collections
import contextlib
import dataclasses
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchpace import cases, template
from torchpace.cases import Benchmark, Case
from torchpace.checkout.sides import Side
from torchpace.measure.hardware import usable_cores
from torchpace.measure.parents import Parents
from torchpace.measure.process import IMPORT_TIMEOUT, Child, Reply, Stopped
from torchpace.measure.trials import Entry, Trials
from torchpace.records import Build

PROBES = str(template.root() / "benchmarks" / "_probes.py")
_MOST_NAMED = 200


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
        self._parents: Parents | None = None
        self._successors: Parents | None = None
        # Seconds that the first parents took to import the suite.
        self.start_up = 0.0
        self._caches: dict[tuple[int, str], Path | Stopped] = {}
        self._checked: set[tuple[int, str, tuple[str, ...]]] = set()

    def __exit__(self, *_: object) -> None:
        for parents in filter(None, (self._parents, self._successors)):
            parents.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start, within = time.perf_counter(), sum(self.phases.values())
        try:
            yield
        finally:
            nested = sum(self.phases.values()) - within
            self.phases[name] += time.perf_counter() - start - nested

    def prepare_successors(self, entries: Sequence[Entry]) -> None:
        """Start the parents of a next round of these entries. They import only in `meanwhile`."""
        self._successors = Parents(self.sides, self._folder, _names(entries))
        self._successors.allow(0)
        if self._compiles(entries):
            self._successors.load_compiler()

    def replace_parents(self) -> None:
        with self.phase("importing"):
            if self._parents:
                self._parents.close()
            self._parents, self._successors = self._successors, None
            self.ready_parents()

    @contextlib.contextmanager
    def meanwhile(self) -> Iterator[None]:
        """For work that needs one core. The next round's parents get the others."""
        if self._successors:
            self._successors.allow(usable_cores() - 1)
        yield
        if self._successors:
            self._successors.allow(0)

    def ready_parents(self) -> Parents:
        start = time.perf_counter()
        with self.phase("importing"):
            self._parents = self._parents or Parents(self.sides, self._folder, ())
            self._parents.wait()
        self.start_up = self.start_up or time.perf_counter() - start
        return self._parents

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
            if self._compiles(entries):
                for parents in filter(None, (self.ready_parents(), self._successors)):
                    parents.load_compiler()
            folders = {}
            for entry in entries:
                with trials.noting(entry):
                    folders[entry] = self._cache(entry) or self._scratch(stack)
            wanted = [(entry.side, self._timeout(entry)) for entry in folders]
            children = stack.enter_context(self._children(wanted))
            for (entry, folder), child in zip(folders.items(), children, strict=True):
                with trials.noting(entry):
                    child.attach()
                    trials.children[entry] = child
                    self._set_up(child, entry, folder)
            with self.phase("setup, checks and compiling"):
                self._learn(trials.gather())
            yield trials
        for entry in trials.children:
            self._checked.add((entry.side, entry.case.owner, entry.case.values))
        for entry in entries:
            if entry not in trials.children:
                self._checked.discard((entry.side, entry.case.owner, entry.case.values))

    def _compiles(self, entries: Sequence[Entry]) -> bool:
        return any(entry.case.values[:1] in self._compiling for entry in entries)

    def _learn(self, setups: dict[Entry, Reply]) -> None:
        """Note the variants whose setup had to import the compiler on every side."""
        compiling = [entry for entry, reply in setups.items() if reply["compiles"]]
        everywhere = len({entry.side for entry in compiling}) == len(self.sides)
        if self._preload and everywhere and not self.ready_parents().have_compiler:
            self._compiling.update(entry.case.values[:1] for entry in compiling)

    def _scratch(self, stack: contextlib.ExitStack) -> Path:
        folder = tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True)
        return Path(stack.enter_context(folder))

    def _set_up(self, child: Child, entry: Entry, folder: Path) -> None:
        case = entry.case
        child.send(
            "setup",
            name=case.name,
            values=case.values,
            folder=str(folder),
            # A heap that never shrinks would change what the memory benchmarks read.
            steady=self.steady and case.metric == "time",
            checked=(entry.side, case.owner, case.values) in self._checked,
        )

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
        with self._children([(side, timeout)]) as (child,):
            child.attach()
            yield child

    @contextlib.contextmanager
    def _children(self, wanted: Sequence[tuple[int, float]]) -> Iterator[list[Child]]:
        """Children for these sides and timeouts, which start together and end together."""
        parents = self.ready_parents()
        children = [Child(parents[side], timeout) for side, timeout in wanted]
        stop = None
        try:
            yield children
        except Stopped as stopped:
            stop = stopped
        finally:
            for child in children:
                child.close()
        for child in children:
            child.collect()
        if stop:
            raise stop


def _names(entries: Sequence[Entry]) -> list[str]:
    """The benchmarks to import for these entries; none stands for the whole suite."""
    names = sorted({entry.case.name for entry in entries})
    # Resident memory includes whatever is imported, so for that the whole suite always is.
    timed = all(entry.case.metric == "time" for entry in entries)
    return names if timed and len(names) <= _MOST_NAMED else []
