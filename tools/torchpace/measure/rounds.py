"""Measures in rounds. A round has new forkers, so rounds are independent evidence."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence

from torchpace.measure import reading
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, NextRound, Plan, Readings

# Told the round's number, the measurements done and to do in it, and the measurement in hand.
Watch = Callable[[int, int, int, Measurement], None]
Waiting = Mapping[Measurement, NextRound]

MOST_REPEATS = 10


def measure(launcher: Launcher, waiting: Waiting, plan: Plan, watch: Watch) -> None:
    """`waiting` has what each needs of the first round, and the order in which to take them."""
    deadline, number = time.perf_counter() + plan.budget, 0
    while True:
        number += 1
        limit = deadline if number > plan.assured else math.inf
        if time.perf_counter() > limit:
            waiting = {case: need for case, need in waiting.items() if need.ignore_budget}
        if not waiting:
            return
        chosen, repeats = _choose(waiting, number, budgeted=limit < math.inf), 1
        if number > 1:
            launcher.new_round([side_case for case in chosen for side_case in case.running])
            repeats = _repeats(chosen, launcher.start_up)
        for done, measurement in enumerate(chosen):
            watch(number, done, len(chosen), measurement)
            if not _take_round(launcher, measurement, plan, waiting[measurement], repeats, limit):
                # The others go first, while its forker loads the compiler.
                chosen.append(measurement)
        waiting = _still_waiting(waiting, list(dict.fromkeys(chosen)), plan)


def _choose(waiting: Waiting, number: int, budgeted: bool) -> list[Measurement]:
    """Those that take part in a round, in order."""
    chosen = list(waiting)
    # Under a budget, the urgent ones have three rounds in four to themselves.
    if budgeted and number % 4:
        chosen = [measurement for measurement in chosen if waiting[measurement].urgent] or chosen
    if number > 1:
        random.shuffle(chosen)
    # Timed cases go first: they leave the compilers' caches warm for the memory cases.
    return sorted(chosen, key=lambda case: (not waiting[case].urgent, not case.timed))


def _repeats(chosen: Sequence[Measurement], start_up: float) -> int:
    """Where forkers are slow to start, repeat each measurement until that outweighs it."""
    each_once = sum(measurement.seconds for measurement in chosen if measurement.timed)
    return max(1, min(MOST_REPEATS, int(start_up / each_once))) if each_once else 1


def _take_round(
    launcher: Launcher,
    measurement: Measurement,
    plan: Plan,
    need: NextRound,
    repeats: int,
    limit: float,
) -> bool:
    """False if it has to be taken later in the round."""
    taken: list[Readings] = []
    quick = measurement.timed and need.reading and not need.brief and measurement.seconds < 1
    measurement.observed.append([])
    readings: Readings | None = {}
    for _ in range(repeats if quick else 1):
        due = time.perf_counter() < limit or (need.ignore_budget and not taken)
        if not (measurement.running and due):
            break
        if (readings := reading.take(launcher, measurement, plan, need)) is None:
            break
        taken.append(readings)
        need = need._replace(counting=False)
    if any(taken):
        measurement.rounds.append(taken)
    return readings is not None


def _still_waiting(waiting: Waiting, chosen: Sequence[Measurement], plan: Plan) -> Waiting:
    rested = {case: need for case, need in waiting.items() if case not in chosen}
    flaky = {
        case: NextRound()
        for case in chosen
        if len(case.rounds) < case.least_rounds and not case.stopped and waiting[case].reading
    }
    return {**rested, **flaky, **plan.needs([case for case in chosen if case.running])}
