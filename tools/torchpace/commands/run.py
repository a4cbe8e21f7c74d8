"""`torchpace run`: benchmark commits or releases, and store the results."""

import collections
import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from torchpace import cases, units
from torchpace.asvlib import results
from torchpace.cases import Case, Selection, Shard
from torchpace.checkout import ranges, sides
from torchpace.checkout.ranges import Revision
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, BuildError, UsageError
from torchpace.history import carrying, listing
from torchpace.history.recording import Recording, StoreView
from torchpace.history.store import Store
from torchpace.measure import single
from torchpace.measure.hardware import machine_name
from torchpace.measure.inventory import Inventory
from torchpace.measure.launcher import Launcher
from torchpace.measure.single import Outcome
from torchpace.paired.anchoring import Anchoring
from torchpace.records import RunSummary


@dataclasses.dataclass(frozen=True)
class Request:
    spec: str | None = None
    releases: str | None = None
    selection: Selection = dataclasses.field(default_factory=Selection)
    steps: int | None = None
    last: int | None = None
    shard: Shard | None = None
    machine: str | None = None
    anchor: str | None = None
    budget: float | None = None
    force: bool = False
    quick: bool = False
    dry_run: bool = False


def run(workspace: Workspace, request: Request) -> RunSummary:
    start = time.perf_counter()
    machine = machine_name(request.machine)
    unstored = request.quick or request.dry_run
    if unstored and request.anchor:
        raise UsageError("--anchor stores its ratios, so it cannot go with --quick or --dry-run")
    if request.releases:
        request = dataclasses.replace(request, releases=canonicalize_name(request.releases))
    folder = workspace.release_results if request.releases else workspace.results
    summary = RunSummary(results=[], folder=None if unstored else str(folder))
    with (
        tempfile.TemporaryDirectory(prefix="torchpace-") as scratch,
        sides.reserve(workspace) as matrix,
    ):
        store = Store(Path(scratch) if unstored else folder, workspace.note, repair=True)
        store.settle()
        for environment in matrix:
            part = machine, environment, request.selection.words, request.shard
            view, past = StoreView(store, *part), StoreView(Store(folder, workspace.note), *part)
            if revisions := _revisions(workspace, request, past):
                with _Runner(workspace, request, view) as runner:
                    runner.measure(revisions)
                runner.add_to(summary, revisions[-1])
    summary.seconds = time.perf_counter() - start
    return summary


def _revisions(workspace: Workspace, request: Request, view: StoreView) -> list[Revision]:
    if request.releases:
        found = ranges.of_releases(workspace, request.releases, request.spec)
    else:
        found = ranges.of_commits(workspace, request.spec, view)
    if request.spec == "NEW" and (again := view.unbuilt()):
        wanted = again | {revision.commit.hash for revision in found}
        found = [r for r in ranges.of_commits(workspace, "ALL", view) if r.commit.hash in wanted]
    found = found[-request.last :] if request.last else found
    return results.evenly(found, request.steps) if request.steps else found


def _is_about(case: Case, package: str) -> bool:
    return canonicalize_name(case.benchmark.get("releases_of", "")) == package


