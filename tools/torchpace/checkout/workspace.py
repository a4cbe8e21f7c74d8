"""A project as one command sees it: its config, its folders and the repository that it measures."""

import copy
import functools
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from torchpace.asvlib import config, gpus
from torchpace.basics import files, progress, scratch
from torchpace.basics.progress import Step
from torchpace.checkout import locating
from torchpace.checkout.git import Repository
from torchpace.errors import UsageError
from torchpace.options.shared import Common
from torchpace.sandbox.ignored import IgnoredFiles
from torchpace.suites import kinds
from torchpace.suites.base import Naming, Suite


class Workspace:
    """The search for a config starts in the folder `start`, as do the settings' relative paths."""

    def __init__(
        self, start: Path, settings: Common, conf: Any = None, config_file: Path | None = None
    ) -> None:
        self.start, self.settings = start, settings
        # Told what the user should know.
        self.note = settings.note or (lambda _: None)
        # Told what is not measured as the project asks. A verdict keeps that for its report.
        self.caveat = self.note
        self.step: Step = functools.partial(progress.tell, settings.progress or (lambda _: None))
        python, repo = os.fspath(settings.python or ""), os.fspath(settings.repo or "")
        # "same", a path or a version.
        self.python = str(start / python) if "/" in python else python or None
        if repo and (start / repo).exists():
            repo = os.path.abspath(start / repo)
        self.config = config_file
        if conf is None:
            self.config, conf = _configured(start, settings, self.note)
        self.folder = Path(conf.conf_dir)
        self.conf: Any = conf
        self.conf.repo = repo or self.conf.repo
        self.name: str = self.conf.project
        naming = Naming(start, self.folder, conf, settings, self.config)
        # Whether or not the checkout has their files.
        self.named_suites = kinds.named(naming)
        self.environments = Path(self.conf.env_dir)
        self.results, self.html = Path(self.conf.results_dir), Path(self.conf.html_dir)
        # A results folder describes one set of suites, and the config's is for its own.
        self._apart = next((suite for suite in self.named_suites if suite.stored_apart), None)
        if self._apart:
            own, prefix = self.folder / config.FOLDER, self._apart.flag
            self.results, self.html = own / f"{prefix}-results", own / f"{prefix}-html"
        self.gpu = gpus.named(settings.gpu, self.conf.gpus or {}) if settings.gpu else None
        if self.gpu:
            # A forecast is never mixed with a time.
            self.results, self.html = (
                path.with_name(f"{path.name}-forecast-{self.gpu.name}")
                for path in (self.results, self.html)
            )
        # Releases have no commits, so stock asv must not find them among its results.
        self.release_results = self.results.with_name(self.results.name + "-releases")

    @functools.cached_property
    def suites(self) -> list[Suite]:
        """Those to run. Every config names asv's, which is left out if others take its place."""
        present = [suite for suite in self.named_suites if suite.exists or not suite.optional]
        return [suite.placed_in(self.repository.path) for suite in present or self.named_suites]

    def with_suites(self, suites: Sequence[Suite]) -> "Workspace":
        workspace = copy.copy(self)
        workspace.suites = list(suites)
        vars(workspace).pop("requirements", None)
        return workspace

    def for_history(self) -> "Workspace":
        """The same project, with the suites whose values the results folder holds."""
        self.require_suite()
        stored = (suite for suite in self.suites if suite.stored_apart or not self._apart)
        return self.with_suites([suite.for_history() for suite in stored])

    def of_benchmarks(self, purpose: str) -> "Workspace":
        """The same project, with only the suite whose cases one process can repeat."""
        self.require_suite()
        if self.gpu:
            raise UsageError(f"{purpose} takes real times, so it cannot go with --gpu")
        if repeatable := [suite for suite in self.suites if suite.policy.repeatable]:
            return self.with_suites(repeatable)
        raise UsageError(
            f"{purpose} needs benchmarks. Write one, or name pytest-benchmark tests with --pytest"
        )

    def require_suite(self) -> None:
        if not self.named_suites:
            raise UsageError(f"no suite is named. {locating.NEXT_STEP}")
        for suite in self.suites:
            suite.require()

    @functools.cached_property
    def requirements(self) -> list[str | Path]:
        """The packages, and the files that list packages, which every side needs."""
        named: list[str | Path] | None = self.conf.requirements
        if named is None:
            named = list(self.conf.implied_requirements)
            builds_environment = (self.python or "3")[0].isdigit()
            for suite in self.suites:
                named += suite.requirements(self.note if builds_environment else lambda _: None)
        return list(dict.fromkeys([*(r for suite in self.suites for r in suite.runner), *named]))

    def in_checkout(self, path: Path) -> Path:
        """The checkout's own path for one that may lie in a commit's copy of a suite."""
        for top in (suite.copy for suite in self.suites):
            if top and path.is_relative_to(top):
                return self.repository.path / path.relative_to(top)
        return path

    def configured_at(self, commit: str) -> "Workspace":
        """The same project, under the config that a commit has in the place of ours."""
        assert self.config
        others = () if self.settings.config else (config.PYPROJECT, *locating.NAMES)
        for path in (self.config, *map(self.config.with_name, others)):
            text = self.repository.text(commit, path)
            if text and (path.suffix != ".toml" or config.has_table(path, text)):
                return Workspace(
                    self.start, self.settings, config.load(path, self.note, text), path
                )
        if not kinds.flags_given(self.settings):
            raise UsageError(f"{commit[:8]} has no {self.config.name}")
        return Workspace(self.start, self.settings, config.default(self.folder))

    def _hide_from_git(self) -> None:
        """Only the folder that we chose, and only while nothing in it is committed."""
        folder = self.folder / config.FOLDER
        named = any(not suite.optional for suite in self.named_suites)
        chosen = named or (self.config and self.config.suffix == ".toml")
        if not chosen or (folder / ".gitignore").exists():
            return
        used = folder in (self.environments.parent, self.results.parent)
        if used and not Repository(self.folder).ask("ls-files", config.FOLDER):
            files.write(folder / ".gitignore", "*\n")

    @functools.cached_property
    def scratch(self) -> Path:
        """Our own environments and mirrors. All of it can be made again."""
        self._hide_from_git()
        folder = self.environments / "torchpace"
        if not (folder / ".gitignore").exists():
            files.write(folder / ".gitignore", "*\n")
        return folder

    @property
    def work_cache(self) -> Path:
        """Records of work and compiled kernels. Each commit adds some, so CI caches them apart."""
        return Path(os.environ.get("TORCHPACE_WORK_CACHE") or self.scratch / "work").absolute()

    @functools.cached_property
    def protected(self) -> list[Path]:
        """What no build command and no side may change."""
        repositories = filter(None, [self.repository, Repository.around(self.folder)])
        folders = [path for repository in repositories for path in repository.folders]
        suites = (suite.folder for suite in self.named_suites if suite.folder)
        return [*folders, self.folder, *suites, self.work_cache, *self._outputs]

    @functools.cached_property
    def ignored(self) -> IgnoredFiles:
        names, links = self.repository.ignored_and_links()
        in_place = [self.folder / path for path in self.conf.shared_paths]
        return IgnoredFiles(self.repository.path, names, links, self._outputs, in_place)

    @property
    def _outputs(self) -> list[Path]:
        results = (self.results, self.html)
        forecasts = (p for own in results for p in own.parent.glob(f"{own.name}-forecast-*"))
        return [self.environments, *results, self.release_results, *forecasts]

    @functools.cached_property
    def repository(self) -> Repository:
        url: str = self.conf.repo
        if not config.is_url(url):
            if repository := Repository.around(Path(url).resolve()):
                return repository
            raise UsageError(f"{Path(url).resolve()} is not a git repository")
        here = Repository.around(self.folder)
        if here and not (self.settings.repo or self.settings.subject) and _is_clone_of(here, url):
            return here
        return self._mirror(url)

    @functools.cached_property
    def source(self) -> Repository:
        """The repository, together with the commits that we make of its working tree."""
        source = Repository(self.repository.path, self.scratch / "objects")
        scratch.hold(self.scratch / "objects", source)
        return source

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
        floors: dict[str, float] = {}
        for pattern, size in self.conf.regressions_thresholds.items():
            name, at, branch = pattern.rpartition("@")
            name = name if at and branch in self.conf.branches else pattern
            floors[name] = max(float(size), floors.get(name, 0))
        return floors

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
        return self.source.snapshot(self._outputs)

    def commit_url(self) -> str:
        """What goes before a hash to link to its commit, for a clone from GitHub."""
        here = Repository.around(Path(self.conf.repo).resolve())
        origin = (here and here.ask("remote", "get-url", "origin")) or self.conf.repo
        match = re.search(r"\bgithub\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", origin)
        return f"https://github.com/{match[1]}/commit/" if match else ""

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


def _configured(
    start: Path, settings: Common, note: Callable[[str], None]
) -> tuple[Path | None, Any]:
    """The config's file, if there is one, and its contents."""
    path = start / settings.config if settings.config else locating.search(start, note)
    if path is None:
        folder = None if settings.subject else _unconfigured(start.resolve(), settings)
        if folder is None:
            raise UsageError(
                f"no asv.conf.json or [tool.torchpace] in {start}. {locating.NEXT_STEP}"
            )
        return None, config.default(folder)
    if settings.subject:
        path = locating.subject(path, settings.subject)
    if not path.is_file():
        raise UsageError(f"the config {path} is not a file")
    path = path.resolve()
    return path, config.load(path, note)


def _unconfigured(here: Path, settings: Common) -> Path | None:
    if not kinds.flags_given(settings):
        return locating.stored(here)
    path = settings.pytest or settings.tests
    beside = (here / path).resolve().parent if path else here
    return locating.project(beside if beside.is_relative_to(here) else here)
