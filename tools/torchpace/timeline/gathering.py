"""Reads a workspace's stored results into finished timelines."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path

from torchpace.basics import units
from torchpace.cases import Benchmark
from torchpace.checkout.git import Commit
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.caching import CachedStore
from torchpace.timeline.first_commits import FirstCommits
from torchpace.timeline.series import Point, Timeline
from torchpace.timeline.timelines import Timelines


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
    folders = workspace.results, workspace.release_results
    of_commits, of_releases = stores = [CachedStore(folder, notices.append) for folder in folders]
    paths = [(cached, path) for cached in stores for path in cached.store.paths()]
    if not paths:
        raise BrokenError(f"no results in {workspace.results}. Run: torchpace run")
    stored = {path.name[:8] for cached, path in paths if cached is of_commits}
    ancestry, commits = _commits(workspace, stored, notices.append)
    suites = of_releases.suites | of_commits.suites
    conf, repository = workspace.conf, workspace.repository if ancestry else None
    first_commits = FirstCommits(conf.regressions_first_commits, repository, notices.append)
    length = conf.hash_length if conf.hash_length > 0 else 8

    timelines, strays, placed = Timelines(), set(), []
    for done, (cached, path) in enumerate(paths):
        if done % 50 == 0:
            workspace.step("reading results", done, len(paths), "")
        if (file := cached.read(path)) is None:
            continue
        name, source = file.commit, file.carried_from and file.carried_from[:length]
        if file.release:
            timelines.add(file, Point(name, file.release.partition("==")[2], file.release, None))
        elif not commits:
            timelines.add(file, Point(name, name[:length], "", file.date, source))
        elif commit := commits.get(name):
            timelines.add(file, Point(name, name[:length], commit.subject, commit.date, source))
            placed += [path] if cached is of_commits else []
        else:
            strays.add(name)
    for cached in stores:
        cached.save(workspace.note)
    if strays:
        where = f"on none of {', '.join(workspace.branches)}, HEAD or a tag"
        notices.append(_left_out(strays, where, length))
    notices += [
        f"left out: {path.name}, which was damaged and set aside"
        for cached in stores
        for path in cached.store.damaged()
    ]
    found = timelines.finish(ancestry, suites, workspace.thresholds)
    first_commits.apply(found)
    if timelines.left_out:
        where = 'on side branches that are not among the config\'s "branches"'
        notices.append(_left_out(timelines.left_out, where, length))
    notices = list(dict.fromkeys(notices))
    return History(found, notices, ancestry, commits, suites, first_commits, placed)


def _left_out(commits: Collection[str], where: str, length: int) -> str:
    named = ", ".join(name[:length] for name in sorted(commits)[:10])
    return f"left out: the results of {units.count(len(commits), 'commit')} {where}: {named}"


def _commits(
    workspace: Workspace, stored: Collection[str], notice: Callable[[str], None]
) -> tuple[Ancestry | None, dict[str, Commit]]:
    """The commits that may be plotted, oldest first; none if the repository is not to be had."""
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
