"""Takes one set of readings: a fresh worker for each case of a measurement."""

import math
import random
import time

from torchpace.cases import Case
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, Need, Plan, Readings
from torchpace.measure.process import Stopped
from torchpace.measure.worker_turns import take_turns
from torchpace.measure.workers import SideCase, Workers
from torchpace.stats.estimate import Reading

# The standard error of a rough reading.
_ROUGH = 0.03
# A case that failed and then ran may be flaky. To show it, it gets this many more rounds, and three
# for each that it took to fail.
_ROUNDS_AFTER_MISHAP = 8


def take(launcher: Launcher, measurement: Measurement, plan: Plan, need: Need) -> Readings | None:
    """None if the measurement is to be read later.

    asv never has two processes alive, so what stops beside another is tried again alone.
    """

    def clock() -> float:
        """The record is made once, so its time says nothing of later pairs."""
        return time.perf_counter() - need.record * launcher.phases.get("counting work", 0)

    start = clock()
    side_cases = random.sample(measurement.running, len(measurement.running))
    # The first workers at least note the files that they write.
    plain = measurement.begun or measurement.least_rounds or measurement.clash
    trace = None if plain else need.record and launcher.traces
    # A forker with the compiler would spare a first call its import.
    cold = any(side_case.case.cold for side_case in side_cases)
    tripwire, measurement.probed = not (measurement.probed or cold or launcher.spawns), True
    taken: Readings = {}
    counts: dict[SideCase, dict[str, int]] = {}
    stopped: dict[SideCase, Stopped] = {}
    for group in [[side_case] for side_case in side_cases] if measurement.clash else [side_cases]:
        with launcher.workers(group, stopped, trace, tripwire) as workers:
            readings, owed = _read(launcher, workers, measurement, plan, need, counts)
        taken |= readings
        if owed and workers.children:
            with launcher.workers(list(workers.children), stopped) as others:
                taken |= _read(launcher, others, measurement, plan, owed, counts)[0]
    if compiling := {side_case.side for side_case, stop in stopped.items() if stop.compiles}:
        # If only one side imports it, that is part of the change.
        if len(compiling) == len(launcher.sides):
            launcher.lend_compiler(side_cases)
        return None
    measurement.seconds = clock() - start
    if trace is not None:
        measurement.traces = {
            side_case: workers.traces[side_case] for side_case in workers.children
        }
        written = [path for one in measurement.traces.values() for path in one.wrote]
        if shared := sorted(path for path in written if written.count(path) > 1):
            measurement.clash, measurement.traces = f"each writes {shared[0]}", {}
            return take(launcher, measurement, plan, need)

    disturbed = not measurement.clash and (len(side_cases) > 1 or trace)
    if disturbed and (
        workers.children or any(stop.status == "failed" for stop in stopped.values())
    ):
        for side_case, stop in list(stopped.items()):
            if again := _stop_alone(launcher, side_case, measurement, need):
                stopped[side_case] = again
                continue
            # The trace may be all that it could not bear.
            measurement.clash = (
                None if trace else f"one {stop.status} beside another: {stop.reason}"
            )
            measurement.least_rounds, measurement.traces = (
                4 * len(measurement.rounds) + _ROUNDS_AFTER_MISHAP,
                {},
            )
            return take(launcher, measurement, plan, need)
    measurement.stopped |= stopped
    measurement.begun = True
    for side_case, found in counts.items():
        measurement.counts.setdefault(side_case, []).append(found)
    return taken


def _stop_alone(
    launcher: Launcher, side_case: SideCase, measurement: Measurement, need: Need
) -> Stopped | None:
    stopped: dict[SideCase, Stopped] = {}
    brief = Need(rough=True, reading=need.reading, counting=not need.reading)
    with launcher.workers([side_case], stopped) as workers:
        _read(launcher, workers, measurement, Plan(lambda _: {}), brief, {})
    return stopped.get(side_case)


def _read(
    launcher: Launcher,
    workers: Workers,
    measurement: Measurement,
    plan: Plan,
    need: Need,
    counts: dict[SideCase, dict[str, int]],
) -> tuple[Readings, Need | None]:
    """The readings, and what is left for other workers. Counts are entered in `counts`."""
    if not measurement.timed:
        with launcher.phase("memory and counters"):
            return _values(workers, measurement.side_cases[0].case, need), None
    recorder, owed = plan.recorder if need.record else None, None
    if need.counting:
        with launcher.phase("counting work"):
            workers.counted = workers.ask_all("count")
            counts |= workers.counts
            need = recorder.direct(measurement, workers) if recorder else need
        # A case that limits its calls, or whose first counts, has none to spare.
        if need.reading and any(one["turns"] or one["cold"] for one in workers.setups.values()):
            owed, need = need._replace(counting=False, record=False), need._replace(reading=False)
    readings: Readings = {}
    if need.reading:
        error = max(plan.error, _ROUGH * need.rough)
        readings, alone = take_turns(launcher, workers, error, need.long)
        measurement.threaded |= not alone
    if recorder:
        with launcher.phase("counting work"):
            recorder.follow(measurement, workers)
    if plan.facts and not measurement.begun:
        measurement.facts |= workers.ask_all("facts")
    ended = {one: reply for one, reply in workers.ask_all("teardown").items() if one in readings}
    for one in (one for one in ended if ended[one]["observed"]):
        measurement.observed.setdefault(one, []).append(ended[one]["observed"])
    return {one: readings[one] for one in ended}, owed


def _values(workers: Workers, case: Case, need: Need) -> Readings:
    # A `track_` method may be timing something.
    ask = workers.ask_all if need.rough or case.metric != "track" else workers.ask_each
    replies = ask("run", attributes={})
    for side_case, reply in replies.items():
        if stop := no_value(reply["value"]):
            workers.stop(side_case, stop)
        elif side_case.case.metric == "peakmem":
            # How much of a library is resident depends on how that copy came into the page
            # cache: two installs of one torch differ by 35 MiB for good.
            reply["value"] -= reply["file_backed"]
    return {side_case: Reading.of(replies[side_case]["value"]) for side_case in workers.children}


def no_value(value: float | None) -> Stopped | None:
    """asv reads NaN as a skip and None as a failure."""
    if value is not None and math.isnan(value):
        return Stopped("skipped", "returned NaN")
    if value is None or math.isinf(value):
        return Stopped("failed", f"returned {value}")
    return None
