"""Builds a run's commits one at a time, and finds the cases that the run is to measure."""

import collections
import contextlib
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchpace import cases
from torchpace.cases import Benchmark, Case
from torchpace.checkout import sides
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, BuildError
from torchpace.history import carrying, forecasts
from torchpace.history.recording import StoreView
from torchpace.measure.inventory import Inventory
from torchpace.measure.launcher import Launcher


class OpenSuite(NamedTuple):
    launcher: Launcher
    inventory: Inventory


class Visitor(contextlib.ExitStack):
    """Closing it ends the processes of the commit in hand."""

    def __init__(self, workspace: Workspace, view: StoreView) -> None:
        super().__init__()
        self._workspace, self._view = workspace, view
        self.phases: dict[str, float] = collections.defaultdict(float)
        # After `discover`: the modules that did not import or, if all did, the suite's digest.
        self.import_errors: list[str] = []
        self.discovery: str | None = None
        self._built: dict[Target, Side] = {}
        self._opened: dict[Target, list[OpenSuite]] = {}

    def side(self, target: Target) -> Side:
        if target not in self._built:
            self.close()
            self._built.clear()
            self._workspace.step(f"building {target.label}", 0, 1, "")
            start = time.perf_counter()
            try:
                (side,) = sides.build(self._workspace, self._view.environment, target)
            finally:
                self.phases["building"] += time.perf_counter() - start
            self._built[target] = side
        return self._built[target]

    def _open(self, target: Target) -> list[OpenSuite]:
        """The target's suites, imported. They stay so until the next build."""
        if target not in self._opened:
            side, opened = self.side(target), []
            self.callback(self._opened.clear)
            for suite in side.suites:
                launcher = self.enter_context(Launcher([side.running(suite)]))
                self.callback(self._account, launcher)
                inventory = launcher.inventory(0)
                if side.simulates_gpu:
                    inventory = forecasts.instead_of_times(inventory)
                opened.append(OpenSuite(launcher, inventory))
            self._opened[target] = opened
        return self._opened[target]

    def suite_of(self, case: Case, target: Target) -> OpenSuite:
        """The one that has the case, or else one that may lack it by an error."""

        def claim(suite: OpenSuite) -> tuple[bool, bool]:
            return suite.inventory.has(case.name), bool(suite.inventory.import_error(case))

        return max(self._open(target), key=claim)

    def _account(self, launcher: Launcher) -> None:
        for activity, seconds in launcher.phases.items():
            self.phases[activity] += seconds
        for note in launcher.notes:
            self._workspace.note(note)

    def discover(self, targets: Sequence[Target], reuse: bool) -> list[Case]:
        """The cases at the newest commit at which the suite imports; failing that, those stored.

        With `reuse`, a suite is not imported again on code that it has been imported on.
        """
        store, size = self._view.store, self._workspace.settings.size
        known = store.benchmarks().get(size, {}).values()
        failure = BrokenError(f"{self._workspace.suites[0].folder} has no benchmarks")
        for target in reversed(targets):
            try:
                if reuse and any(self._view.mentioning(self._digest(target))):
                    return cases.expand(known)
                inventories = [suite.inventory for suite in self._open(target)]
            except BuildError as error:
                failure = error
                continue
            errors = [
                f"{module or 'the suite'} does not import: {why}"
                for inventory in inventories
                for module, why in inventory.errors.items()
            ]
            if present := [b for inventory in inventories for b in inventory.benchmarks]:
                self.import_errors = errors
                # A module that fails to import for a while must not take its history off the site.
                benchmarks = [*_hidden_by_errors(known, inventories), *present]
                store.save_benchmarks(size, benchmarks)
                self.discovery = None if errors else self._digest(target)
                return cases.expand(benchmarks)
            if not errors:
                raise failure
            failure = BrokenError("; ".join(errors))
        if not known:
            raise failure
        return cases.expand(known)

    def _digest(self, target: Target) -> str:
        """A record that has this shows that importing the suite would give the stored cases."""
        known = self._view.store.benchmarks().get(self._workspace.settings.size, {})
        return carrying.discovery(self.side(target), self._workspace, known)


def _hidden_by_errors(
    known: Iterable[Benchmark], inventories: Sequence[Inventory]
) -> list[Benchmark]:
    return [
        benchmark
        for benchmark in known
        if not any(inventory.has(benchmark["name"]) for inventory in inventories)
        if any(i.import_error(Case(benchmark["name"], (), benchmark)) for i in inventories)
    ]
