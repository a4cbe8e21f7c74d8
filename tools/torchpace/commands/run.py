"""`torchpace run`: benchmark commits or releases, and store the results."""

import collections
import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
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
from torchpace.history import carrying, listing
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
        store.settle()
        for environment in matrix:
            part = machine, environment, request.bench, request.shard
            shelf, past = Shelf(store, *part), Shelf(Store(folder, terminal.note), *part)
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
    if request.spec == "NEW" and (again := shelf.unbuilt()):
        wanted = again | {revision.commit.hash for revision in found}
        found = [r for r in ranges.of_commits(project, "ALL", shelf) if r.commit.hash in wanted]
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
        self.carried: list[str] = []
        self.phases: dict[str, float] = collections.defaultdict(float)
        self.measured = False
        # A lone ref asks for that very commit to be measured.
        self._carries = bool(
            request.spec
            and not (request.force or request.releases or project.repository.find(request.spec))
        )
        self._discovery: str | None = None
        self._built: dict[Target, Side] = {}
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
            recording, built = Recording(self.shelf, revision), True
            if revision.target.pin:
                recording.run.tree = self.project.tree(revision.target.commit)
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
                self.shelf.store.settle()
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
        twins = carrying.Twins(self.shelf, commit, self._side(revision.target).fingerprint)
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
            (self._built[target],) = sides.build(self.project, self.shelf.environment, target)
        finally:
            self.phases["building"] += time.perf_counter() - start
        return self._built[target]

    def _side(self, target: Target) -> Side:
        return self._built.get(target) or self._build(target)

    def _open(self, target: Target) -> tuple[Bench, Inventory]:
        """The target with its suite imported. It stays so until the next build."""
        if target not in self._opened:
            bench = self.enter_context(Bench([self._side(target)]))
            self.callback(self._account, bench)
            self.callback(self._opened.clear)
            self._opened[target] = bench, bench.inventory(0)
        return self._opened[target]

    def _account(self, bench: Bench) -> None:
        for activity, seconds in bench.phases.items():
            self.phases[activity] += seconds
        for note in bench.notes:
            terminal.note(note)

    def _discover(self, targets: Sequence[Target]) -> list[Case]:
        """The cases at the newest commit at which the suite imports; failing that, those stored."""
        store, size = self.shelf.store, self.project.where.size
        known = store.benchmarks().get(size, {}).values()
        failure = BrokenError(f"{self.project.suite} has no benchmarks")
        for target in reversed(targets):
            try:
                if self._carries and any(self.shelf.mentioning(self._digest(target))):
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
        known = self.shelf.store.benchmarks().get(self.project.where.size, {})
        return carrying.discovery(self._side(target).fingerprint, self.project.suite, known)

    def _run_cases(self, target: Target, pending: Sequence[Case], recording: Recording) -> None:
        bench, inventory = self._open(target)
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
                outcome = single.run(bench, own, self.request.quick)
            with bench.phase("saving"):
                recording.add(case, outcome)
            if outcome.status == "failed":
                self.problems.append(f"{target.label}: {case.label} failed: {outcome.reason}")

    def summarise(self, newest: Revision) -> bool:
        """Show the newest results and every problem. Gives whether there was one."""
        stored = Recording(self.shelf, newest).stored()
        report = listing.report(stored, self.chosen)
        for line in self.carried:
            terminal.say(line)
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
