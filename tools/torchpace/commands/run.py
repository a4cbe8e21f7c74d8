"""`torchpace run`: benchmark commits or releases, and store the results."""

import collections
import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from torchpace import cases, units
from torchpace.asvlib import results
from torchpace.cases import Case, Shard
from torchpace.checkout import ranges, sides
from torchpace.checkout.project import Project
from torchpace.checkout.ranges import Revision
from torchpace.checkout.sides import Side, Target
from torchpace.commands.anchoring import Anchoring
from torchpace.errors import BrokenError, BuildError, Exit, UsageError
from torchpace.history import listing
from torchpace.history.recording import Recording, Shelf
from torchpace.history.store import Store
from torchpace.measure import single
from torchpace.measure.bench import Bench
from torchpace.measure.hardware import machine_name
from torchpace.measure.inventory import Inventory
from torchpace.measure.single import Outcome
from torchpace.render import stored as stored_tables
from torchpace.render import tables, terminal, timings


@dataclasses.dataclass(frozen=True)
class Request:
    spec: str | None = None
    releases: str | None = None
    bench: Sequence[str] = ()
    steps: int | None = None
    last: int | None = None
    shard: Shard | None = None
    machine: str | None = None
    anchor: str | None = None
    budget: float | None = None
    force: bool = False
    quick: bool = False
    dry_run: bool = False
    timings: bool = False


def run(project: Project, request: Request) -> Exit:
    start = time.perf_counter()
    machine = machine_name(request.machine)
    trial = request.quick or request.dry_run
    if trial and request.anchor:
        raise UsageError("--anchor stores its ratios, so it cannot go with --quick or --dry-run")
    if request.releases == "pytorch-ignite" and not request.bench:
        # No other workload uses ignite.
        has_metrics = (project.suite / "metrics.py").exists()
        request = dataclasses.replace(request, bench=[r"^metrics\."] * has_metrics)
    folder = project.release_results if request.releases else project.results
    broken = False
    with (
        tempfile.TemporaryDirectory(prefix="torchpace-") as scratch,
        sides.reserve(project) as matrix,
    ):
        store = Store(Path(scratch) if trial else folder, terminal.note, repair=True)
        for environment in matrix:
            shelf = Shelf(store, machine, environment, request.bench)
            past = Shelf(Store(folder, terminal.note), machine, environment, request.bench)
            revisions = _revisions(project, request, past)
            if not revisions:
                terminal.say("No new commits.")
                continue
            with terminal.progress() as step, _Runner(project, request, shelf, step) as runner:
                runner.measure(revisions)
            broken |= runner.summarise(revisions[-1])
    saved = "Nothing was stored: this was a trial run" if trial else f"Results are in {folder}"
    terminal.say(f"Took {time.perf_counter() - start:.0f} s. {saved}")
    return Exit.BROKEN if broken else Exit.FINE


def _revisions(project: Project, request: Request, shelf: Shelf) -> list[Revision]:
    if request.releases:
        found = ranges.of_releases(project, request.releases, request.spec)
    else:
        found = ranges.of_commits(project, request.spec, shelf)
    found = found[-request.last :] if request.last else found
    return results.evenly(found, request.steps) if request.steps else found


