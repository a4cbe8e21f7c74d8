"""A project as one command sees it: its config, its folders and the repository that it measures."""

import copy
import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from torchpace.asvlib import config
from torchpace.basics import files, progress, scratch
from torchpace.basics.progress import Step
from torchpace.checkout import locating, needs_of_tests
from torchpace.checkout.git import Repository
from torchpace.checkout.pytest_setup import PytestSuite
from torchpace.errors import UsageError
from torchpace.options import flags
from torchpace.options.shared import Common
from torchpace.sandbox.ignored import IgnoredFiles


class Workspace:
    """The search for a config starts in the folder `start`, as do the settings' relative paths."""

    def __init__(self, start: Path, settings: Common, conf: Any = None) -> None:
        self.start, self.settings = start, settings
        # Told what the user should know.
        self.note = settings.note or (lambda _: None)
        # The notes that qualify a verdict, and so belong in its report. Copies share the list.
        self.caveats: list[str] = []
        self.step: Step = functools.partial(progress.tell, settings.progress or (lambda _: None))
        python, repo = os.fspath(settings.python or ""), os.fspath(settings.repo or "")
        # "same", a path or a version.
        self.python = str(start / python) if "/" in python else python or None
        if repo and (start / repo).exists():
            repo = os.path.abspath(start / repo)
        self.config: Path | None = None
        if conf is None:
            self.config, conf = _configured(start, settings, self.note)
        self.folder = Path(conf.conf_dir)
        self.conf: Any = conf
        self.conf.repo = repo or self.conf.repo
        self.name: str = self.conf.project
        self.commands = list(dict.fromkeys(flags.names("command", settings.command)))
        if not all(map(str.strip, self.commands)):
            raise UsageError("--command is empty")
        # The folder that they run in. Those that are given take the place of the config's suite.
        self.commands_in = start.resolve() if self.commands else self.folder
        if self.commands:
            conf.pytest, conf.tests, conf.pytest_args = None, None, ()
        self.commands = self.commands or list(dict.fromkeys(conf.commands))
        kept = conf.pytest and self.folder / conf.pytest
        given = start / settings.pytest if settings.pytest else None
        arguments = [*conf.pytest_args, *flags.arguments("pytest-args", settings.pytest_args)]
        self.pytest = PytestSuite.of(self.folder, kept, given, arguments)
        self.suite = self.pytest.extent if self.pytest else Path(self.conf.benchmark_dir)
        has_suite = not settings.command and (self.suite / "__init__.py").exists()
        if self.commands and not (self.pytest or has_suite):
            # A folder of scripts is each side's own, whatever its name.
            self.suite = self.folder / config.FOLDER / "no-suite"
        # The ordinary tests, which only `compare` uses.
        named = start / settings.tests if settings.tests else None
        configured = conf.tests and self.folder / conf.tests
        self.tests = PytestSuite.of(self.folder, configured, named, arguments, ordinary=True)
        if arguments and not (self.pytest or self.tests):
            raise UsageError("arguments for pytest need tests. Name them with --pytest or --tests")
        self.results = Path(self.conf.results_dir)
        self.html = Path(self.conf.html_dir)
        self.environments = Path(self.conf.env_dir)
        other = self.pytest and not kept and self.config and self.config.suffix != ".toml"
        if other or (settings.command and self.config):
            # A results folder describes one suite, and the config's is for its own.
            kind = "command" if settings.command else "pytest"
            self.results, self.html = (
                self.folder / config.FOLDER / f"{kind}-{name}" for name in ("results", "html")
            )
        # Releases have no commits, so stock asv must not find them among its results.
        self.release_results = self.results.with_name(self.results.name + "-releases")

    def caveat(self, words: str) -> None:
        """Tell of something that is not measured as the project asks."""
        self.caveats.append(words)
        self.note(words)

    @property
    def requirements(self) -> list[str | Path]:
        """The packages, and the files that list packages, which every side needs."""
        named: list[str | Path] | None = self.conf.requirements
        if named is None:
            named = [
                *self.conf.implied_requirements,
                *(self.pytest.requirements if self.pytest else ()),
            ]
            if self.tests and self.pytest is self.tests:
                where, needed = needs_of_tests.find(self.folder, self.tests.requirements)
                named = [*self.conf.implied_requirements, *needed]
                if where and (self.python or "3")[0].isdigit():
                    self.note(f'the tests get what {where} names, unless "requirements" is set')
        return ["pytest>=7", *named] if self.pytest else named

    @property
    def has_benchmarks(self) -> bool:
        return bool(self.pytest or self.commands or (self.config and self.is_suite(self.suite)))

    def of_tests(self) -> "Workspace":
        """The same project, with its ordinary tests for a suite."""
        assert self.tests
        found = copy.copy(self)
        found.pytest, found.suite, found.commands = self.tests, self.tests.extent, []
        vars(found).pop("suite_places", None)
        return found

    def configured_at(self, commit: str) -> "Workspace":
        """The same project, under the config that a commit has in the place of ours."""
        assert self.config
        others = () if self.settings.config else (config.PYPROJECT, *locating.NAMES)
        for path in (self.config, *map(self.config.with_name, others)):
            text = self.repository.text(commit, path)
            if text and (path.suffix != ".toml" or config.has_table(path, text)):
                found = Workspace(self.start, self.settings, config.load(path, self.note, text))
                found.config = path
                return found
        if not (self.settings.pytest or self.settings.tests or self.settings.command):
            raise UsageError(f"{commit[:8]} has no {self.config.name}")
        return Workspace(self.start, self.settings, config.default(self.folder))

    @functools.cached_property
    def suite_places(self) -> list[str]:
        """The suite's place in the measured repository, then the files above it that steer it."""
        top, above = self.repository.path, self.pytest.above if self.pytest else []
        found = [self.suite, *above] if top in self.suite.parents else []
        return [str(path.relative_to(top)) for path in found if top in path.parents]

    def is_suite(self, suite: Path) -> bool:
        """Whether the checkout's suite, or a commit's copy of it, exists."""
        if self.pytest:
            return self.pytest.within(suite).exists()
        return bool(self.commands) or (suite / "__init__.py").exists()

    def require_suite(self) -> None:
        if self.is_suite(self.suite) and (self.config or self.pytest or self.commands):
            return
        if self.pytest:
            raise UsageError(f"there is no {self.pytest.path} for pytest to collect")
        if self.tests:
            raise UsageError(
                "ordinary tests give a verdict only in compare. For this, write a benchmark, or"
                " name pytest-benchmark tests with --pytest"
            )
        if self.config is None:
            raise UsageError(f"no suite is named. {locating.NEXT_STEP}")
        raise UsageError(f"no __init__.py in the benchmark folder {self.suite}")

    def _hide_from_git(self) -> None:
        """Only the folder that we chose, and only while nothing in it is committed."""
        folder = self.folder / config.FOLDER
        named = self.pytest or self.tests or self.commands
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
        return [*folders, self.folder, self.suite, self.work_cache, *self._outputs]

    @functools.cached_property
    def ignored(self) -> IgnoredFiles:
        names, links = self.repository.ignored_and_links()
        in_place = [self.folder / path for path in self.conf.shared_paths]
        return IgnoredFiles(self.repository.path, names, links, self._outputs, in_place)

    @property
    def _outputs(self) -> list[Path]:
        return [self.environments, self.results, self.release_results, self.html]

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
        found = Repository(self.repository.path, self.scratch / "objects")
        scratch.hold(self.scratch / "objects", found)
        return found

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
        return self.source.snapshot(self._outputs)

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
    named = settings.pytest or settings.tests
    if named is None:
        return locating.project(here) if settings.command else locating.stored(here)
    beside = (here / named).resolve().parent
    return locating.project(beside if beside.is_relative_to(here) else here)
