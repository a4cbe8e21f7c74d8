"""The counters that a timed case has with no code of its own: peak tensor bytes and graph breaks.

Its workers report them after their first turns, which costs two more calls. Only a counter that
differs between the sides then needs workers of its own.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchpace.cases import Case
from torchpace.measure.measurement import Measurement
from torchpace.measure.workers import SideCase
from torchpace.reasons.profiling import runs_elsewhere
from torchpace.stats.estimate import Reading


class _Counter(NamedTuple):
    unit: str
    # Below this on both sides it is left out: one more scalar must not double a peak.
    least: int


_COUNTERS = {"peak_bytes": _Counter("bytes", 4096), "graph_breaks": _Counter("breaks", 1)}


def of_suite(known: Sequence[Case]) -> dict[Case, list[Case]]:
    """Each timed case's counters, less those that its class tracks itself."""
    names = {case.name for case in known}
    return {
        case: [_case(case, name) for name in _COUNTERS if f"{case.owner}.track_{name}" not in names]
        for case in known
        if case.metric == "time" and "name" in case.benchmark and not runs_elsewhere(case)
    }


def _case(timed: Case, counter: str) -> Case:
    name = f"{timed.name}:{counter}"
    own = {"name": name, "counter": counter, "counter_of": timed.name, "pretty_name": None}
    kind = {"type": "track", "unit": _COUNTERS[counter].unit, "better": "lower"}
    return Case(name, timed.values, timed.benchmark | own | kind)


def alone(timed: Measurement, counter: str) -> Measurement:
    """A counter's measurement, with nothing yet read."""
    twins = {one: SideCase(one.side, _case(one.case, counter)) for one in timed.side_cases}
    stopped = {twins[one]: stop for one, stop in timed.stopped.items()}
    return Measurement(list(twins.values()), stopped=stopped, clash=timed.clash)


def reported(timed: Measurement, wanted: Sequence[Case]) -> Iterator[Measurement]:
    """The counters that both of a timed case's workers reported, each with that first round."""
    for counter in (case.benchmark["counter"] for case in wanted):
        values = [timed.facts.get(one, {}).get(counter) for one in timed.side_cases]
        read = [Reading.of(value) for value in values if value is not None]
        if len(read) == len(values) and max(r.value for r in read) >= _COUNTERS[counter].least:
            found = alone(timed, counter)
            found.rounds.append([dict(zip(found.side_cases, read, strict=True))])
            yield found
