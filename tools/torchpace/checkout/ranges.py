"""Which commits or releases a run covers, oldest first."""

import hashlib
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Protocol

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchpace.basics import files
from torchpace.checkout.git import Commit, Repository
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError


class Revision(NamedTuple):
    """What to build, and the commit under which its results are filed."""

    target: Target
    commit: Commit


class StoredResults(Protocol):
    """Which commits have results, by their hashes."""

    def has(self, commit: str) -> bool: ...

    def finished(self, commit: str) -> bool: ...


def of_commits(workspace: Workspace, spec: str | None, stored: StoredResults) -> list[Revision]:
    commits = _commits(workspace, spec, stored)
    if not commits and spec != "NEW":
        raise UsageError(f"the range {spec} has no commits")
    if spec is None and workspace.has_edits():
        workspace.note("this measures HEAD, without your uncommitted edits. For those, use compare")
    return list(map(_revision, commits))


def of_releases(workspace: Workspace, package: str, spec: str | None) -> list[Revision]:
    head = workspace.resolve("HEAD")
    pins = _releases(package, spec or "..")
    return [Revision(Target(pin, head, pin), release_commit(pin)) for pin in pins]


def revision(workspace: Workspace, name: str, package: str | None) -> Revision:
    """A ref or, with a package, one of its versions or pins."""
    if package:
        return of_releases(workspace, package, name.rpartition("==")[2])[0]
    return _revision(workspace.repository.commit(workspace.resolve(name)))


def _revision(commit: Commit) -> Revision:
    return Revision(Target(commit.hash[:8], commit.hash), commit)


def _commits(workspace: Workspace, spec: str | None, stored: StoredResults) -> list[Commit]:
    """The commits of a range, as `asv run` takes it."""
    repository = workspace.repository
    branches = [repository.resolve(branch) for branch in workspace.branches]
    if spec is None:
        return [repository.commit(branches[0] if repository.bare else workspace.resolve("HEAD"))]
    if spec == "ALL":
        return repository.commits("--first-parent", *branches)
    if spec == "NEW":
        new = (commit for branch in branches for commit in _new(repository, branch, stored))
        return list(dict.fromkeys(new))
    if spec == "EXISTING":
        return [commit for commit in repository.commits("--all") if stored.has(commit.hash)]
    if spec == "TAGS":
        return _in_order(
            workspace, {commit.hash for commit in repository.commits("--no-walk", "--tags")}
        )
    if spec.startswith("HASHFILE:"):
        return _in_order(workspace, _hashes_in_file(workspace, spec.removeprefix("HASHFILE:")))
    return _of_git_range(workspace, spec)


def _new(repository: Repository, branch: str, stored: StoredResults) -> list[Commit]:
    """The branch's commits after the newest whose results are complete."""
    commits = repository.commits("--first-parent", branch)
    start = len(commits)
    while start > 0 and not stored.finished(commits[start - 1].hash):
        start -= 1
    return commits[start:]


def _of_git_range(workspace: Workspace, spec: str) -> list[Commit]:
    repository = workspace.repository
    if not re.search(r"\.\.|\^[!@-]|\s", spec):
        # asv would take the ref's whole history, which is rarely meant and can take days.
        return [repository.commit(workspace.resolve(spec))]
    if ends := re.fullmatch(r"([^\s]*?)(\.{2,3})([^\s]*)", spec):
        start, dots, end = ends.groups()
        spec = workspace.resolve(start or "HEAD") + dots + workspace.resolve(end or "HEAD")
    return repository.commits("--first-parent", *shlex.split(spec))


def _hashes_in_file(workspace: Workspace, name: str) -> set[str]:
    if name != "-" and not Path(name).exists():
        raise UsageError(f"there is no file {name!r}. HASHFILE: takes a file of commits, or -")
    text = sys.stdin.read().removeprefix("\ufeff") if name == "-" else files.read(Path(name))
    hashes: set[str] = set()
    for number, line in enumerate(text.splitlines(), 1):
        try:
            hashes.update(map(workspace.resolve, line.partition("#")[0].split()))
        except UsageError as error:
            raise UsageError(f"HASHFILE:{name}, line {number}: {error}") from None
    return hashes


def _in_order(workspace: Workspace, hashes: set[str]) -> list[Commit]:
    """Each after its ancestors. Dates alone do not give that: a rebase gives many the same."""
    walked = workspace.repository.commits(*sorted(hashes)) if hashes else []
    return [commit for commit in walked if commit.hash in hashes]


def _releases(package: str, spec: str) -> list[str]:
    """Pins of the published releases in "A..B", both ends included, or in a list "A,B,C"."""
    published = _published(package)
    try:
        if ".." in spec:
            low, _, high = spec.partition("..")
            first, last = Version(low or "0"), Version(high) if high else published[-1]
            chosen = [version for version in published if first <= version <= last]
        else:
            chosen = sorted(set(map(Version, spec.split(","))))
    except InvalidVersion as error:
        raise UsageError(f"{error}. Give releases as 0.4.10..0.5.5") from None
    if not chosen or not set(chosen) <= set(published):
        known = ", ".join(map(str, published))
        raise UsageError(f"{package} has no release {spec}. It has: {known}")
    return [f"{canonicalize_name(package)}=={version}" for version in chosen]


def _published(package: str) -> list[Version]:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", package):
        raise UsageError(f"{package!r} is not a package name")
    listing = subprocess.run(
        [sys.executable, "-m", "pip", "index", "versions", package], capture_output=True, text=True
    )
    match = re.search(r"Available versions: (.+)", listing.stdout)
    if not match:
        raise UsageError(f"pip finds no releases of {package}: {listing.stderr.strip()[-300:]}")
    return sorted({Version(Version(text).public) for text in match[1].split(", ")})


def release_commit(pin: str) -> Commit:
    """asv files results by commit, so a release gets a hash made from its pin."""
    return Commit(hash=hashlib.sha1(pin.encode()).hexdigest(), date=0, subject=pin)
