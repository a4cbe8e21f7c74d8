"""What each case of a surveyed suite runs on one side: from the cache, or else by running it."""

import contextlib
import dataclasses
import functools
import math
import re
import time
from collections.abc import Callable, Collection, Sequence

from torchpace import cases
from torchpace.basics import units
from torchpace.basics.progress import Outlook
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError
from torchpace.impact.cache import CaseRecord, RecordCache
from torchpace.impact.diff import Sources
from torchpace.impact.footprint import Footprint
from torchpace.measure import survey
from torchpace.measure.launcher import Launcher
from torchpace.measure.traces import Trace
from torchpace.measure.workers import SideCase
from torchpace.worker.protocol import SUITE

Choose = Callable[[Sequence[Case]], list[Case]]


class Coverage:
    """Modules that hold one of the `words` are run first, in case time runs out."""

    def __init__(
        self, workspace: Workspace, side: Side, sources: Sources, words: Collection[str] = ()
    ) -> None:
        self._workspace, self._side, self._sources, self._words = workspace, side, sources, words
        self._cache = RecordCache(side)
        self.record = self._cache.load()
        # The cases, and the modules that do not import, of which only the cache has told.
        self._recalled = {*self.record.cases, *self.record.errors}
        self.notes: list[str] = []
        self.seconds = 0.0
        self.words_in = functools.cache(self._words_in)

    @property
    def cases(self) -> list[Case]:
        return cases.expand(self.record.benchmarks or (), self._side.suite.policy)

    def of(self, case: Case) -> CaseRecord:
        """Empty for one that there was no time to run."""
        return self.record.cases.get(case.key) or CaseRecord()

    def complete(self, choose: Choose, seconds: float = math.inf) -> None:
        """Run the chosen cases that the record lacks, for so long at most."""
        if self.record.benchmarks is None:
            self._survey(None, choose, seconds)
        elif missing := [c for c in choose(self.cases) if c.key not in self.record.cases]:
            self._survey({case.module for case in missing}, choose, seconds)

    def try_again(self, choose: Choose, in_module: Callable[[str], bool], seconds: float) -> None:
        """What skipped or failed when the cache was filled may run today."""
        records = self.record.cases
        doubtful = [
            case
            for case in choose(self.cases)
            if case.key in self._recalled and records[case.key].status != "passed"
            if in_module(case.module)
        ]
        broken = filter(in_module, self._recalled.intersection(self.record.errors))
        if modules := {*broken, *(case.module for case in doubtful)}:
            for case in doubtful:
                del records[case.key]
            self._recalled -= {*modules, *(case.key for case in doubtful)}
            self._survey(modules, choose, seconds)

    def _survey(self, modules: Collection[str] | None, choose: Choose, seconds: float) -> None:
        """Of these modules, or else of the whole suite."""
        start = time.monotonic()
        self._workspace.step("collecting the tests", 0, 1, "")
        with contextlib.ExitStack() as stack:
            stack.callback(self._charge, start)
            launcher = stack.enter_context(Launcher([self._side], trace=True))
            launcher.narrow(modules or ())
            self._list(launcher, modules)
            self.notes = launcher.notes
            stack.callback(self._cache.save, self.record)
            missing = [case for case in choose(self.cases) if case.key not in self.record.cases]
            missing = [case for case in missing if modules is None or case.module in modules]
            if missing and modules is None:
                self._workspace.note(
                    f"{units.count(len(missing), 'test')} must be run once on the base, to learn"
                    " what each runs. That takes about as long as pytest, and is kept. Later"
                    " comparisons run only the tests that reach a change"
                )
            missing.sort(key=lambda case: -len(self.words_in(case.module)))
            self._run(launcher, missing, start + seconds)

    def _charge(self, start: float) -> None:
        self.seconds += time.monotonic() - start

    def _list(self, launcher: Launcher, modules: Collection[str] | None) -> None:
        inventory, record = launcher.inventory(0), self.record
        imports = self._footprint(inventory.trace)
        if modules is None:
            if not inventory.benchmarks:
                causes = "; ".join(dict.fromkeys(inventory.errors.values()))[:1000]
                raise BrokenError(f"pytest collects no test in {self._side.suite.folder}: {causes}")
            record.imports, record.benchmarks = imports, inventory.benchmarks
            record.errors = inventory.errors
            return
        others = [test for test in record.benchmarks or () if test["module"] not in modules]
        record.benchmarks = [*others, *inventory.benchmarks]
        errors = {module: why for module, why in record.errors.items() if module not in modules}
        record.errors = errors | {module: why for module, why in inventory.errors.items() if module}
        record.imports = record.imports.joined(imports)

    def _run(self, launcher: Launcher, chosen: Sequence[Case], end: float) -> None:
        outlook, side_cases = Outlook(), [SideCase(0, case) for case in chosen]
        with contextlib.closing(survey.run(launcher, side_cases, launcher.timeout)) as outcomes:
            for done, outcome in enumerate(outcomes, 1):
                case = outcome.side_case.case
                self.record.cases[case.key] = CaseRecord(
                    footprint=self._footprint(outcome.trace),
                    status=outcome.status,
                    reason=outcome.reason,
                    seconds=round(outcome.seconds, 4),
                    compiles=outcome.compiled,
                    backward=outcome.backward,
                )
                left = outlook.now(done, len(chosen))
                self._workspace.step(
                    "running the base's tests", done, len(chosen), case.label, left
                )
                if time.monotonic() > end:
                    return

    def _footprint(self, trace: Trace) -> Footprint:
        """Only the project's part, since both sides run the same suite."""
        ran = frozenset(function for function in trace.ran if not function[0].startswith(SUITE))
        imported = frozenset(name for name in trace.imported if not name.startswith(SUITE))
        return self._sources.footprint(0, dataclasses.replace(trace, ran=ran, imported=imported))

    def _words_in(self, module: str) -> set[str]:
        """Those of the words that a module's name or its source has."""
        source = self._sources.read(0, f"{SUITE}{module.replace('.', '/')}.py") or b""
        text = f"{module} {source.decode('utf-8', 'replace')}"
        return set(re.findall(r"\w+", text)).intersection(self._words)

    def hand_on(self, head: Side, holds: Callable[[Case], bool], same_cases: bool) -> None:
        """Give the head's cache the entries that hold for it too, for when it is a base."""
        cache = RecordCache(head)
        own, records = cache.load(), self.record.cases
        if own.benchmarks is None:
            own.imports = self.record.imports
            if same_cases:
                own.benchmarks, own.errors = self.record.benchmarks, self.record.errors
        for case in (case for case in self.cases if case.key in records and holds(case)):
            own.cases.setdefault(case.key, records[case.key])
        cache.save(own)
