"""`torchpace calibrate`: `compare`'s error rates here, from trials with known answers."""

import contextlib
import dataclasses
import itertools
import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from torchpace import worker
from torchpace.asvlib.continuous import Continuous
from torchpace.basics import scratch
from torchpace.basics.progress import Step
from torchpace.calibration import rates
from torchpace.calibration.methods import Method, Paired, Stock
from torchpace.calibration.neighbour import busy_neighbours
from torchpace.cases import Case, Selection
from torchpace.checkout import sides
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare.options import Options
from torchpace.errors import BrokenError, UsageError
from torchpace.measure import single
from torchpace.measure.hardware import hardware
from torchpace.measure.launcher import Launcher
from torchpace.options.requests import Calibrate
from torchpace.records import Calibration, Trials

_CASES = 20


def calibrate(
    workspace: Workspace, request: Calibrate, deliver: Callable[[Calibration], None]
) -> None:
    """Trials take long, so `deliver` gets those that finished however the command ends."""
    start, options = time.perf_counter(), Options.of(request)
    if request.whole_suite and request.cases:
        raise UsageError("--whole-suite takes every case, so it cannot go with --cases")
    if request.against_asv and workspace.python and not workspace.python[0].isdigit():
        raise UsageError("asv continuous builds its own environment. Leave out --python")
    workspace = workspace.of_benchmarks("calibrate")
    if request.against_asv and not any(suite.runs_under_asv for suite in workspace.suites):
        raise UsageError("asv continuous cannot run a pytest suite. Leave out --against-asv")
    count = None if request.whole_suite else request.cases or _CASES
    base = workspace.working_tree()
    twin = workspace.source.detached_commit(base + "^{tree}", base, "Identical code")
    with contextlib.ExitStack() as reporting, contextlib.ExitStack() as stack:
        step = workspace.step
        step("building", 0, 1, "")
        built = stack.enter_context(
            sides.built(workspace, Target("base", base), Target("twin", twin))
        )
        chosen = _choose(built, options.selection, count, step)
        site = stack.enter_context(scratch.folder())
        (site / "sitecustomize.py").symlink_to(Path(worker.__file__).with_name("plant.py"))
        if request.busy:
            stack.enter_context(busy_neighbours())
        runner = _Runner(chosen, twin, request, step)
        paired = Paired(workspace, built, site, chosen if count else None, options)
        reporting.callback(_report, runner, paired, request, start, deliver)
        identical = request.trials if request.identical is None else request.identical
        runner.run({"torchpace": paired.verdicts}, request.trials, identical)
        if request.against_asv:
            asv = Continuous(
                workspace.conf,
                workspace.scratch / "asv",
                workspace.repository.path,
                workspace.python,
            )
            step("building for asv", 0, 1, "")
            stock = Stock(asv, (base, twin), site, chosen, workspace.source.object_folders[-1])
            methods = stock.methods(runner.rows()[0].median_seconds or 0)
            runner.run(methods, *[request.asv_trials or request.trials] * 2)


def _report(
    runner: "_Runner",
    paired: Paired,
    request: Calibrate,
    start: float,
    deliver: Callable[[Calibration], None],
) -> None:
    if not runner.seen:
        return
    result = Calibration(
        rows=runner.rows() + paired.replayed(runner.slowdowns),
        cases=[case.label for case in runner.chosen],
        busy=request.busy,
        hardware=hardware(),
        seconds=time.perf_counter() - start,
        recorded={label: [r.typical for r in rounds] for label, rounds in paired.recorded.items()},
        whole_suite=request.whole_suite,
        every=request.every,
        rule=paired.rule,
    )
    deliver(result)


def _choose(
    built: Sequence[Side], selection: Selection, count: int | None, step: Step
) -> list[Case]:
    """Timed cases that run here, the same each time. Trying them warms both sides' caches."""
    chosen: list[Case] = []
    with Launcher(built[:1]) as base, Launcher(built[1:]) as head:
        # A `timeraw_` case runs in a process of its own, which the planting does not reach.
        timed = [case for case in selection.take(base.inventory(0).cases) if case.metric == "time"]
        timed = [case for case in timed if "timeraw" not in case.name.rpartition(".")[2].lower()]
        for case in random.Random(0).sample(timed, len(timed)):
            if len(chosen) < (count or len(timed)):
                step("choosing cases", len(chosen), count or len(timed), case.label)
                if all(
                    single.run(launcher, case, once=True).status == "ok"
                    for launcher in (base, head)
                ):
                    chosen.append(case)
    if not chosen:
        raise BrokenError("no timed case runs here, so there is nothing to calibrate")
    return chosen


@dataclasses.dataclass
class _Runner:
    chosen: Sequence[Case]
    head: str
    request: Calibrate
    step: Step
    # The finished trials, by method and slowdown.
    seen: dict[tuple[str, float], list[rates.Trial]] = dataclasses.field(default_factory=dict)

    @property
    def slowdowns(self) -> list[float]:
        return [percent / 100 for percent in self.request.slowdown if percent]

    def run(self, methods: Mapping[str, Method], trials: int, identical: int) -> None:
        # The methods and kinds of trial take turns, so that they meet the same noise.
        kinds = enumerate([0.0, *self.slowdowns])
        schedule = itertools.product(range(max(trials, identical)), methods, kinds)
        for trial, name, (number, slowdown) in schedule:
            if trial >= (trials if slowdown else identical):
                continue
            kind = f"{slowdown * 100:g}% slower" if slowdown else "identical code"
            self.step(f"{name}: trial {trial + 1} of {trials}, {kind}", 0, 1, "")
            case = self.chosen[(trial + number * trials) % len(self.chosen)]
            result = self._trial(methods[name], case, slowdown)
            self.seen.setdefault((name, slowdown), []).append(result)

    def rows(self) -> list[Trials]:
        return [rates.of_trials(*kind, results) for kind, results in self.seen.items()]

    def _trial(self, method: Method, case: Case, slowdown: float) -> rates.Trial:
        plant = {
            "name": case.name,
            "values": case.values,
            "commit": self.head,
            "slowdown": slowdown,
            "every": self.request.every,
        }
        start = time.perf_counter()
        verdicts = method({"TORCHPACE_PLANT": json.dumps(plant)} if slowdown else {})
        planted = verdicts.pop(case.key) if slowdown else None
        return rates.Trial(planted, list(verdicts.values()), time.perf_counter() - start)
