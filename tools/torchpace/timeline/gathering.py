"""Reads a workspace's stored results into finished timelines."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from torchpace.basics import units
from torchpace.cases import Benchmark
from torchpace.checkout.git import Commit
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.caching import CachedStore
from torchpace.timeline.extracts import Extract
from torchpace.timeline.first_commits import FirstCommits
from torchpace.timeline.series import Point, Timeline
from torchpace.timeline.timelines import TimelineBuilder


@dataclasses.dataclass
class History:
    timelines: list[Timeline]
    # What was left out, and why.
    notices: list[str]
    # None if the project's repository is unavailable; `commits` is then empty.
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
    commit_store = CachedStore(workspace.results, notices.append)
    release_store = CachedStore(workspace.release_results, notices.append)
    stores = commit_store, release_store
    files = [(cached, path) for cached in stores for path in cached.store.paths()]
    if not files:
        raise BrokenError(f"no results in {workspace.results}. Run: torchpace run")
    short_hashes = {path.name[:8] for cached, path in files if cached is commit_store}
    ancestry, commits = _commits(workspace, short_hashes, notices.append)
    suites = release_store.suites | commit_store.suites
    repository = workspace.repository if ancestry else None
    first_commits = FirstCommits(
        workspace.conf.regressions_first_commits, repository, notices.append
    )
    length = hash_length(workspace)

    builder = TimelineBuilder()
    unknown_commits, commit_paths = set(), []
    for cached, path, extract in _read(workspace, files):
        if (point := _point(extract, commits, length)) is None:
            unknown_commits.add(extract.commit)
            continue
        builder.add(extract, point)
        if commits and cached is commit_store and not extract.release:
            commit_paths.append(path)
    for cached in stores:
        cached.save(workspace.note)
    if unknown_commits:
        where = f"on none of {', '.join(workspace.branches)}, HEAD or a tag"
        notices.append(_left_out(unknown_commits, where, length))
    notices += _damage_notices(stores)

    timelines = builder.finish(ancestry, suites, workspace.thresholds)
    first_commits.apply(timelines)
    if builder.left_out:
        where = 'on side branches that are not among the config\'s "branches"'
        notices.append(_left_out(builder.left_out, where, length))
    return History(
        timelines=timelines,
        notices=list(dict.fromkeys(notices)),
        ancestry=ancestry,
        commits=commits,
        suites=suites,
        first_commits=first_commits,
        paths=commit_paths,
    )


def hash_length(workspace: Workspace) -> int:
    """How many characters of a commit's hash are shown."""
    configured: int = workspace.conf.hash_length
    return configured if configured > 0 else 8


def _read(
    workspace: Workspace, files: Sequence[tuple[CachedStore, Path]]
) -> Iterator[tuple[CachedStore, Path, Extract]]:
    for done, (cached, path) in enumerate(files):
        if done % 50 == 0:
            workspace.step("reading results", done, len(files), "")
        if extract := cached.read(path):
            yield cached, path, extract


def _point(extract: Extract, commits: Mapping[str, Commit], length: int) -> Point | None:
    """None if the repository is at hand, and the file's commit is not among `commits`."""
    if extract.release:
        version = extract.release.partition("==")[2]
        return Point(hash=extract.commit, label=version, subject=extract.release, date=None)
    commit = commits.get(extract.commit)
    if commits and not commit:
        return None
    return Point(
        hash=extract.commit,
        label=extract.commit[:length],
        subject=commit.subject if commit else "",
        date=commit.date if commit else extract.date,
        carried_from=extract.carried_from[:length] if extract.carried_from else None,
    )


def _damage_notices(stores: Sequence[CachedStore]) -> list[str]:
    return [
        f"left out: {path.name}, which was damaged and set aside"
        for cached in stores
        for path in cached.store.damaged()
    ]


def _left_out(commits: Collection[str], where: str, length: int) -> str:
    hashes = ", ".join(commit[:length] for commit in sorted(commits)[:10])
    return f"left out: the results of {units.count(len(commits), 'commit')} {where}: {hashes}"


def _commits(
    workspace: Workspace, short_hashes: Collection[str], notice: Callable[[str], None]
) -> tuple[Ancestry | None, dict[str, Commit]]:
    """The commits that may be plotted, oldest first; none if the repository is unavailable."""
    if not short_hashes:
        return None, {}
    try:
        repository = workspace.repository
        tips = [repository.resolve(branch) for branch in workspace.branches]
    except UsageError as error:
        problem = str(error)
    else:
        repository.require_history("older commits cannot be plotted")
        starts = [*tips, "--tags"]
        if head := repository.find("HEAD"):
            starts.append(head)
        commits = repository.commits(*starts)
        if any(commit.hash[:8] in short_hashes for commit in commits):
            by_hash = {commit.hash: commit for commit in commits}
            return Ancestry.of(repository, workspace.branches), by_hash
        problem = "its branches have none of these commits"
    notice(
        "without the project's repository, commits go by date and asv's pages are left out:"
        f" {problem}"
    )
    return None, {}
