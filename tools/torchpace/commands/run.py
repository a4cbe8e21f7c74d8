"""`torchpace run`: benchmark commits or releases, and store the results."""

import collections
import dataclasses
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from torchpace import cases, units
from torchpace.asvlib import results
from torchpace.asvlib.environments import Environment
from torchpace.cases import Case, Shard
from torchpace.checkout import ranges, sides
from torchpace.checkout.git import Commit
from torchpace.checkout.project import Project
from torchpace.checkout.sides import Side, Target
from torchpace.commands.anchoring import Anchoring
from torchpace.errors import BrokenError, BuildError, Exit, UsageError
from torchpace.history import listing
from torchpace.history.recording import Recording
from torchpace.history.store import Store
from torchpace.measure import single
from torchpace.measure.bench import Bench
from torchpace.measure.hardware import machine_name
from torchpace.measure.single import Outcome
from torchpace.render import stored as stored_tables
from torchpace.render import tables, terminal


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
    slot = f"{request.releases}-b" if request.releases else "b" if request.anchor else None
    broken = False
    with (
        tempfile.TemporaryDirectory(prefix="torchpace-") as scratch,
        sides.reserve(project, slot) as matrix,
    ):
        store = Store(Path(scratch) if trial else folder, terminal.note, repair=True)
        for environment in matrix:
            with terminal.progress() as step:
                runner = _Runner(project, request, store, machine, environment, step)
                points = runner.points()
                if not points:
                    terminal.say("No new commits.")
                    continue
                runner.measure(points)
            broken |= runner.summarise(points[-1][1])
    saved = "Nothing was stored: this was a trial run" if trial else f"Results are in {folder}"
    terminal.say(f"Took {time.perf_counter() - start:.0f} s. {saved}")
    return Exit.BROKEN if broken else Exit.FINE


@dataclasses.dataclass
class _Runner:
    """One environment's part of a run."""

    project: Project
    request: Request
    store: Store
    machine: str
    environment: Environment
    step: terminal.Step
    chosen: list[Case] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)
    phases: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    measured: bool = False

    def recording(self, target: Target, commit: Commit) -> Recording:
        return Recording(self.store, self.machine, self.environment, commit, target.pin)

    def points(self) -> list[tuple[Target, Commit]]:
        request, project = self.request, self.project
        if request.releases:
            pins = ranges.releases(request.releases, request.spec or "..")
            points = [
                (Target(p, project.resolve("HEAD"), p), ranges.release_commit(p)) for p in pins
            ]
        else:
            have = {path.name[:8] for path in self.store.paths(self.machine)}

            def finished(name: str) -> bool:
                commit = Commit(name, 0, "")
                return (
                    name[:8] in have
                    and self.recording(Target("", name), commit).stored().notes.finished
                )

            commits = ranges.commits(project, request.spec, have, finished)
            if not commits and request.spec != "NEW":
                raise UsageError(f"the range {request.spec} has no commits")
            if request.spec is None and project.has_edits():
                terminal.note(
                    "this measures HEAD, without your uncommitted edits. For those:"
                    " torchpace compare"
                )
            points = [(Target(commit.hash[:8], commit.hash), commit) for commit in commits]
        points = points[-request.last :] if request.last else points
        return results.evenly(points, request.steps) if request.steps else points

    def measure(self, points: list[tuple[Target, Commit]]) -> None:
        self._discover([target for target, _ in points])
        with Anchoring(
            self.project, self.request.anchor, self.request.budget, self.step
        ) as anchoring:
            for target, commit in anchoring.plan(
                points, self.store, self.machine, self.environment.name
            ):
                recording = self.recording(target, commit)
                stored = recording.stored()
                done = () if self.request.force else ("ok", "skipped")
                pending = [case for case in self.chosen if stored.status(case) not in done]
                try:
                    if pending:
                        self._run_cases(self._build(target), pending, recording)
                    stored = recording.stored()
                    usable = [case for case in self.chosen if stored.status(case) == "ok"]
                    self.measured |= bool(usable)
                    if unanchored := anchoring.pending(stored, usable, self.request.force):
                        recording.anchor(
                            *anchoring.measure(self._build(target), commit, unanchored)
                        )
                except BuildError as error:
                    self.problems.append(str(error))
                    stored = recording.stored()
                    reason = (
                        str(error).partition(":")[0] + ": " + str(error).splitlines()[-1].strip()
                    )
                    for case in pending:
                        if stored.status(case) is None:
                            recording.add(case, Outcome("failed", reason))
                recording.finish(self.request.shard)

    def _build(self, target: Target) -> Side:
        self.step(f"building {target.label}", 0, 1, "")
        start = time.perf_counter()
        try:
            return sides.build(self.project, self.environment, target)
        finally:
            self.phases["building"] += time.perf_counter() - start  # type: ignore[assignment]

    def _discover(self, targets: Sequence[Target]) -> None:
        """List the cases at the newest commit at which the suite imports."""
        failure: UsageError = BrokenError(f"{self.project.suite} has no benchmarks")
        for target in reversed(targets):
            try:
                with Bench([self._build(target)]) as bench:
                    inventory = bench.inventory(0)
            except BuildError as error:
                failure = error
                continue
            self.phases.update(bench.phases)
            errors = [
                f"{name or 'the suite'} does not import: {r}"
                for name, r in inventory.errors.items()
            ]
            if not inventory.benchmarks:
                failure = BrokenError("; ".join(errors)) if errors else failure
                continue
            self.problems += errors
            known = self.store.benchmarks().get(self.project.where.size, {}).values()
            # A module that fails to import for a while must not take its history off the site.
            hidden = [b for b in known if inventory.import_error(Case(b["name"], (), b))]
            self.store.save_benchmarks(self.project.where.size, [*hidden, *inventory.benchmarks])
            self.chosen = cases.select(inventory.cases + cases.expand(hidden), self.request.bench)
            if self.request.shard:
                self.chosen = self.request.shard.take(self.chosen)
            return
        raise failure

    def _run_cases(self, side: Side, pending: Sequence[Case], recording: Recording) -> None:
        with Bench([side]) as bench:
            inventory = bench.inventory(0)
            recording.packages = {n: v for n, v in inventory.build.packages.items() if "torch" in n}
            present = set(inventory.cases)
            # Timed cases go first: they leave the compilers' caches warm for the memory cases.
            for done, case in enumerate(sorted(pending, key=lambda case: case.metric != "time")):
                self.step(side.label, done, len(pending), case.label)
                if error := inventory.import_error(case):
                    outcome = Outcome("failed", error)
                elif case not in present:
                    outcome = Outcome("skipped", "this version has no such case")
                else:
                    outcome = single.run(bench, case, self.request.quick)
                with bench.phase("saving"):
                    recording.add(case, outcome)
                if outcome.status == "failed":
                    self.problems.append(f"{side.label}: {case.label} failed: {outcome.reason}")
        self.phases.update(bench.phases)

    def summarise(self, newest: Commit) -> bool:
        """Show the newest results and every problem. Gives whether there was one."""
        stored = self.recording(Target("", newest.hash), newest).stored()
        report = listing.report(stored, self.chosen)
        tables.show(stored_tables.tables(report, failures=False))
        if self.request.timings:
            tables.show([stored_tables.phases(self.phases)])
        if not self.measured and not self.problems and not self.request.shard:
            self.problems.append("nothing was measured: every case skipped")
        for problem in self.problems[:40]:
            terminal.error(problem)
        if len(self.problems) > 40:
            terminal.error(
                f"and {units.count(len(self.problems) - 40, 'more failure')}; see torchpace report"
            )
        return bool(self.problems)
