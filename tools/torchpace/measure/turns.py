"""Live processes take turns at short samples, so that the machine's noise falls on all alike."""

import contextlib
import math
import os
import signal
import time

import psutil

from torchpace import reaper
from torchpace.decide import estimate
from torchpace.measure.bench import Bench
from torchpace.measure.process import Reply
from torchpace.measure.trials import Entry, Trials

WARM_SECONDS = 0.01
TURN_SECONDS = 0.002
MOST_TURNS = 200
# Seconds an entry: the least sampling, the step by which it grows, and the most.
LEAST_SECONDS, MORE_SECONDS, MOST_SECONDS = 0.12, 0.06, 0.48


def take_turns(bench: Bench, trials: Trials, error: float) -> dict[Entry, list[float]]:
    """Seconds a call for each entry and turn, until the ratios are known to `error`.

    In a noisy moment, more turns are cheaper than more processes. Only the turns' spread decides
    when to stop, never the ratio.

    The order stays fixed, so that every sample follows another process's and finds the caches
    equally cold. The caller varies it between pairs.
    """
    with bench.phase("warming up"):
        warm = trials.ask_all("warm", seconds=WARM_SECONDS)
    numbers = _numbers(warm)
    solitary = all(_solitary(trials.children[entry].pid, reply) for entry, reply in warm.items())
    if solitary:
        _share_a_core([child.pid for child in trials.children.values()])

    def let(entry: Entry, how: signal.Signals) -> None:
        # A thread pool that spins while it waits would slow the other side.
        if not solitary and entry in trials.children:
            reaper.kill(trials.children[entry].pid, how)

    samples: dict[Entry, list[float]] = {entry: [] for entry in warm}
    for entry in warm:
        let(entry, signal.SIGSTOP)
    due, start = LEAST_SECONDS, time.perf_counter()
    with bench.phase("timed calls"), bench.meanwhile() if solitary else contextlib.nullcontext():
        for _ in range(MOST_TURNS):
            for entry in list(trials.children):
                let(entry, signal.SIGCONT)
                if reply := trials.ask(entry, "sample", number=numbers[entry]):
                    # A process with threads or children may have been waiting for its own.
                    waited = solitary * reply["waited"]
                    samples[entry].append(reply["seconds"] - waited)
                    # Nor does waiting use up the pair's time.
                    start += waited * numbers[entry]
                let(entry, signal.SIGSTOP)
            spent = (time.perf_counter() - start) / max(1, len(warm))
            if spent > MOST_SECONDS or not trials.children:
                break
            # Not after every turn: the arithmetic would cool the caches for the first entry alone.
            if spent > due:
                if estimate.levels_error([samples[entry] for entry in trials.children]) < error:
                    break
                due = spent + MORE_SECONDS
    for entry in warm:
        let(entry, signal.SIGCONT)
    return {entry: samples[entry] for entry in trials.children}


def _numbers(warm: dict[Entry, Reply]) -> dict[Entry, int]:
    """Calls a turn. Entries of like speed get one number, and so one share of cold calls."""
    slowest = max((reply["wall"] for reply in warm.values()), default=0.0)
    return {
        entry: reply["number"]
        or math.ceil(TURN_SECONDS / (slowest if reply["wall"] > slowest / 2 else reply["wall"]))
        for entry, reply in warm.items()
    }


def _solitary(pid: int, warm: Reply) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return warm["alone"] and not psutil.Process(pid).children()
    return False


def _share_a_core(pids: list[int]) -> None:
    """Virtual cores differ in speed from moment to moment. Ours was idle when we woke on it."""
    if hasattr(os, "sched_setaffinity"):
        core = psutil.Process().cpu_num()
        for pid in pids:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(pid, {core})
