"""Takes one set of readings: a fresh worker for each case of a measurement."""

import dataclasses
import math
import random
import time

from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, NextRound, Plan, Readings
from torchpace.measure.process import Stopped
from torchpace.measure.profiles import parse
from torchpace.measure.worker_turns import take_turns
from torchpace.measure.workers import SideCase, Workers
from torchpace.stats.estimate import Reading
from torchpace.worker import protocol
from torchpace.worker.protocol import Tracing

# The standard error of a rough reading.
_ROUGH = 0.03
# A case that failed and then ran may be flaky. To show it, it gets this many more rounds, and three
# for each that it took to fail.
_ROUNDS_AFTER_MISHAP = 8
_ONLY_TIMED = "no operator of torch can be seen in it, so it can only be timed"


@dataclasses.dataclass
class _Attempt:
    """What one set of workers gives. It is kept only if they have not disturbed each other."""

    launcher: Launcher
    measurement: Measurement
    plan: Plan
    readings: Readings = dataclasses.field(default_factory=dict)
    work: dict[SideCase, protocol.Work] = dataclasses.field(default_factory=dict)
    observed: dict[SideCase, dict[str, float]] = dataclasses.field(default_factory=dict)
    stopped: dict[SideCase, Stopped] = dataclasses.field(default_factory=dict)

    def run(
        self,
        group: list[SideCase],
        need: NextRound,
        tracing: Tracing = "off",
        tripwire: bool = False,
    ) -> Workers:
        with self.launcher.workers(group, self.stopped, tracing, tripwire, need.clocked) as workers:
            if not self.measurement.timed:
                self._read(workers, need)
                return workers
            owed = self._time(workers, need)
        if owed and workers.children:
            self.run(list(workers.children), owed)
        return workers

    def _time(self, workers: Workers, need: NextRound) -> NextRound | None:
        """Gives what is left for other workers."""
        launcher, measurement = self.launcher, self.measurement
        first_look, owed = self.plan.first_look if need.first else None, None
        if need.counting:
            # Lines cost four times as much as counts, but less than another run of a program.
            policy = measurement.case.policy
            placed = need.first and not (policy.repeatable or policy.surveyed)
            # A simulated GPU's lines cost little, and say what its forecast leaves out.
            placed |= launcher.sides[0].simulates_gpu and not measurement.profiles
            with launcher.phase("counting work"):
                self.work |= workers.count(placed)
                need = first_look.after_counting(measurement, workers, need) if first_look else need
            need = need._replace(reading=need.reading and not measurement.untimed)
            # A case that limits its calls, or whose first counts, has none to spare.
            if need.reading and any(r["limited"] or r["cold"] for r in workers.readiness.values()):
                owed, need = (
                    need._replace(counting=False, first=False),
                    need._replace(reading=False),
                )
        readings: Readings = {}
        if need.reading:
            error = max(self.plan.error, _ROUGH) if need.rough else self.plan.error
            readings, alone = take_turns(launcher, workers, error, need.long_pair, need.brief)
            measurement.threaded |= not alone
        if first_look:
            with launcher.phase("counting work"):
                first_look.after_turns(measurement, workers)
        if self.plan.facts and not measurement.begun:
            measurement.facts |= workers.ask_all(protocol.Facts())
        for side_case, ended in workers.ask_all(protocol.TearDown()).items():
            if side_case in readings:
                self.readings[side_case] = readings[side_case]
                self.observed[side_case] = ended["observed"]
        return owed

    def _read(self, workers: Workers, need: NextRound) -> None:
        """Take the value of a case that is not timed."""
        # A `track_` method may be timing something.
        together = need.rough or self.measurement.case.metric != "track"
        with self.launcher.phase("memory and counters"):
            replies = (workers.ask_all if together else workers.ask_each)(protocol.Run())
        for side_case, reply in replies.items():
            if stop := no_value(reply["value"]):
                workers.stop(side_case, stop)
                continue
            value = (reply["value"] or 0) + reply.get("unseen_bytes", 0)
            if side_case.case.metric == "peakmem":
                # How much of a library is resident depends on how that copy came into the page
                # cache: two installs of one torch differ by 35 MiB for good.
                value -= reply["file_backed"]
            self.readings[side_case] = Reading.of(value)

    def keep(self) -> None:
        measurement = self.measurement
        measurement.stopped |= self.stopped
        measurement.begun = True
        measurement.observed[-1].append(self.observed)
        for side_case, work in self.work.items():
            measurement.counts.setdefault(side_case, []).append(work["counts"])
            side = self.launcher.sides[side_case.side]
            if "profile" in work and side.simulates_gpu:
                measurement.profiles[side_case] = parse(work["profile"], side)
            measurement.uncounted = measurement.uncounted or work.get("problem")
            if measurement.untimed and not work["counts"].keys() & {"cost", "gpu_nanoseconds"}:
                measurement.uncounted = measurement.uncounted or _ONLY_TIMED


