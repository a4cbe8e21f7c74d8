"""An ordinary test as a case. Only what runs under the project's frames is counted and timed."""

from __future__ import annotations

import collections
import functools
import itertools
import json
import os
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from asv_runner.benchmarks.time import TimeBenchmark

from . import counting, lines, operators, timing
from .places import Places
from .shares import Share
from .suite import Ready

_OF_TESTS = {"test", "tests", "testing"}
# A count's key is the counter alone for the whole project, and with this for one function.
_OF = "@"


def ready(name: str, call: Callable[[], object], suite: str) -> Ready:
    places = _ProjectPlaces(suite)
    share = Share(call, lambda file: places.source(file) is not None)
    # A stand-in with no source, which asv_runner would read and hash.
    benchmark = TimeBenchmark(name, len, [types.SimpleNamespace(timer=share.read)])
    benchmark.func = share.run
    benchmark.set_param_idx(0)
    benchmark.do_setup()
    return Ready(benchmark, dict, once=call, counter=functools.partial(_count, call, places))


class _ProjectPlaces(Places):
    """Not the suite's, nor those of helpers that the project does not install."""

    def source(self, file: str) -> Any:
        found = super().source(file)
        parts = found.path.split("/") if found else [".."]
        # An installed package may have a module named `testing` for its users.
        helps = parts[0] == ".." or parts[0] in _OF_TESTS or parts[-1] == "conftest.py"
        return None if found is None or found.in_suite or helps else found


def _count(call: Callable[[], object], places: _ProjectPlaces) -> dict[str, Any]:
    """The counts of the test's one call: in all, and under each changed function."""
    spent: dict[lines.Position, float] = collections.defaultdict(float)
    last = timing.now()

    def ended(position: lines.Position) -> None:
        nonlocal last
        spent[position] += timing.now() - last
        last = timing.now()

    profile: dict[str, Any] = {"places": places.listed, "operators": [], "synchronisations": []}
    if "torch" in sys.modules:
        kit = counting.kit()
        record = functools.partial(kit.events, record_shapes=True)
        recording = operators.Recording(call, record, places, ended)
        steps, outermost = recording.steps, kit.outermost(recording.events)
        profile["operators"] = [row for row in recording.grouped(outermost) if row["stack"]]
        waits = recording.synchronisations(outermost, "cpu")
        profile["synchronisations"] = [row for row in waits if row["stack"]]
        profile["allocated"] = sum(row["allocated"] for row in profile["operators"])
    else:
        steps = lines.follow(call, places, ended)

    changed: dict[str, dict[str, list[int]]] = json.loads(_text(os.environ["TORCHPACE_CHANGED"]))

    def owners(stack: Sequence[int]) -> list[str]:
        """The changed functions among these lines, innermost first."""
        return [
            f"{_OF}{place['path']}:{name}"
            for place in (places.listed[number] for number in stack)
            for name, (first, end) in changed.get(place["path"], {}).items()
            if first <= place["line"] < end
        ]

    keys = ["", *(f"{_OF}{file}:{name}" for file, own in changed.items() for name in own)]
    amounts = [
        *(("synchronisations", row["stack"], row["amount"]) for row in profile["synchronisations"]),
        *(("operators", row["stack"], row["calls"]) for row in profile["operators"]),
        *(("allocated_bytes", row["stack"], row["allocated"]) for row in profile["operators"]),
    ]
    counts = {
        c + key: 0 for c in ("synchronisations", "operators", "allocated_bytes") for key in keys
    }
    for counter, stack, amount in amounts:
        for key in ("", *owners(stack)[:1]):
            counts[counter + key] += amount
    seconds: dict[str, float] = collections.defaultdict(float)
    for position, own in spent.items():
        if stack := places.stack(lines.frames(position)):
            for key in {"", *owners(stack)}:
                seconds[key] += own
    frames = {frame[:2] for step in steps for frame in itertools.islice(lines.frames(step), 1)}
    ran = [(places.source(file).path, line) for file, line in frames]
    return {"counts": counts, "profile": profile, "spent": seconds, "lines": ran}


def _text(path: str) -> str:
    with open(path, encoding="utf-8") as stream:
        return stream.read()
