"""`torchpace rank`: which variant of a workload is fastest."""

import datetime
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence

from torchpace.cases import Plain, Selection
from torchpace.checkout import sides
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError, nearest
from torchpace.measure import rounds
from torchpace.measure.hardware import hardware, machine_name
from torchpace.measure.inventory import Inventory
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, NextRound, Plan
from torchpace.measure.workers import SideCase
from torchpace.options import flags
from torchpace.options.requests import Rank
from torchpace.ranking import standings, suite_flags, variants
from torchpace.ranking.shown import Ranking
from torchpace.ranking.suite_flags import SuiteFlags
from torchpace.ranking.variants import VariantGroup
from torchpace.records import RankLayout, RankRow, StoredRanking
from torchpace.records.base import WORKING_TREE
from torchpace.store import rankings
from torchpace.store.store import Store
from torchpace.worker.protocol import CaseFacts

# Without a budget, the most seconds and rounds. A gap close to the 2% that counts can take
# hundreds of rounds to place, and few would wait for that.
_DEFAULT_LIMITS = {"quick": (120.0, 16), "full": (1080.0, 40)}


def rank(workspace: Workspace, request: Rank) -> Ranking:
    start, workspace = time.perf_counter(), workspace.of_benchmarks("rank")
    from_set = dict(flags.pairs("set", request.set, "seed=3", flags.plain))
    # A mistake in `--set` can be told before anything is built.
    _settings(request, from_set, {})
    if request.machine and not request.store:
        raise UsageError("--machine names the machine of a stored ranking, so it needs --store")
    machine = machine_name(request.machine) if request.store else ""
    target = sides.target(workspace, "HEAD" if request.store else None)
    if request.store and workspace.has_edits():
        workspace.note("--store ranks HEAD, without your uncommitted edits")

    workspace.step("building " + ("HEAD" if request.store else "the working tree"), 0, 1, "")
    with sides.reserve_one(workspace) as environment:
        (side,) = sides.build(workspace, environment, target)
        resolved, broken_anyway = _resolve_flags(_with_settings(side, request, from_set), request)
        settings = _settings(request, from_set, resolved.settings)
        side = _with_settings(side, request, settings)
        with Launcher([side], request.allocator == "steady") as launcher:
            inventory = launcher.inventory(0)
            _check_settings_accepted(inventory, resolved.settings, broken_anyway)
            groups = _choose(workspace, inventory, request, resolved.params)
            _check_settings_read(workspace, settings, from_set, groups)
            rows = _measure(workspace, launcher, request, groups)
    # Edits are measured as a temporary commit, whose hash would mean nothing to the user.
    edited = not request.store and workspace.has_edits()
    result = Ranking(
        rows=rows,
        layouts={group.first.name: _layout(group, request) for group in groups},
        name=request.name or (WORKING_TREE if edited else target.commit[:8]),
        project=workspace.conf.project,
        date=datetime.date.today().isoformat(),
        size=workspace.settings.size,
        settings=settings,
        allocator=request.allocator,
        build=inventory.build,
        hardware=hardware(),
        seconds=time.perf_counter() - start,
    )
    if request.store:
        _store(workspace, result, inventory, machine, environment.name)
    return result


def _with_settings(side: Side, request: Rank, settings: Mapping[str, Plain]) -> Side:
    """A stored ranking is of the suite as the history sees it, so it gets no variable at all."""
    return side if request.store else side.setting(TORCHPACE_ONE_OFF=json.dumps(settings))


def _resolve_flags(side: Side, request: Rank) -> tuple[SuiteFlags, set[str]]:
    """What the suite's flags stand for, and the modules that do not import even without them.

    A suite reads its settings as it is imported, so learning their names takes an import before.
    """
    if not request.suite_flags:
        return SuiteFlags(), set()
    with Launcher([side]) as launcher:
        inventory = launcher.inventory(0)
    _require_imported(inventory, request.workload)
    resolved = suite_flags.resolve(request.suite_flags, inventory.cases, request.workload)
    return resolved, set(inventory.errors)


