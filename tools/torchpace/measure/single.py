"""One case on one side, sampled by asv_runner just as `asv run` would."""

import dataclasses
import time
from typing import Any, Literal

from torchpace.cases import Case
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Stopped
from torchpace.measure.reading import no_value
from torchpace.measure.workers import SideCase
from torchpace.worker import protocol

# What `asv run --quick` sets.
_ONCE: dict[str, float] = {"number": 1, "repeat": 1, "warmup_time": 0}


@dataclasses.dataclass
class Outcome:
    status: Literal["ok", "skipped", "failed"]
    reason: str | None = None
    # Where a case has samples, this is the median of its last round's.
    value: float | None = None
    samples: list[float] = dataclasses.field(default_factory=list)
    number: int | None = None
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0


def run(launcher: Launcher, case: Case, once: bool = False) -> Outcome:
    if "forecast_of" in case.benchmark:
        return _forecast(launcher, case, *case.benchmark["forecast_of"])
    start = time.perf_counter()
    side_case = SideCase(0, case)
    activity = "timed calls" if case.metric == "time" else "memory and counters"
    outcome = Outcome("ok")
    stopped: dict[SideCase, Stopped] = {}
    for _ in range(1 if once else case.benchmark.get("rounds", 1)):
        # Later rounds keep the first round's `number`, so that their samples can be joined.
        attributes: dict[str, float] = {"number": outcome.number} if outcome.number else {}
        attributes = _ONCE if once else attributes
        if _may_borrow_compiler(launcher, side_case):
            launcher.lend_compiler([side_case])
        with launcher.workers([side_case], stopped) as workers, launcher.phase(activity):
            reply = workers.ask_each(protocol.Run(attributes)).get(side_case, protocol.Value())
        stop = stopped.get(side_case) or no_value(reply["value"])
        if stop:
            spent = time.perf_counter() - start if stop.status == "failed" else 0.0
            return Outcome(stop.status, stop.reason, seconds=spent)
        outcome.samples += reply.get("samples", [])
        outcome.value, outcome.number = reply["value"], reply.get("number")
        outcome.facts = reply["facts"]
        if reply["loaded_inductor"]:
            launcher.loaded_inductor.add(side_case.family)
    outcome.seconds = time.perf_counter() - start
    return outcome


def _forecast(launcher: Launcher, case: Case, name: str, count: str, scale: float) -> Outcome:
    """One record of the timed case `name` gives both of its forecasts."""
    start, timed = time.perf_counter(), SideCase(0, dataclasses.replace(case, name=name))
    if timed not in launcher.counted:
        stopped: dict[SideCase, Stopped] = {}
        with launcher.workers([timed], stopped) as workers, launcher.phase("counting work"):
            workers.count(placed=False)
        if stop := stopped.get(timed):
            return Outcome(stop.status, stop.reason)
        launcher.counted[timed] = workers.counts[timed]
    if not (counts := launcher.counted[timed]).get("gpu_bytes"):
        return Outcome("skipped", "it puts no tensor on the GPU")
    return Outcome("ok", value=scale * counts[count], seconds=time.perf_counter() - start)


def _may_borrow_compiler(launcher: Launcher, side_case: SideCase) -> bool:
    """That saves seconds a process. It must leave the value what it is under bare asv."""
    case = side_case.case
    if launcher.spawns or not launcher.loaded_inductor:
        return False
    if case.metric == "time":
        return side_case.family in launcher.loaded_inductor and not case.cold
    return case.metric == "track" and bool(case.benchmark.get("warm_compiler"))
