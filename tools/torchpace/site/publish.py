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
from torchpace.regressions.survey import Survey
from torchpace.site import asv_pages, drafts, writer
from torchpace.site.commits import Commits
from torchpace.store import rankings
from torchpace.store.store import Store
from torchpace.timeline import gathering
from torchpace.timeline.gathering import History
from torchpace.timeline.series import Point


def publish(workspace: Workspace, asv_refresh: str = "always") -> Publication:
    """`asv_refresh` is "always", "never", or how old asv's own pages may be, such as "1d"."""
    oldest = asv_pages.oldest_allowed(asv_refresh)
    _check_destination(workspace)
    started = time.time()
    history = gathering.gather(workspace)
    if not history.timelines:
        problem = "no results can be published, so the site is left as it was"
        raise BrokenError("; ".join([problem, *history.notices[:5]]))
    kept, has_asv = asv_pages.KeptPages(workspace.results), oldest is not None and history.paths
    with (
        drafts.beside(workspace.html) as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _end_with_publisher) as pool,
    ):
        draft, building = scratch / "site", None
        built = kept.restore(draft / "asv", oldest) if has_asv and oldest else None
        if built:
            asv_site.mark_as_older(draft / "asv", built)
        elif has_asv:
            # asv's pages take longer than ours, so they are built meanwhile.
            building = _start_asv(pool, workspace, history, scratch / "results", draft / "asv")
        workspace.step("building the site", 0, 1, "")
        writer.write(draft, _site(workspace, history, bool(has_asv), built))
        if building:
            workspace.step("building asv's pages", 0, 1, "")
            building.result()
            kept.keep(draft / "asv", started, workspace.note)
    for notice in history.notices:
        workspace.note(notice)
    if built:
        workspace.note(f"asv's own pages are those of {built}")
    return Publication(folder=str(workspace.html))


def _site(workspace: Workspace, history: History, has_asv: bool, built: str | None) -> writer.Site:
    conf, ancestry = workspace.conf, history.ancestry
    stored = rankings.latest(workspace.results, history.notices.append)
    points = (point for timeline in history.timelines for point in timeline.points)
    dated: Iterable[Point | Commit] = history.commits.values() if ancestry else points
    commits = Commits(
        url=asv_site.web_address(conf.show_commit_url) or workspace.commit_url(),
        length=conf.hash_length if conf.hash_length > 0 else 8,
        dates={one.hash: one.date for one in dated if one.date},
        tags={c: ancestry.tags[c] for c in ancestry.parents if c in ancestry.tags}
        if ancestry
        else {},
        tips=ancestry.tips if ancestry else {},
        graph=ancestry,
    )
    return writer.Site(
        project=workspace.name,
        project_url=asv_site.web_address(conf.project_url),
        timelines=history.timelines,
        regressions=Survey(workspace, history.timelines, ancestry).result(),
        rankings=stored,
        commits=commits,
        thresholds=workspace.thresholds,
        # The site is public, and the machine's folders are nobody's business.
        notices=[one.replace(f"{workspace.results.parent}/", "") for one in history.notices],
        has_asv=has_asv,
        asv_built=built,
    )


def _start_asv(
    pool: ProcessPoolExecutor, workspace: Workspace, history: History, staged: Path, folder: Path
) -> Future[None]:
    conf = copy.copy(workspace.conf)
    conf.regressions_first_commits = history.first_commits.hashes
    stage = asv_site.StagedResults(staged)
    store = Store(workspace.results, lambda text: None)
    for path in history.paths:
        if not (store.is_whole(path) and stage.link(path)) and (stored := store.read(path)):
            stage.add(stored.result)
    given = workspace.repository.path, _asv_branches(workspace), _joined(history.suites.values())
    return pool.submit(stage.publish, conf, *given, folder)


def _end_with_publisher() -> None:
    """A pool's worker would wait for work for ever, were `publish` killed."""

    def wait() -> None:
        if publisher := multiprocessing.parent_process():
            publisher.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _check_destination(workspace: Workspace) -> None:
    html = workspace.html
    for precious in (workspace.folder, workspace.results, workspace.suite):
        if html == precious or html in precious.parents:
            raise UsageError(
                f"the site would replace {html}, which holds {precious}. Choose another html_dir"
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
        b if repository.ask("rev-parse", "--verify", b) else f"origin/{b}"
        for b in workspace.branches
    ]
    ahead = not repository.bare and repository.commits("HEAD", "--not", *branches)
    return [*branches, "HEAD"] if ahead else branches


def _joined(suites: Iterable[Mapping[str, Benchmark]]) -> dict[str, Benchmark]:
    """asv knows one list of parameters for a benchmark, so give it those of all sizes."""
    joined: dict[str, Benchmark] = {}
    for suite in suites:
        for name, benchmark in suite.items():
            old, new = joined.get(name, benchmark).get("params", []), benchmark.get("params", [])
            joined[name] = {
                **benchmark,
                "params": results.joined_axes(old, new) if len(old) == len(new) else new,
            }
    return joined
