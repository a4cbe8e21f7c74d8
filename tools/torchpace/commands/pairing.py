"""The paired test of two built sides, which `compare`, `calibrate`, `bisect` and anchors share."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence

import torchpace
from torchpace import cases, units
from torchpace.cases import Case, Shard
from torchpace.checkout.sides import Side
from torchpace.commands.effort import Effort, Question, traces
from torchpace.decide import estimate, procedure, reach, verdict, why
from torchpace.decide.estimate import Round
from torchpace.errors import BrokenError
from torchpace.measure import profiles, rounds
from torchpace.measure.bench import Bench
from torchpace.measure.hardware import hardware
from torchpace.measure.inventory import Inventory
from torchpace.measure.process import Stopped
from torchpace.measure.rounds import Contest
from torchpace.measure.trials import Entry
from torchpace.records import Build, CaseVerdict, Comparison, Rule
from torchpace.render import terminal
from torchpace.render.terminal import Step

_WHY_LINES, _FUNCTIONS_NAMED = 3, 5
# As a share of the threshold, or of 5% if that is less: below it, more pairs help and turns do not.
_PAIR_ERROR = 0.25


@dataclasses.dataclass(frozen=True)
class Options:
    bench: Sequence[str] = ()
    shard: Shard | None = None
    threshold: float = 0.05
    floor: float | None = None
    # asv's `regressions_thresholds`.
    thresholds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    budget: float | None = None
    steady: bool = True
    measure_all: bool = False
    explain: bool = True
    # The files of the suite that the change edits, by their paths in it.
    edited: Sequence[str] = ()
    # How many paired tests this comparison takes, each with its part of the error rate.
    parts: int = 1
    # Narrows the cases that `bench` selects.
    only: Callable[[Case], bool] | None = None
    question: Question | None = None
    totals: bool = True

    def rule(self) -> Rule:
        usual = Rule()
        return Rule(
            threshold=self.threshold,
            # At the threshold itself, a change of that size would be found one time in two at best.
            floor=min(usual.floor, self.threshold / 2) if self.floor is None else self.floor,
            patience=usual.patience if self.budget is None else procedure.MOST_ROUNDS,
            parts=self.parts * (self.shard.total if self.shard else 1),
            family=0,
        )

    def result(self, base: Build, head: Build, size: str, found: list[CaseVerdict]) -> Comparison:
        return Comparison(
            verdict=verdict.overall(found),
            base=base,
            head=head,
            cases=found,
            rule=self.rule(),
            size=size,
            allocator="steady" if self.steady else "stock",
            hardware=[hardware()],
            seconds=0,
            shard=str(self.shard) if self.shard else None,
            selection=list(self.bench),
            torchpace=torchpace.__version__,
        )


class Pairing:
    def __init__(
        self, base: Side, head: Side, options: Options, step: Step, stage: str = ""
    ) -> None:
        self._sides, self._options, self._step, self._stage = (base, head), options, step, stage
        # After `run`: every case of the suite, and the rounds of those measured, by label.
        self.known: list[Case] = []
        self.rounds: dict[str, list[Round]] = {}

    def run(self) -> Comparison:
        start, options = time.perf_counter(), self._options
        self._step(f"{self._stage}importing the suite", 0, 1, "")
        change = self._change()
        directs = not options.measure_all
        trace = change.worth_tracing if directs else options.explain and bool(change.functions)
        with Bench(self._sides, options.steady, trace and not change.empty) as bench:
            base, head = _inventories(bench)
            contests = self._contests(base, head, bench)
            change.take_suite(case.name for case in self.known)
            if trace:
                change.take_imports([base.trace, head.trace])
            loaded = [(set(one.dependencies), one.trace.imported) for one in (base, head)]
            effort = Effort(
                options.rule(), options.thresholds, change if directs else None,
                loaded[0] != loaded[1], options.question, options.totals,
            )  # fmt: skip
            if directs and change.empty:
                found = [_identical(contest, effort) for contest in contests]
            else:
                found = self._measure(bench, contests, effort, trace)
            if options.explain:
                self._explain(bench, contests, found, change, why.packages(base.build, head.build))

        result = options.result(
            base.build, head.build, self._sides[1].variables["TORCHPACE_SIZE"], found
        )
        result.rule, result.suite_cases = effort.rule, len(self.known)
        result.notes = [*bench.notes, *_remarks(contests)]
        if trace:
            seen = [[base.trace, head.trace], *map(traces, contests)]
            result.not_benchmarked = change.on_head(
                change.functions.difference(*map(change.run_by, seen))
            )
        result.seconds, result.phases = time.perf_counter() - start, dict(bench.phases)
        return result

    def _change(self) -> reach.Change:
        base, head = self._sides

        def read(side: int, file: str) -> bytes | None:
            if not file.startswith(reach.SUITE):
                return self._sides[side].contents.read(file)
            path = head.suite / file.removeprefix(reach.SUITE)
            return path.read_bytes() if path.is_file() else None

        files = base.contents.differences(head.contents)
        return reach.Change(files, read, self._options.edited, base.origins != head.origins)

    def _contests(self, base: Inventory, head: Inventory, bench: Bench) -> list[Contest]:
        options = self._options
        counterparts = {case: base.counterpart(case) for case in head.cases}
        matched = set(counterparts.values())
        self.known = [*counterparts, *(case for case in base.cases if case not in matched)]
        if not self.known:
            reasons = "; ".join(head.errors.values()) or "it has no benchmarks"
            raise BrokenError(f"nothing to measure in {self._sides[1].suite}: {reasons}")
        self.known += _unseen_modules(head, self.known)
        chosen = sorted(
            filter(options.only, cases.select(self.known, options.bench)), key=lambda c: c.name
        )
        contests = []
        for case in options.shard.take(chosen) if options.shard else chosen:
            contest = Contest([Entry(0, counterparts.get(case) or case), Entry(1, case)])
            present = counterparts.get(case, not _is_module(case)), case in counterparts
            for entry, inventory, has in zip(contest.entries, (base, head), present, strict=True):
                if not has:
                    error = inventory.import_error(case)
                    absent = Stopped("skipped", "this version has no such case")
                    contest.stopped[entry] = Stopped("failed", error) if error else absent
            contest.clash = bench.clash
            contests.append(contest)
        return contests

    def _measure(
        self, bench: Bench, contests: Sequence[Contest], effort: Effort, trace: bool
    ) -> list[CaseVerdict]:
        def watch(number: int, done: int, total: int, contest: Contest) -> None:
            self._step(f"{self._stage}round {number}", done, total, contest.entries[1].case.label)

        options = self._options
        if contests:
            bench.share_imports()
        _name_ignored([contest.entries[1].case for contest in contests])
        budget = math.inf if options.budget is None else options.budget
        plan = rounds.Plan(
            effort.needs,
            budget,
            error=_PAIR_ERROR * max(options.threshold, Options.threshold),
            screen=options.question is None,
            trace=trace,
        )
        rounds.measure(bench, contests, plan, watch)
        self.rounds = {
            c.entries[1].case.label: estimate.rounds(c.pairs(*c.entries)) for c in contests
        }
        return [effort.verdict(contest) for contest in contests]

    def _explain(
        self,
        bench: Bench,
        contests: Sequence[Contest],
        found: Sequence[CaseVerdict],
        change: reach.Change,
        packages: list[str],
    ) -> None:
        changed = [pair for pair in zip(contests, found, strict=True) if pair[1].changed]
        for done, (contest, result) in enumerate(changed):
            self._step(f"{self._stage}explaining", done, len(changed), result.label)
            lines = [*result.why, *profiles.reasons(bench, contest.entries, packages)]
            if names := change.on_head(change.run_by(traces(contest))):
                ran = f"changed functions that it ran: {units.some(names, _FUNCTIONS_NAMED)}"
                lines = [*[line for line in lines if line != why.NOTHING][: _WHY_LINES - 1], ran]
            result.why = [line for line in lines if line != why.NOTHING][:_WHY_LINES] or lines


def _inventories(bench: Bench) -> tuple[Inventory, Inventory]:
    """What imports on one side only is tried again alone: the import may take a port or a lock."""
    together = not bench.spawns
    errors = [bench.inventory(side).errors for side in (0, 1)]
    if errors[0].keys() != errors[1].keys() and together:
        side = int(bool(errors[1].keys() - errors[0].keys()))
        if mended := errors[side].keys() - bench.inventory_alone(side).errors.keys():
            bench.keep_apart(
                f"one could not import the suite beside the other: {errors[side][min(mended)]}"
            )
    return bench.inventory(0), bench.inventory(1)


def _name_ignored(chosen: Sequence[Case]) -> None:
    names = {
        name
        for case in chosen
        for name in case.benchmark.get("sampling", ())
        if name != "repeat" or case.benchmark["warmup_time"] != 0
    }
    if names:
        terminal.note(f"pairs are sampled as needed, so only `run` uses {', '.join(sorted(names))}")


def _identical(contest: Contest, effort: Effort) -> CaseVerdict:
    result = effort.verdict(contest)
    result.basis = "identical"
    if not contest.stopped:
        result.verdict, result.ratio = "same", 1.0
    return result


def _unseen_modules(head: Inventory, known: Sequence[Case]) -> list[Case]:
    """A module that imports on neither side has no cases, and must not pass unnoticed."""
    return [
        Case(module, (), {"type": "time"})
        for module in head.errors
        if module and not any(f"{case.name}.".startswith(f"{module}.") for case in known)
    ]


def _is_module(case: Case) -> bool:
    return "name" not in case.benchmark


def _remarks(contests: Sequence[Contest]) -> list[str]:
    found = []
    clashes: dict[str, list[str]] = {}
    for contest in contests:
        base, head = (entry.case for entry in contest.entries)
        if contest.clash and contest.rounds:
            clashes.setdefault(contest.clash, []).append(head.label)
        if base.values != head.values:
            found.append(
                f"The base spells {head.label} as {base.label}; they were paired by position."
            )
    apart = [
        f"The two sides of {units.some(labels, 3)} were measured one after the other, which is"
        f" noisier, because {clash}."
        for clash, labels in clashes.items()
    ]
    return apart[:10] + found[:3]
