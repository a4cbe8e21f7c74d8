"""A timeline's numbers, as scripts. A page that is opened from a file may load nothing else."""

import base64
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from torchpace.records import Rule
from torchpace.site.commits import Commits, day
from torchpace.site.view import Step, View, noise, size
from torchpace.site.whole_suite import Mean
from torchpace.timeline import anchors, steps
from torchpace.timeline.series import Series, Status
from torchpace.timeline.steps import Floats

# A comparison loads the two files that hold its points, however long the history.
_POINTS_IN_A_FILE = 100
_LONGEST_HASH = 12


def of(view: View, commits: Commits) -> Iterator[tuple[str, str]]:
    """Each file's name in the timeline's folder, and its text."""
    yield "points.js", _define("POINTS", _points(view)) + _define("LINKS", _links(view, commits))
    yield "cases.js", _define("COMPARED", _compared(view, commits))
    for series in view.shown.values():
        yield _part(f"series/{view.case_slug(series)}", _series(view, series))
    if view.mean:
        yield _part("series/suite", _mean(view.mean))
    if view.shown:
        yield from _values(view)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _define(name: str, value: object) -> str:
    return f"const {name} = {_json(value)};\n"


def _part(name: str, value: object) -> tuple[str, str]:
    return f"{name}.js", f"PARTS[{_json(name)}] = {_json(value)};\n"


def _packed(numbers: Floats, exact: bool = False) -> list[int | str] | None:
    """Bytes a number, and the numbers in base64: writing half a million as text takes seconds."""
    if np.isnan(numbers).all():
        return None
    width = 8 if exact else 4
    with np.errstate(over="ignore"):
        return [width, base64.b64encode(numbers.astype(f"<f{width}").tobytes()).decode()]


def _points(view: View) -> list[list[str]]:
    return [
        [
            point.label,
            point.subject + f" (carried over from {point.carried_from})" * bool(point.carried_from),
            day(point.date),
            "" if view.timeline.package else point.hash,
        ]
        for point in view.points
    ]


def _links(view: View, commits: Commits) -> dict[str, Any]:
    return {
        "commit": commits.url,
        "range": commits.range_url,
        "stamp": view.stamp,
        "noun": view.noun,
        # Each tag's name, the newest point that it has, and whether that is its own commit.
        "tags": [[name, at, commit in view.place] for name, (commit, at) in view.tags.items()],
        # The same of HEAD and the branches.
        "tips": [[name, at, commit in view.place] for name, (commit, at) in view.tips.items()],
    }


def _step(step: Step) -> dict[str, Any]:
    change = step.change
    return {
        "at": change.at,
        "paired": change.paired,
        "words": step.words,
        "tone": step.tone,
        "state": step.state,
    }


def _series(view: View, series: Series) -> dict[str, Any]:
    names = {"version": "new version", "hardware": "new hardware", "suite": "suite edited"}
    anchored = np.flatnonzero(series.roots >= 0)
    new_roots = anchored[1:][np.diff(series.roots[anchored]) != 0].tolist()
    exact = series.case.unit != "seconds"
    return {
        "unit": series.case.unit,
        "raw": [_packed(row, exact) for row in series.raw],
        "anchored": [_packed(row) for row in series.anchored],
        "failed": np.flatnonzero(series.status == Status.FAILED).tolist(),
        "skipped": np.flatnonzero(series.status == Status.SKIPPED).tolist(),
        "carried": series.carried,
        # The line is not drawn across these.
        "breaks": {
            "raw": list(series.marks["version"]),
            "anchored": [*series.marks["version"], *new_roots],
        },
        "marks": sorted(
            [place, names.get(kind) or f"{kind} {label}", f"{kind}: {label}"]
            for kind, places in series.marks.items()
            for place, label in places.items()
        ),
        "steps": [_step(one) for one in view.steps_of[series.case.key] if not view.is_gradual(one)],
    }


def _mean(mean: Mean) -> dict[str, Any]:
    line = [_packed(mean.levels), None, None]
    return {"anchored": line, "breaks": {"anchored": mean.breaks}, "marks": [], "steps": []}


def _compared(view: View, commits: Commits) -> dict[str, Any]:
    def step(one: Step) -> dict[str, Any]:
        since, at = (view.points[place].hash for place in (one.change.since, one.change.at))
        if one.part:
            since, at = one.part.since, one.part.commit
        adjacent = 1 if one.change.at - one.change.since == 1 else None
        return {
            **_step(one),
            "size": size(one.change),
            "since": since if not view.timeline.package else view.points[one.change.since].label,
            "commit": at if not view.timeline.package else view.points[one.change.at].label,
            "commits": adjacent if view.timeline.package else commits.count_merged(since, at),
            "gradual": view.is_gradual(one),
            "why": one.part.why[:3] if one.part else [],
            "excuse": one.excuse,
            "regression": one.regression and one.regression.id,
        }

    described = [
        {
            "label": view.label(series),
            "page": f"{view.case_slug(series)}.html",
            "unit": series.case.unit,
            "better": series.case.better,
            # Only the newest failure's reason is at hand.
            "failure": [series.failing_since, (series.reason or "asv stored no reason")[:300]]
            if series.standing == "failing"
            else None,
            "stretches": [
                {
                    "paired": stretch.kind == "anchored",
                    "first": int(stretch.points[0]),
                    "last": int(stretch.points[-1]),
                    "least": math.log1p(stretch.least),
                    "noise": noise(stretch),
                }
                for stretch in view.stretches[key]
            ],
            "steps": [step(one) for one in reversed(view.steps_of[key])],
        }
        for key, series in view.shown.items()
    ]
    return {
        "cases": described,
        "inAFile": _POINTS_IN_A_FILE,
        "z": steps.Z,
        "marginInErrors": anchors.MARGIN_IN_ERRORS,
        "same": math.log1p(Rule().threshold),
        # For each commit with no results, the newest point that it has.
        "unmeasured": {
            commit[:_LONGEST_HASH]: place
            for commit, place in view.reach.items()
            if place >= 0 and commit not in view.place
        },
    }


def _values(view: View) -> Iterator[tuple[str, str]]:
    """Every case at a run of points: a row for each point."""
    everything = list(view.shown.values())
    status = np.stack([series.status for series in everything], 1)
    raw = np.stack([series.raw[0] for series in everything], 1)
    anchored = np.stack([series.anchored[0] for series in everything], 1)
    margin = np.log(np.stack([series.anchored[2] for series in everything], 1) / anchored)
    for number, start in enumerate(range(0, len(raw), _POINTS_IN_A_FILE)):
        rows = slice(start, start + _POINTS_IN_A_FILE)
        values = {
            "status": (status[rows] + ord("0")).tobytes().decode(),
            "raw": _packed(raw[rows], exact=True),
            "anchored": _packed(anchored[rows]),
            "margin": _packed(margin[rows]),
        }
        yield _part(f"values/{number}", values)
