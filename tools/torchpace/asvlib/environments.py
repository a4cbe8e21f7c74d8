"""asv's environments: choosing them, creating them, and reading the config's commands."""

import contextlib
import copy
import functools
import hashlib
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import asv_runner
from asv import environment, util
from asv.console import log

from torchpace.basics import files
from torchpace.basics.variables import choosing_releases, inherited
from torchpace.errors import UsageError, failed_command
from torchpace.sandbox.processes import Supervised
from torchpace.sandbox.secrets import Secrets

_MATRIX_KINDS = ("req", "env", "env_nobuild")
_INCLUDE_KEYS = ("python", "environment_type", "sys_platform")
UV_KEYS = ("uv_groups", "uv_extras")
RUNNER = asv_runner.__version__
# Many containers set it. The environments are ours, and virtualenv leaves pip uncompiled, so each
# call of pip would take seconds more.
_OUR_PYTHON = "{}.{}".format(*sys.version_info)
_NO_BYTECODE = "PYTHONDONTWRITEBYTECODE"
# Where models are kept. A relative path would give each process a download of its own.
_DOWNLOADS = (
    "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE",
    "SENTENCE_TRANSFORMERS_HOME", "TORCH_HOME",
)  # fmt: skip


class Command(NamedTuple):
    arguments: list[str]
    variables: dict[str, str]
    # None allows any.
    statuses: set[int] | None
    folder: str | None


def command(text: str, variables: Mapping[str, str]) -> Command:
    """One of the config's commands. As in asv, `{name}` stands for the variable ASV_NAME."""
    names = {name[4:].lower(): value for name, value in variables.items() if name[:4] == "ASV_"}
    try:
        return Command(*util.interpolate_command(text, names))
    except (util.UserError, ValueError, IndexError) as error:
        cause = str(error).partition(" Available:")[0]
        raise UsageError(f"cannot read the command {text!r}: {cause}") from None


class Environment:
    """One entry of asv's matrix: an interpreter with its packages, and never the project."""

    def __init__(self, env: Any, conf_dir: str) -> None:
        self._env, self._conf_dir = env, conf_dir
        env._global_env_vars["ASV_CONF_DIR"] = conf_dir
        # An interpreter of the user's, which is left as it is.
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
        python = sys.executable if self.python == _OUR_PYTHON else self.python
        self._uv(["venv", f"--python={python}", "--no-project", "--seed", str(self.path)], True)
        self._env._install_requirements()

    def _uv_pip(self, arguments: list[str], **_: object) -> None:
        ours = not arguments[-1].startswith(self._users)
        options = "--compile-bytecode", f"--python={self.executable}"
        self._uv(["pip", *(word for word in arguments if word != "-v"), *options], ours)

    def _uv(self, arguments: list[str], ours: bool) -> None:
        """The project's indexes and cut-off date are for its packages, and may hide our tools."""
        variables = {**os.environ, **self.build_variables}
        run = functools.partial(
            util.check_call, ["uv", *arguments], env=variables, timeout=self._env._install_timeout
        )
        if ours:
            variables["UV_RESOLUTION"] = "highest"
        try:
            run()
        except util.ProcessError:
            if not ours:
                raise
            variables.pop("UV_EXCLUDE_NEWER", None)
            variables["UV_VENV_CLEAR"] = "1"
            run(cwd="/")

    @property
    def _users(self) -> tuple[str, ...]:
        """The matrix's packages, but for the runner that we add."""
        names = (name.removeprefix("pip+") for name in self.requirements)
        return tuple(name for name in names if "asv_runner" not in name.replace("-", "_"))

    def create(self) -> None:
        """Anew, if other variables chose the releases of the matrix's packages."""
        problem = f"cannot create the environment {self.name}"
        mark, chosen = self.path / "chosen-by", repr(choosing_releases())
        chosen = hashlib.sha256(chosen.encode()).hexdigest()
        if self._users and mark.exists() and mark.read_text() != chosen:
            # asv takes an environment without this file for a broken one.
            (self.path / "asv-env-info.json").unlink(missing_ok=True)
        with _explained(problem), _watching_subprocesses(self._conf_dir):
            self._env.create()
        if self._users and not mark.exists():
            files.write(mark, chosen)

    def variables(self, building: bool) -> dict[str, str]:
        """What asv would give a build command, or a benchmark's process."""
        matrix = self.build_variables if building else self.matrix_variables
        variables = {**inherited(), **matrix, **self._env._global_env_vars, "PIP_USER": "false"}
        for name in filter(variables.get, _DOWNLOADS):
            start = self._conf_dir if name in matrix else os.getcwd()
            if not variables[name].startswith(("~", "$")):
                variables[name] = os.path.join(start, variables[name])
        theirs = variables.pop("PYTHONPATH", "")
        paths = variables.pop("ASV_PYTHONPATH", ""), theirs if self.borrowed else ""
        if any(paths):
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if not self.borrowed:
            variables["PYTHONNOUSERSITE"] = "True"
            variables.pop(_NO_BYTECODE, None)
        return variables


