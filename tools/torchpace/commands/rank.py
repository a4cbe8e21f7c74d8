"""`torchpace rank`: which variant of a workload is fastest."""

import collections
import dataclasses
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torchpace import cases, files
from torchpace.cases import Case
from torchpace.checkout import sides
from torchpace.checkout.project import Project
from torchpace.decide import ranking
from torchpace.errors import BrokenError, Exit, UsageError, nearest
from torchpace.measure import rounds
from torchpace.measure.bench import Bench
from torchpace.measure.hardware import hardware
from torchpace.measure.inventory import Inventory
from torchpace.measure.rounds import Contest, Need
from torchpace.measure.trials import Entry
from torchpace.records import Ranking, RankRow
from torchpace.render import ranking as rank_tables
from torchpace.render import tables, terminal

_DEFAULT_BUDGET = {"quick": 120.0, "full": 1080.0}


@dataclasses.dataclass(frozen=True)
class Request:
    workload: str | None
    bench: Sequence[str]
    # The values wanted on each axis that is narrowed.
    axes: Mapping[str, Sequence[str]]
    settings: dict[str, int]
    repeats: int | None
    budget: float | None
    name: str | None
    steady: bool


def rank(project: Project, request: Request, form: str, outputs: Mapping[str, Path | None]) -> Exit:
    start = time.perf_counter()
    target = sides.target(project, None)
    with terminal.progress() as step:
        step("building the working tree", 0, 1, "")
        with sides.built(project, target) as (side,):
            side = side.setting(TORCHPACE_ONE_OFF=json.dumps(request.settings))
            with Bench([side], request.steady) as bench:
                inventory = bench.inventory(0)
                contests = _contests(inventory, request)
                bench.share_imports()

                def watch(number: int, done: int, total: int, contest: Contest) -> None:
                    step(f"round {number}", done, total, contest.entries[0].case.label)

                rounds.measure(bench, contests, _plan(request, project.where.size), watch)
    result = Ranking(
        rows=[row for contest in contests for row in _rows(contest)],
        name=request.name or target.commit[:8],
        size=project.where.size,
        settings=request.settings,
        allocator="steady" if request.steady else "stock",
        build=inventory.build,
        hardware=hardware(),
        seconds=time.perf_counter() - start,
    )
    if form == "table":
        tables.show(rank_tables.report(result))
    else:
        terminal.emit(_written(result, form))
    for kind, path in outputs.items():
        if path:
            files.write(path, _written(result, kind))
    if not any(row.seconds for row in result.rows):
        terminal.error("nothing was measured")
        return Exit.BROKEN
    return Exit.BROKEN if any(row.standing == "broken" for row in result.rows) else Exit.FINE


def _written(result: Ranking, form: str) -> str:
    if form == "markdown":
        return tables.markdown(rank_tables.report(result))
    if form == "csv":
        return tables.spreadsheet(rank_tables.records(result))
    if form == "html":
        from torchpace.render import pages

        return pages.ranking(result)
    return result.to_json()


def _variant(case: Case) -> str:
    """The first parameter is the variant."""
    return str(next(iter(case.params.values())))


def _baseline(case: Case) -> str:
    first = Case(case.name, (case.benchmark["params"][0][0],), case.benchmark)
    return str(case.benchmark.get("baseline", _variant(first)))


def _contests(inventory: Inventory, request: Request) -> list[Contest]:
    for module, reason in inventory.errors.items():
        if not module or request.workload in (None, module.partition(".")[0]):
            raise BrokenError(f"{module or 'the suite'} does not import: {reason}")
    timed = [case for case in inventory.cases if case.metric == "time" and case.values]
    if request.workload:
        workloads = {case.workload for case in timed}
        if request.workload not in workloads:
            raise UsageError(
                f"no workload {request.workload}.{nearest(request.workload, workloads)}"
            )
        timed = [case for case in timed if case.workload == request.workload]
    for axis, wanted in request.axes.items():
        known = list(
            dict.fromkeys(str(c.params[axis]) for c in timed if axis in list(c.params)[1:])
        )
        if known and (unknown := set(wanted) - set(known)):
            raise UsageError(
                f"{axis} has no value {min(unknown)}. It has: {', '.join(known)}, or all"
            )
        timed = [
            c for c in timed if axis not in list(c.params)[1:] or str(c.params[axis]) in wanted
        ]
    chosen = set(cases.select(timed, request.bench))
    groups = collections.defaultdict(list)
    for case in timed:
        if case in chosen or _variant(case) == _baseline(case):
            groups[case.name, case.values[1:]].append(case)
    contests = [
        Contest(
            [Entry(0, case) for case in sorted(group, key=lambda c: _variant(c) != _baseline(c))]
        )
        for group in groups.values()
        if chosen.intersection(group)
    ]
    if not contests:
        raise UsageError(
            "nothing to rank: rank needs timed benchmarks whose first parameter is the variant"
        )
    return contests


def _draws(contest: Contest) -> ranking.Rounds:
    return [
        [{_variant(e.case): v.value for e, v in draw.items()} for draw in draws]
        for draws in contest.rounds
    ]


def _racing(contest: Contest) -> list[str]:
    first = contest.entries[0].case
    # Metrics, say, are different jobs on one axis, and none of them wins.
    if next(iter(first.params)) == "metric":
        return []
    ran = (_variant(entry.case) for entry in contest.running)
    return [variant for variant in ran if variant != first.benchmark.get("lower_bound")]


def _plan(request: Request, size: str) -> rounds.Plan:
    def undecided(contest: Contest) -> bool:
        if request.repeats:
            return len(contest.rounds) < request.repeats
        ran = [_variant(entry.case) for entry in contest.running]
        return not ranking.settled(_draws(contest), ran, _racing(contest))

    def needs(contests: Sequence[Contest]) -> dict[Contest, Need]:
        return {contest: Need() for contest in contests if undecided(contest)}

    budget, assured = request.budget, 1
    if budget is None:
        budget, assured = _DEFAULT_BUDGET[size], request.repeats or ranking.ROUNDS_TO_DECIDE
    return rounds.Plan(needs, budget, assured, facts=True)


def _rows(contest: Contest) -> Iterator[RankRow]:
    first = contest.entries[0].case
    baseline, bound = _baseline(first), first.benchmark.get("lower_bound")
    ran = [_variant(entry.case) for entry in contest.running]
    draws = _draws(contest)
    placings = ranking.placings(draws, ran, baseline) if ran else {}
    standings = ranking.standings(draws, _racing(contest))
    for entry in contest.entries:
        case, variant = entry.case, _variant(entry.case)
        facts = dict(contest.facts.get(entry, {}))
        row = RankRow(
            workload=case.workload,
            benchmark=case.name,
            variant=variant,
            params=dict(list(case.params.items())[1:]),
            standing="measured",
            baseline=variant == baseline,
            peak_bytes=facts.pop("peak_bytes", None),
            facts=facts,
        )
        if stop := contest.stopped.get(entry):
            row.standing, row.reason = (
                "skipped" if stop.status == "skipped" else "broken",
                stop.reason,
            )
        else:
            placing = placings[variant]
            row.seconds, row.speedup, row.interval = (
                placing.seconds,
                placing.speedup,
                placing.interval,
            )
            row.mean_seconds, row.margin_seconds, row.rounds = (
                placing.mean,
                placing.margin,
                placing.rounds,
            )
            if variant == bound:
                row.standing = "lower bound"
            elif variant in standings:
                row.standing = standings[variant]
        yield row
