"""A timeline's data, written as scripts, since a page opened from a file may not fetch JSON."""

import base64
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from torchpace.records import Rule
from torchpace.site.commits import CommitCatalogue, day
from torchpace.site.listed_steps import ListedStep
from torchpace.site.view import TimelineView
from torchpace.site.whole_suite import GeometricMean
from torchpace.timeline import anchors, steps
from torchpace.timeline.series import Series, SeriesChange, Status
from torchpace.timeline.steps import Floats
from torchpace.timeline.stretches import Stretch, logarithm

# A comparison loads the two files that hold its points, however long the history.
_POINTS_IN_A_FILE = 100
_LONGEST_HASH = 12
_MARK_TITLES = {"version": "new version", "hardware": "new hardware", "suite": "suite edited"}


def of(view: TimelineView, commits: CommitCatalogue) -> Iterator[tuple[str, str]]:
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
    """The bytes for each number, and the array in base64. As text, a long history takes seconds."""
    if np.isnan(numbers).all():
        return None
    width = 8 if exact else 4
    with np.errstate(over="ignore"):
        return [width, base64.b64encode(numbers.astype(f"<f{width}").tobytes()).decode()]


def _points(view: TimelineView) -> list[list[str]]:
    rows = []
    for point in view.points:
        subject = point.subject
        if point.carried_from:
            subject += f" (carried over from {point.carried_from})"
        commit = "" if view.timeline.package else point.hash
        rows.append([point.label, subject, day(point.date), commit])
    return rows


def _links(view: TimelineView, commits: CommitCatalogue) -> dict[str, Any]:
    def refs(by_name: Mapping[str, tuple[str, int]]) -> list[tuple[str, int, bool]]:
        """Each name, the newest point in its history, and whether that is its own commit."""
        return [(name, at, commit in view.index.measured) for name, (commit, at) in by_name.items()]

    return {
        "commit": commits.url,
        "range": commits.range_url,
        "stamp": view.stamp,
        "noun": view.noun,
        "tags": refs(view.tags),
        "tips": refs(view.tips),
    }


def _step(step: ListedStep) -> dict[str, Any]:
    change = step.change
    return {
        "at": change.at,
        "paired": change.paired,
        "words": step.words,
        "tone": step.tone,
        "state": step.state,
    }


def _series(view: TimelineView, series: Series) -> dict[str, Any]:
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
            "anchored": [*series.marks["version"], *series.root_changes],
        },
        "marks": sorted(
            [point, _MARK_TITLES.get(kind) or f"{kind} {label}", f"{kind}: {label}"]
            for kind, labels in series.marks.items()
            for point, label in labels.items()
        ),
        "steps": [
            _step(step) for step in view.steps_of[series.case.key] if not view.is_gradual(step)
        ],
    }


def _mean(mean: GeometricMean) -> dict[str, Any]:
    line = [_packed(mean.levels), None, None]
    return {"anchored": line, "breaks": {"anchored": mean.breaks}, "marks": [], "steps": []}


def _compared(view: TimelineView, commits: CommitCatalogue) -> dict[str, Any]:
    """What the page that compares two points needs, other than the values."""
    return {
        "cases": [_compared_case(view, commits, series) for series in view.shown.values()],
        "inAFile": _POINTS_IN_A_FILE,
        "z": steps.Z,
        "marginInErrors": anchors.MARGIN_IN_ERRORS,
        "same": math.log1p(Rule().threshold),
        # For each commit with no results, the newest point in its history.
        "unmeasured": {
            commit[:_LONGEST_HASH]: point
            for commit, point in view.index.newest.items()
            if point >= 0 and commit not in view.index.measured
        },
    }


def _compared_case(view: TimelineView, commits: CommitCatalogue, series: Series) -> dict[str, Any]:
    key = series.case.key
    creep = view.creep.get(key)
    failures = [(at, (why or "asv stored no reason")[:300]) for at, why in series.failures.items()]
    return {
        "label": view.label(series),
        "page": f"{view.case_slug(series)}.html",
        "unit": series.case.unit,
        "better": series.case.better,
        "failures": failures,
        "creep": creep
        and [*(view.index.measured[c] for c in (creep.since, creep.commit)), creep.ratio],
        "stretches": [
            {
                "paired": stretch.kind == "anchored",
                "first": int(stretch.points[0]),
                "last": int(stretch.points[-1]),
                "least": math.log1p(stretch.floor),
                "noise": _noise(stretch),
            }
            for stretch in view.stretches[key]
        ],
        "steps": [_compared_step(view, commits, step) for step in reversed(view.steps_of[key])],
    }


def _compared_step(
    view: TimelineView, commits: CommitCatalogue, step: ListedStep
) -> dict[str, Any]:
    change, tracked = step.change, step.case_step
    before, after = view.points[change.since], view.points[change.at]
    if view.timeline.package:
        since, commit = before.label, after.label
        count = 1 if change.at - change.since == 1 else None
    else:
        since, commit = (tracked.since, tracked.commit) if tracked else (before.hash, after.hash)
        count = commits.count_merged(since, commit)
    return {
        **_step(step),
        "size": _log_size(change),
        "since": since,
        "commit": commit,
        "commits": count,
        "gradual": view.is_gradual(step),
        "why": tracked.why[:3] if tracked else [],
        "excuse": step.accepted_reason,
        "regression": step.regression.id if step.regression else None,
    }


def _noise(stretch: Stretch) -> float | None:
    """A point's standard error as the series shows it. None if raw values are too few to tell."""
    if stretch.kind == "counted":
        return 0.0
    scatter = steps.scatter(stretch.logs)
    return 0.0 if scatter is None and stretch.kind == "anchored" else scatter


def _log_size(change: SeriesChange) -> float:
    """The logarithm of its ratio, or a large stand-in for a count that starts or ends at 0."""
    if change.ratio:
        return math.log(change.ratio)
    return logarithm(change.after) - logarithm(change.before)


def _values(view: TimelineView) -> Iterator[tuple[str, str]]:
    """Every case's values, with a row for each point and a file for each run of points."""
    all_series = list(view.shown.values())
    status = np.stack([series.status for series in all_series], 1)
    raw = np.stack([series.raw[0] for series in all_series], 1)
    anchored = np.stack([series.anchored[0] for series in all_series], 1)
    margin = np.log(np.stack([series.anchored[2] for series in all_series], 1) / anchored)
    for number, start in enumerate(range(0, len(raw), _POINTS_IN_A_FILE)):
        rows = slice(start, start + _POINTS_IN_A_FILE)
        values = {
            "status": (status[rows] + ord("0")).tobytes().decode(),
            "raw": _packed(raw[rows], exact=True),
            "anchored": _packed(anchored[rows]),
            "margin": _packed(margin[rows]),
        }
        yield _part(f"values/{number}", values)
