"""The history site: a front page, a page for each workload, and a page for each case."""

import collections
import dataclasses
import datetime
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchpace import cases, units
from torchpace.decide.history import Change, Point, Series, Status, Timeline
from torchpace.decide.steps import Floats
from torchpace.render import pages
from torchpace.render.grid import Grid, grids

# These keep the front page small, however long the history.
MOST_CHANGES, MOST_PROBLEMS, MOST_DETAILED_TIMELINES = 150, 100, 8
_MOST_BARS = 60


@dataclasses.dataclass(frozen=True)
class Site:
    project: str
    timelines: Sequence[Timeline]
    notices: Sequence[str]
    commit_url: str
    has_asv: bool
    project_url: str = ""


def _slug(readable: str, identity: object) -> str:
    """A file name that stays the same from one publishing to the next, so links last."""
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', readable).strip('-.')[:80]}-{digest}"


class _View:
    """A timeline as the templates see it."""

    def __init__(
        self, timeline: Timeline, several_environments: bool, several_branches: bool
    ) -> None:
        self.timeline = timeline
        subject = f"{timeline.package} releases" if timeline.package else "Commits"
        subject += f" of {timeline.branches[0]}" if several_branches else ""
        parts = [f"{subject} on {timeline.machine}"]
        parts += [
            timeline.environment if several_environments else "",
            "full size" * (timeline.size == "full"),
        ]
        self.title = " · ".join(filter(None, parts))
        # The first branch's address does not change when another is added.
        branch = [] if timeline.primary else [timeline.branches[0]]
        self.folder = _slug(
            " ".join([timeline.package or "", timeline.machine, timeline.size, *branch]),
            [timeline.package, timeline.machine, timeline.environment, *branch],
        )
        self.pretty_names = {
            series.case.name: str(name)
            for series in timeline.series
            if (name := series.case.pretty_name)
        }
        self.by_standing: dict[str, list[Series]] = collections.defaultdict(list)
        self.workloads: dict[str, list[Series]] = collections.defaultdict(list)
        for series in timeline.series:
            self.by_standing[series.standing].append(series)
            if self.has_page(series):
                self.workloads[series.case.workload].append(series)
        self.changes = sorted(
            ((series, change) for series in timeline.series for change in series.changes),
            key=lambda pair: (-pair[1].at, pair[0].case.metric != "time", pair[0].case.key),
        )
        self.anchored = any((series.roots >= 0).any() for series in timeline.series)
        self.skips: dict[str, list[Series]] = collections.defaultdict(list)
        for series in self.by_standing["skipped"]:
            self.skips[series.reason or "asv stored no reason"].append(series)

    @staticmethod
    def has_page(series: Series) -> bool:
        return bool(np.isin(series.status, (Status.OK, Status.FAILED)).any())

    def pretty_label(self, series: Series) -> str | None:
        name = self.pretty_names.get(series.case.name)
        return name and cases.label(name, series.case.params)

    def case_page(self, series: Series) -> str:
        return f"{self.folder}/{_slug(series.case.label, series.case.key)}.html"

    def workload_page(self, workload: str) -> str:
        return f"{self.folder}/{_slug(workload, ['workload', workload])}.html"


def _words(series: Series, change: Change) -> tuple[str, str]:
    """What happened, and its tone."""
    up, case = change.after > change.before, series.case
    word = ("faster", "slower")[up] if case.unit == "seconds" else ("smaller", "larger")[up]
    tone = "" if case.better is None else "bad" if up == (case.better == "lower") else "good"
    if change.ratio is None:
        return word, tone
    return f"{units.ratio(change.ratio)}×{'' if up else ','} {word}", tone


def _about(point: Point) -> str:
    carried = f" (carried over from {point.carried_from})" if point.carried_from else ""
    return point.subject + carried


def _day(date: int | None) -> str:
    return (
        f"{datetime.datetime.fromtimestamp(date / 1000, datetime.timezone.utc):%Y-%m-%d}"
        if date
        else ""
    )