class _Runner(contextlib.ExitStack):
    """One environment's part of a run. Closing it ends the processes of the commit in hand."""

    def __init__(
        self, project: Project, request: Request, shelf: Shelf, step: terminal.Step
    ) -> None:
        super().__init__()
        self.project, self.request, self.shelf, self.step = project, request, shelf, step
        self.chosen: list[Case] = []
        self.problems: list[str] = []
        self.phases: dict[str, float] = collections.defaultdict(float)
        self.measured = False
        self._opened: dict[Target, tuple[Bench, Inventory]] = {}

    def measure(self, revisions: list[Revision]) -> None:
        request = self.request
        found = self._discover([revision.target for revision in revisions])
        chosen = cases.select(found, request.bench)
        self.chosen = request.shard.take(chosen) if request.shard else chosen
        # A skip is cheap to try again, but not worth building an old commit for.
        done = () if request.force else ("ok", "skipped") if revisions[1:] else ("ok",)
        anchoring = Anchoring(self.project, self.shelf, request.budget, self.step)
        for revision in anchoring.plan(request.anchor, revisions):
            recording = Recording(self.shelf, revision)
            if revision.target.pin:
                recording.run.tree = self.project.tree(revision.target.commit)
            try:
                if pending := self._having(recording, lambda status: status not in done):
                    self._run_cases(revision.target, pending, recording)
                usable = self._having(recording, lambda status: status == "ok")
                self.measured |= bool(usable)
                if unanchored := anchoring.pending(recording.stored(), usable, request.force):
                    self.close()
                    recording.anchor(*anchoring.measure(revision, unanchored))
            except BrokenError as error:
                self.problems.append(str(error))
                for case in self._having(recording, lambda status: status is None):
                    recording.add(case, Outcome("failed", error.summary))
            # An anchor from outside the range must not hide the commits before it from NEW.
            if revision in revisions:
                recording.finish(request.shard)
            else:
                recording.save()

    def _having(self, recording: Recording, wanted: Callable[[str | None], bool]) -> list[Case]:
        stored = recording.stored()
        return [case for case in self.chosen if wanted(stored.status(case))]

    def _build(self, target: Target) -> Side:
        self.close()
        self.step(f"building {target.label}", 0, 1, "")
        start = time.perf_counter()
        try:
            return sides.build(self.project, self.shelf.environment, target)[0]
        finally:
            self.phases["building"] += time.perf_counter() - start

    def _open(self, target: Target) -> tuple[Bench, Inventory]:
        """The target with its suite imported. It stays so until the next build."""
        if target not in self._opened:
            bench = self.enter_context(Bench([self._build(target)]))
            self.callback(self._account, bench)
            self.callback(self._opened.clear)
            self._opened[target] = bench, bench.inventory(0)
        return self._opened[target]

    def _account(self, bench: Bench) -> None:
        for activity, seconds in bench.phases.items():
            self.phases[activity] += seconds

    def _discover(self, targets: Sequence[Target]) -> list[Case]:
        """The cases at the newest commit at which the suite imports; failing that, those stored."""
        store, size = self.shelf.store, self.project.where.size
        known = store.benchmarks().get(size, {}).values()
        failure = BrokenError(f"{self.project.suite} has no benchmarks")
        for target in reversed(targets):
            try:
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
                return cases.expand([*hidden, *inventory.benchmarks])
            if not errors:
                raise failure
            failure = BrokenError("; ".join(errors))
        if not known:
            raise failure
        return cases.expand(known)

    def _run_cases(self, target: Target, pending: Sequence[Case], recording: Recording) -> None:
        bench, inventory = self._open(target)
        recording.run.packages = {n: v for n, v in inventory.build.packages.items() if "torch" in n}
        # Timed cases go first: they leave the compilers' caches warm for the memory cases.
        for done, case in enumerate(sorted(pending, key=lambda case: case.metric != "time")):
            self.step(target.label, done, len(pending), case.label)
            if error := inventory.import_error(case):
                outcome = Outcome("failed", error)
            elif (own := inventory.counterpart(case)) is None:
                outcome = Outcome("skipped", "this version has no such case")
            else:
                outcome = single.run(bench, own, self.request.quick)
            with bench.phase("saving"):
                recording.add(case, outcome)
            if outcome.status == "failed":
                self.problems.append(f"{target.label}: {case.label} failed: {outcome.reason}")

    def summarise(self, newest: Revision) -> bool:
        """Show the newest results and every problem. Gives whether there was one."""
        stored = Recording(self.shelf, newest).stored()
        report = listing.report(stored, self.chosen)
        tables.show(stored_tables.tables(report, failures=False))
        if self.request.timings:
            tables.show([timings.table(self.phases)])
        if not self.measured and not self.problems and not self.request.shard:
            self.problems.append("nothing was measured: every case skipped")
        for problem in self.problems[:40]:
            terminal.error(problem)
        if len(self.problems) > 40:
            terminal.error(
                f"and {units.count(len(self.problems) - 40, 'more failure')}; see torchpace report"
            )
        return bool(self.problems)
