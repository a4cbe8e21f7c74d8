"""Live processes take turns at short samples, so that the machine's noise falls on all alike."""

import contextlib
import math
import os
import random
import signal
import statistics
import time

import psutil

from torchpace import reaper
from torchpace.decide import estimate
from torchpace.decide.estimate import Reading
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Reply
from torchpace.measure.workers import SideCase, Workers

WARM_SECONDS = 0.01
TURN_SECONDS = 0.002
MOST_TURNS = 200
# Seconds a case: the least sampling, the step by which it grows, and the most. Beyond that, a
# pair's error is its processes' own bias. A slow call gets longer, for the fewest turns.
LEAST_SECONDS, MORE_SECONDS, MOST_SECONDS, SLOW_SECONDS = 0.03, 0.02, 0.1, 0.5
# A long pair is there to meet calls that are slow only now and then.
LONG_CALLS, LONG_SECONDS, FEWEST_LONG_CALLS = 60, 6.0, 6


def take_turns(
    launcher: Launcher, workers: Workers, error: float, long: bool
) -> dict[SideCase, Reading]:
    """Each case's seconds a call, from turns that go on until the ratios are known to `error`.

    In a noisy moment, more turns are cheaper than more processes. Only the turns' spread decides
    when to stop, never the ratio.

    The order stays fixed, so that every sample follows another process's and finds the caches
    equally cold. The caller draws it anew for each pair.
    """
    cold = any(setup["cold"] for setup in workers.setups.values())
    with launcher.phase("timed calls" if cold else "warming up"):
        warm = (workers.ask_each if cold else workers.ask_all)("warm", seconds=WARM_SECONDS)
    if not warm:
        return {}
    numbers = _numbers(warm)
    solitary = all(
        _solitary(workers.children[side_case].pid, reply) for side_case, reply in warm.items()
    )
    if solitary:
        _share_a_core([child.pid for child in workers.children.values()])

    def let(side_case: SideCase, how: signal.Signals) -> None:
        # A thread pool that spins while it waits would slow the other side.
        if not solitary and side_case in workers.children:
            reaper.kill(workers.children[side_case].pid, how)

    def seconds(sample: Reply) -> float:
        # A process with threads or children may have been waiting for its own.
        return float(sample["seconds"] - solitary * sample["waited"])

    all_cold = all(reply["first"] for reply in warm.values())
    samples = {
        side_case: [seconds(warm[side_case]["first"])] if all_cold else [] for side_case in warm
    }
    most = min(setup["turns"] or MOST_TURNS for setup in workers.setups.values())
    slowest = max(reply["wall"] for reply in warm.values())
    long_calls = max(FEWEST_LONG_CALLS, min(LONG_CALLS, LONG_SECONDS / slowest))
    long_turns = min(most, math.ceil(long_calls / min(numbers.values())))
    for side_case in warm:
        let(side_case, signal.SIGSTOP)
    due, start, turns = LEAST_SECONDS, time.perf_counter(), int(all_cold)
    with launcher.phase("timed calls"):
        while turns < most and workers.children:
            turns += 1
            for side_case in list(workers.children):
                let(side_case, signal.SIGCONT)
                if reply := workers.ask(side_case, "sample", number=numbers[side_case]):
                    samples[side_case].append(seconds(reply))
                    # Waiting does not use up the pair's time.
                    start += solitary * reply["waited"] * numbers[side_case]
                let(side_case, signal.SIGSTOP)
            spent = (time.perf_counter() - start) / len(warm)
            if long and turns < long_turns:
                continue
            if spent > (MOST_SECONDS if turns >= estimate.FEWEST_TURNS else SLOW_SECONDS):
                break
            # Not after every turn: the arithmetic would cool the caches for the first case alone.
            if spent > due and workers.children:
                if (
                    estimate.levels_error([samples[side_case] for side_case in workers.children])
                    < error
                ):
                    break
                due = spent + MORE_SECONDS
    for side_case in warm:
        let(side_case, signal.SIGCONT)
    taken = [samples[side_case] for side_case in workers.children]
    return {
        side_case: Reading(typical, statistics.fmean(samples[side_case]), turns >= long_turns)
        for side_case, typical in zip(workers.children, estimate.levels(taken), strict=True)
    }


def _numbers(warm: dict[SideCase, Reply]) -> dict[SideCase, int]:
    """Calls a turn. Cases of like speed get one number, and so one share of cold calls."""
    slowest = max((reply["wall"] for reply in warm.values()), default=0.0)
    return {
        side_case: reply["number"]
        or math.ceil(TURN_SECONDS / (slowest if reply["wall"] > slowest / 2 else reply["wall"]))
        for side_case, reply in warm.items()
    }


def _solitary(pid: int, warm: Reply) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return warm["alone"] and not psutil.Process(pid).children()
    return False


def _share_a_core(pids: list[int]) -> None:
    """Virtual cores differ in speed from moment to moment. So both get one, drawn anew."""
    if hasattr(os, "sched_setaffinity"):
        core = random.choice(sorted(os.sched_getaffinity(0)))
        for pid in pids:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(pid, {core})