def choose(
    conf: Any, folder: Path, python: str | None, size: str, note: Callable[[str], None]
) -> list[Environment]:
    """The matrix's environments, in `folder`. `python` is "same", a path or a version."""
    conf = copy.copy(conf)
    conf.env_dir = str(folder)
    conf.matrix = _completed(conf.matrix, size)
    conf.include = [_completed(entry, size, bare=_INCLUDE_KEYS) for entry in conf.include]
    conf.environment_type, _, named = conf.environment_type.partition(":")
    named = os.path.join(conf.conf_dir, named) if "/" in named else named
    python = python or named or ("same" if conf.environment_type == "existing" else None)
    if conf.environment_type == "existing" and python and python[0].isdigit():
        conf.environment_type = "virtualenv"
    with _explained("cannot read the environments in the config"):
        if python is not None and not python[:1].isdigit():
            entries = environment.iter_matrix("existing", ["same"], conf, True)
            tagged = (environment._parse_matrix_entries(entry)[2] for entry in entries)
            # Its packages are what they are, but each set of variables is still an environment.
            with contextlib.suppress(environment.EnvironmentUnavailable):
                return [
                    Environment(
                        environment.ExistingEnvironment(conf, python, {}, dict(variables)),
                        conf.conf_dir,
                    )
                    for variables in dict.fromkeys(tuple(one.items()) for one in tagged)
                ]
            raise UsageError(f"--python {python} is not an interpreter that can be run")
        if python is not None:
            conf.pythons, conf.include = [python], []
        _check_uv(conf)
        found = _available(conf)
        if not found and conf.environment_type != "virtualenv":
            unread = "none of uv's settings" if conf.environment_type == "uv" else "no conda_ key"
            note(
                f"{conf.environment_type} is not available here;"
                f" using virtualenv, which reads {unread}"
            )
            conf.environment_type = "virtualenv"
            found = _available(conf)
        if not found and python is None:
            note(f"Python {', '.join(conf.pythons)} cannot be run from PATH; using {_OUR_PYTHON}")
            conf.pythons = [_OUR_PYTHON]
            found = _available(conf)
    if not found:
        raise UsageError(f"no environment can be made for Python {', '.join(conf.pythons)}")
    return [Environment(env, conf.conf_dir) for env in found]


def _check_uv(conf: Any) -> None:
    for key in (key for key in UV_KEYS if getattr(conf, key, None) is not None):
        if conf.environment_type != "uv":
            raise UsageError(f'the config\'s "{key}" needs "environment_type": "uv"')
        if not shutil.which("uv"):
            raise UsageError(f'the config\'s "{key}" needs uv on PATH. Run: pip install uv')


def _completed(entry: dict[str, Any], size: str, bare: tuple[str, ...] = ()) -> dict[str, Any]:
    """The matrix, or an entry of `include`, with our runner and the size."""
    entry = copy.deepcopy(entry)
    if not any(kind in entry for kind in _MATRIX_KINDS):
        requirements = {name: entry.pop(name) for name in list(entry) if name not in bare}
        entry["req"] = requirements
    requirements = entry.setdefault("req", {})
    if not any("asv_runner" in name.replace("-", "_") for name in requirements):
        requirements["pip+asv_runner"] = RUNNER
    # As a matrix variable, the size gives its results files of their own.
    variables = entry.setdefault("env_nobuild", {})
    if size != "quick" or "TORCHPACE_SIZE" in variables:
        variables["TORCHPACE_SIZE"] = size
    return entry


def _available(conf: Any) -> list[Any]:
    found = []
    # asv lets conda's OSError through, and takes any file named python3.x for an interpreter.
    with contextlib.suppress(OSError, environment.EnvironmentUnavailable):
        if conf.environment_type == "conda" and not (
            os.getenv("CONDA_EXE") or shutil.which("conda")
        ):
            return []
        for env in environment.get_environments(conf, None, verbose=False):
            with contextlib.suppress(util.ProcessError):
                if conf.environment_type == "virtualenv":
                    util.check_call([env._executable, "-c", "pass"])
                found.append(env)
    return found


@contextlib.contextmanager
def _explained(problem: str) -> Iterator[None]:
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