def write(folder: Path, site: Site) -> None:
    kinds = collections.Counter((t.package, t.machine, t.size) for t in site.timelines if t.primary)
    branched = {(t.package, t.machine, t.environment) for t in site.timelines if not t.primary}
    views = [
        _View(
            t,
            kinds[t.package, t.machine, t.size] > 1,
            (t.package, t.machine, t.environment) in branched,
        )
        for t in site.timelines
    ]
    limits = {
        "changes": MOST_CHANGES,
        "problems": MOST_PROBLEMS,
        "timelines": MOST_DETAILED_TIMELINES,
    }

    def save(name: str, text: str) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")

    def page(name: str, template: str, **context: object) -> None:
        shared = {
            "site": site,
            "root": "../" * name.count("/"),
            "words": _words,
            "day": _day,
            "limits": limits,
        }
        save(name, pages.templates().get_template(template).render(**shared, **context))

    for name in ("plotly.min.js", "charts.js", "torchpace.css"):
        save(f"assets/{name}", pages.asset(name))
    page("index.html", "front.html", views=views)
    for view in views:
        page(f"{view.folder}/index.html", "front.html", views=[view])
        points = [
            [p.label, _about(p), _day(p.date), "" if view.timeline.package else p.hash]
            for p in view.timeline.points
        ]
        save(f"{view.folder}/points.js", f"const POINTS = {json.dumps(points)};\n")
        for workload, members in view.workloads.items():
            changes = [pair for pair in view.changes if pair[0].case.workload == workload]
            about: dict[str, object] = {
                "workload": workload,
                "classes": _classes(members, view.pretty_names),
                "changes": changes,
            }
            page(view.workload_page(workload), "workload.html", view=view, **about)
            for series in members:
                changes = [(series, change) for change in reversed(series.changes)]
                about = {"series": series, "chart": _chart(series, site), "changes": changes}
                page(view.case_page(series), "case.html", view=view, **about)


def _numbers(rows: Floats) -> list[list[float | None]]:
    if np.isnan(rows).all():
        return []
    return [[float(f"{v:.5g}") if v == v else None for v in row] for row in rows.tolist()]


def _chart(series: Series, site: Site) -> dict[str, Any]:
    marks = [
        [
            place,
            "new version"
            if kind == "version"
            else "new hardware"
            if kind == "hardware"
            else f"torch {label}",
            f"{kind}: {label}",
        ]
        for kind, places in series.marks.items()
        for place, label in places.items()
    ]
    return {
        "unit": series.case.unit,
        "raw": _numbers(series.raw),
        "anchored": _numbers(series.anchored),
        "failed": np.flatnonzero(series.status == Status.FAILED).tolist(),
        "skipped": np.flatnonzero(series.status == Status.SKIPPED).tolist(),
        "carried": series.carried,
        "marks": sorted(marks),
        "steps": [[change.at, *_words(series, change), change.paired] for change in series.changes],
        "commitUrl": site.commit_url,
    }


def _classes(
    members: Sequence[Series], pretty_names: Mapping[str, str]
) -> list[tuple[Grid[Series], list[dict[str, Any]]]]:
    """Each class's grid with its charts, the largest first."""
    found = grids((series.case.name, series.case.params, series) for series in members)
    found.sort(key=lambda grid: -len(grid.rows) * len(grid.names))
    return [
        (
            grid,
            [
                bars
                for column in zip(grid.headings(pretty_names), grid.names, strict=True)
                if (bars := _bars(grid, *column))
            ],
        )
        for grid in found
    ]


def _bars(grid: Grid[Series], title: str, name: str) -> dict[str, Any] | None:
    """The newest time or memory of each variant."""
    rows = grid.rows.items()
    current = [(key, row[name]) for key, row in rows if name in row and row[name].standing == "ok"]
    if not 2 <= len(current) <= _MOST_BARS or current[0][1].case.unit not in ("seconds", "bytes"):
        return None
    varying = [i for i in range(len(current[0][0])) if len({key[i] for key, _ in current}) > 1]
    unit = current[0][1].case.unit
    bars = [
        [
            ", ".join(key[i] for i in varying),
            series.raw[0, -1],
            units.quantity(series.raw[0, -1], unit),
            key[0],
        ]
        for key, series in current
    ]
    return {"title": title, "bars": bars}