def _settings(
    request: Rank, from_set: Mapping[str, Plain], from_flags: Mapping[str, Plain]
) -> dict[str, Plain]:
    if twice := [name for name in from_flags if name in from_set]:
        raise UsageError(f"{twice[0]} is set twice: by its own flag, and by --set")
    settings = {**from_flags, **from_set}
    for name, value in settings.items():
        if not isinstance(value, Plain) or (isinstance(value, float) and not math.isfinite(value)):
            flag = f"--set {name}" if name in from_set else flags.spelled(name)
            raise UsageError(f"{flag} takes a number, a text, true or false; not {value!r}")
    if settings and request.store:
        raise UsageError(
            f"--store keeps a ranking of the suite as it is, so it cannot set {min(settings)}"
        )
    return settings


def _require_imported(inventory: Inventory, workload: str | None) -> None:
    for module, reason in inventory.errors.items():
        if not module or workload in (None, module.partition(".")[0]):
            raise BrokenError(f"{module or 'the suite'} does not import: {reason}")


def _check_settings_accepted(
    inventory: Inventory, from_flags: Mapping[str, Plain], broken_anyway: set[str]
) -> None:
    """A module refuses a value by raising as it is imported. That is a usage error."""
    reasons = [reason for name, reason in inventory.errors.items() if name not in broken_anyway]
    if from_flags and reasons:
        typed = " ".join(f"{flags.spelled(name)} {value}" for name, value in from_flags.items())
        raise UsageError(f"the suite does not import with {typed}: {reasons[0]}")


def _choose(
    workspace: Workspace, inventory: Inventory, request: Rank, from_flags: Mapping[str, list[str]]
) -> list[VariantGroup]:
    _require_imported(inventory, request.workload)
    timed = variants.timed(inventory.cases, request.workload)
    matching = Selection(request.selection.patterns).take(timed)
    params = {name: list(values) for name, values in request.selection.params.items()}
    for name, values in from_flags.items():
        if any(name in case.params for case in matching):
            params.setdefault(name, []).extend(values)
        else:
            workspace.note(f"{flags.spelled(name)} does nothing: no case has that parameter")
    return variants.choose(timed, Selection(request.selection.patterns, params), workspace.note)


def _check_settings_read(
    workspace: Workspace,
    settings: Mapping[str, Plain],
    from_set: Mapping[str, Plain],
    groups: Sequence[VariantGroup],
) -> None:
    """A flag's name is known to be in the suite, so it is no typo and gets only a note."""
    known = {name for group in groups for name in group.declared.rank_settings}
    for name in sorted(settings.keys() - known):
        problem = f"no selected class lists {name} in its rank_settings"
        if name in from_set:
            raise UsageError(f"--set {name} would do nothing: {problem}.{nearest(name, known)}")
        workspace.note(f"{flags.spelled(name)} may do nothing: {problem}")


def _measure(
    workspace: Workspace, launcher: Launcher, request: Rank, groups: Sequence[VariantGroup]
) -> list[RankRow]:
    def watch(number: int, done: int, total: int, measurement: Measurement) -> None:
        workspace.step(f"round {number}", done, total, measurement.side_cases[0].case.label)

    measured = {
        Measurement([SideCase(0, case) for case in group.cases.values()]): group for group in groups
    }
    launcher.share_imports()
    plan = _plan(request, workspace.settings.size, measured)
    rounds.measure(launcher, dict.fromkeys(measured, NextRound(counting=True)), plan, watch)
    for note in launcher.notes:
        workspace.note(note)
    return [row for measurement, group in measured.items() for row in _rows(measurement, group)]


