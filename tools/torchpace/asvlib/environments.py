"""One of asv's environments: creating it, and the variables and commands that run in it."""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import asv_runner
import platformdirs
from asv import environment, util
from asv.console import log

from torchpace.basics import files
from torchpace.basics.variables import choosing_releases, inherited
from torchpace.errors import UsageError, failed_command
from torchpace.sandbox.processes import Supervised
from torchpace.sandbox.secrets import Secrets

UV_KEYS = ("uv_groups", "uv_extras")
RUNNER = asv_runner.__version__
OUR_PYTHON = "{}.{}".format(*sys.version_info)
# Many containers set this, and we unset it in our own environments. virtualenv leaves pip
# uncompiled, so each call of pip would take seconds more.
_NO_BYTECODE = "PYTHONDONTWRITEBYTECODE"
# Where models are kept. A relative path would give each process a download of its own.
_MODEL_CACHES = (
    "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE",
    "SENTENCE_TRANSFORMERS_HOME", "TORCH_HOME",
)  # fmt: skip


class Command(NamedTuple):
    arguments: list[str]
    variables: dict[str, str]
    # The exit statuses that mean success. None allows any.
    statuses: set[int] | None
    folder: str | None


def command(text: str, variables: Mapping[str, str]) -> Command:
    """One of the config's commands. As in asv, `{name}` stands for the variable ASV_NAME."""
    names = {
        name.removeprefix("ASV_").lower(): value
        for name, value in variables.items()
        if name.startswith("ASV_")
    }
    try:
        return Command(*util.interpolate_command(text, names))
    except (util.UserError, ValueError, IndexError) as error:
        cause = str(error).partition(" Available:")[0]
        raise UsageError(f"cannot read the command {text!r}: {cause}") from None


def is_runner(requirement: str) -> bool:
    return "asv_runner" in requirement.replace("-", "_")


class Environment:
    """One entry of asv's matrix: an interpreter with its packages, and never the project."""

    def __init__(self, env: Any, conf_dir: str) -> None:
        self._env, self._conf_dir = env, conf_dir
        env._global_env_vars["ASV_CONF_DIR"] = conf_dir
        # Whether it is an existing interpreter of the user's, in which nothing may be installed.
        self.borrowed = isinstance(env, environment.ExistingEnvironment)
        if self.borrowed:
            env._python = env.run(
                ["-c", "import sys; print(*sys.version_info[:2], sep='.')"]
            ).strip()
        self.uses_uv: bool = env.tool_name == "uv"
        if self.uses_uv:
            # asv's plugin makes the environment with uv, but fills it with pip.
            env._run_pip = self._uv_pip
            env._setup = self._uv_setup
        self.name: str = env.name
        self.python: str = env.python
        self.requirements: dict[str, str] = env.requirements
        self.matrix_variables: dict[str, str] = env.env_vars
        self.build_variables: dict[str, str] = env.build_env_vars
        self.path = Path(env._path)

    @property
    def executable(self) -> Path:
        return Path(self._env._executable if self.borrowed else self._env.find_executable("python"))

    def _uv_setup(self) -> None:
        """uv would download the very Python that we run on, unless it is on the PATH."""
        python = sys.executable if self.python == OUR_PYTHON else self.python
        self._uv(
            ["venv", f"--python={python}", "--no-project", "--seed", str(self.path)],
            for_our_tools=True,
        )
        self._env._install_requirements()

    def _uv_pip(self, arguments: list[str], **_: object) -> None:
        for_our_tools = not arguments[-1].startswith(self._user_packages)
        options = "--compile-bytecode", f"--python={self.executable}"
        self._uv(["pip", *(word for word in arguments if word != "-v"), *options], for_our_tools)

    def _uv(self, arguments: list[str], for_our_tools: bool) -> None:
        """Run uv. For our own tools, try again without the project's settings if it fails.

        The project's indexes and cut-off date are meant for its packages, and may hide our tools.
        """
        variables = {**os.environ, **self.build_variables}
        run = functools.partial(
            util.check_call, ["uv", *arguments], env=variables, timeout=self._env._install_timeout
        )
        if for_our_tools:
            variables["UV_RESOLUTION"] = "highest"
        try:
            run()
        except util.ProcessError:
            if not for_our_tools:
                raise
            variables.pop("UV_EXCLUDE_NEWER", None)
            variables["UV_VENV_CLEAR"] = "1"
            run(cwd="/")

    @property
    def _user_packages(self) -> tuple[str, ...]:
        """The matrix's packages, but for the runner that we add."""
        names = (name.removeprefix("pip+") for name in self.requirements)
        return tuple(name for name in names if not is_runner(name))

    def create(self) -> None:
        """Make it if it is missing, or if it was made under other PIP_ or UV_ variables."""
        problem = f"cannot create the environment {self.name}"
        stamp = self.path / "chosen-by"
        digest = hashlib.sha256(repr(choosing_releases()).encode()).hexdigest()
        if self._user_packages and stamp.exists() and stamp.read_text() != digest:
            # asv takes an environment without this file for a broken one, and makes it again.
            (self.path / "asv-env-info.json").unlink(missing_ok=True)
        with explaining_failures(problem), _watching_subprocesses(self._conf_dir):
            self._env.create()
        if self._user_packages and not stamp.exists():
            files.write(stamp, digest)

    def variables(self, building: bool) -> dict[str, str]:
        """What asv would give a build command, or a benchmark's process."""
        matrix = self.build_variables if building else self.matrix_variables
        variables = {**inherited(), **matrix, **self._env._global_env_vars, "PIP_USER": "false"}
        for name in filter(variables.get, _MODEL_CACHES):
            start = self._conf_dir if name in matrix else os.getcwd()
            if not variables[name].startswith(("~", "$")):
                variables[name] = os.path.join(start, variables[name])
        user_path = variables.pop("PYTHONPATH", "")
        paths = [variables.pop("ASV_PYTHONPATH", ""), user_path if self.borrowed else ""]
        paths += map(str, self.lent(building))
        if any(paths):
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if not self.borrowed:
            variables["PYTHONNOUSERSITE"] = "True"
            variables.pop(_NO_BYTECODE, None)
        return variables

    def lent(self, building: bool = False) -> list[Path]:
        """Folders for PYTHONPATH with what torchpace needs, so that the user installs nothing."""
        if not self.borrowed:
            return []
        if building:
            return [] if self._has_pip else [_folder_with("pip")]
        return [_folder_with("asv_runner")]

    @functools.cached_property
    def _has_pip(self) -> bool:
        """uv's environments have none."""
        find = "import importlib.util; raise SystemExit(not importlib.util.find_spec('pip'))"
        return not subprocess.run([self.executable, "-c", find]).returncode


