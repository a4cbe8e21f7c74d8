"""What gets a verdict of its own within a timed case: a counter, its memory, or a function's clock.

Each such part is a `Measurement` too, made anew from what the case's workers have given so far.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.compare import counters, verdict
from torchpace.compare.counters import COUNTERS
from torchpace.compare.options import Options
from torchpace.compare.screening import CLOCK_CUSHION
from torchpace.measure import orders
from torchpace.measure.measurement import Measurement
from torchpace.measure.process import Stopped
from torchpace.measure.workers import SideCase
from torchpace.records import CaseVerdict, WorkChange
from torchpace.stats.estimate import Reading
from torchpace.worker import protocol
from torchpace.worker.protocol import AT_IMPORT, FIRST_CALL, PROJECT_CLOCK, START_UP

Values = Mapping[SideCase, Mapping[str, float]]


# A first call pays for page faults and for each library's lazy start.
_FIRST_CALL_CUSHION = 1e-3
# An import is paid for once. The whole project's is read without the dependencies that both sides
# share, so its cushion stands for torch's.
_AT_IMPORT_CUSHION, _IMPORT_CUSHION = 0.02, 1.0


def of_suite(cases: Sequence[Case], options: Options) -> dict[Case, list[Case]]:
    """The parts that each timed case is known to have, less the counters that its class tracks."""
    names = {case.name for case in cases}
    observed = {(c.benchmark["observed_by"], c.values): c for c in cases if is_observed(c)}
    parts = {}
    for case in (case for case in cases if case.metric == "time" and "name" in case.benchmark):
        own = (n for n in options.counters(case.policy) if f"{case.owner}.track_{n}" not in names)
        parts[case] = [_counter(case, name) for name in own if case.can_be_profiled]
        if options.timed:
            parts[case] += filter(None, [observed.get((case.name, case.values))])
    return parts


def is_observed(part: Case) -> bool:
    """Whether its readings come with the timed runs of its case, rather than with its counts."""
    return "observed_by" in part.benchmark


def is_clock(part: Case) -> bool:
    return "clock" in part.benchmark


def _part(timed: Case, suffix: str, **description: object) -> Case:
    name = f"{timed.name}:{suffix}"
    own = {"name": name, "counter_of": timed.name, "pretty_name": None, "better": "lower"}
    return dataclasses.replace(timed, name=name, benchmark=timed.benchmark | own | description)


def _counter(timed: Case, name: str) -> Case:
    unit = COUNTERS[name].unit if name in COUNTERS else "bytes"
    return _part(timed, name, type="track", unit=unit, counter=name)


def _measurement(
    timed: Measurement,
    cases: Sequence[Case],
    rounds: Sequence[Sequence[Values]],
    name: str,
    cushion: float = 0,
) -> Measurement:
    """`cases` are the part's on each side, and `name` is its key among each worker's values."""
    own = {
        whole: SideCase(whole.side, case)
        for whole, case in zip(timed.side_cases, cases, strict=True)
    }
    stopped = {own[whole]: stop for whole, stop in timed.stopped.items()}
    readings = (
        [
            {own[whole]: Reading.of(pair[whole][name] + cushion) for whole in own}
            for pair in pairs
            if all(name in pair.get(whole, ()) for whole in own)
        ]
        for pairs in rounds
    )
    return Measurement(list(own.values()), list(filter(None, readings)), stopped)


def of(timed: Measurement, part: Case, named: bool) -> Measurement | None:
    """A known part's measurement so far. One too small to matter has none, unless it is `named`."""
    if is_observed(part):
        measurement = _measurement(timed, [part, part], timed.observed, part.name)
        # Where the case stops, its time's row says so.
        return measurement if named or not timed.stopped else None
    name = part.benchmark["counter"]
    counted = zip(*(timed.counts.get(side, ()) for side in timed.side_cases), strict=False)
    by_process = [orders.added_to(*both) for both in counted]
    count, scale = COUNTERS[name].source or name, COUNTERS[name].scale
    values = (
        [{name: scale * own[count]} if count in own else {} for own in both] for both in by_process
    )
    rounds = [[dict(zip(timed.side_cases, both, strict=True))] for both in values]
    cases = [_counter(side_case.case, name) for side_case in timed.side_cases]
    measurement = _measurement(timed, cases, rounds, name)
    if named and timed.begun and not (measurement.rounds or measurement.stopped):
        stop = Stopped("skipped", "it cannot be counted")
        measurement.stopped = dict.fromkeys(measurement.side_cases, stop)
    if named or not measurement.rounds:
        return measurement if named else None
    base, head = by_process[0]
    return measurement if counters.matters(name, base, head, timed.case.policy) else None


def cushion(clock: str) -> float:
    """The seconds that are added to each of its readings."""
    if clock == START_UP:
        return _IMPORT_CUSHION
    if clock.endswith(AT_IMPORT):
        return _IMPORT_CUSHION if clock == PROJECT_CLOCK + AT_IMPORT else _AT_IMPORT_CUSHION
    return _FIRST_CALL_CUSHION if clock == FIRST_CALL else CLOCK_CUSHION


def clocks(timed: Measurement, names: Sequence[str]) -> Iterator[Measurement]:
    """Those of these clocks that have run in the case on both sides."""
    for name in names:
        cases = [
            _part(side.case, name, observed_by=side.case.name, clock=name)
            for side in timed.side_cases
        ]
        rounds = [[_less_overhead(pair, name) for pair in pairs] for pairs in timed.observed]
        measurement = _measurement(timed, cases, rounds, name, cushion(name))
        if measurement.rounds and not measurement.stopped:
            yield measurement


def _less_overhead(pair: Values, clock: str) -> Values:
    """A side that makes more Python calls pays more for the hook, which is no slowdown."""
    if len(pair) < 2 or not all(clock in values for values in pair.values()):
        return {}
    quicker, slower = sorted(pair, key=lambda side: pair[side][clock])

    def added(calls: str, each: str) -> float:
        more = pair[slower].get(clock + calls, 0) - pair[quicker].get(clock + calls, 0)
        return max(0, more) * pair[slower].get(each, 0)

    # The allowance is generous, and must not hide the calls themselves, of which a generator's
    # resume is the cheapest.
    overhead = 2 * added(protocol.HOOKED_CALLS, protocol.A_HOOKED_CALL)
    bare = added(protocol.CALLS, protocol.A_CALL) / 2
    read = pair[slower][clock]
    seconds = min(read, max(pair[quicker][clock] + bare, read - overhead))
    return {quicker: pair[quicker], slower: {clock: seconds}}


def leak(timed: Case, row: WorkChange) -> CaseVerdict:
    """The verdict on memory that each call leaves behind, and that has not stopped growing."""
    result = verdict.unmeasured(_counter(timed, row.counter), None, None)
    result.verdict, result.base, result.head = "larger", row.base, row.head
    result.ratio = row.head / row.base if row.base else None
    where = f", from {row.place}" if row.place else ""
    result.why = [f"a leak: each call keeps {units.size(row.head)} of memory alive{where}"]
    return result
