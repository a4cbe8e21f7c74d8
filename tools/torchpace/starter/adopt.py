"""`torchpace init` in an existing project: adds what it lacks, and overwrites nothing."""

import contextlib
import dataclasses
import importlib.resources
import itertools
import json
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

import jinja2

from torchpace.asvlib import config
from torchpace.basics import files, units
from torchpace.checkout import locating, needs_of_tests
from torchpace.checkout.git import Repository
from torchpace.checkout.pytest_setup import PytestSuite
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.options.shared import Common
from torchpace.starter import library, new_repository, pytests, pythons
from torchpace.starter.library import Library

# No account with public repositories can have an underscore in its name. So a workflow that still
# has this runs nobody's code.
UNKNOWN_ADDRESS = "TORCHPACE_OWNER/torchpace@COMMIT"

_WORKFLOWS = ("benchmark-pr.yml", "benchmark-comment.yml", "benchmark-history.yml")
_PIP_CPU_TORCH = "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu"
_UV_CPU_TORCH = "UV_TORCH_BACKEND=cpu"
_DEPLOYS = re.compile(r"deploy-pages|gh-pages|gh-deploy|github-pages")
_IMPORTS_TORCH = (
    r"^[[:space:]]*(from|import)[[:space:]]+([[:alnum:]_.]+, *)*torch([.,;[:space:]]|$)"
)


@dataclasses.dataclass
class Adoption:
    """Paths are relative to the top of the repository."""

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
) -> Adoption:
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
    plan = _Plan(repository, note)
    plan.suite(start.resolve(), pytest and pytest.resolve(), tests and tests.resolve())
    plan.workflows(address or new_repository.address())
    return plan.carry_out()


