"""`torchpace publish`: builds the static site aside, then swaps it in."""

import copy
import multiprocessing
import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor

from torchpace.asvlib import results
from torchpace.asvlib import site as asv_site
from torchpace.cases import Benchmark
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError
from torchpace.history import drafts, gathering
from torchpace.history.store import Store
from torchpace.records import Publication
from torchpace.render import site


def publish(workspace: Workspace, asv_refresh: str = "always") -> Publication:
    _check_destination(workspace)
    history = gathering.gather(workspace)
    if not history.timelines:
        problem = "no results can be published, so the site is left as it was"
        raise BrokenError("; ".join([problem, *history.notices[:5]]))
    conf = copy.copy(workspace.conf)
    conf.regressions_first_commits = history.first_commits.hashes
    with (
        drafts.beside(workspace.html) as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _end_with_parent) as pool,
    ):
        draft, stage = scratch / "site", asv_site.Stage(scratch / "results")
        store = Store(workspace.results, lambda text: None)
        for path in history.paths:
            if stored := store.read(path):
                stage.add(stored.result, path if store.is_whole(path) else None)
        # asv's pages take longer than ours, so they are built meanwhile.
        asv_pages = None
        if stage.count:
            benchmarks = _joined(history.suites.values())
            given = workspace.repository.path, _asv_branches(workspace), benchmarks
            asv_pages = pool.submit(stage.publish, conf, *given, draft / "asv")
        workspace.step("building the site", 0, 1, "")
        # The site is public, and the machine's folders are nobody's business.
        shown = [notice.replace(f"{workspace.results.parent}/", "") for notice in history.notices]
        commit_url = asv_site.web_address(workspace.conf.show_commit_url) or workspace.commit_url()
        home = asv_site.web_address(conf.project_url)
        about = history.timelines, shown, commit_url, bool(stage.count), home
        site.write(draft, site.Site(workspace.name, *about))
        if asv_pages:
            asv_pages.result()
    for notice in history.notices:
        workspace.note(notice)
    return Publication(folder=str(workspace.html))


def _end_with_parent() -> None:
    """A pool's worker would wait for work for ever, were its parent killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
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
