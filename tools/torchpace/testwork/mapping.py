"""Learns which functions each of the base's tests runs, by running it once."""

import collections
import contextlib
import dataclasses
import os
import select
import time
from collections.abc import Callable, Generator, Sequence

from torchpace.basics import scratch
from torchpace.cases import Case
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import IMPORT_TIMEOUT, Child, Stopped
from torchpace.measure.traces import Trace, trace_in

_MOST_AT_ONCE = 4
# A process that imports the suite for itself takes further modules until it has so many tests.
_WORTH_AN_IMPORT = 300


@dataclasses.dataclass
class Ran:
    case: Case
    trace: Trace = dataclasses.field(default_factory=Trace)
    # Why it gives no count, if it gives none.
    left_out: str | None = None
    seconds: float = 0.0


@dataclasses.dataclass
class _Slot:
    """A process, the tests that are left for it, and the one in hand unless it is starting."""

    held: contextlib.ExitStack
    child: Child
    waiting: collections.deque[Case]
    ran: Ran
    due: float
    starting: bool = True


def run(
    launcher: Launcher, cases: Sequence[Case], timeout: Callable[[Case], float]
) -> Generator[Ran, None, None]:
    """A module's tests share a process, as under pytest. Nothing is timed, so each core has one."""
    batches, slots = _batches(cases, _WORTH_AN_IMPORT if launcher.spawns else 1), list[_Slot]()
    cores = min(_MOST_AT_ONCE, os.cpu_count() or 1)

    def begin(slot: _Slot) -> None:
        case = slot.waiting.popleft()
        slot.ran, slot.due, slot.starting = Ran(case), time.monotonic() + timeout(case), False
        slot.child.send(
            "test", case={"name": case.name, "values": case.values, "places": case.places}
        )

    try:
        while batches or slots:
            if batches and len(slots) < cores:
                held, waiting = contextlib.ExitStack(), batches.popleft()
                folder = held.enter_context(scratch.folder())
                child = held.enter_context(launcher.child(0, timeout(waiting[0])))
                due = time.monotonic() + IMPORT_TIMEOUT
                slots.append(_Slot(held, child, waiting, Ran(waiting[0]), due))
                child.send("survey", folder=str(folder), names=sorted({c.name for c in waiting}))
                continue
            ready = select.select([slot.child for slot in slots], [], [], 0.2)[0]
            # Which process opened a file is not known, so each test in hand may have.
            opened = launcher.watchers[0].take()
            for slot in list(slots):
                slot.ran.trace |= opened
                if slot.child not in ready and time.monotonic() < slot.due:
                    continue
                limit = IMPORT_TIMEOUT if slot.starting else timeout(slot.ran.case)
                alive = _finish(slot, slot.child in ready, limit)
                if not slot.starting:
                    yield slot.ran
                while slot.starting and not alive and slot.waiting:
                    yield Ran(slot.waiting.popleft(), left_out=slot.ran.left_out)
                if alive and slot.waiting:
                    begin(slot)
                    continue
                slots.remove(slot)
                slot.held.close()
                batches.extendleft([slot.waiting] if slot.waiting else [])
    finally:
        for slot in slots:
            slot.held.close()


def _batches(cases: Sequence[Case], fewest: int) -> collections.deque[collections.deque[Case]]:
    """Whole modules, in the order of their first tests."""
    by_module: dict[str, list[Case]] = collections.defaultdict(list)
    for case in cases:
        by_module[case.benchmark["module"]].append(case)
    batches = collections.deque[collections.deque[Case]]()
    for tests in by_module.values():
        if not batches or len(batches[-1]) >= fewest:
            batches.append(collections.deque())
        batches[-1] += tests
    return batches


def _finish(slot: _Slot, answered: bool, limit: float) -> bool:
    """Gives whether the process can go on."""
    ran = slot.ran
    if not answered:
        ran.left_out = f"failed: it had not ended after {limit:g} s"
        return False
    try:
        reply = slot.child.receive(limit)
    except Stopped as stop:
        ran.left_out = f"{stop.status}: {stop.reason}"
        return False
    if not slot.starting:
        ran.trace |= trace_in(reply)
        ran.left_out, ran.seconds = reply["left_out"], reply["seconds"]
    return True
