"""Takes one set of readings: a fresh worker for each case of a measurement."""

import math
import random
import time
from typing import Any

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
    start = time.perf_counter()
    side_cases = random.sample(measurement.running, len(measurement.running))
    trace = (
        plan.trace
        if not (measurement.rounds or measurement.least_rounds or measurement.clash)
        else None
    )
    # A forker with the compiler would spare a first call its import.
    cold = any(side_case.case.cold for side_case in side_cases)
    tripwire, measurement.probed = not (measurement.probed or cold or launcher.spawns), True
    taken: Readings = {}
    stopped: dict[SideCase, Stopped] = {}
    for group in [[side_case] for side_case in side_cases] if measurement.clash else [side_cases]:
        with launcher.workers(group, stopped, trace, tripwire) as workers:
            taken |= _read(launcher, workers, measurement, plan, need)
        if _owes_facts(workers, measurement, plan):
            # A case that limits its calls has none to spare, so its counters get other workers.
            with launcher.workers(group, {}) as others:
                measurement.facts |= {one: {} for one in group} | _facts(launcher, others, plan)
                others.ask_all("teardown")
    if compiling := {side_case.side for side_case, stop in stopped.items() if stop.compiles}:
        # If only one side imports it, that is part of the change.
        if len(compiling) == len(launcher.sides):
            launcher.lend_compiler(side_cases)
        return None
    measurement.seconds = time.perf_counter() - start
    if trace is not None:
        measurement.traces = {side_case: workers.traces[side_case] for side_case in taken}
        written = [path for one in measurement.traces.values() for path in one.wrote]
        if shared := sorted(path for path in written if written.count(path) > 1):
            measurement.clash, measurement.traces = f"each writes {shared[0]}", {}
            return take(launcher, measurement, plan, need)

    disturbed = not measurement.clash and (len(side_cases) > 1 or trace)
    if disturbed and (taken or any(stop.status == "failed" for stop in stopped.values())):
        for side_case, stop in list(stopped.items()):
            if again := _stop_alone(launcher, side_case, measurement):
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
    return taken


def _stop_alone(
    launcher: Launcher, side_case: SideCase, measurement: Measurement
) -> Stopped | None:
    stopped: dict[SideCase, Stopped] = {}
    with launcher.workers([side_case], stopped) as workers:
        _read(launcher, workers, measurement, Plan(lambda _: {}), Need(rough=True))
    return stopped.get(side_case)


def _read(
    launcher: Launcher, workers: Workers, measurement: Measurement, plan: Plan, need: Need
) -> Readings:
    if not measurement.timed:
        with launcher.phase("memory and counters"):
            return _values(workers, measurement.side_cases[0].case, need)
    readings = take_turns(launcher, workers, max(plan.error, _ROUGH * need.rough), need.long)
    limited = any(setup["limited"] for setup in workers.setups.values())
    if _owes_facts(workers, measurement, plan) and not limited:
        measurement.facts |= _facts(launcher, workers, plan)
    return {side_case: readings[side_case] for side_case in workers.ask_all("teardown")}


def _owes_facts(workers: Workers, measurement: Measurement, plan: Plan) -> bool:
    wanted = measurement.timed and (plan.counters or plan.facts)
    return wanted and not workers.children.keys() <= measurement.facts.keys()


def _values(workers: Workers, case: Case, need: Need) -> Readings:
    counter = case.benchmark.get("counter")
    # A `track_` method may be timing something.
    ask = workers.ask_all if need.rough or counter or case.metric != "track" else workers.ask_each
    replies = ask("run", attributes={}, counter=counter)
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


def _facts(launcher: Launcher, workers: Workers, plan: Plan) -> dict[SideCase, dict[str, Any]]:
    with launcher.phase("memory and counters"):
        found = workers.ask_all("counters")
        for one, reply in workers.ask_all("facts").items() if plan.facts else ():
            found[one] = {**reply["facts"], **found[one]}
        return found
