"""`torchpace run`: benchmark commits or releases, and store the results."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection, Sequence

from packaging.utils import canonicalize_name

from torchpace.asvlib import results
from torchpace.basics import scratch, units
from torchpace.cases import Case, Shard
from torchpace.checkout import ranges, sides
from torchpace.checkout.ranges import Revision
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, BuildError, UsageError
from torchpace.history import carrying
from torchpace.history.anchoring import Anchoring
from torchpace.history.recording import Recording, StoreView
from torchpace.history.visiting import Visitor
from torchpace.impact.coverage import Coverage
from torchpace.impact.diff import Sources
from torchpace.measure import single
from torchpace.measure.hardware import machine_name
from torchpace.measure.single import Outcome
from torchpace.options.requests import Run
from torchpace.records import RunSummary
from torchpace.store import listing
from torchpace.store.store import Store


def run(workspace: Workspace, request: Run) -> RunSummary:
    start, workspace = time.perf_counter(), workspace.for_history()
    machine = machine_name(request.machine)
    shard = Shard.parse(request.shard) if request.shard else None
    unstored = request.quick or request.dry_run
    if unstored and request.anchor:
        raise UsageError("--anchor stores its ratios, so it cannot go with --quick or --dry-run")
    if request.anchor and workspace.gpu:
        raise UsageError("a forecast is the same on any machine, so --gpu needs no --anchor")
    if request.releases:
        request = dataclasses.replace(request, releases=canonicalize_name(request.releases))
    folder = workspace.release_results if request.releases else workspace.results
    summary = RunSummary(results=[], folder=None if unstored else str(folder))
    with (
        scratch.folder() as passing,
        sides.reserve(workspace) as matrix,
    ):
        store = Store(passing if unstored else folder, workspace.note, repair=True)
        store.flush_journals()
        for environment in matrix:
            part = machine, environment, request.selection.words, shard
            view, past = StoreView(store, *part), StoreView(Store(folder, workspace.note), *part)
            if revisions := _revisions(workspace, request, past):
                with Visitor(workspace, view) as visitor:
                    runner = _Runner(workspace, request, view, visitor)
                    runner.measure(revisions)
                    if not (unstored or request.releases):
                        runner.record_work(revisions[-1])
                runner.add_to(summary, revisions[-1])
    summary.seconds = time.perf_counter() - start
    return summary


def _revisions(workspace: Workspace, request: Run, view: StoreView) -> list[Revision]:
    if request.releases:
        chosen = ranges.of_releases(workspace, request.releases, request.commits)
    else:
        chosen = ranges.of_commits(workspace, request.commits, view)
    if request.commits == "NEW" and (again := view.unbuilt()):
        wanted = again | {revision.commit.hash for revision in chosen}
        chosen = [r for r in ranges.of_commits(workspace, "ALL", view) if r.commit.hash in wanted]
    chosen = chosen[-request.last :] if request.last else chosen
    return results.evenly(chosen, request.steps) if request.steps else chosen


def _is_about(case: Case, package: str) -> bool:
    return canonicalize_name(case.benchmark.get("releases_of", "")) == package


class _Runner:
    """One environment's part of a run."""

    def __init__(
        self, workspace: Workspace, request: Run, view: StoreView, visitor: Visitor
    ) -> None:
        self.workspace, self.request, self.view, self.visitor = workspace, request, view, visitor
        self.chosen: list[Case] = []
        self.problems: list[str] = []
        self.carried: list[str] = []
        self.measured = False
        self._suite = carrying.suite_digest(workspace)
        # A lone ref asks for that very commit to be measured.
        self._carries = bool(
            request.commits
            and not (
                request.force or request.releases or workspace.repository.find(request.commits)
            )
        )

    def measure(self, revisions: list[Revision]) -> None:
        request = self.request
        known = self.visitor.discover([revision.target for revision in revisions], self._carries)
        self.problems += self.visitor.import_errors
        chosen = request.selection.take(known)
        if request.releases and not request.selection.words:
            chosen = [case for case in chosen if _is_about(case, request.releases)] or chosen
        self.chosen = self.view.shard.take(chosen) if self.view.shard else chosen
        # A skip is cheap to try again, but not worth building an old commit for.
        done = () if request.force else ("ok", "skipped") if revisions[1:] else ("ok",)
        anchoring = Anchoring(self.workspace, self.view, request.budget)
        for revision in anchoring.plan(request.anchor, revisions):
            recording, built = Recording(self.view, revision), True
            if revision.target.pin:
                recording.run.tree = self.workspace.tree(revision.target.commit)
            if self.visitor.discovery:
                recording.discovered(self.visitor.discovery)
            try:
                self._fill(revision, recording, anchoring, done)
            except BrokenError as error:
                built = not isinstance(error, BuildError)
                self.problems.append(str(error))
                for case in self._having(recording, lambda status: status is None):
                    recording.add(case, Outcome("failed", error.summary))
            except KeyboardInterrupt:
                self.view.store.flush_journals()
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
            self.visitor.close()
            recording.anchor(*anchoring.measure(revision, unanchored))

    def _unanchored(self, recording: Recording, anchoring: Anchoring) -> list[Case]:
        usable = self._having(recording, lambda status: status == "ok")
        return anchoring.pending(recording.stored(), usable, self.request.force)

    def _carry(
        self, revision: Revision, recording: Recording, anchoring: Anchoring, pending: list[Case]
    ) -> Collection[Case]:
        """Take what commits with the same code have. Gives the cases that got a value."""
        commit = revision.commit.hash
        fingerprint = self.visitor.side(revision.target).fingerprint
        twins = carrying.IdenticalCommits(self.view, commit, fingerprint, self._suite)
        sources = twins.carry_values(pending, recording)
        self.carried += (
            f"{revision.target.label}: {units.count(count, 'case')} carried over from"
            f" {source[:8]}, which installs the same code"
            for source, count in collections.Counter(sources.values()).items()
        )
        twins.carry_ratios(self.chosen, recording, anchoring.anchor_of(commit))
        return sources

    def _having(self, recording: Recording, wanted: Callable[[str | None], bool]) -> list[Case]:
        stored = recording.stored()
        return [case for case in self.chosen if wanted(stored.status(case))]

    def _run_cases(self, target: Target, pending: Sequence[Case], recording: Recording) -> None:
        side = self.visitor.side(target)
        recording.run.packages = {n: v for n, v in side.packages.items() if "torch" in n}
        recording.run.fingerprint = side.fingerprint
        recording.run.suite = self._suite
        # Timed cases go first: they leave the compilers' caches warm for the memory cases.
        for done, case in enumerate(sorted(pending, key=lambda case: case.metric != "time")):
            self.workspace.step(target.label, done, len(pending), case.label)
            launcher, inventory = self.visitor.suite_of(case, target)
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

    def record_work(self, newest: Revision) -> None:
        """Learn what each test runs at this commit, which is the base of coming pull requests."""
        shard = self.view.shard or Shard(1, 1)
        suites = (suite.for_comparison() for suite in self.workspace.suites)
        for suite in (suite for suite in suites if suite.policy.surveyed):
            # Whatever keeps the tests from running is among the problems already.
            with contextlib.suppress(BrokenError):
                side = self.visitor.side(newest.target).running(suite)
                self.visitor.close()
                coverage = Coverage(self.workspace, side, Sources(side, side))
                coverage.complete(lambda tests: [t for t in tests if shard.owns(t.module)])

    def add_to(self, summary: RunSummary, newest: Revision) -> None:
        summary.results.append(listing.report(Recording(self.view, newest).stored(), self.chosen))
        summary.carried += self.carried
        summary.problems += self.problems
        if not self.measured and not self.problems and not self.request.shard:
            summary.problems.append("nothing was measured: every case skipped")
        for activity, seconds in self.visitor.phases.items():
            summary.phases[activity] = summary.phases.get(activity, 0) + seconds
