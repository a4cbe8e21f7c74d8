"""The paired test of two built sides, which `compare`, `calibrate`, `bisect` and anchors share."""

import dataclasses
import time
from collections.abc import Callable, Sequence

import torchpace
from torchpace import cases
from torchpace.cases import Case, Shard
from torchpace.checkout.sharing import share_libraries
from torchpace.checkout.sides import Side
from torchpace.decide import estimate, verdict, why
from torchpace.errors import BrokenError
from torchpace.measure import profiles, rounds
from torchpace.measure.bench import Bench, Inventory
from torchpace.measure.hardware import hardware
from torchpace.measure.process import Stopped
from torchpace.measure.rounds import Contest
from torchpace.measure.trials import Entry
from torchpace.profiles import Profile
from torchpace.records import CaseVerdict, Comparison, Rule
from torchpace.render.terminal import Step

DEFAULT_BUDGET = 270.0
# On a contended machine two threads can be 50 times slower than one. A suite may still ask.
_THREAD_POOLS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_WHY_LINES = 3
# As a share of the threshold. Much below it, a pair's error is its processes' own bias.
_PAIR_ERROR = 0.25


@dataclasses.dataclass(frozen=True)
class Options:
    bench: Sequence[str] = ()
    shard: Shard | None = None
    threshold: float = 0.05
    # With None: DEFAULT_BUDGET, but always enough rounds for a first look.
    budget: float | None = None
    steady: bool = True
    explain: bool = True
    # Narrows the cases that `bench` selects.
    only: Callable[[Case], bool] | None = None
    # Replaces the decision rule's view of when a case has had enough rounds.
    enough: Callable[[estimate.Rounds], bool] | None = None


def one_thread(side: Side) -> Side:
    return side.setting(**{name: side.variables.get(name, "1") for name in _THREAD_POOLS})


def compare(base: Side, head: Side, options: Options, step: Step, stage: str = "") -> Comparison:
    start = time.perf_counter()
    share_libraries(base.folder, head.folder)
    with Bench([one_thread(base), one_thread(head)], options.steady, preload=True) as bench:
        step(f"{stage}importing the suite", 0, 1, "")
        inventories = bench.inventory(0), bench.inventory(1)
        known = list(dict.fromkeys([*inventories[1].cases, *inventories[0].cases]))
        if not known:
            reasons = "; ".join(inventories[1].errors.values()) or "it has no benchmarks"
            raise BrokenError(f"nothing to measure in {head.suite}: {reasons}")
        unseen = _unseen_modules(inventories[1], known)
        chosen = cases.select(known + unseen, options.bench)
        chosen = sorted(filter(options.only, chosen), key=lambda case: case.name)
        # Counted before sharding, so that shards together raise no more false alarms than one run.
        rule = Rule(
            threshold=options.threshold,
            floor=min(Rule().floor, options.threshold),
            patience=Rule().patience if options.budget is None else verdict.MOST_ROUNDS,
            family=max(1, sum(case.better is not None for case in chosen)),
        )
        contests = _contests(options.shard.take(chosen) if options.shard else chosen, inventories)

        def undecided(contest: Contest) -> bool:
            if contest.stopped:
                return False
            pairs = contest.pairs(*contest.entries)
            if options.enough:
                return not options.enough(pairs)
            return not verdict.find(contest.entries[0].case, pairs, rule).settled

        def watch(number: int, done: int, total: int, contest: Contest) -> None:
            step(f"{stage}round {number}", done, total, contest.entries[0].case.label)

        error = _PAIR_ERROR * options.threshold
        if options.budget is None:
            plan = rounds.Plan(undecided, DEFAULT_BUDGET, estimate.FIRST_LOOK + 1, error)
        else:
            plan = rounds.Plan(undecided, options.budget, error=error)
        rounds.measure(bench, contests, plan, watch)
        verdicts = {contest.entries[0].case: _verdict(contest, rule) for contest in contests}
        if options.explain:
            _explain(bench, verdicts, known, inventories, step, stage)

    return Comparison(
        verdict=verdict.overall(list(verdicts.values())),
        base=inventories[0].build,
        head=inventories[1].build,
        cases=list(verdicts.values()),
        rule=rule,
        size=head.variables["TORCHPACE_SIZE"],
        allocator="steady" if options.steady else "stock",
        hardware=[hardware()],
        seconds=time.perf_counter() - start,
        phases=dict(bench.phases),
        shard=str(options.shard) if options.shard else None,
        torchpace=torchpace.__version__,
    )


def _unseen_modules(head: Inventory, known: Sequence[Case]) -> list[Case]:
    """A module that imports on neither side has no cases, and must not pass unnoticed."""
    return [
        Case(module, (), {"type": "time"})
        for module in head.errors
        if module and not any(f"{case.name}.".startswith(f"{module}.") for case in known)
    ]


def _contests(chosen: Sequence[Case], inventories: Sequence[Inventory]) -> list[Contest]:
    contests = [Contest([Entry(0, case), Entry(1, case)]) for case in chosen]
    for side, inventory in enumerate(inventories):
        present = set(inventory.cases)
        for contest in contests:
            entry = contest.entries[side]
            if entry.case not in present:
                error = inventory.import_error(entry.case)
                absent = Stopped("skipped", "this version has no such case")
                contest.stopped[entry] = Stopped("failed", error) if error else absent
    return contests


def _verdict(contest: Contest, rule: Rule) -> CaseVerdict:
    base, head = contest.entries
    stops = {entry: (stop.status, stop.reason) for entry, stop in contest.stopped.items()}
    return verdict.of_case(
        head.case, contest.pairs(base, head), stops.get(base), stops.get(head), rule
    )


def _explain(
    bench: Bench,
    verdicts: dict[Case, CaseVerdict],
    known: Sequence[Case],
    inventories: Sequence[Inventory],
    step: Step,
    stage: str,
) -> None:
    # A `track_` method may run the profiler itself, so a timed twin stands in where there is one.
    timed = [case for case in known if case.metric == "time"]
    packages = why.packages(inventories[0].build, inventories[1].build)
    changed = [case for case, result in verdicts.items() if result.changed]
    found: dict[Case, list[Profile]] = {}
    for done, case in enumerate(changed):
        step(f"{stage}explaining", done, len(changed), case.label)
        subject = timed_twin(case, timed)
        try:
            if subject not in found:
                found[subject] = profiles.profile(bench, [Entry(0, subject), Entry(1, subject)])
        except Stopped as stop:
            verdicts[case].why = [f"could not be profiled: {stop.reason}"]
            continue
        base, head = found[subject]
        verdicts[case].why = why.lines(base, head, packages, case.unit == "bytes")[:_WHY_LINES]


def timed_twin(case: Case, timed: Sequence[Case]) -> Case:
    """The timed benchmark of the same work: `time_x` for `peakmem_x`, or a class's only one."""
    if case.metric == "time":
        return case
    siblings = [t for t in timed if (t.owner, t.values) == (case.owner, case.values)]
    subject = case.name.rpartition(".")[2].partition("_")[2]
    named = [sibling for sibling in siblings if sibling.name == f"{case.owner}.time_{subject}"]
    in_class = case.owner.rpartition(".")[2][:1].isupper()
    return (named or (siblings if len(siblings) == 1 and in_class else [case]))[0]
