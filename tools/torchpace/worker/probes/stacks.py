"""A call's time by Python frame, module and operator: for a flame graph, and in a trace."""

from __future__ import annotations

import collections
import functools
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import lines
from .modules import SeenModule

# Outermost first.
Frames = tuple[str, ...]


class Stacks:
    def __init__(self) -> None:
        self.seconds: dict[Frames, float] = collections.defaultdict(float)
        # Counts that are the same on any machine: the operators' sizes, and Python's steps.
        self.sizes: collections.Counter[Frames] = collections.Counter()
        self.steps: collections.Counter[Frames] = collections.Counter()
        # By call site, the seconds of its operators, which are not its Python's.
        self.in_operators: dict[lines.Position, float] = collections.defaultdict(float)
        self.of = functools.cache(self._of)

    def _of(self, position: lines.Position, modules_only: bool = False) -> Frames:
        """With no line numbers, which differ between the sides."""
        if position is None:
            return ()
        above, what, caller = self.of(position.caller, modules_only), position.what, position.caller
        if isinstance(what, SeenModule):
            outer = caller.module if caller else None
            if outer and outer.path == what.path:
                return above
            path = what.path.removeprefix(f"{outer.path}.") if outer else what.path
            return (*above, path if path.endswith(what.kind) else f"{path}: {what.kind}")
        # A module's frame stands for its `forward`.
        if modules_only or (what.co_name == "forward" and position.module):
            return above
        return (*above, f"{lines.name(what)} ({os.path.basename(what.co_filename)})")

    def add_python(self, steps: Iterable[lines.CallSite]) -> None:
        for step in steps:
            self.seconds[self.of(step)] += max(0.0, step.spent_ns / 1e9 - self.in_operators[step])
            self.steps[self.of(step)] += step.visits


def least(runs: list[Stacks]) -> list[dict[str, Any]]:
    """The last run's stacks, each with the least time that any run saw."""
    return [
        {
            "frames": frames,
            "seconds": min(run.seconds.get(frames, seconds) for run in runs),
            "size": runs[-1].sizes[frames],
            "steps": runs[-1].steps[frames],
        }
        for frames, seconds in runs[-1].seconds.items()
    ]


def put_in_trace(file: str, marks: Mapping[str, Frames]) -> None:
    """Replace the marks, each of which ends a stretch in some frames, with those frames."""
    with open(file, encoding="utf-8", errors="replace") as stream:
        trace = json.load(stream, strict=False)
    events = [event for event in trace["traceEvents"] if event.get("name") not in marks]
    ends = sorted((e for e in trace["traceEvents"] if e.get("name") in marks), key=_time)
    # On a track of their own, since they need not nest with the spans of `record_function`.
    track = {"pid": ends[0]["pid"] if ends else 0, "tid": 1}
    events.append({**track, "ph": "M", "name": "thread_name", "args": {"name": "Python, modules"}})
    running: list[tuple[str, float]] = []
    stretches = [(_time(start), marks[end["name"]]) for start, end in zip(ends, ends[1:])]
    spans = []
    for start, frames in [*stretches, *((_time(end), ()) for end in ends[-1:])]:
        while running and tuple(name for name, _ in running) != frames[: len(running)]:
            name, since = running.pop()
            span = {"ph": "X", "cat": "frame", "name": name, "ts": since, "dur": start - since}
            spans.append({**track, **span})
        running += ((name, start) for name in frames[len(running) :])
    # A viewer takes the first of two equal spans for the outer one.
    trace["traceEvents"] = [*events, *reversed(spans)]
    with open(file, "w", encoding="utf-8") as stream:
        stream.write(json.dumps(trace))


def _time(event: Mapping[str, Any]) -> float:
    return float(event["ts"])
