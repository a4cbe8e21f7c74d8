"""Reads a workspace's stored results into finished timelines."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path

from torchpace import units
from torchpace.cases import Benchmark
from torchpace.checkout.git import Commit
from torchpace.checkout.workspace import Workspace
from torchpace.decide.history import Point, Timeline
from torchpace.errors import BrokenError, UsageError
from torchpace.history.lines import Ancestry
from torchpace.history.searching import FirstCommits
from torchpace.history.store import Store
from torchpace.history.timelines import Timelines


@dataclasses.dataclass
class History:
    timelines: list[Timeline]
    # What was left out, and why.
    notices: list[str]
    # None if the project's repository is not to be had; `commits` is then empty.
    ancestry: Ancestry | None
    # Those of the branches, HEAD and the tags, measured or not, by hash.
    commits: dict[str, Commit]
    # By size.
    suites: dict[str, dict[str, Benchmark]]
    first_commits: FirstCommits
    # The result files of those commits.
    paths: list[Path]


def gather(workspace: Workspace) -> History:
    notices: list[str] = []
    stores = [
        Store(folder, notices.append) for folder in (workspace.results, workspace.release_results)
    ]
    paths = [(store, path) for store in stores for path in store.paths()]
    if not paths:
        raise BrokenError(f"no results in {workspace.results}. Run: torchpace run")
    ancestry, commits = _commits(workspace, stores[0], notices.append)
    suites = stores[1].benchmarks() | stores[0].benchmarks()
    conf, repository = workspace.conf, workspace.repository if ancestry else None
    first_commits = FirstCommits(conf.regressions_first_commits, repository, notices.append)
    length = conf.hash_length if conf.hash_length > 0 else 8

    timelines, strays, of_commits = Timelines(), set(), []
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
            timelines.add(stored, Point(name, name[:length], commit.subject, commit.date, source))
            of_commits.append(path)
        else:
            strays.add(name)
    if strays:
        where = f"on none of {', '.join(workspace.branches)}, HEAD or a tag"
        notices.append(_left_out(strays, where, length))
    notices += [
        f"left out: {path.name}, which was damaged and set aside"
        for store in stores
        for path in store.damaged()
    ]
    found = timelines.finish(ancestry, suites, workspace.thresholds)
    first_commits.apply(found)
    if timelines.left_out:
        where = 'on side branches that are not among the config\'s "branches"'
        notices.append(_left_out(timelines.left_out, where, length))
    notices = list(dict.fromkeys(notices))
    return History(found, notices, ancestry, commits, suites, first_commits, of_commits)


def _left_out(commits: Collection[str], where: str, length: int) -> str:
    named = ", ".join(name[:length] for name in sorted(commits)[:10])
    return f"left out: the results of {units.count(len(commits), 'commit')} {where}: {named}"


def _commits(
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
