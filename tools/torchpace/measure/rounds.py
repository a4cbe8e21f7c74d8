"""Measures in rounds. A round has new forkers, so rounds are independent evidence."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence

from torchpace.measure import reading
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, Need, Plan, Readings

# Told the round's number, the measurements done and to do in it, and the measurement in hand.
Watch = Callable[[int, int, int, "Measurement"], None]

MOST_REPEATS = 10


def measure(
    launcher: Launcher, waiting: Mapping[Measurement, Need], plan: Plan, watch: Watch
) -> None:
    """`waiting` has what each needs of the first round, and the order in which to take them."""
    deadline = time.perf_counter() + plan.budget
    number = 0
    while waiting:
        number += 1
        limit = deadline if number > plan.assured else math.inf
        if time.perf_counter() > limit:
            waiting = {one: need for one, need in waiting.items() if need.overtime}
            if not waiting:
                return
        # Under a budget, the urgent ones have three rounds in four to themselves.
        urgent = [
            c for c, need in waiting.items() if need.urgent and limit < math.inf and number % 4
        ]
        chosen = urgent or list(waiting)
        # Timed cases go first: they leave the compilers' caches warm for the memory cases.
        if number > 1:
            random.shuffle(chosen)
        chosen.sort(
            key=lambda measurement: (not waiting[measurement].urgent, not measurement.timed)
        )
        if number > 1:
            launcher.new_round(
                [side_case for measurement in chosen for side_case in measurement.running]
            )
        repeats = _repeats(chosen, launcher.start_up) if number > 1 else 1
        for done, measurement in enumerate(chosen):
            watch(number, done, len(chosen), measurement)
            taken: list[Readings] = []
            need = waiting[measurement]
            quick = measurement.timed and need.reading and measurement.seconds < 1
            for _ in range(repeats if quick else 1):
                due = time.perf_counter() < limit or (need.overtime and not taken)
                if measurement.running and due:
                    readings = reading.take(launcher, measurement, plan, need)
                    need = need._replace(counting=False)
                    if readings is None:
                        # The others go first, while its forker loads the compiler.
                        chosen.append(measurement)
                        break
                    taken.append(readings)
            if any(taken):
                measurement.rounds.append(taken)
        flaky = [c for c in chosen if len(c.rounds) < c.least_rounds and not c.stopped]
        flaky = [measurement for measurement in flaky if waiting[measurement].reading]
        rested = waiting.keys() - set(chosen)
        waiting = {
            **{measurement: need for measurement, need in waiting.items() if measurement in rested},
            **dict.fromkeys(flaky, Need()),
            **plan.needs(
                [measurement for measurement in dict.fromkeys(chosen) if measurement.running]
            ),
        }


def _repeats(waiting: Sequence[Measurement], start_up: float) -> int:
    """Where forkers are slow to start, repeat each measurement until that outweighs it."""
    one_each = sum(measurement.seconds for measurement in waiting if measurement.timed)
    return max(1, min(MOST_REPEATS, int(start_up / one_each))) if one_each else 1
