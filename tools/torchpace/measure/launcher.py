"""Starts the workers of one command's sides."""

import collections
import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import psutil

from torchpace import cases
from torchpace.cases import Policy
from torchpace.checkout.sides import Side
from torchpace.measure import protections
from torchpace.measure.forkers import Forkers
from torchpace.measure.inventory import Inventory
from torchpace.measure.process import IMPORT_TIMEOUT, Child, Stopped
from torchpace.measure.sandbox import Sandbox
from torchpace.measure.traces import Trace, trace_in
from torchpace.measure.watching import Watcher
from torchpace.measure.workers import SideCase, Workers
from torchpace.records import Build
from torchpace.worker import protocol
from torchpace.worker.protocol import Tracing

_MOST_NAMED = 200


class Launcher(contextlib.AbstractContextManager["Launcher"]):
    """With `trace`, the suite's first import notes the functions that it runs."""

    def __init__(self, sides: Sequence[Side], steady: bool = False, trace: bool = False) -> None:
        self.sides, self.steady, self.traces = sides, steady, trace
        self.notes = protections.caveats()
        # Why no two sides can have imported the suite at once, if they cannot.
        self.clash: str | None = None
        # Wall seconds by activity.
        self.phases: dict[str, float] = collections.defaultdict(float)
        # The families of which a lone worker has had to load Inductor.
        self.loaded_inductor: set[tuple[object, ...]] = set()
        # The counts of lone workers, for the values that are read off them.
        self.counted: dict[SideCase, dict[str, int]] = {}
        # By side, the edited functions to clock. By a case's key, a time limit of its own.
        self.watchlists: dict[int, protocol.Watchlist] = {}
        self.timeouts: dict[str, float] = {}
        self._held = contextlib.ExitStack()
        with self.phase("copying the sides"):
            self._sandbox = sandbox = self._held.enter_context(Sandbox(sides))
        self.notes += sandbox.notes
        self.watchers = {
            number: self._held.enter_context(Watcher(side, sandbox, number))
            for number, side in enumerate(sides if trace else ())
        }
        self._forkers = Forkers(sides, sandbox, trace)
        self._inventories: dict[int, Inventory] = {}
        # The cases whose forkers have torch's compiler.
        self._compiling: set[tuple[int, str]] = set()
        # The sides on which a survey has had to load it.
        self._preloaded: set[int] = set()
        self._caches: dict[tuple[object, ...], tuple[Path, Trace] | Stopped] = {}
        self._checked: set[tuple[object, ...]] = set()
        self._skipping: dict[tuple[object, ...], Stopped] = {}

    def __exit__(self, *_: object) -> None:
        self._forkers.close()
        self._held.close()

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start, within = time.perf_counter(), sum(self.phases.values())
        try:
            yield
        finally:
            nested = sum(self.phases.values()) - within
            self.phases[name] += time.perf_counter() - start - nested

    @property
    def folder(self) -> Path:
        """A temporary one, in which workers may write."""
        return self._sandbox.folder

    @property
    def start_up(self) -> float:
        """The seconds that a round's forkers take to start."""
        return self._forkers.seconds

    @property
    def spawns(self) -> bool:
        """Whether each process imports the suite for itself."""
        return self._forkers.spawn

    def _spawn_from_now(self) -> None:
        self._forkers.spawn = True
        self._forkers.renew()

    def keep_apart(self, clash: str) -> None:
        """From now on no forker imports the suite, so one side's import need not meet another's."""
        self.clash = clash
        self._spawn_from_now()
        self._inventories.clear()

    def narrow(self, modules: Iterable[str]) -> None:
        """From now on, only these modules are the suite."""
        if (wanted := sorted(set(modules))) != self._forkers.modules:
            self._forkers.modules = wanted
            if self._inventories:
                self._forkers.renew()
                self._inventories.clear()

    def clock_imports(self) -> None:
        """From now on, the clocks of `watchlists` run as the suite is imported too."""
        self._forkers.watchlists = self.watchlists

    def inventory_alone(self, number: int) -> Inventory:
        self._forkers.renew()
        with self.phase("importing"), Launcher([self.sides[number]]) as alone:
            alone.narrow(self._forkers.modules)
            return alone.inventory(0)

    def inventory(self, number: int) -> Inventory:
        if number not in self._inventories:
            self._inventories[number] = self._describe(number)
        return self._inventories[number]

    def _describe(self, number: int) -> Inventory:
        side = self.sides[number]
        try:
            with self.phase("importing"), self.child(number, IMPORT_TIMEOUT) as child:
                reply = child.ask(protocol.Describe(self.traces))
            self._spawn_if_threaded(number)
        except Stopped as stopped:
            reply = {"python": "", "benchmarks": [], "errors": {"": stopped.reason}, "notes": []}
        self.notes += [note for note in reply["notes"] if note not in self.notes]
        opened = self.watchers[number].take() if self.watchers else Trace()
        return Inventory(
            build=Build(
                label=side.label, commit=side.commit, python=reply["python"], packages=side.packages
            ),
            benchmarks=reply["benchmarks"],
            errors=reply["errors"],
            policy=_policy(side),
            trace=trace_in(reply) | opened,
            dependencies=reply.get("dependencies", []),
            variables=reply.get("variables", {}),
            settings=reply.get("settings", {}),
        )

    def _spawn_if_threaded(self, number: int) -> None:
        """OpenBLAS ends its pool at a fork, and the forker has just forked. OpenMP's would hang."""
        forker = self._forkers.current()[number].wait_ready()
        threads = psutil.Process(forker["pid"]).num_threads() if forker else 1
        if threads > 1 and self.sides[number].launch != "forkserver":
            self.notes.append(
                "Importing the suite starts threads, so each process imports it anew. If it is"
                ' safe to fork, "launch_method": "forkserver" is much quicker.'
            )
            self._spawn_from_now()

    def share_imports(self) -> None:
        """Import once what every side imports of other packages.

        That adds to the resident memory of later processes, so it is only for ratios.
        """
        first, *others = (self.inventory(number) for number in range(len(self.sides)))
        if all(map(first.sets_like, others)):
            common = _common([inventory.dependencies for inventory in (first, *others)])
            self._forkers.share(common, first.variables)

    def new_round(self, side_cases: Sequence[SideCase]) -> None:
        names = sorted({side_case.case.id["name"] for side_case in side_cases})
        # Resident memory includes whatever is imported, so for that the whole suite always is.
        whole = len(names) > _MOST_NAMED or any(e.case.metric == "peakmem" for e in side_cases)
        with self.phase("importing"):
            self._forkers.renew([] if whole else names)

    @contextlib.contextmanager
    def workers(
        self,
        side_cases: Sequence[SideCase],
        stopped: dict[SideCase, Stopped],
        tracing: Tracing = "off",
        tripwire: bool = False,
        clocked: bool = True,
    ) -> Iterator[Workers]:
        """A fresh worker for each case, set up. Those that stop are entered in `stopped`.

        With `tripwire` they stop when they are about to import torch's compiler.
        """
        self._forkers.include(side_case.case.id["name"] for side_case in side_cases)
        compiler = not self._compiling.isdisjoint(map(_of_test, side_cases))
        with self.phase("starting and ending processes"), contextlib.ExitStack() as stack:
            workers = Workers({}, stopped, watchers=self.watchers if tracing == "calls" else {})
            if tracing == "calls":
                # What the forkers' imports open is no case's doing.
                with self.phase("importing"):
                    self._forkers.current(compiler)
                workers.watch_anew()
            folders = {}
            for side_case in side_cases:
                with workers.noting(side_case):
                    if skip := self._skipping.get(side_case.family):
                        raise skip
                    folders[side_case], workers.traces[side_case] = self._working_folder(
                        side_case, stack, tracing
                    )
            wanted = [(side_case.side, self.timeout(side_case)) for side_case in folders]
            children = stack.enter_context(self._children(wanted, compiler))
            for (side_case, folder), child in zip(folders.items(), children, strict=True):
                with workers.noting(side_case):
                    child.attach()
                    workers.children[side_case] = child
                    child.send(self._set_up(side_case, folder, tracing, tripwire, clocked))
            with self.phase("setup, checks and compiling"):
                workers.readiness = workers.gather(protocol.SetUp)
            yield workers
        self._learn(side_cases, stopped)

    def lend_compiler(self, side_cases: Sequence[SideCase]) -> None:
        """From now on, fork these from forkers that have imported torch's compiler."""
        self._compiling.update(map(_of_test, side_cases))
        with self.phase("importing"):
            self._forkers.load_compiler()

    def preload_compiler(self, side: int) -> None:
        """Have this round's forker import torch's compiler, so that its later children need not."""
        if not self.spawns:
            self._forkers.current()[side].request(protocol.LOAD_COMPILER)
            self._preloaded.add(side)

    def end_survey(self, side_cases: Sequence[SideCase]) -> None:
        """Before these are measured. A compiler that only one side loads is the change's."""
        if len(self._preloaded) == len(self.sides):
            self.lend_compiler(side_cases)
        # The first forkers have imported the dependencies too, which later ones inherit.
        if len(self._preloaded) == 1 or self._forkers.watchlists:
            self._forkers.renew()

    def _learn(self, side_cases: Sequence[SideCase], stopped: dict[SideCase, Stopped]) -> None:
        for side_case in side_cases:
            stop = stopped.get(side_case)
            if stop is None:
                self._checked.add(side_case.family)
            elif not stop.wants_compiler:
                self._checked.discard(side_case.family)
            if stop and stop.whole_class and all(other in stopped for other in side_cases):
                self._skipping[side_case.family] = stop

    def _set_up(
        self, side_case: SideCase, folder: Path, tracing: Tracing, tripwire: bool, clocked: bool
    ) -> protocol.SetUp:
        case = side_case.case
        return protocol.SetUp(
            case=case.id,
            folder=str(folder),
            tracing=tracing,
            watchlist=self.watchlists.get(side_case.side) if clocked else None,
            # A heap that never shrinks would change what the memory benchmarks read. And a run in
            # a fresh process is over before the allocator has drifted.
            steady=self.steady and case.metric == "time" and case.policy.repeatable,
            checked=side_case.family in self._checked,
            tripwire=tripwire,
        )

    def timeout(self, side_case: SideCase) -> float:
        case = side_case.case
        usual = self.sides[side_case.side].timeout or case.policy.timeout
        return self.timeouts.get(case.key) or float(case.benchmark.get("timeout", usual))

    def _working_folder(
        self, side_case: SideCase, stack: contextlib.ExitStack, tracing: Tracing
    ) -> tuple[Path, Trace]:
        """An empty folder, or the one where the side's `setup_cache` has run."""
        benchmark = side_case.case.benchmark
        if "setup_cache_key" not in benchmark:
            empty = tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True)
            return Path(stack.enter_context(empty)), Trace()
        cache = benchmark["setup_cache_key"], benchmark.get("setup_cache_owner")
        if (side_case.side, cache) not in self._caches:
            self._caches[side_case.side, cache] = self._fill_cache(side_case, tracing)
        filled = self._caches[side_case.side, cache]
        if isinstance(filled, Stopped):
            raise filled
        # Another side's files at the same paths have now been replaced, so its cache is spoilt.
        for key, other in list(self._caches.items()):
            if (
                key[0] != side_case.side
                and isinstance(other, tuple)
                and other[1].wrote & filled[1].wrote
            ):
                del self._caches[key]
        return filled

    def _fill_cache(self, side_case: SideCase, tracing: Tracing) -> tuple[Path, Trace] | Stopped:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        timeout = side_case.case.benchmark.get("setup_cache_timeout", self.timeout(side_case))
        try:
            with self.child(side_case.side, timeout) as child:
                own: Tracing = "files" if tracing == "off" else tracing
                reply = child.ask(protocol.SetUpCache(side_case.case.name, str(folder), own))
        except Stopped as stop:
            return Stopped(stop.status, f"setup_cache: {stop.reason}")
        opened = (
            self.watchers[side_case.side].take()
            if self.watchers and tracing == "calls"
            else Trace()
        )
        return folder, trace_in(reply) | opened

    @contextlib.contextmanager
    def child(self, side: int, timeout: float) -> Iterator[Child]:
        with self._children([(side, timeout)], compiler=False) as (child,):
            child.attach()
            yield child

    @contextlib.contextmanager
    def _children(
        self, wanted: Sequence[tuple[int, float]], compiler: bool
    ) -> Iterator[list[Child]]:
        """Children for these sides and timeouts, which start together and end together."""
        with self.phase("importing"):
            forkers = self._forkers.current(compiler) if wanted else {}
        children = [Child(forkers[side], timeout) for side, timeout in wanted]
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


def _policy(side: Side) -> Policy:
    """A simulation is seeded and has one thread, so to repeat a whole run would show nothing."""
    policy = side.suite.policy
    return dataclasses.replace(policy, count_repeats=1) if side.simulates_gpu else policy


def _of_test(side_case: SideCase) -> tuple[int, str]:
    """The same for a grown call as for its test, through which it is reached."""
    own = side_case.case.id
    return side_case.side, cases.key(own["name"], own["values"])


def _common(lists: Sequence[Sequence[str]]) -> list[str]:
    """What is in them all, in the first's order."""
    everywhere = set(lists[0]).intersection(*lists[1:])
    return [name for name in lists[0] if name in everywhere]
