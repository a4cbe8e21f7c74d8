"""Live processes, or callables, take turns at short samples, so that noise falls on all alike."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from torchpace.stats import estimate
from torchpace.stats.estimate import Reading

WARM_SECONDS = 0.01
TURN_SECONDS = 0.002
MOST_TURNS = 200
# Seconds a case: the least sampling, the step by which it grows, and the most. Beyond that, a
# pair's error is its processes' own bias. A slow call gets longer, for the fewest turns.
LEAST_SECONDS, MORE_SECONDS, MOST_SECONDS, SLOW_SECONDS = 0.03, 0.02, 0.1, 0.5
# A long pair is there to meet calls that are slow only now and then.
LONG_CALLS, LONG_SECONDS, FEWEST_LONG_CALLS = 60, 6.0, 6

_Key = TypeVar("_Key")


class Sample(NamedTuple):
    """One turn, in seconds a call."""

    # Without the time that it waited for a core.
    seconds: float
    waited: float


@dataclasses.dataclass(frozen=True)
class Sampler:
    """What takes turns: a worker, or a callable in this process."""

    # Times that many calls. None if it has failed, and takes no further part.
    sample: Callable[[int], Sample | None]
    # The seconds that a call takes, with whatever must be done before each.
    wall: float
    # Calls a turn and the most turns, where its benchmark names them.
    number: int | None = None
    most_turns: int | None = None
    # Its very first calls, where those count.
    first: Sample | None = None


def alternate(
    samplers: Mapping[_Key, Sampler],
    error: float = math.inf,
    long: bool = False,
    every_turn: bool = False,
) -> dict[_Key, Reading]:
    """Each sampler's seconds a call, from turns that go on until the ratios are known to `error`.

    In a noisy moment, more turns are cheaper than more processes. Only the turns' spread decides
    when to stop, never the ratio. Calls that differ, as a script's steps do, need `every_turn`.

    The order stays fixed, so that every sample follows another's and finds the caches equally
    cold. The caller draws it anew each time.
    """
    slowest = max(sampler.wall for sampler in samplers.values())
    numbers = {key: _number(sampler, slowest) for key, sampler in samplers.items()}
    all_cold = all(sampler.first for sampler in samplers.values())
    samples = {
        key: [sampler.first.seconds] if all_cold and sampler.first else []
        for key, sampler in samplers.items()
    }
    most = min(sampler.most_turns or MOST_TURNS for sampler in samplers.values())
    long_calls = max(FEWEST_LONG_CALLS, min(LONG_CALLS, LONG_SECONDS / slowest))
    long_turns = min(most, math.ceil(long_calls / min(numbers.values())))
    if every_turn:
        long, long_turns = True, most
    due, start, turns = LEAST_SECONDS, time.perf_counter(), int(all_cold)
    while turns < most and samples:
        turns += 1
        # Waiting for a core does not use up the pair's time.
        start += _take_turn(samplers, numbers, samples)
        spent = (time.perf_counter() - start) / len(samplers)
        if long and turns < long_turns:
            continue
        if spent > (MOST_SECONDS if turns >= estimate.FEWEST_TURNS else SLOW_SECONDS):
            break
        # Not after every turn: the arithmetic would cool the caches for the first case alone.
        if spent > due and samples:
            if estimate.levels_error(list(samples.values())) < error:
                break
            due = spent + MORE_SECONDS
    return {
        key: Reading(typical, statistics.fmean(samples[key]), turns >= long_turns)
        for key, typical in zip(samples, estimate.levels(list(samples.values())), strict=True)
    }


def _take_turn(
    samplers: Mapping[_Key, Sampler], numbers: Mapping[_Key, int], samples: dict[_Key, list[float]]
) -> float:
    """Add to each one's samples, or drop one that fails. Gives the seconds that they waited."""
    waited = 0.0
    for key in list(samples):
        if sample := samplers[key].sample(numbers[key]):
            samples[key].append(sample.seconds)
            waited += sample.waited * numbers[key]
        else:
            del samples[key]
    return waited


def _number(sampler: Sampler, slowest: float) -> int:
    """Calls a turn. Samplers of like speed get one number, and so one share of cold calls."""
    wall = slowest if sampler.wall > slowest / 2 else sampler.wall
    return sampler.number or math.ceil(TURN_SECONDS / wall)
