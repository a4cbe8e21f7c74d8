"""Judges the counts of a timed case: which have changed for a fact, which vary, and what leaks."""

import time
from collections.abc import Callable, Iterator, Mapping

import psutil

from torchpace.measure.measurement import Measurement
from torchpace.measure.workers import SideCase, Workers
from torchpace.reasons import growth
from torchpace.records import WorkChange
from torchpace.records.profiles import Place, Placed, Profile

# A count that flips between two values at random repeats a difference so often one time in 2,000.
REPEATS = 6
# A whole program's count is a sum of many, which hardly repeats by chance, and it takes long.
_REPEATS_OF_A_COMMAND = 2
# For each counter that gets a row of changed work, its amounts in a profile by line.
PLACED: dict[str, Callable[[Profile], list[Placed]]] = {
    "synchronisations": lambda profile: profile.synchronisations,
    "graphs": lambda profile: [],
    "operators": lambda p: [Placed(stack=one.stack, amount=one.calls) for one in p.operators],
    "allocated_bytes": lambda p: [Placed(stack=o.stack, amount=o.allocated) for o in p.operators],
}
# Bytes a call. A list that gains a number is no leak worth a failure.
_LEAST_LEAK = 1024
# Memory that has not stopped growing by one of these is a leak, and no cache.
_MOST_CALLS, _MOST_SECONDS, _MOST_BYTES = 4096, 10.0, 1 << 30
_FIRST_CALLS, _FIRST_SECONDS, _FEWEST_LOOKS = 16, 0.1, 3
# Looks grow no longer than this, so that they end soon after a cache has filled.
_CALLS_A_LOOK = 128


def differ(*counts: Mapping[str, int]) -> bool:
    return any(one[name] != counts[0].get(name, one[name]) for one in counts for name in one)


def retained(workers: Workers, patient: bool) -> dict[SideCase, int]:
    """The bytes that each call leaves behind. With `patient`, a cache gets the calls to fill."""
    most = min(_MOST_BYTES, psutil.virtual_memory().available // 4)
    end, calls, seconds = time.monotonic() + _MOST_SECONDS, _FIRST_CALLS, _FIRST_SECONDS
    looks = made = total = 0
    while True:
        replies = workers.ask_all("retain", calls=calls, seconds=seconds)
        found = {one: max(0, reply["bytes"]) // reply["calls"] for one, reply in replies.items()}
        found = {one: size * (size >= _LEAST_LEAK) for one, size in found.items()}
        looks, total = looks + 1, total + max((r["bytes"] for r in replies.values()), default=0)
        made += calls
        spent = made >= _MOST_CALLS or total >= most // 2 or time.monotonic() > end
        if not (patient and any(found.values())) or (spent and looks >= _FEWEST_LOOKS):
            return found
        calls, seconds = min(2 * calls, _CALLS_A_LOOK), 2 * seconds


def _series(measurement: Measurement) -> Iterator[tuple[str, list[int], list[int]]]:
    """Each count that both sides have, as each of their processes gave it."""
    base, head = (measurement.counts.get(one, []) for one in measurement.side_cases)
    for name in base[0] if base and head else ():
        if name in head[0]:
            yield name, [c[name] for c in base if name in c], [c[name] for c in head if name in c]


def moved(measurement: Measurement) -> Iterator[tuple[str, int, int, bool]]:
    """The counts that differ and have not varied, and whether each has been seen often enough."""
    repeats = _REPEATS_OF_A_COMMAND if measurement.side_cases[1].case.is_command else REPEATS
    for name, base, head in _series(measurement):
        if len({*base}) == len({*head}) == 1 and base[0] != head[0]:
            yield name, base[0], head[0], min(len(base), len(head)) >= repeats


def unconfirmed(measurement: Measurement) -> bool:
    return any(not sure for *_, sure in moved(measurement))


def has_moved(measurement: Measurement) -> bool:
    """Whether the sides are shown not to be identical code."""
    return any(sure for *_, sure in moved(measurement))


def varying(measurement: Measurement) -> list[str]:
    found = ((name, {*base}, {*head}) for name, base, head in _series(measurement))
    return [name for name, base, head in found if name in PLACED and max(len(base), len(head)) > 1]


def counts(measurement: Measurement) -> dict[str, tuple[int, int]]:
    found = {name: (base[0], head[0]) for name, base, head in _series(measurement)}
    if len(measurement.retained) == 2:
        base, head = measurement.side_cases
        found["retained_bytes"] = measurement.retained[base], measurement.retained[head]
    return found


def rows(measurement: Measurement, edited: Place | None) -> list[WorkChange]:
    """`edited` is a line that the change edited and the case ran, for where no other is known."""
    facts = {name: (base, head) for name, base, head, sure in moved(measurement) if sure}
    found = [(name, *facts[name]) for name in PLACED if name in facts]
    base, head = counts(measurement).get("retained_bytes", (0, 0))
    if abs(head - base) >= max(_LEAST_LEAK, min(base, head) / 2):
        found.insert(0, ("retained_bytes", base, head))
    profiles = [measurement.profiles.get(one) for one in measurement.side_cases]
    return [
        WorkChange(
            case=measurement.side_cases[1].case.label,
            function=place.function if place else None,
            counter=name,
            base=base,
            head=head,
            place=str(place) if place else None,
        )
        for name, base, head in found
        for place in [(head > base and where(name, *profiles)) or edited]
    ]


def where(counter: str, base: Profile | None, head: Profile | None) -> Place | None:
    """The head's line at which a count has grown most."""
    if not (base and head and counter in PLACED):
        return None
    grown = growth.grown(base, PLACED[counter](base), head, PLACED[counter](head))
    return next((one.caller or one.place for one in grown), None)
