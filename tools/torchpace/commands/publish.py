"""`torchpace publish`: builds the static site aside, then swaps it in."""

import copy
import multiprocessing
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor

from torchpace import units
from torchpace.asvlib import results
from torchpace.asvlib import site as asv_site
from torchpace.cases import Benchmark
from torchpace.checkout.git import Commit
from torchpace.checkout.workspace import Workspace
from torchpace.decide.history import Point
from torchpace.errors import BrokenError, UsageError
from torchpace.history import drafts
from torchpace.history.lines import Ancestry
from torchpace.history.searching import FirstCommits
from torchpace.history.store import Store
from torchpace.history.timelines import Timelines
from torchpace.records import Publication
from torchpace.render import site


def publish(workspace: Workspace, asv_refresh: str = "always") -> Publication:
    _check_destination(workspace)
    notices: list[str] = []
    stores = [
        Store(folder, notices.append) for folder in (workspace.results, workspace.release_results)
    ]
    if not any(store.paths() for store in stores):
        raise BrokenError(
            f"no results in {workspace.results}, so the site is left as it was. Run: torchpace run"
        )
    ancestry, commits = _history(workspace, stores[0], notices.append)
    suites = stores[1].benchmarks() | stores[0].benchmarks()
    conf, repository = copy.copy(workspace.conf), workspace.repository if ancestry else None
    first_commits = FirstCommits(conf.regressions_first_commits, repository, notices.append)
    conf.regressions_first_commits = first_commits.hashes
    length = conf.hash_length if conf.hash_length > 0 else 8

    with (
        drafts.beside(workspace.html) as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _end_with_parent) as pool,
    ):
        draft = scratch / "site"
        stage, timelines = asv_site.Stage(scratch / "results"), Timelines()
        strays = set()
        paths = [(store, path) for store in stores for path in store.paths()]
        for done, (store, path) in enumerate(paths):
            if done % 50 == 0:
                workspace.step("reading results", done, len(paths), "")
            if (stored := store.read(path)) is None:
                continue
            name, release = stored.result.commit_hash, stored.sidecar.release
            sources = (note.carried_from for note in stored.sidecar.cases.values())
            source = next(filter(None, sources), "")[:length] or None
            if release:
                timelines.add(stored, Point(name, release.partition("==")[2], release, None))
            elif not commits:
                timelines.add(stored, Point(name, name[:length], "", stored.result.date, source))
            elif commit := commits.get(name):
                timelines.add(
                    stored, Point(name, name[:length], commit.subject, commit.date, source)
                )
                stage.add(stored.result, path if store.is_whole(path) else None)
            else:
                strays.add(name)
        if strays:
            where = f"on none of {', '.join(workspace.branches)}, HEAD or a tag"
            notices.append(_left_out(strays, where, length))
        notices += [
            f"left out: {path.name}, which was damaged and set aside"
            for s in stores
            for path in s.damaged()
        ]

        # asv's pages take longer than ours, so they are built meanwhile.
        asv_pages = None
        if stage.count:
            given = workspace.repository.path, _asv_branches(workspace), _joined(suites.values())
            asv_pages = pool.submit(stage.publish, conf, *given, draft / "asv")
        workspace.step("building the site", 0, 1, "")
        found = timelines.finish(ancestry, suites, workspace.thresholds)
        first_commits.apply(found)
        if timelines.left_out:
            where = 'on side branches that are not among the config\'s "branches"'
            notices.append(_left_out(timelines.left_out, where, length))
        if not found:
            raise BrokenError(
                "; ".join(
                    ["no results can be published, so the site is left as it was", *notices[:5]]
                )
            )
        # The site is public, and the machine's folders are nobody's business.
        shown = [
            notice.replace(f"{workspace.results.parent}/", "") for notice in dict.fromkeys(notices)
        ]
        commit_url = asv_site.web_address(workspace.conf.show_commit_url) or workspace.commit_url()
        home = asv_site.web_address(conf.project_url)
        site.write(
            draft, site.Site(workspace.name, found, shown, commit_url, bool(stage.count), home)
        )
        if asv_pages:
            asv_pages.result()
    for notice in notices:
        workspace.note(notice)
    return Publication(folder=str(workspace.html))


def _end_with_parent() -> None:
    """A pool's worker would wait for work for ever, were its parent killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _left_out(commits: Collection[str], where: str, length: int) -> str:
    named = ", ".join(name[:length] for name in sorted(commits)[:10])
    return f"left out: the results of {units.count(len(commits), 'commit')} {where}: {named}"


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


def _history(
    workspace: Workspace, store: Store, notice: Callable[[str], None]
) -> tuple[Ancestry | None, dict[str, Commit]]:
    """The commits that may be plotted, oldest first; none if the repository is not to be had."""
    stored = {path.name[:8] for path in store.paths()}
    if not stored:
        return None, {}
    try:
        repository = workspace.repository
        tips = [repository.resolve(branch) for branch in workspace.branches]
    except UsageError as error:
        problem = str(error)
    else:
        repository.require_history("older commits cannot be plotted")
        commits = repository.commits(*tips, "--tags", *filter(None, [repository.find("HEAD")]))
        if any(commit.hash[:8] in stored for commit in commits):
            return Ancestry.of(repository, workspace.branches), {c.hash: c for c in commits}
        problem = "its branches have none of these commits"
    notice(
        "without the project's repository, commits go by date and asv's pages are left out:"
        f" {problem}"
    )
    return None, {}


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
