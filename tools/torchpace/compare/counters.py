"""The counters that a timed case has with no code of its own: peak tensor bytes and graph breaks.

Each is a case of its own in a report, whose rounds are the timed case's counts.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.compare import verdict
from torchpace.measure.measurement import Measurement
from torchpace.measure.process import Stopped
from torchpace.measure.workers import SideCase
from torchpace.reasons.profiling import runs_elsewhere
from torchpace.records import CaseVerdict, WorkChange
from torchpace.stats.estimate import Reading


class _Counter(NamedTuple):
    unit: str
    # Below this on both sides it is left out: one more scalar must not double a peak.
    least: int


_COUNTERS = {"peak_bytes": _Counter("bytes", 4096), "graph_breaks": _Counter("breaks", 1)}
_RETAINED = "retained_bytes"


def of_suite(known: Sequence[Case]) -> dict[Case, list[Case]]:
    """Each timed case's counters, less those that its class tracks itself."""
    names = {case.name for case in known}
    # A command's timed runs give its memory too.
    memory = {case.values: case for case in known if case.is_command and case.metric != "time"}
    return {
        case: [memory[case.values]]
        if case.is_command
        else [_case(case, name) for name in _COUNTERS if f"{case.owner}.track_{name}" not in names]
        for case in known
        if case.metric == "time" and "name" in case.benchmark
        if case.is_command or not runs_elsewhere(case)
        # An ordinary test has a module. Its memory is largely the test's own.
        if "module" not in case.benchmark
    }


def _case(timed: Case, counter: str) -> Case:
    name = f"{timed.name}:{counter}"
    own = {"name": name, "counter": counter, "counter_of": timed.name, "pretty_name": None}
    kind = {
        "type": "track",
        "unit": "bytes" if counter == _RETAINED else _COUNTERS[counter].unit,
        "better": "lower",
    }
    return Case(name, timed.values, timed.benchmark | own | kind)


def of(timed: Measurement, counter: Case, named: bool) -> Measurement | None:
    """A counter's measurement so far. One that is too small to matter has none, unless `named`."""
    name = counter.benchmark.get("counter", counter.name)
    twins = {
        one: SideCase(one.side, counter if counter.is_command else _case(one.case, name))
        for one in timed.side_cases
    }
    values: Mapping[SideCase, Sequence[Mapping[str, float]]]
    values = timed.observed if counter.is_command else timed.counts
    stopped = {twins[one]: stop for one, stop in timed.stopped.items()}
    found = Measurement(list(twins.values()), stopped=stopped)
    for counts in zip(*(values.get(one, ()) for one in twins), strict=False):
        if all(name in one for one in counts):
            readings = (Reading.of(one[name]) for one in counts)
            found.rounds.append([dict(zip(twins.values(), readings, strict=True))])
    first = [reading.value for taken in found.rounds[:1] for reading in taken[0].values()]
    if counter.is_command:
        # Where the command stops, its time's row says so.
        return found if named or not stopped else None
    if named and not (found.rounds or stopped) and timed.begun:
        found.stopped = dict.fromkeys(twins.values(), Stopped("skipped", "it cannot be counted"))
    return found if named or max(first, default=0) >= _COUNTERS[name].least else None


def leak(timed: Case, row: WorkChange) -> CaseVerdict:
    """The verdict on memory that each call leaves behind, and that has not stopped growing."""
    result = verdict.unmeasured(_case(timed, _RETAINED), None, None)
    result.verdict, result.base, result.head = "larger", row.base, row.head
    result.ratio = row.head / row.base if row.base else None
    where = f", from {row.place}" * bool(row.place)
    result.why = [f"a leak: each call keeps {units.size(row.head)} of memory alive{where}"]
    return result
