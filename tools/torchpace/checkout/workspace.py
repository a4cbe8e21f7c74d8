"""A project as one command sees it: its config, its folders and the repository that it measures."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from torchpace.asvlib import config
from torchpace.checkout.git import Repository
from torchpace.errors import UsageError, nearest
from torchpace.progress import Step

_NAMES = ("asv.conf.json", "asv.conf.jsonc")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options that say which project a command works on, and how to build it."""

    # Where the search for a config starts.
    folder: Path = dataclasses.field(default_factory=Path.cwd)
    config: Path | None = None
    subject: str | None = None
    repo: str | None = None
    python: str | None = None
    size: str = "quick"
    # The tests of a pytest-benchmark suite, and further arguments for pytest.
    pytest: Path | None = None
    pytest_args: Sequence[str] = ()


class Workspace:
    """`note` is told what the user should know, and `step` how far the work has come."""

    def __init__(
        self,
        settings: Settings,
        note: Callable[[str], None],
        step: Step = lambda *_: None,
        conf: Any = None,
    ) -> None:
        self.settings, self.note, self.step = settings, note, step
        self.config: Path | None = None
        repo = settings.repo
        if repo and (settings.folder / repo).exists():
            repo = os.path.abspath(settings.folder / repo)
        if conf is None:
            self.config = _locate(settings)
            conf = config.load(self.config, note)
        self.folder = Path(conf.conf_dir)
        self.conf: Any = conf
        self.conf.repo = repo or self.conf.repo
        self.name: str = self.conf.project
        self.suite = Path(self.conf.benchmark_dir)
        self.results = Path(self.conf.results_dir)
        self.html = Path(self.conf.html_dir)
        self.environments = Path(self.conf.env_dir)
        # Releases have no commits, so stock asv must not find them among its results.
        self.release_results = self.results.with_name(self.results.name + "-releases")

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
        if not config.is_url(url):
            if found := Repository.around(Path(url).resolve()):
                return found
            raise UsageError(f"{Path(url).resolve()} is not a git repository")
        here = Repository.around(self.folder)
        if here and not (self.settings.repo or self.settings.subject) and _is_clone_of(here, url):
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


def _locate(settings: Settings) -> Path:
    path = settings.config or _search(settings.folder)
    if settings.subject:
        subjects = {p.parent.name: p for p in path.parent.glob(f"subjects/*/{_NAMES[0]}")}
        if settings.subject not in subjects:
            raise UsageError(
                f"no subject {settings.subject} under {path.parent / 'subjects'}."
                + nearest(settings.subject, subjects)
            )
        path = subjects[settings.subject]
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
        f"no asv.conf.json in {start}. Name one with --config, or start with: torchpace init"
    )
