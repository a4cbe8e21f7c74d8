"""`torchpace publish`: builds the static site aside, then swaps it in."""

import copy
import multiprocessing
import os
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

from torchpace.asvlib import results
from torchpace.asvlib import site as asv_site
from torchpace.cases import Benchmark
from torchpace.checkout.git import Commit
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError
from torchpace.records import Publication
from torchpace.regressions.survey import RegressionSurvey
from torchpace.site import asv_pages, drafts, writer
from torchpace.site.commits import CommitCatalogue
from torchpace.store import rankings
from torchpace.store.store import Store
from torchpace.timeline import gathering
from torchpace.timeline.gathering import History
from torchpace.timeline.series import Point


def publish(workspace: Workspace, asv_refresh: str = "always") -> Publication:
    """`asv_refresh` is "always", "never", or how old asv's own pages may be, such as "1d"."""
    max_age = asv_pages.max_age(asv_refresh)
    _check_destination(workspace)
    started = time.time()
    history = gathering.gather(workspace)
    if not history.timelines:
        problem = "no results can be published, so the site is left as it was"
        raise BrokenError("; ".join([problem, *history.notices[:5]]))
    cache = asv_pages.AsvPagesCache(workspace.results)
    has_asv = max_age is not None and bool(history.paths)
    with (
        drafts.beside(workspace.html) as scratch,
        ProcessPoolExecutor(
            max_workers=1,
            mp_context=multiprocessing.get_context("fork"),
            initializer=_end_with_publisher,
        ) as pool,
    ):
        draft = scratch / "site"
        building = None
        restored_date = cache.restore(draft / "asv", max_age) if has_asv and max_age else None
        if restored_date:
            asv_site.mark_as_older(draft / "asv", restored_date)
        elif has_asv:
            # asv's pages take longer than ours, so they are built meanwhile.
            building = _start_asv(pool, workspace, history, scratch / "results", draft / "asv")
        workspace.step("building the site", 0, 1, "")
        writer.write(draft, _site(workspace, history, has_asv, restored_date))
        if building:
            workspace.step("building asv's pages", 0, 1, "")
            building.result()
            cache.save(draft / "asv", started, workspace.note)
    for notice in history.notices:
        workspace.note(notice)
    if restored_date:
        workspace.note(f"asv's own pages are those of {restored_date}")
    return Publication(folder=str(workspace.html))


def _site(
    workspace: Workspace, history: History, has_asv: bool, asv_built: str | None
) -> writer.Site:
    stored_rankings = rankings.latest(workspace.results, history.notices.append)
    # The site is public, so it must not show this machine's folders.
    private_prefix = f"{workspace.results.parent}/"
    return writer.Site(
        project=workspace.name
        + (f": forecasts for the {workspace.gpu.title}" if workspace.gpu else ""),
        project_url=asv_site.web_address(workspace.conf.project_url),
        timelines=history.timelines,
        regressions=RegressionSurvey(workspace, history.timelines, history.ancestry).result(),
        rankings=stored_rankings,
        commits=_catalogue(workspace, history),
        thresholds=workspace.thresholds,
        notices=[notice.replace(private_prefix, "") for notice in history.notices],
        has_asv=has_asv,
        asv_built=asv_built,
    )


def _catalogue(workspace: Workspace, history: History) -> CommitCatalogue:
    ancestry = history.ancestry
    commits: Iterable[Point | Commit]
    if ancestry:
        commits = history.commits.values()
        tagged = (commit for commit in ancestry.parents if commit in ancestry.tags)
        tags = {commit: ancestry.tags[commit] for commit in tagged}
    else:
        commits = (point for timeline in history.timelines for point in timeline.points)
        tags = {}
    return CommitCatalogue(
        url=asv_site.web_address(workspace.conf.show_commit_url) or workspace.commit_url(),
        length=gathering.hash_length(workspace),
        dates={commit.hash: commit.date for commit in commits if commit.date},
        tags=tags,
        tips=ancestry.tips if ancestry else {},
        ancestry=ancestry,
    )


def _start_asv(
    pool: ProcessPoolExecutor, workspace: Workspace, history: History, staged: Path, folder: Path
) -> Future[None]:
    conf = copy.copy(workspace.conf)
    conf.regressions_first_commits = history.first_commits.hashes
    stage = asv_site.StagedResults(staged)
    store = Store(workspace.results, lambda text: None)
    for path in history.paths:
        if not store.has_journal(path) and stage.link(path):
            continue
        if stored := store.read(path):
            stage.add(stored.result)
    branches, suite = _asv_branches(workspace), _merged_suite(history.suites.values())
    return pool.submit(stage.publish, conf, workspace.repository.path, branches, suite, folder)


def _end_with_publisher() -> None:
    """Without this, the pool's worker would wait for ever if `publish` were killed."""

    def wait() -> None:
        if publisher := multiprocessing.parent_process():
            publisher.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _check_destination(workspace: Workspace) -> None:
    html = workspace.html
    suites = (suite.folder for suite in workspace.named_suites if suite.folder)
    for protected in (workspace.folder, workspace.results, *suites):
        if html == protected or html in protected.parents:
            raise UsageError(
                f"the site would replace {html}, which holds {protected}. Choose another html_dir"
            )
    is_site = (html / "asv.js").exists() or (html / "assets" / "torchpace.css").exists()
    if (
        html.exists()
        and not is_site
        and any(path.name not in drafts.KEPT for path in html.iterdir())
    ):
        raise UsageError(
            f"{html} holds files that are not a published site. Choose an empty folder"
        )


def _asv_branches(workspace: Workspace) -> list[str]:
    repository = workspace.repository
    branches = [
        branch if repository.ask("rev-parse", "--verify", branch) else f"origin/{branch}"
        for branch in workspace.branches
    ]
    head_is_ahead = not repository.bare and repository.commits("HEAD", "--not", *branches)
    return [*branches, "HEAD"] if head_is_ahead else branches


def _merged_suite(suites: Iterable[Mapping[str, Benchmark]]) -> dict[str, Benchmark]:
    """asv knows one list of parameters for a benchmark, so give it those of all sizes."""
    joined: dict[str, Benchmark] = {}
    for suite in suites:
        for name, benchmark in suite.items():
            params = benchmark.get("params", [])
            earlier = joined.get(name, benchmark).get("params", [])
            if len(earlier) == len(params):
                params = results.joined_axes(earlier, params)
            joined[name] = {**benchmark, "params": params}
    return joined