def take(
    launcher: Launcher, measurement: Measurement, plan: Plan, need: NextRound
) -> Readings | None:
    """None if the measurement is to be read later.

    asv never has two processes alive, so what stops beside another is tried again alone.
    """

    def clock() -> float:
        """The first look is taken once, so its time says nothing of later pairs."""
        return time.perf_counter() - (launcher.phases["counting work"] if need.first else 0)

    start, attempt = clock(), _Attempt(launcher, measurement, plan)
    side_cases = random.sample(measurement.running, len(measurement.running))
    tracing = _tracing(launcher, measurement, need)
    # A forker with the compiler would spare a first call its import.
    cold = any(side_case.case.cold for side_case in side_cases)
    tripwire, measurement.probed = not (measurement.probed or cold or launcher.spawns), True
    for group in [[side_case] for side_case in side_cases] if measurement.clash else [side_cases]:
        workers = attempt.run(group, need, tracing, tripwire)
    if compiling := {case.side for case, stop in attempt.stopped.items() if stop.wants_compiler}:
        # If only one side imports it, that is part of the change.
        if len(compiling) == len(launcher.sides):
            launcher.lend_compiler(side_cases)
        return None
    measurement.seconds = clock() - start
    if tracing != "off" and _wrote_the_same_file(measurement, workers):
        return take(launcher, measurement, plan, need)
    disturbed = not measurement.clash and (len(side_cases) > 1 or tracing == "calls")
    if disturbed and _runs_alone(attempt, workers, need, traced=tracing == "calls"):
        return take(launcher, measurement, plan, need)
    attempt.keep()
    return attempt.readings


def _tracing(launcher: Launcher, measurement: Measurement, need: NextRound) -> Tracing:
    """The first workers at least note the files that they write."""
    if measurement.begun or measurement.least_rounds or measurement.clash:
        return "off"
    return "calls" if need.first and launcher.traces else "files"


def _wrote_the_same_file(measurement: Measurement, workers: Workers) -> bool:
    measurement.traces = {side_case: workers.traces[side_case] for side_case in workers.children}
    written = [path for trace in measurement.traces.values() for path in trace.wrote]
    # A lock is made to be shared, as a model hub's is.
    written = [path for path in written if not path.endswith(".lock")]
    if shared := sorted(path for path in written if written.count(path) > 1):
        measurement.clash, measurement.traces = f"each writes {shared[0]}", {}
    return bool(shared)


def _runs_alone(attempt: _Attempt, workers: Workers, need: NextRound, traced: bool) -> bool:
    """Whether a case that has stopped runs by itself. If so, its measurement is to start again."""
    measurement = attempt.measurement
    if not workers.children and all(stop.status == "skipped" for stop in attempt.stopped.values()):
        return False
    brief = NextRound(rough=True, reading=need.reading, counting=not need.reading)
    for side_case, stop in list(attempt.stopped.items()):
        alone = _Attempt(attempt.launcher, measurement, Plan(lambda _: {}))
        alone.run([side_case], brief)
        if not alone.stopped:
            # The trace may be all that it could not bear.
            measurement.clash = (
                None if traced else f"one {stop.status} beside another: {stop.reason}"
            )
            measurement.least_rounds = 4 * len(measurement.rounds) + _ROUNDS_AFTER_MISHAP
            measurement.traces = {}
            return True
        attempt.stopped |= alone.stopped
    return False


def no_value(value: float | None) -> Stopped | None:
    """asv reads NaN as a skip and None as a failure."""
    if value is not None and math.isnan(value):
        return Stopped("skipped", "returned NaN")
    if value is None or math.isinf(value):
        return Stopped("failed", f"returned {value}")
    return None