class _Plan:
    """Everything is decided before anything is written, so an error leaves no part behind."""

    def __init__(self, repository: Repository, note: Callable[[str], None]) -> None:
        self._repository, self._root, self._note = repository, repository.path, note
        self._branch = _default_branch(repository)
        self._texts: dict[Path, str] = {}
        self._ignored: list[Path] = []
        self._result = Adoption()
        self._python = pythons.DEFAULT
        self._only_tests = False

    def suite(self, start: Path, pytest: Path | None, tests: Path | None) -> None:
        for flag, named in ("--pytest", pytest), ("--tests", tests):
            if named and not (named.exists() and self._root in named.parents):
                raise UsageError(
                    f"{flag} takes a file or a folder inside {self._root}; not {named}"
                )
        path = self._existing_config(start)
        if path is None:
            folder = self._library_folder(start)
            path = self._existing_config(folder) or folder / locating.NAMES[0]
        if os.path.lexists(path):
            self._keep(path, pytest, tests)
        else:
            self._start(path, *self._choose(path.parent, pytest, tests))
        if path.parent != self._root:
            self._result.options += ["--config", path.relative_to(self._root).as_posix()]

    def _keep(self, path: Path, pytest: Path | None, tests: Path | None) -> None:
        self._result.kept.append(path.relative_to(self._root))
        conf = config.load(path, self._note)
        # The results are left to the user: many asv projects commit them.
        self._ignored = [Path(conf.env_dir), Path(conf.html_dir)]
        if conf.named_pythons:
            self._python, *more = conf.named_pythons
            if more:
                self._note(f"of the config's Pythons, the workflows set up only {self._python}")
        else:
            # asv runs a project whose packaging cannot be read from here.
            with contextlib.suppress(UsageError):
                folder = self._root / conf.repo_subdir
                self._choose_python(library.read(folder), folder)
        if pytest:
            self._result.options += ["--pytest", pytest.relative_to(self._root).as_posix()]
        kept = Workspace(path.parent, Common(pytest=pytest, tests=tests), conf)
        kept.config = path
        self._only_tests = bool(kept.tests) and not kept.has_benchmarks
        if tests and not (conf.tests and tests == (path.parent / conf.tests).resolve()):
            self._result.tests = tests.relative_to(self._root).as_posix()

    def _choose(
        self, folder: Path, pytest: Path | None, tests: Path | None
    ) -> tuple[Path | None, Path | None]:
        """What was named, with the project's pytest-benchmark tests or else its ordinary ones."""
        benchmarks, ordinary = pytests.find(folder)
        if not pytest and benchmarks:
            pytest = self._first(benchmarks, "pytest-benchmark tests", "pytest")
        if not tests and ordinary and not pytest:
            tests = self._first(ordinary, "ordinary tests", "tests")
        elif not tests and ordinary:
            name = json.dumps(os.path.relpath(ordinary[0], folder), ensure_ascii=False)
            self._note(f'to judge by the ordinary tests too, add "tests": {name} to the config')
        return pytest, tests

    def _first(self, found: list[Path], kind: str, key: str) -> Path:
        first, *others = (str(path.relative_to(self._root)) for path in found)
        rest = f', and not those in {units.some(others, 3)}. The config\'s "{key}" says which'
        self._note(f"the verdict comes from the {kind} in {first}" + rest * bool(others))
        return found[0]

    def _start(self, path: Path, pytest: Path | None, tests: Path | None) -> None:
        folder, found = path.parent, library.read(path.parent)
        self._ignored = [folder / config.FOLDER]
        imports = "grep", "--untracked", "-qE", _IMPORTS_TORCH, "--", "*.py"
        uses_torch = bool(found.needs_torch or found.torch_extras or found.build_tools)
        uses_torch = uses_torch or Repository(folder).ask(*imports) is not None
        if uses_torch:
            self._result.cpu_torch = _UV_CPU_TORCH if found.uses_uv else _PIP_CPU_TORCH
        settings = self._needs(found, folder, pytest, tests, uses_torch)
        if pytest:
            settings["pytest"] = os.path.relpath(pytest, folder)
        else:
            # With tests alone too, or a package named benchmarks would be taken for a suite.
            free = self._free_folder(folder)
            settings["benchmark_dir"] = free.name
        if tests:
            settings["tests"] = os.path.relpath(tests, folder)
            self._only_tests = not pytest
        self._texts[path] = self._config(found, folder, settings)
        if not (pytest or tests):
            if free.name != "benchmarks":
                self._note(
                    f"benchmarks/ is taken or ignored by git, so the example is in {free.name}/"
                )
            self._texts[free / "__init__.py"] = ""
            if uses_torch:
                self._texts[free / "kit.py"] = _resource("kit.py")
            example = "example.py" if uses_torch else "plain_example.py"
            self._texts[free / "example.py"] = _filled(example, module=found.module)
            self._result.example = (free / "example.py").relative_to(self._root)

    def _choose_python(self, found: Library, folder: Path) -> None:
        preferred = *pythons.pinned(folder, self._root), pythons.DEFAULT, pythons.CURRENT
        self._python = pythons.choose(found.pythons, *preferred)

    def _needs(
        self,
        found: Library,
        folder: Path,
        pytest: Path | None,
        tests: Path | None,
        uses_torch: bool,
    ) -> dict[str, object]:
        """The config's keys for the Python, and for the packages that no build brings."""
        settings: dict[str, object] = {}
        self._choose_python(found, folder)
        if not pythons.choose(found.pythons, pythons.CURRENT).startswith(pythons.CURRENT):
            minor = ".".join(self._python.split(".")[:2])
            settings["pythons"] = [minor]
            self._note(
                f"the project needs Python {found.pythons}, so the config names {minor}."
                + f" python{minor} must be on the PATH" * (not found.uses_uv)
            )
        suite, ordinary = (PytestSuite.of(folder, None, path, ()) for path in (pytest, tests))
        listed = []
        if not found.is_built and not (folder / "uv.lock").exists():
            if (folder / config.REQUIREMENTS).is_file():
                listed.append(config.REQUIREMENTS)
            elif not found.uses_uv:
                self._note(
                    f"found no packaging and no {config.REQUIREMENTS}. Name what the project needs"
                    ' in the config, as "requirements": ["numpy", "requirements/base.txt"]'
                )
        extras = sorted(found.torch_extras, key=lambda name: name != "cpu")[: not found.needs_torch]
        if found.uses_uv and extras:
            settings["uv_extras"] = extras
        elif uses_torch and not found.needs_torch and not found.build_tools:
            listed.append("torch")
            self._note(
                "the project uses torch but does not seem to require it, so the config installs"
                ' torch, which is 1 to 6 GB. To do without, take it out of "requirements"'
            )
        if listed:
            # The key takes the place of all that would be found for the tests.
            needed: list[str | Path] = [*listed, *(suite.requirements if suite else ())]
            if ordinary:
                needed += needs_of_tests.find(folder, ordinary.requirements)[1]
            names = (os.path.relpath(n, folder) if isinstance(n, Path) else n for n in needed)
            settings["requirements"] = list(dict.fromkeys(names))
        return settings

    def _existing_config(self, start: Path) -> Path | None:
        """The nearest at or above `start`; failing that, the one that lies below it."""
        for folder in self._up_from(start):
            if config.is_kept_in(folder / config.PYPROJECT):
                return folder / config.PYPROJECT
            if nearest := next(filter(os.path.lexists, map(folder.joinpath, locating.NAMES)), None):
                return nearest
        patterns = (f":(glob)**/{name}" for name in locating.NAMES)
        listed = Repository(start).git("ls-files", "-zco", "--exclude-standard", "--", *patterns)
        below = [start / name for name in listed.split("\0") if name and (start / name).exists()]
        if below[1:]:
            raise UsageError(
                f"there are several asv configs: {below[0]}, {below[1]}. Run init in the folder of"
                " the one to use"
            )
        return below[0] if below else None

    def _up_from(self, start: Path) -> list[Path]:
        return [one for one in (start, *start.parents) if one.is_relative_to(self._root)]

    def _library_folder(self, start: Path) -> Path:
        if nearest := next(filter(library.is_packaged, self._up_from(start)), None):
            return nearest
        listing = [one for one in self._up_from(start) if (one / config.REQUIREMENTS).is_file()]
        # The outermost, since tests and docs have such files too.
        application = listing[-1] if listing else self._root
        if listing and any(next(application.glob(code), None) for code in ("*.py", "src/**/*.py")):
            return application
        below = [folder for folder in sorted(start.glob("[!.]*")) if library.is_packaged(folder)]
        if len(below) == 1:
            return below[0]
        if below:
            raise UsageError(
                f"{below[0].name}/ and {below[1].name}/ both package a library. Run init in the"
                " folder of the one to measure"
            )
        if Repository(application).git("ls-files", "-co", "--exclude-standard", "--", "*.py"):
            return application
        raise UsageError(
            f"found no Python code and no packaging in {application}. Run init in your project's"
            " folder, or make a new repository with: torchpace init DIR"
        )

    def _free_folder(self, folder: Path) -> Path:
        """asv imports every module in its folder, so that cannot be one with other things in it."""
        usual = folder / "benchmarks"
        names = itertools.chain([usual.name, "asv_bench"], map("asv_bench_{}".format, range(2, 99)))
        return next(
            path
            for path in map(folder.joinpath, names)
            if not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))
            if self._repository.ask("check-ignore", f"{path}/") is None
        )

    def _config(self, found: Library, folder: Path, more: dict[str, object]) -> str:
        requirements = {f"pip+{name}": [""] for name in found.build_tools}
        build = list(config.BUILD)
        if found.build_tools:
            # An isolated build would download torch for each commit, and perhaps another release.
            build[0] = build[0].replace("--no-deps", "--no-deps --no-build-isolation")
        settings: dict[str, object] = {
            "version": 1,
            "project": found.name,
            "repo": os.path.relpath(self._root, folder),
            "repo_subdir": folder != self._root and folder.relative_to(self._root).as_posix(),
            "branches": [self._branch],
            "environment_type": "uv" if found.uses_uv else "virtualenv",
            "matrix": {"req": requirements} if requirements else None,
            "install_timeout": 1800,
            "build_command": build if found.is_built else [],
            "install_command": config.INSTALL if found.is_built else [],
            "threads": 1,
            **more,
            **{f"{kind}_dir": f"{config.FOLDER}/{kind}" for kind in ("env", "results", "html")},
        }
        wanted = {key: value for key, value in settings.items() if value or value == []}
        return json.dumps(wanted, indent=4, ensure_ascii=False) + "\n"

    def workflows(self, address: str | None) -> None:
        folder = self._root / ".github/workflows"
        theirs = (path for path in folder.glob("*.y*ml") if path.name not in _WORKFLOWS)
        has_pages = any(_DEPLOYS.search(path.read_text("utf-8", "replace")) for path in theirs)
        has_pages |= bool(self._repository.find("gh-pages"))
        repository, _, ref = (address or UNKNOWN_ADDRESS).partition("@")
        # In a workflow's filter these characters make a pattern.
        branch = re.sub(r"[!+]", r"\\\g<0>", self._branch)
        values = {"repository": repository, "ref": ref, "branch": branch, "has_pages": has_pages}
        python = self._python if self._python != pythons.DEFAULT else None
        if python and not pythons.runs_torchpace(python):
            self._note(f"torchpace cannot run on Python {python}, so the runner must have it too")
            python = None
        tests = self._result.tests
        if tests and os.path.lexists(folder / _WORKFLOWS[0]):
            self._note(f"{_WORKFLOWS[0]} is kept. To judge by the tests, give it `tests: {tests}`")
        if self._only_tests:
            self._note(
                "ordinary tests give a verdict but no history, so there is no history workflow. For"
                " one, add a benchmark and run init again"
            )
        for name in _WORKFLOWS[: 2 if self._only_tests else None]:
            if os.path.lexists(folder / name):
                self._result.kept.append((folder / name).relative_to(self._root))
            else:
                args = shlex.join(self._result.options)
                self._texts[folder / name] = _filled(
                    name, args=args, tests=tests, python=python, **values
                )
        if has_pages and folder / _WORKFLOWS[2] in self._texts:
            self._note(
                "this repository seems to use GitHub Pages already, so the history workflow has"
                " `pages: false`, and keeps its site as an artifact"
            )
        if not address and any(folder / name in self._texts for name in _WORKFLOWS):
            self._note(
                "the workflows cannot run yet, as this torchpace did not come from GitHub. Push a"
                " copy of it there. Then put that in place of TORCHPACE_OWNER/torchpace and COMMIT"
                " in .github/workflows/benchmark-*"
            )

    def carry_out(self) -> Adoption:
        ignore = self._root / ".gitignore"
        rules = self._missing_rules()
        for path in self._texts:
            if blocking := next((p for p in path.parents if p.is_file()), None):
                raise UsageError(f"{blocking} is a file, where init needs a folder")
        if rules:
            before = ignore.read_bytes() if ignore.exists() else b""
            lines = [""] * (bool(before) + (before[-1:] not in (b"", b"\n"))) + [*rules, ""]
            with ignore.open("ab") as stream:
                stream.write(("\r\n" if b"\r\n" in before else "\n").join(lines).encode())
            (self._result.extended if before else self._result.written).append(Path(ignore.name))
        for path, text in self._texts.items():
            files.write(path, text)
            self._result.written.append(name := path.relative_to(self._root))
            if self._repository.ask("check-ignore", str(path)):
                self._note(f"git ignores {name}. Commit it with: git add --force {name}")
        return self._result

    def _missing_rules(self) -> list[str]:
        inside = (path for path in self._ignored if self._root in path.parents)
        folders = (path.relative_to(self._root).as_posix() for path in inside)
        # Each rule, with a file that it should cover.
        rules = {f"/{name}/": f"{name}/x" for name in folders} | {
            "__pycache__/": "__pycache__/x.pyc"
        }
        # A user's own global rules do not reach the others who work on the library.
        ignored = "-c", f"core.excludesFile={os.devnull}", "check-ignore"
        return [
            re.sub(r"[*?\[\\]", r"\\\g<0>", rule)
            for rule, file in rules.items()
            if not self._repository.ask(*ignored, file)
        ]


def _default_branch(repository: Repository) -> str:
    branch = repository.default_branch()
    if branch == "HEAD":
        branch = repository.ask("symbolic-ref", "--short", "HEAD") or ""
    if not branch:
        raise UsageError("cannot tell the default branch. Check it out, and run init again")
    return branch


def _resource(name: str) -> str:
    return importlib.resources.files("torchpace").joinpath(name).read_text(encoding="utf-8")


def _filled(name: str, **values: object) -> str:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True
    )
    environment.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    return environment.from_string(_resource(f"starter/{name}.jinja")).render(values)
