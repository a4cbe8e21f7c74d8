"""Judges the counts of a timed case: which have changed for a fact, which vary, and what leaks."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import psutil

from torchpace.measure.measurement import Measurement
from torchpace.measure.workers import SideCase, Workers
from torchpace.reasons import growth
from torchpace.records import WorkChange
from torchpace.records.profiles import Place, Placed, Profile
from torchpace.worker import protocol

# For each counter that gets a row of changed work, its amounts in a profile by line.
PLACED: dict[str, Callable[[Profile], Sequence[Placed]]] = {
    "synchronisations": lambda profile: profile.synchronisations,
    "slow_calls": lambda profile: profile.forecast.slow_calls if profile.forecast else [],
    "host_copies": lambda profile: profile.forecast.host_copies if profile.forecast else [],
    "graphs": lambda profile: [],
    "processes": lambda profile: [],
    "operators": lambda profile: [row.placed(row.launches) for row in profile.operators],
    "flops": lambda profile: [row.placed(row.flops) for row in profile.operators],
    "moved_bytes": lambda profile: [row.placed(row.moved) for row in profile.operators],
    "allocated_bytes": lambda profile: [row.placed(row.allocated) for row in profile.operators],
    "peak_bytes": lambda profile: profile.at_peak,
    "kept_bytes": lambda profile: profile.kept,
}
# Bytes a call. A list that gains a number is no leak worth a failure.
_LEAST_LEAK = 1024
# Memory that has not stopped growing by one of these is a leak, and no cache.
_MOST_CALLS, _MOST_SECONDS, _MOST_BYTES = 16_384, 10.0, 1 << 30
_LARGER_BUFFER = 4
_FIRST_CALLS, _FIRST_SECONDS, _FEWEST_LOOKS = 16, 0.1, 3
# Each look collects garbage, so they grow longer. But a cache may fill within a long one, so only
# one of so few calls can show a leak.
_LAST_CALLS = 128


def differ(*counts: Mapping[str, int]) -> bool:
    return any(own[name] != counts[0].get(name, own[name]) for own in counts for name in own)


def differ_in_rows(base: Mapping[str, int], head: Mapping[str, int]) -> bool:
    return any(base.get(name) != head.get(name) for name in PLACED)


def retained(workers: Workers, patient: bool) -> dict[SideCase, int]:
    """The bytes that each call leaves behind. With `patient`, a cache gets the calls to fill."""
    most = min(_MOST_BYTES, psutil.virtual_memory().available // 4)
    end, calls, seconds = time.monotonic() + _MOST_SECONDS, _FIRST_CALLS, _FIRST_SECONDS
    looks = made = total = filling = 0
    most_calls = _MOST_CALLS
    while True:
        replies = workers.ask_all(protocol.Retain(calls, seconds))
        a_call = {case: reply["bytes"] // reply["calls"] for case, reply in replies.items()}
        leaks = {case: size if size >= _LEAST_LEAK else 0 for case, size in a_call.items()}
        looks, total = looks + 1, total + max((r["bytes"] for r in replies.values()), default=0)
        made += calls
        if len(leaks) > 1 and all(leaks.values()):
            # Where one side's buffer turns out to fill, the other's may only be larger.
            filling = made
        elif filling and any(leaks.values()):
            most_calls = max(most_calls, _LARGER_BUFFER * filling)
        spent = made >= most_calls or total >= most // 2 or time.monotonic() > end
        is_last = spent and looks >= _FEWEST_LOOKS and calls <= _LAST_CALLS
        if is_last or not (patient and any(leaks.values())):
            return leaks
        longest = _LAST_CALLS if spent else max(_LAST_CALLS, made // 2)
        calls, seconds = min(2 * calls, longest), 2 * seconds


def _series(measurement: Measurement) -> Iterator[tuple[str, list[int], list[int]]]:
    """Each count that both sides have, as each of their processes gave it."""
    base, head = (measurement.counts.get(side_case, []) for side_case in measurement.side_cases)
    for name in base[0] if base and head else ():
        if name in head[0]:
            yield name, [c[name] for c in base if name in c], [c[name] for c in head if name in c]


def moved(measurement: Measurement) -> Iterator[tuple[str, int, int, bool]]:
    """The counts that differ and have not varied, and whether each has been seen often enough."""
    repeats = measurement.case.policy.count_repeats
    for name, base, head in _series(measurement):
        if len({*base}) == len({*head}) == 1 and base[0] != head[0]:
            yield name, base[0], head[0], min(len(base), len(head)) >= repeats


def unconfirmed(measurement: Measurement) -> bool:
    return any(not sure for *_, sure in moved(measurement))


def has_moved(measurement: Measurement) -> bool:
    """Whether the sides are shown not to be identical code."""
    return any(sure for *_, sure in moved(measurement))


def varying(measurement: Measurement) -> list[str]:
    values = ((name, {*base}, {*head}) for name, base, head in _series(measurement))
    return [name for name, base, head in values if name in PLACED and max(len(base), len(head)) > 1]


def counts(measurement: Measurement) -> dict[str, tuple[int, int]]:
    firsts = {name: (base[0], head[0]) for name, base, head in _series(measurement)}
    if len(measurement.retained) == 2:
        base, head = measurement.side_cases
        firsts["retained_bytes"] = measurement.retained[base], measurement.retained[head]
    return firsts


def rows(measurement: Measurement, edited: Place | None) -> list[WorkChange]:
    """`edited` is a line that the change edited and the case ran, for where no other is known."""
    facts = {name: (base, head) for name, base, head, sure in moved(measurement) if sure}
    changes = [(name, *facts[name]) for name in PLACED if name in facts]
    if measurement.retained:
        # Many calls tell a leak from a cache that fills, and one call does not.
        changes = [change for change in changes if change[0] != "kept_bytes"]
    base, head = counts(measurement).get("retained_bytes", (0, 0))
    if abs(head - base) >= max(_LEAST_LEAK, min(base, head) / 2):
        changes.insert(0, ("retained_bytes", base, head))
    profiles = [measurement.profiles.get(side_case) for side_case in measurement.side_cases]
    return [
        WorkChange(
            case=measurement.case.label,
            function=place.function if place else None,
            counter=name,
            base=base,
            head=head,
            place=str(place) if place else None,
        )
        for name, base, head in changes
        for place in [(head > base and where(name, *profiles)) or edited]
    ]


def where(counter: str, base: Profile | None, head: Profile | None) -> Place | None:
    """The head's line at which a count has grown most."""
    lines = grown_lines(counter, base, head) if base and head and counter in PLACED else []
    return next((line.caller or line.place for line in lines), None)


def grown_lines(counter: str, base: Profile, head: Profile) -> list[growth.Growth]:
    """By a counter that has lines, or else by the operators' cost."""
    counter = "peak_bytes" if counter == "gpu_bytes" else counter
    amounts = PLACED.get(counter, lambda p: [row.placed(row.cost) for row in p.operators])
    return growth.grown(base, amounts(base), head, amounts(head))
