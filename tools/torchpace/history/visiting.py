"""Builds a run's commits one at a time, and finds the cases that the run is to measure."""

import collections
import contextlib
import time
from collections.abc import Sequence

from torchpace import cases
from torchpace.cases import Case
from torchpace.checkout import sides
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, BuildError
from torchpace.history import carrying
from torchpace.history.recording import StoreView
from torchpace.measure.inventory import Inventory
from torchpace.measure.launcher import Launcher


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
        self._opened: dict[Target, tuple[Launcher, Inventory]] = {}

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

    def open(self, target: Target) -> tuple[Launcher, Inventory]:
        """The target with its suite imported. It stays so until the next build."""
        if target not in self._opened:
            launcher = self.enter_context(Launcher([self.side(target)]))
            self.callback(self._account, launcher)
            self.callback(self._opened.clear)
            self._opened[target] = launcher, launcher.inventory(0)
        return self._opened[target]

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
        failure = BrokenError(f"{self._workspace.suite} has no benchmarks")
        for target in reversed(targets):
            try:
                if reuse and any(self._view.mentioning(self._digest(target))):
                    return cases.expand(known)
                _, inventory = self.open(target)
            except BuildError as error:
                failure = error
                continue
            errors = [
                f"{m or 'the suite'} does not import: {why}" for m, why in inventory.errors.items()
            ]
            if inventory.benchmarks:
                self.import_errors = errors
                # A module that fails to import for a while must not take its history off the site.
                hidden = [b for b in known if inventory.import_error(Case(b["name"], (), b))]
                store.save_benchmarks(size, [*hidden, *inventory.benchmarks])
                self.discovery = None if errors else self._digest(target)
                return cases.expand([*hidden, *inventory.benchmarks])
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