def _plan(request: Rank, size: str, measured: Mapping[Measurement, VariantGroup]) -> Plan:
    default_seconds, most_rounds = _DEFAULT_LIMITS[size]

    def prepare_next_round(measurement: Measurement) -> bool:
        """Whether it needs another round. If so, narrows it to the variants that are in doubt."""
        if request.repeats:
            return len(measurement.rounds) < request.repeats
        if request.budget is None and len(measurement.rounds) >= most_rounds:
            return False
        group = measured[measurement]
        running = _running(measurement, group)
        if not running:
            return False
        wanted = standings.unsettled(_readings(measurement), running, group.racing(running))
        if wanted:
            measurement.side_cases = [SideCase(0, group.cases[variant]) for variant in wanted]
        return bool(wanted)

    def needs(measurements: Sequence[Measurement]) -> dict[Measurement, NextRound]:
        return {
            measurement: NextRound() for measurement in filter(prepare_next_round, measurements)
        }

    if request.budget is not None:
        return Plan(needs, request.budget, facts=True)
    assured_rounds = request.repeats or standings.ROUNDS_TO_DECIDE
    return Plan(needs, default_seconds, assured_rounds, facts=True)


def _running(measurement: Measurement, group: VariantGroup) -> list[str]:
    """The variants that have neither skipped nor failed."""
    return [
        variant
        for variant, case in group.cases.items()
        if SideCase(0, case) not in measurement.stopped
    ]


def _readings(measurement: Measurement) -> standings.Rounds:
    return [
        [
            {variants.variant(key.case): reading.value for key, reading in readings.items()}
            for readings in round_
        ]
        for round_ in measurement.rounds
    ]


def _rows(measurement: Measurement, group: VariantGroup) -> list[RankRow]:
    rows = list(_rows_without_times(measurement, group))
    running = _running(measurement, group)
    timed_rows = [row for row in rows if row.variant in running]
    standings.place(timed_rows, _readings(measurement), group.racing(running))
    return rows


def _rows_without_times(measurement: Measurement, group: VariantGroup) -> Iterator[RankRow]:
    for variant, case in group.cases.items():
        reply = measurement.facts.get(SideCase(0, case)) or CaseFacts(facts={}, checked=False)
        counts = next(iter(measurement.counts.get(SideCase(0, case), ())), {})
        facts = {**reply.get("facts", {}), "graph_breaks": counts.get("graph_breaks", 0)}
        row = RankRow(
            workload=case.workload,
            benchmark=case.name,
            variant=variant,
            params=group.params,
            standing="lower bound" if variant == group.declared.lower_bound else "measured",
            baseline=variant == group.baseline,
            peak_bytes=counts.get("peak_bytes"),
            facts=facts if reply else {},
        )
        if stop := measurement.stopped.get(SideCase(0, case)):
            row.standing = "skipped" if stop.status == "skipped" else "broken"
            row.reason = stop.reason
        else:
            row.checked = bool(reply.get("checked"))
        yield row


def _layout(group: VariantGroup, request: Rank) -> RankLayout:
    """The site shows every interval, so a stored ranking has no table of the best and worst."""
    return group.layout.model_copy(update={"per": None} if request.store else {})


def _store(
    workspace: Workspace, result: Ranking, inventory: Inventory, machine: str, environment: str
) -> None:
    # `merge` and `ci push` know a results folder by its list of benchmarks, so it must have one.
    store = Store(workspace.results, workspace.note, repair=True)
    if result.size not in store.benchmarks():
        store.save_benchmarks(result.size, inventory.benchmarks)
    commit = workspace.repository.commit(result.build.commit)
    for workload in dict.fromkeys(row.workload for row in result.rows):
        rows = [row for row in result.rows if row.workload == workload]
        if all(row.standing == "skipped" for row in rows):
            continue
        layouts = {row.benchmark: result.layouts[row.benchmark] for row in rows}
        stored = StoredRanking(
            machine=machine,
            environment=environment,
            workload=workload,
            commit=commit.hash,
            commit_date=commit.date,
            measured_at=round(time.time() * 1000),
            ranking=result.model_copy(update={"rows": rows, "layouts": layouts}),
        )
        rankings.save(workspace.results, stored)
