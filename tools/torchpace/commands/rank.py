"""`torchpace rank`: which variant of a workload is fastest."""

import collections
import dataclasses
import json
import time
from collections.abc import Iterator, Mapping, Sequence

from torchpace import cases
from torchpace.cases import Case, Selection
from torchpace.checkout import sides
from torchpace.checkout.workspace import Workspace
from torchpace.decide import ranking
from torchpace.errors import BrokenError, UsageError, nearest
from torchpace.measure import rounds
from torchpace.measure.hardware import hardware
from torchpace.measure.inventory import Inventory
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, Need, Plan
from torchpace.measure.workers import SideCase
from torchpace.records import Ranking, RankRow

_DEFAULT_BUDGET = {"quick": 120.0, "full": 1080.0}


@dataclasses.dataclass(frozen=True)
class Request:
    workload: str | None
    selection: Selection
    settings: dict[str, int]
    # The keywords that spell one `--param` or `--set`, such as `threads`.
    spelled: Mapping[str, object]
    repeats: int | None
    budget: float | None
    name: str | None
    steady: bool
    store: bool


def rank(workspace: Workspace, request: Request) -> Ranking:
    start = time.perf_counter()
    target = sides.target(workspace, None)

    def watch(number: int, done: int, total: int, measurement: Measurement) -> None:
        workspace.step(f"round {number}", done, total, measurement.side_cases[0].case.label)

    workspace.step("building the working tree", 0, 1, "")
    with sides.built(workspace, target) as (side,):
        side = side.setting(TORCHPACE_ONE_OFF=json.dumps(request.settings))
        with Launcher([side], request.steady) as launcher:
            inventory = launcher.inventory(0)
            measurements = _measurements(inventory, request)
            launcher.share_imports()
            rounds.measure(launcher, measurements, _plan(request, workspace.settings.size), watch)
    return Ranking(
        rows=[row for measurement in measurements for row in _rows(measurement)],
        name=request.name or target.commit[:8],
        size=workspace.settings.size,
        settings=request.settings,
        allocator="steady" if request.steady else "stock",
        build=inventory.build,
        hardware=hardware(),
        seconds=time.perf_counter() - start,
    )


def _variant(case: Case) -> str:
    """The first parameter is the variant."""
    return str(next(iter(case.params.values())))


def _baseline(case: Case) -> str:
    first = Case(case.name, (case.benchmark["params"][0][0],), case.benchmark)
    return str(case.benchmark.get("baseline", _variant(first)))


def _measurements(inventory: Inventory, request: Request) -> list[Measurement]:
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
    for axis, wanted in request.selection.params.items():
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
    chosen = set(cases.select(timed, request.selection.patterns))
    groups = collections.defaultdict(list)
    for case in timed:
        if case in chosen or _variant(case) == _baseline(case):
            groups[case.name, case.values[1:]].append(case)
    measurements = [
        Measurement(
            [SideCase(0, case) for case in sorted(group, key=lambda c: _variant(c) != _baseline(c))]
        )
        for group in groups.values()
        if chosen.intersection(group)
    ]
    if not measurements:
        raise UsageError(
            "nothing to rank: rank needs timed benchmarks whose first parameter is the variant"
        )
    return measurements


def _readings(measurement: Measurement) -> ranking.Rounds:
    return [
        [{_variant(e.case): v.value for e, v in readings.items()} for readings in taken]
        for taken in measurement.rounds
    ]


def _racing(measurement: Measurement) -> list[str]:
    first = measurement.side_cases[0].case
    # Metrics, say, are different jobs on one axis, and none of them wins.
    if next(iter(first.params)) == "metric":
        return []
    ran = (_variant(side_case.case) for side_case in measurement.running)
    return [variant for variant in ran if variant != first.benchmark.get("lower_bound")]


def _plan(request: Request, size: str) -> Plan:
    def undecided(measurement: Measurement) -> bool:
        if request.repeats:
            return len(measurement.rounds) < request.repeats
        ran = [_variant(side_case.case) for side_case in measurement.running]
        return not ranking.settled(_readings(measurement), ran, _racing(measurement))

    def needs(measurements: Sequence[Measurement]) -> dict[Measurement, Need]:
        return {measurement: Need() for measurement in measurements if undecided(measurement)}

    budget, assured = request.budget, 1
    if budget is None:
        budget, assured = _DEFAULT_BUDGET[size], request.repeats or ranking.ROUNDS_TO_DECIDE
    return Plan(needs, budget, assured, facts=True)


def _rows(measurement: Measurement) -> Iterator[RankRow]:
    first = measurement.side_cases[0].case
    baseline, bound = _baseline(first), first.benchmark.get("lower_bound")
    ran = [_variant(side_case.case) for side_case in measurement.running]
    taken = _readings(measurement)
    placings = ranking.placings(taken, ran, baseline) if ran else {}
    standings = ranking.standings(taken, _racing(measurement))
    for side_case in measurement.side_cases:
        case, variant = side_case.case, _variant(side_case.case)
        facts = dict(measurement.facts.get(side_case, {}))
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
        if stop := measurement.stopped.get(side_case):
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
