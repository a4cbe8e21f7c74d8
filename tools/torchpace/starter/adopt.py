"""`torchpace init` in an existing project: adds what it lacks, and overwrites nothing."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from torchpace.asvlib import config
from torchpace.basics import files, units
from torchpace.checkout.git import Repository
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.options.shared import Common
from torchpace.starter import (
    gitignore,
    library,
    new_repository,
    placement,
    pytests,
    pythons,
    resources,
    workflow_files,
)
from torchpace.starter.library import Library
from torchpace.suites import needs_of_tests
from torchpace.suites.pytest_benchmark import PytestBenchmarks
from torchpace.suites.tests import Tests

_PIP_CPU_TORCH = "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu"
_UV_CPU_TORCH = "UV_TORCH_BACKEND=cpu"
_IMPORTS_TORCH = (
    r"^[[:space:]]*(from|import)[[:space:]]+([[:alnum:]_.]+, *)*torch([.,;[:space:]]|$)"
)


@dataclasses.dataclass
class InitResult:
    """What `init` did. Paths are relative to the top of the repository."""

    written: list[Path] = dataclasses.field(default_factory=list)
    extended: list[Path] = dataclasses.field(default_factory=list)
    kept: list[Path] = dataclasses.field(default_factory=list)
    # The example benchmark, if this call wrote one.
    example: Path | None = None
    # The variable that gets torch's CPU build, if this call wrote the config.
    cpu_torch: str | None = None
    # The options that commands need at the top of the repository.
    options: list[str] = dataclasses.field(default_factory=list)
    # The ordinary tests, if `compare` needs to be told of them.
    tests: str | None = None


def adopt(
    start: Path,
    address: str | None,
    pytest: Path | None,
    tests: Path | None,
    note: Callable[[str], None],
) -> InitResult:
    """`address` is torchpace's on GitHub, as OWNER/REPOSITORY@REF.

    `pytest` names pytest-benchmark tests to use, and `tests` ordinary ones.
    """
    if address and not re.fullmatch(r"[\w-]+/[\w.-]+@\w[\w./+-]*", address):
        raise UsageError(f"--uses takes torchpace's OWNER/REPOSITORY@REF; not {address!r}")
    repository = Repository.around(start)
    if repository is None or repository.bare or not repository.find("HEAD"):
        raise UsageError(
            f"{start} is not in a git checkout with a commit. Commit your library first, or make a"
            " new benchmark repository with: torchpace init DIR"
        )
    plan = _InitPlan(repository, note)
    plan.add_suite(start.resolve(), pytest and pytest.resolve(), tests and tests.resolve())
    plan.add_workflows(address or new_repository.address())
    return plan.write()


class _InitPlan:
    """Everything is decided before anything is written, so an error leaves no part behind."""

    def __init__(self, repository: Repository, note: Callable[[str], None]) -> None:
        self._repository, self._root, self._note = repository, repository.path, note
        self._branch = _default_branch(repository)
        self._texts: dict[Path, str] = {}
        self._to_ignore: list[Path] = []
        self._result = InitResult()
        self._python = pythons.DEFAULT
        # False where the config's results folder is for other suites.
        self._tests_have_history = True

    def add_suite(self, start: Path, pytest: Path | None, tests: Path | None) -> None:
        for flag, named in ("--pytest", pytest), ("--tests", tests):
            if named and not (named.exists() and self._root in named.parents):
                raise UsageError(
                    f"{flag} takes a file or a folder inside {self._root}; not {named}"
                )
        path = placement.config_path(start, self._root)
        if os.path.lexists(path):
            self._keep_config(path, pytest, tests)
        else:
            self._add_config(path, *self._choose_tests(path.parent, pytest, tests))
        if path.parent != self._root:
            self._result.options += ["--config", path.relative_to(self._root).as_posix()]

    def _keep_config(self, path: Path, pytest: Path | None, tests: Path | None) -> None:
        self._result.kept.append(path.relative_to(self._root))
        conf = config.load(path, self._note)
        # The results are left to the user: many asv projects commit them.
        self._to_ignore = [Path(conf.env_dir), Path(conf.html_dir)]
        if conf.named_pythons:
            self._python, *other_pythons = conf.named_pythons
            if other_pythons:
                self._note(f"of the config's Pythons, the workflows set up only {self._python}")
        else:
            # An existing asv suite may work even though we cannot read the packaging.
            with contextlib.suppress(UsageError):
                folder = self._root / conf.repo_subdir
                self._choose_python(library.read(folder), folder)
        if pytest:
            self._result.options += ["--pytest", pytest.relative_to(self._root).as_posix()]
        kept = Workspace(path.parent, Common(pytest=pytest, tests=tests), conf, path)
        self._tests_have_history = not any(suite.stored_apart for suite in kept.named_suites)
        if tests and not (conf.tests and tests == (path.parent / conf.tests).resolve()):
            self._result.tests = tests.relative_to(self._root).as_posix()

    def _choose_tests(
        self, folder: Path, pytest: Path | None, tests: Path | None
    ) -> tuple[Path | None, Path | None]:
        """Fills in `pytest` and `tests` from the project, preferring pytest-benchmark tests."""
        benchmarks, ordinary = pytests.find(folder)
        if not pytest and benchmarks:
            pytest = self._take_first(benchmarks, "pytest-benchmark tests", "pytest")
        if not tests and ordinary and not pytest:
            tests = self._take_first(ordinary, "ordinary tests", "tests")
        elif not tests and ordinary:
            name = json.dumps(os.path.relpath(ordinary[0], folder), ensure_ascii=False)
            self._note(f'to judge by the ordinary tests too, add "tests": {name} to the config')
        return pytest, tests

    def _take_first(self, paths: list[Path], kind: str, key: str) -> Path:
        first, *others = (str(path.relative_to(self._root)) for path in paths)
        note = f"the verdict comes from the {kind} in {first}"
        if others:
            note += f', and not those in {units.some(others, 3)}. The config\'s "{key}" says which'
        self._note(note)
        return paths[0]

    def _add_config(self, path: Path, pytest: Path | None, tests: Path | None) -> None:
        folder, project = path.parent, library.read(path.parent)
        self._to_ignore = [folder / config.FOLDER]
        uses_torch = _uses_torch(project, folder)
        if uses_torch:
            self._result.cpu_torch = _UV_CPU_TORCH if project.uses_uv else _PIP_CPU_TORCH
        self._choose_python(project, folder)
        settings = self._python_settings(project)
        settings |= self._package_settings(project, folder, pytest, tests, uses_torch)
        if pytest:
            settings["pytest"] = os.path.relpath(pytest, folder)
        else:
            # Tests alone need this key too, or a package named benchmarks is taken for a suite.
            benchmarks = placement.benchmark_folder(folder, self._repository)
            settings["benchmark_dir"] = benchmarks.name
        if tests:
            settings["tests"] = os.path.relpath(tests, folder)
        self._texts[path] = self._config_text(project, folder, settings)
        if not (pytest or tests):
            self._add_example(benchmarks, project, uses_torch)

    def _add_example(self, folder: Path, project: Library, uses_torch: bool) -> None:
        if folder.name != "benchmarks":
            self._note(
                f"benchmarks/ is taken or ignored by git, so the example is in {folder.name}/"
            )
        self._texts[folder / "__init__.py"] = ""
        if uses_torch:
            self._texts[folder / "kit.py"] = resources.resource("kit.py")
        template = "example.py" if uses_torch else "plain_example.py"
        self._texts[folder / "example.py"] = resources.render(template, module=project.module)
        self._result.example = (folder / "example.py").relative_to(self._root)

    def _choose_python(self, project: Library, folder: Path) -> None:
        preferred = *pythons.pinned(folder, self._root), pythons.DEFAULT, pythons.CURRENT
        self._python = pythons.choose(project.pythons, *preferred)

    def _python_settings(self, project: Library) -> dict[str, object]:
        """The config names a Python only if the project cannot run on this one."""
        if pythons.choose(project.pythons, pythons.CURRENT).startswith(pythons.CURRENT):
            return {}
        minor = ".".join(self._python.split(".")[:2])
        note = f"the project needs Python {project.pythons}, so the config names {minor}."
        if not project.uses_uv:
            note += f" python{minor} must be on the PATH"
        self._note(note)
        return {"pythons": [minor]}

    def _package_settings(
        self,
        project: Library,
        folder: Path,
        pytest: Path | None,
        tests: Path | None,
        uses_torch: bool,
    ) -> dict[str, object]:
        """The config's keys for the packages that installing the project does not bring."""
        settings: dict[str, object] = {}
        listed = self._requirements_files(project, folder)
        if project.uses_uv and project.torch_extras and not project.needs_torch:
            extras = project.torch_extras
            settings["uv_extras"] = ["cpu" if "cpu" in extras else extras[0]]
        elif uses_torch and not project.needs_torch and not project.build_tools:
            listed.append("torch")
            self._note(
                "the project uses torch but does not seem to require it, so the config installs"
                ' torch, which is 1 to 6 GB. To do without, take it out of "requirements"'
            )
        if listed:
            # With this key set, the tests' needs are no longer looked up, so it lists them too.
            needed: list[str | Path] = [*listed]
            if pytest:
                needed += PytestBenchmarks.at(folder, pytest).own_requirements
            if tests:
                needed += needs_of_tests.find(folder, Tests.at(folder, tests).own_requirements)[1]
            names = (
                os.path.relpath(need, folder) if isinstance(need, Path) else need for need in needed
            )
            settings["requirements"] = list(dict.fromkeys(names))
        return settings

    def _requirements_files(self, project: Library, folder: Path) -> list[str]:
        """An application with no lock file gets its packages from its requirements file."""
        if project.is_built or (folder / "uv.lock").exists():
            return []
        if (folder / config.REQUIREMENTS).is_file():
            return [config.REQUIREMENTS]
        if not project.uses_uv:
            self._note(
                f"found no packaging and no {config.REQUIREMENTS}. Name what the project needs"
                ' in the config, as "requirements": ["numpy", "requirements/base.txt"]'
            )
        return []

    def _config_text(self, project: Library, folder: Path, chosen: dict[str, object]) -> str:
        requirements = {f"pip+{name}": [""] for name in project.build_tools}
        build = list(config.BUILD)
        if project.build_tools:
            # An isolated build would download torch for each commit, and perhaps another release.
            build[0] = build[0].replace("--no-deps", "--no-deps --no-build-isolation")
        subdir = None if folder == self._root else folder.relative_to(self._root).as_posix()
        settings: dict[str, object] = {
            "version": 1,
            "project": project.name,
            "repo": os.path.relpath(self._root, folder),
            "repo_subdir": subdir,
            "branches": [self._branch],
            "environment_type": "uv" if project.uses_uv else "virtualenv",
            "matrix": {"req": requirements} if requirements else None,
            "install_timeout": 1800,
            "build_command": build if project.is_built else [],
            "install_command": config.INSTALL if project.is_built else [],
            "threads": 1,
            **chosen,
            **{f"{kind}_dir": f"{config.FOLDER}/{kind}" for kind in ("env", "results", "html")},
        }
        present = {key: value for key, value in settings.items() if value is not None}
        return json.dumps(present, indent=4, ensure_ascii=False) + "\n"

    def add_workflows(self, address: str | None) -> None:
        workflows = workflow_files.plan(
            self._repository,
            self._note,
            address=address,
            branch=self._branch,
            python=self._python,
            options=self._result.options,
            tests=self._result.tests,
            tests_have_history=self._tests_have_history,
        )
        self._texts |= workflows.new
        self._result.kept += (path.relative_to(self._root) for path in workflows.kept)

    def write(self) -> InitResult:
        rules = gitignore.missing_rules(self._repository, self._to_ignore)
        for path in self._texts:
            if blocking := next(filter(Path.is_file, path.parents), None):
                raise UsageError(f"{blocking} is a file, where init needs a folder")
        if rules:
            ignore_file = self._root / ".gitignore"
            had_rules = ignore_file.exists() and ignore_file.stat().st_size > 0
            gitignore.append(ignore_file, rules)
            listing = self._result.extended if had_rules else self._result.written
            listing.append(Path(ignore_file.name))
        for path, text in self._texts.items():
            files.write(path, text)
            name = path.relative_to(self._root)
            self._result.written.append(name)
            if self._repository.ask("check-ignore", str(path)):
                self._note(f"git ignores {name}. Commit it with: git add --force {name}")
        return self._result


def _uses_torch(project: Library, folder: Path) -> bool:
    if project.needs_torch or project.torch_extras or project.build_tools:
        return True
    grep = "grep", "--untracked", "-qE", _IMPORTS_TORCH, "--", "*.py"
    return Repository(folder).ask(*grep) is not None


def _default_branch(repository: Repository) -> str:
    branch = repository.default_branch()
    if branch == "HEAD":
        branch = repository.ask("symbolic-ref", "--short", "HEAD") or ""
    if not branch:
        raise UsageError("cannot tell the default branch. Check it out, and run init again")
    return branch