class _Runner(contextlib.ExitStack):
    """One environment's part of a run. Closing it ends the processes of the commit in hand."""

    def __init__(self, workspace: Workspace, request: Request, view: StoreView) -> None:
        super().__init__()
        self.workspace, self.request, self.view = workspace, request, view
        self.step = workspace.step
        self.chosen: list[Case] = []
        self.problems: list[str] = []
        self.carried: list[str] = []
        self.phases: dict[str, float] = collections.defaultdict(float)
        self.measured = False
        # A lone ref asks for that very commit to be measured.
        self._carries = bool(
            request.spec
            and not (request.force or request.releases or workspace.repository.find(request.spec))
        )
        self._discovery: str | None = None
        self._built: dict[Target, Side] = {}
        self._opened: dict[Target, tuple[Launcher, Inventory]] = {}

    def measure(self, revisions: list[Revision]) -> None:
        request = self.request
        found = self._discover([revision.target for revision in revisions])
        chosen = request.selection.take(found)
        if request.releases and not request.selection.words:
            chosen = [case for case in chosen if _is_about(case, request.releases)] or chosen
        self.chosen = request.shard.take(chosen) if request.shard else chosen
        # A skip is cheap to try again, but not worth building an old commit for.
        done = () if request.force else ("ok", "skipped") if revisions[1:] else ("ok",)
        anchoring = Anchoring(self.workspace, self.view, request.budget)
        for revision in anchoring.plan(request.anchor, revisions):
            recording, built = Recording(self.view, revision), True
            if revision.target.pin:
                recording.run.tree = self.workspace.tree(revision.target.commit)
            if self._discovery:
                recording.discovered(self._discovery)
            try:
                self._fill(revision, recording, anchoring, done)
            except BrokenError as error:
                built = not isinstance(error, BuildError)
                self.problems.append(str(error))
                for case in self._having(recording, lambda status: status is None):
                    recording.add(case, Outcome("failed", error.summary))
            except KeyboardInterrupt:
                self.view.store.settle()
                raise
            # An anchor from outside the range must not hide the commits before it from NEW.
            if revision in revisions:
                recording.finish(built)
            recording.save()

    def _fill(
        self, revision: Revision, recording: Recording, anchoring: Anchoring, done: Sequence[str]
    ) -> None:
        """Give one commit the values and ratios that it lacks."""
        pending = self._having(recording, lambda status: status not in done)
        if self._carries and (pending or self._unanchored(recording, anchoring)):
            carried = self._carry(revision, recording, anchoring, pending)
            pending = [case for case in pending if case not in carried]
        if pending:
            self._run_cases(revision.target, pending, recording)
        self.measured |= bool(self._having(recording, lambda status: status == "ok"))
        if unanchored := self._unanchored(recording, anchoring):
            self.close()
            recording.anchor(*anchoring.measure(revision, unanchored))

    def _unanchored(self, recording: Recording, anchoring: Anchoring) -> list[Case]:
        usable = self._having(recording, lambda status: status == "ok")
        return anchoring.pending(recording.stored(), usable, self.request.force)

    def _carry(
        self, revision: Revision, recording: Recording, anchoring: Anchoring, pending: list[Case]
    ) -> Collection[Case]:
        """Take what commits with the same code have. Gives the cases that got a value."""
        commit = revision.commit.hash
        twins = carrying.Twins(self.view, commit, self._side(revision.target).fingerprint)
        sources = twins.carry_values(pending, recording)
        self.carried += (
            f"{revision.target.label}: {units.count(count, 'case')} carried over from"
            f" {source[:8]}, which installs the same code"
            for source, count in collections.Counter(sources.values()).items()
        )
        stored = recording.stored()
        timed = [
            case for case in self.chosen if case.metric == "time" and stored.carried_from(case)
        ]
        found = twins.ratios(timed)
        if anchor_commit := anchoring.anchor_of(commit):
            found[anchor_commit].update(twins.as_anchor(anchor_commit, timed))
        for anchor, ratios in found.items():
            if ratios:
                recording.anchor(anchor, ratios)
        return sources

    def _having(self, recording: Recording, wanted: Callable[[str | None], bool]) -> list[Case]:
        stored = recording.stored()
        return [case for case in self.chosen if wanted(stored.status(case))]

    def _build(self, target: Target) -> Side:
        self.close()
        self._built.clear()
        self.step(f"building {target.label}", 0, 1, "")
        start = time.perf_counter()
        try:
            (self._built[target],) = sides.build(self.workspace, self.view.environment, target)
        finally:
            self.phases["building"] += time.perf_counter() - start
        return self._built[target]

    def _side(self, target: Target) -> Side:
        return self._built.get(target) or self._build(target)

    def _open(self, target: Target) -> tuple[Launcher, Inventory]:
        """The target with its suite imported. It stays so until the next build."""
        if target not in self._opened:
            launcher = self.enter_context(Launcher([self._side(target)]))
            self.callback(self._account, launcher)
            self.callback(self._opened.clear)
            self._opened[target] = launcher, launcher.inventory(0)
        return self._opened[target]

    def _account(self, launcher: Launcher) -> None:
        for activity, seconds in launcher.phases.items():
            self.phases[activity] += seconds
        for note in launcher.notes:
            self.workspace.note(note)

    def _discover(self, targets: Sequence[Target]) -> list[Case]:
        """The cases at the newest commit at which the suite imports; failing that, those stored."""
        store, size = self.view.store, self.workspace.settings.size
        known = store.benchmarks().get(size, {}).values()
        failure = BrokenError(f"{self.workspace.suite} has no benchmarks")
        for target in reversed(targets):
            try:
                if self._carries and any(self.view.mentioning(self._digest(target))):
                    return cases.expand(known)
                _, inventory = self._open(target)
            except BuildError as error:
                failure = error
                continue
            errors = [
                f"{m or 'the suite'} does not import: {why}" for m, why in inventory.errors.items()
            ]
            if inventory.benchmarks:
                self.problems += errors
                # A module that fails to import for a while must not take its history off the site.
                hidden = [b for b in known if inventory.import_error(Case(b["name"], (), b))]
                store.save_benchmarks(size, [*hidden, *inventory.benchmarks])
                self._discovery = None if errors else self._digest(target)
                return cases.expand([*hidden, *inventory.benchmarks])
            if not errors:
                raise failure
            failure = BrokenError("; ".join(errors))
        if not known:
            raise failure
        return cases.expand(known)

    def _digest(self, target: Target) -> str:
        """A record that has this shows that importing the suite would give the stored cases."""
        known = self.view.store.benchmarks().get(self.workspace.settings.size, {})
        return carrying.discovery(self._side(target).fingerprint, self.workspace.suite, known)

    def _run_cases(self, target: Target, pending: Sequence[Case], recording: Recording) -> None:
        launcher, inventory = self._open(target)
        recording.run.packages = {n: v for n, v in inventory.build.packages.items() if "torch" in n}
        recording.run.fingerprint = self._side(target).fingerprint
        # Timed cases go first: they leave the compilers' caches warm for the memory cases.
        for done, case in enumerate(sorted(pending, key=lambda case: case.metric != "time")):
            self.step(target.label, done, len(pending), case.label)
            if error := inventory.import_error(case):
                outcome = Outcome("failed", error)
            elif (own := inventory.counterpart(case)) is None:
                outcome = Outcome("skipped", "this version has no such case")
            else:
                outcome = single.run(launcher, own, self.request.quick)
            with launcher.phase("saving"):
                recording.add(case, outcome)
            if outcome.status == "failed":
                self.problems.append(f"{target.label}: {case.label} failed: {outcome.reason}")

    def add_to(self, summary: RunSummary, newest: Revision) -> None:
        summary.results.append(listing.report(Recording(self.view, newest).stored(), self.chosen))
        summary.carried += self.carried
        summary.problems += self.problems
        if not self.measured and not self.problems and not self.request.shard:
            summary.problems.append("nothing was measured: every case skipped")
        for activity, seconds in self.phases.items():
            summary.phases[activity] = summary.phases.get(activity, 0) + seconds
