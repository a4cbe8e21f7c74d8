"""`torchpace calibrate`: `compare`'s error rates here, from trials with known answers."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from torchpace import cases, files
from torchpace.asvlib.continuous import Continuous
from torchpace.cases import Case
from torchpace.checkout import sides
from torchpace.checkout.project import Project
from torchpace.checkout.sides import Side, Target
from torchpace.commands import pairing
from torchpace.decide import estimate, rates
from torchpace.errors import BrokenError, Exit, UsageError
from torchpace.measure import inside, reaper, single
from torchpace.measure.bench import Bench
from torchpace.measure.hardware import hardware
from torchpace.records import Calibration, Rule, Trials
from torchpace.render import calibration, terminal

_REPLAYS = 2000
# Resampling fewer rounds than this says more about those rounds than about the rule.
_ROUNDS_TO_REPLAY = 20
# Given the variables that plant a slowdown, gives each case's verdict by its key.
Method = Callable[[dict[str, str]], dict[str, str]]


@dataclasses.dataclass(frozen=True)
class Design:
    trials: int
    slowdowns: Sequence[float]
    cases: int
    busy: bool
    asv_trials: int


def calibrate(
    project: Project, design: Design, options: pairing.Options, output: Path | None
) -> Exit:
    start = time.perf_counter()
    if design.asv_trials and project.where.python and not project.where.python[0].isdigit():
        raise UsageError("asv continuous builds its own environment. Leave out --python")
    base = project.working_tree()
    twin = project.repository.detached_commit(base + "^{tree}", base, "Identical code")
    with contextlib.ExitStack() as stack:
        step = stack.enter_context(terminal.progress())
        step("building", 0, 1, "")
        built = stack.enter_context(
            sides.built(project, Target("base", base), Target("twin", twin))
        )
        chosen = _choose(built, options.bench, design.cases, step)
        site = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="torchpace-")))
        shutil.copy(Path(inside.__file__).with_name("plant.py"), site / "sitecustomize.py")
        if design.busy:
            stack.enter_context(_busy_core())
        runner = _Runner(chosen, twin, [0.0, *design.slowdowns], step)
        paired = _Paired(built, site, chosen, options)
        rows = runner.rows("torchpace", paired.verdicts, design.trials)
        rows += paired.replayed(design.slowdowns)
        if design.asv_trials and not runner.interrupted:
            asv = Continuous(
                project.conf, project.scratch / "asv", project.repository.path, project.where.python
            )

            def continuous(arguments: Sequence[str], plant: dict[str, str]) -> dict[str, str]:
                found = asv.changes(
                    base, twin, chosen, arguments, {**plant, "ASV_PYTHONPATH": str(site)}
                )
                words = {True: "slower", False: "faster", None: "same"}
                return {case.key: words[found.get(case.key)] for case in chosen}

            step("building for asv", 0, 1, "")
            forking = _equal_time(continuous, rows[0].median_seconds or 0)
            for name, arguments in (("asv continuous", []), ("asv, forkserver", forking)):
                rows += runner.rows(
                    name, functools.partial(continuous, arguments), design.asv_trials
                )
    result = Calibration(
        rows=rows,
        cases=[case.label for case in chosen],
        busy=design.busy,
        hardware=hardware(),
        seconds=time.perf_counter() - start,
        recorded=paired.recorded,
    )
    calibration.show(result)
    if output:
        files.write(output, result.to_json())
    if runner.interrupted:
        raise KeyboardInterrupt
    return Exit.FINE


def _choose(
    built: Sequence[Side], patterns: Sequence[str], count: int, step: terminal.Step
) -> list[Case]:
    """Timed cases that run here, the same each time. Trying them warms both sides' caches."""
    chosen: list[Case] = []
    with Bench(built[:1]) as base, Bench(built[1:]) as head:
        # A `timeraw_` case runs in a process of its own, which the planting does not reach.
        timed = [
            case
            for case in cases.select(base.inventory(0).cases, patterns)
            if case.metric == "time"
        ]
        timed = [case for case in timed if "timeraw" not in case.name.rpartition(".")[2].lower()]
        for case in random.Random(0).sample(timed, len(timed)):
            if len(chosen) < count:
                step("choosing cases", len(chosen), count, case.label)
                if all(
                    single.run(bench, case, trial=True).status == "ok" for bench in (base, head)
                ):
                    chosen.append(case)
    if not chosen:
        raise BrokenError("no timed case runs here, so there is nothing to calibrate")
    return chosen