@functools.cache
def _folder_with(package: str) -> Path:
    """A folder that holds one of torchpace's own dependencies, and nothing else."""
    source = Path(str(importlib.metadata.distribution(package).locate_file(package)))
    name = hashlib.sha256(bytes(source)).hexdigest()[:16]
    folder = platformdirs.user_cache_path("torchpace") / "lent" / name
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / package).symlink_to(source)
    return folder


@contextlib.contextmanager
def explaining_failures(problem: str) -> Iterator[None]:
    """Keep asv's log quiet, and turn its failures into ours."""
    try:
        with quiet():
            yield
    except util.ProcessError as failure:
        output = f"{failure.stdout or ''}\n{failure.stderr or ''}"
        how = "timed out" if failure.retcode == util.TIMEOUT_RETCODE else "failed"
        message = failed_command(problem, failure.args, how, output)
        raise UsageError(Secrets(os.environ).in_text(message)) from None
    except (util.UserError, OSError) as failure:
        raise UsageError(f"{problem}: {failure}") from None


@contextlib.contextmanager
def _watching_subprocesses(conf_dir: str) -> Iterator[None]:
    """asv gives pip a process group of its own, which would outlive a kill of ours.

    It also expects to run in the config's folder, where the matrix's relative paths start.
    """
    popen, started = subprocess.Popen, []

    def supervised(command: list[str], **options: Any) -> Supervised:
        options["cwd"] = options.get("cwd") or conf_dir
        options["env"] = inherited(options.get("env") or os.environ)
        options["env"].pop(_NO_BYTECODE, None)
        # The supervisor has a session of its own, and so cannot be given a group.
        options.pop("preexec_fn", None)
        started.append(Supervised(command, **options))
        return started[-1]

    subprocess.Popen = supervised  # type: ignore[misc,assignment]
    try:
        yield
    finally:
        subprocess.Popen = popen  # type: ignore[misc]
        for process in started:
            process.end()


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    with log.set_level(logging.CRITICAL):
        yield
