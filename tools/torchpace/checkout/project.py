"""An asv project: its config, its folders and the repository that it measures."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from torchpace.asvlib import config
from torchpace.checkout.git import Repository, leave_hook
from torchpace.errors import UsageError, nearest

_NAMES = ("asv.conf.json", "asv.conf.jsonc")


@dataclasses.dataclass(frozen=True)
class Where:
    """The options that say which project a command works on, and how to build it."""

    config: Path | None = None
    subject: str | None = None
    repo: str | None = None
    python: str | None = None
    size: str = "quick"


class Project:
    """Opening a project moves to its config's folder, as asv does."""

    def __init__(self, where: Where, note: Callable[[str], None], conf: Any = None) -> None:
        leave_hook()
        self.where, self.note = where, note
        self.config: Path | None = None
        repo = where.repo
        if repo and os.path.exists(repo):
            repo = os.path.abspath(repo)
        if conf is None:
            path = self.config = _locate(where)
            os.chdir(path.parent)
            conf = config.load(path, note)
        self.folder = Path.cwd()
        self.conf: Any = conf
        self.conf.repo = repo or self.conf.repo
        self.name: str = self.conf.project
        self.suite = Path(self.conf.benchmark_dir).resolve()
        self.results = Path(self.conf.results_dir).resolve()
        self.html = Path(self.conf.html_dir).resolve()
        self.environments = Path(self.conf.env_dir).resolve()
        # Releases have no commits, so stock asv must not find them among its results.
        self.release_results = self.results.with_name(self.results.name + "-releases")

    @classmethod
    def of_results(cls, results: Path, repo: str | None, note: Callable[[str], None]) -> "Project":
        """A results folder that comes with no config."""
        return cls(Where(repo=repo), note, config.bare(results))

    @functools.cached_property
    def scratch(self) -> Path:
        """Our own environments and mirrors. All of it can be made again."""
        folder = self.environments / "torchpace"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        return folder

    @functools.cached_property
    def repository(self) -> Repository:
        url: str = self.conf.repo
        if not re.match(r"[\w+]+://|[^/]+@[^/]+:", url):
            if found := Repository.around(Path(url).resolve()):
                return found
            raise UsageError(f"{Path(url).resolve()} is not a git repository")
        here = Repository.around(self.folder)
        if here and not (self.where.repo or self.where.subject) and _is_clone_of(here, url):
            return here
        return self._mirror(url)

    @functools.cached_property
    def source(self) -> Repository:
        """The repository, together with the commits that we make of its working tree."""
        objects = self.scratch / "objects"
        objects.mkdir(exist_ok=True)
        return Repository(self.repository.path, objects)

    @functools.cached_property
    def branches(self) -> list[str]:
        """The configured branches that exist here, or else the default branch."""
        named = [name for name in self.conf.branches if name and self.repository.find(name)]
        if missing := [name for name in self.conf.branches if name and name not in named]:
            self.note(f"the config's branch {missing[0]} is not in {self.repository.path}")
        return named or [self.repository.default_branch()]

    @property
    def thresholds(self) -> dict[str, float]:
        """asv's `regressions_thresholds`, for `Case.floor`. A pattern may end in @BRANCH."""
        found: dict[str, float] = {}
        for pattern, size in self.conf.regressions_thresholds.items():
            name, at, branch = pattern.rpartition("@")
            name = name if at and branch in self.conf.branches else pattern
            found[name] = max(float(size), found.get(name, 0))
        return found

    def resolve(self, ref: str) -> str:
        if self.repository.ambiguous(ref):
            self.note(
                f"{ref} is both a tag and a branch; using the tag. For the branch: heads/{ref}"
            )
        return self.repository.resolve(ref)

    def working_tree(self) -> str:
        """A commit of the files as they are now. A mirror has none, and gives its HEAD."""
        if self.repository.bare:
            return self.resolve("HEAD")
        outputs = [self.environments, self.results, self.release_results, self.html]
        return self.source.snapshot(outputs)

    def commit_url(self) -> str:
        """What goes before a hash to link to its commit, for a clone from GitHub."""
        here = Repository.around(Path(self.conf.repo).resolve())
        origin = (here and here.ask("remote", "get-url", "origin")) or self.conf.repo
        found = re.search(r"\bgithub\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", origin)
        return f"https://github.com/{found[1]}/commit/" if found else ""

    def tree(self, commit: str) -> str:
        """git's hash of the code that asv builds at a commit."""
        return self.repository.git("rev-parse", f"{commit}:{self.conf.repo_subdir.strip('./')}")

    def has_edits(self) -> bool:
        """Whether the code that asv builds differs from HEAD."""
        status = "status", "--porcelain", "--untracked-files=no", "--", self.conf.repo_subdir or "."
        return bool(self.repository.ask("--no-optional-locks", *status))

    def _mirror(self, url: str) -> Repository:
        mirror = Repository(self.scratch / f"{hashlib.sha256(url.encode()).hexdigest()[:12]}.git")
        with filelock.FileLock(mirror.path.with_suffix(".lock")):
            if not mirror.path.exists():
                self.note(f"cloning {url}")
                Repository(self.scratch).git("clone", "--mirror", "--", url, str(mirror.path))
            elif mirror.ask("fetch", "--prune", "origin") is None:
                self.note(f"cannot fetch {url}; using the commits fetched before")
        return mirror


def _is_clone_of(checkout: Repository, url: str) -> bool:
    """Many configs name their own project by URL. A fork keeps the URL's last part."""

    def last_part(address: str) -> str:
        return re.split(r"[/:]", address.rstrip("/"))[-1].removesuffix(".git").lower()

    remotes = checkout.ask("config", "--get-regexp", r"^remote\..*\.url$") or ""
    return last_part(url) in map(last_part, [checkout.path.name, *remotes.splitlines()])


def _locate(where: Where) -> Path:
    path = where.config or _search(Path.cwd())
    if where.subject:
        subjects = {p.parent.name: p for p in path.parent.glob(f"subjects/*/{_NAMES[0]}")}
        if where.subject not in subjects:
            raise UsageError(
                f"no subject {where.subject} under {path.parent / 'subjects'}."
                + nearest(where.subject, subjects)
            )
        path = subjects[where.subject]
    if not path.is_file():
        raise UsageError(f"the config {path} is not a file")
    return path.resolve()


def _search(start: Path) -> Path:
    """Here or above; failing that, the one config in a folder just below."""
    for folder in (start, *start.parents):
        for name in _NAMES:
            if (folder / name).is_file():
                return folder / name
        if (folder / ".git").exists():
            break
    below = [path for name in _NAMES for path in start.glob(f"*/{name}")]
    if len(below) == 1 and (start / ".git").exists():
        return below[0]
    raise UsageError(
        f"no asv.conf.json in {start}. Name one with --config, or start with: torchpace init DIR"
    )
