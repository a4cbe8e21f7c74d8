"""The history site: for each timeline a front page, a comparison, workloads and cases."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchpace.ranking import ranking_page, ranking_tables
from torchpace.records import StoredRanking
from torchpace.records.regressions import OnTimeline, Regressions
from torchpace.regressions import wording
from torchpace.render import templating
from torchpace.render.grid import grids
from torchpace.site import badge, overlays, scripts
from torchpace.site.commits import CommitCatalogue
from torchpace.site.view import TimelineView, titles
from torchpace.timeline import steps
from torchpace.timeline.series import Timeline

# These keep the front page small, however long the history.
_LIMITS = {"open": 30, "closed": 10, "steps": 150, "problems": 100, "cases": 3000, "workloads": 40}
_ASSETS = "torchpace.css", "common.js", "charts.js", "compare.js", "front.js"


@dataclasses.dataclass(frozen=True)
class Site:
    project: str
    project_url: str
    # The current one first.
    timelines: Sequence[Timeline]
    regressions: Regressions
    rankings: Sequence[StoredRanking]
    commits: CommitCatalogue
    # The config's `regressions_thresholds`.
    thresholds: Mapping[str, float]
    notices: Sequence[str]
    has_asv: bool
    # When asv's pages were built, if that was before ours.
    asv_built: str | None = None


def write(folder: Path, site: Site) -> None:
    _SiteWriter(folder, site).write()


class _SiteWriter:
    def __init__(self, folder: Path, site: Site) -> None:
        self._folder, self._site = folder, site
        self._views = [
            TimelineView(timeline, title, site.commits, site.regressions, site.thresholds)
            for timeline, title in zip(site.timelines, titles(site.timelines), strict=True)
        ]
        self._status = badge.status(site.regressions, site.timelines)

    def write(self) -> None:
        for name in _ASSETS:
            self._save(f"assets/{name}", templating.asset(name))
        self._save("badge.svg", badge.svg(*self._status))
        self._page("index.html", "front.html", self._views[0])
        self._page("regressions.html", "regressions.html", self._views[0])
        for view in self._views:
            self._page(f"{view.folder}/index.html", "front.html", view)
            self._page(f"{view.folder}/compare.html", "compare.html", view)
            self._page(f"{view.folder}/regressions.html", "regressions.html", view)
            if view.mean:
                self._page(f"{view.folder}/suite.html", "suite.html", view)
            for name, text in scripts.of(view, self._site.commits):
                self._save(f"{view.folder}/{name}", text)
            for workload in view.workloads:
                self._workload(view, workload)
            for series in view.shown.values():
                self._page(view.case_page(series), "case.html", view, series=series)

    def _workload(self, view: TimelineView, workload: str) -> None:
        members, stored = view.workloads[workload], self._ranking(view, workload)
        classes = grids((series.case.name, series.case.params, series) for series in members)
        groups = [
            overlays.VariantOverlay(view, variant_set, stored)
            for variant_set in overlays.variant_sets(members)
        ]
        self._page(
            view.workload_page(workload),
            "workload.html",
            view,
            workload=workload,
            stored=stored,
            ranking=ranking_page.fragment(stored.ranking) if stored else None,
            groups=groups,
            competing={series.case for group in groups for series in group.competing},
            classes=sorted(classes, key=lambda grid: -len(grid.rows) * len(grid.names)),
        )

    def _ranking(self, view: TimelineView, workload: str) -> StoredRanking | None:
        """That of its own environment, or else the newest of its machine and size."""
        timeline = view.timeline
        if timeline.package:
            return None
        wanted = timeline.machine, timeline.size, workload
        candidates = [
            stored
            for stored in self._site.rankings
            if (stored.machine, stored.ranking.size, stored.workload) == wanted
        ]
        return max(
            candidates,
            key=lambda stored: (stored.environment == timeline.environment, stored.commit_date),
            default=None,
        )

    @functools.cached_property
    def _ranking_links(self) -> dict[TimelineView, dict[str, str]]:
        """For each case that has variants, the address of the table that orders them."""
        return {
            view: {
                series.case.key: f"{view.workload_page(workload)}#{overlays.group_id(series.case)}"
                for workload, members in view.workloads.items()
                for variant_set in overlays.variant_sets(members)
                for series in variant_set
                if view.last and overlays.is_variant(series)
            }
            for view in self._views
        }

    def _view_of(self, case: OnTimeline) -> TimelineView | None:
        return next((view for view in self._views if view.holds(case)), None)

    @functools.cached_property
    def _shared_context(self) -> dict[str, object]:
        return {
            "site": self._site,
            "commits": self._site.commits,
            "found": self._site.regressions,
            "views": self._views,
            "view_of": self._view_of,
            "rivals": self._ranking_links,
            "ranking_of": self._ranking,
            "ranking_headline": ranking_tables.headline,
            "status": self._status,
            "wording": wording,
            "limits": _LIMITS,
            "least_points": steps.LEAST_TO_ESTIMATE_NOISE,
        }

    def _page(self, name: str, template_name: str, view: TimelineView, **context: object) -> None:
        template = templating.templates().get_template(f"site/{template_name}")
        root = "../" * name.count("/")
        self._save(name, template.render(**self._shared_context, **context, view=view, root=root))

    def _save(self, name: str, text: str) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
