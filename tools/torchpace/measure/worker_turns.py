"""Has live workers take turns, each kept from disturbing the others."""

import contextlib
import functools
import os
import random
import signal

import psutil

from torchpace.measure.launcher import Launcher
from torchpace.measure.turns import WARM_SECONDS, Sample, Sampler, alternate
from torchpace.measure.workers import SideCase, Workers
from torchpace.sandbox.processes import signal_group
from torchpace.stats.estimate import Reading
from torchpace.worker import protocol


def take_turns(
    launcher: Launcher, workers: Workers, error: float, long: bool, brief: bool
) -> tuple[dict[SideCase, Reading], bool]:
    """Warm the workers up, and let them `alternate`. Says too whether each worked on one thread."""
    cold = any(readiness["cold"] for readiness in workers.readiness.values())
    with launcher.phase("timed calls" if cold else "warming up"):
        warm = (workers.ask_each if cold else workers.ask_all)(protocol.Warm(WARM_SECONDS))
    if not warm:
        return {}, True
    pids = {case: reply.get("pid", workers.children[case].pid) for case, reply in warm.items()}
    solitary = all(_solitary(pids[side_case], reply) for side_case, reply in warm.items())
    if solitary:
        _share_a_core(list(pids.values()))

    def let(side_case: SideCase, how: signal.Signals) -> None:
        # A thread pool that spins while it waits would slow the other side.
        if not solitary and side_case in workers.children:
            signal_group(workers.children[side_case].pid, how)

    def read(reply: protocol.Sample | None) -> Sample | None:
        if not reply:
            return None
        # A process with threads or children may have been waiting for its own.
        waited = reply["waited"] if solitary else 0.0
        return Sample(reply["seconds"] - waited, waited)

    def sample(side_case: SideCase, number: int) -> Sample | None:
        let(side_case, signal.SIGCONT)
        reply = workers.ask(side_case, protocol.TakeSample(number))
        let(side_case, signal.SIGSTOP)
        return read(reply)

    stepped = any(side_case.case.policy.stepped for side_case in warm)
    samplers = {
        side_case: Sampler(
            functools.partial(sample, side_case),
            wall=reply["wall"],
            number=reply["number"],
            most_turns=1 if brief and not stepped else reply["most_turns"],
            first=read(reply["first"]),
        )
        for side_case, reply in warm.items()
    }
    for side_case in warm:
        let(side_case, signal.SIGSTOP)
    with launcher.phase("timed calls"):
        readings = alternate(samplers, error, long, every_turn=stepped)
    for side_case in warm:
        let(side_case, signal.SIGCONT)
    for side_case, reading in readings.items():
        if not (side_case.case.policy.repeatable or stepped):
            # Its runs are all alike, so one that is slower than the rest has only been disturbed.
            readings[side_case] = Reading(reading.value, reading.value, True)
    return readings, solitary


def _solitary(pid: int, warm: protocol.Warmed) -> bool:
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