@dataclasses.dataclass
class _Runner:
    chosen: Sequence[Case]
    head: str
    slowdowns: Sequence[float]
    step: terminal.Step
    interrupted: bool = False

    def rows(self, name: str, method: Method, trials: int) -> list[Trials]:
        seen: dict[float, list[rates.Trial]] = collections.defaultdict(list)
        # The kinds of trial take turns, so that they meet the same noise.
        schedule = itertools.product(range(trials), enumerate(self.slowdowns))
        try:
            for trial, (number, slowdown) in () if self.interrupted else schedule:
                kind = f"{slowdown * 100:g}% slower" if slowdown else "identical code"
                self.step(f"{name}: trial {trial + 1} of {trials}, {kind}", 0, 1, "")
                case = self.chosen[(trial + number * trials) % len(self.chosen)]
                result = self._trial(method, case, slowdown)
                seen[slowdown].append(result)
        except KeyboardInterrupt:
            if not seen:
                raise
            self.interrupted = True
            terminal.note("interrupted: these are the trials that had finished")
        return [rates.of_trials(name, slowdown, results) for slowdown, results in seen.items()]

    def _trial(self, method: Method, case: Case, slowdown: float) -> rates.Trial:
        plant = {
            "name": case.name,
            "values": case.values,
            "commit": self.head,
            "slowdown": slowdown,
        }
        start = time.perf_counter()
        verdicts = method({"TORCHPACE_PLANT": json.dumps(plant)} if slowdown else {})
        planted = verdicts.pop(case.key) if slowdown else None
        return rates.Trial(planted, list(verdicts.values()), time.perf_counter() - start)


class _Paired:
    """`compare`, keeping the rounds of every case that was left alone."""

    def __init__(
        self, built: Sequence[Side], site: Path, chosen: Sequence[Case], options: pairing.Options
    ) -> None:
        self._built, self._site = built, site
        self._keys = {case.label: case.key for case in chosen}
        self._options = dataclasses.replace(options, only=set(chosen).__contains__, explain=False)
        self._rule = Rule()
        self.recorded: dict[str, list[float]] = collections.defaultdict(list)

    def verdicts(self, plant: dict[str, str]) -> dict[str, str]:
        base, head = (side.setting(**plant, PYTHONPATH=self._path(side)) for side in self._built)
        result = pairing.compare(base, head, self._options, lambda *_: None)
        self._rule = result.rule
        planted = json.loads(plant.get("TORCHPACE_PLANT", "null"))
        for case in result.cases:
            if not case.pairs and case.verdict != "inconclusive":
                raise BrokenError(f"{case.label} is {case.verdict}: {case.reason}")
            if not planted or self._keys[case.label] != cases.key(
                planted["name"], planted["values"]
            ):
                self.recorded[case.label] += estimate.log_ratios(case.pairs)
        return {self._keys[case.label]: case.verdict for case in result.cases}

    def _path(self, side: Side) -> str:
        return os.pathsep.join(filter(None, [str(self._site), side.variables.get("PYTHONPATH")]))

    def replayed(self, slowdowns: Sequence[float]) -> list[Trials]:
        logs = list(self.recorded.values())
        if min(map(len, logs)) < _ROUNDS_TO_REPLAY:
            return []
        name = "torchpace, resampled"
        rows = [
            Trials(
                method=name, slowdown=0, false_alarms=rates.false_alarms(logs, self._rule, _REPLAYS)
            )
        ]
        for slowdown in slowdowns:
            found = rates.detections(logs, self._rule, slowdown, _REPLAYS)
            rows.append(Trials(method=name, slowdown=slowdown, found=found))
        return rows


def _equal_time(
    continuous: Callable[[Sequence[str], dict[str, str]], object], seconds: float
) -> list[str]:
    """Arguments that give forkserver the rounds that fit torchpace's time, and at least two."""
    forkserver = ["--launch-method", "forkserver"]
    continuous([*forkserver, "--quick"], {})
    start = time.perf_counter()
    continuous([*forkserver, "-a", "rounds=2"], {})
    rounds = max(2, round(2 * seconds / (time.perf_counter() - start)))
    return [*forkserver, "-a", f"rounds={rounds}"]


@contextlib.contextmanager
def _busy_core() -> Iterator[None]:
    """A neighbour that computes, and also churns the caches and memory that we share with it."""
    work = "while True: bytes(bytearray(1 << 25)); sum(range(1 << 19))"
    with subprocess.Popen([sys.executable, "-c", work], start_new_session=True) as process:
        reaper.watch(process.pid)
        try:
            yield
        finally:
            reaper.end(process.pid)
