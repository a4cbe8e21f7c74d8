"""asv's environments: choosing them, creating them, and installing a commit or a pin."""

import contextlib
import copy
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import asv_runner
from asv import environment, util
from asv.console import log
from asv.plugins.git import Git

from torchpace.asvlib import config
from torchpace.errors import BuildError, UsageError

_MATRIX_KINDS = ("req", "env", "env_nobuild")


class _Overlay(environment.ExistingEnvironment):  # type: ignore[misc]
    """An interpreter that we leave as it is. Each commit goes into a folder ahead of its path."""

    install_project = environment.Environment.install_project

    def __init__(self, conf: Any, executable: str, variables: dict[Any, str]) -> None:
        conf = copy.copy(conf)
        conf.uninstall_command = []
        if conf.build_command and "build_cache_dir" not in str(conf.build_command):
            conf.build_command = config.BUILD
        # With nothing to build and no way of its own to install, the checkout itself is imported.
        installs = conf.build_command or conf.install_command not in ([], config.INSTALL)
        source = "{wheel_file}" if conf.build_command else "{build_dir}"
        command = f"in-dir={{env_dir}} python -m pip install --no-deps --target site {source}"
        conf.install_command = [command] if installs else []
        super().__init__(conf, executable, {}, variables)
        self._global_env_vars["ASV_ENV_DIR"] = self._path
        self._python = self.run(["-c", "import sys; print(*sys.version_info[:2], sep='.')"]).strip()
        checkout = os.path.join(self._build_root, self._repo_subdir)
        self.site = os.path.join(self._path, "site") if installs else checkout

    def create(self) -> None:
        os.makedirs(self._path, exist_ok=True)

    def find_executable(self, executable: str) -> Any:
        return self._executable if executable == "python" else util.which(executable)

    def _uninstall_project(self) -> None:
        super()._uninstall_project()
        shutil.rmtree(os.path.join(self._path, "site"), ignore_errors=True)


class _Git(Git):  # type: ignore[misc]
    def checkout(self, path: str, commit_hash: str) -> None:
        """git ignores --shared for a shallow clone, which would hide a working tree's commit."""
        if not os.path.isdir(path):
            self._run_git(["clone", "--shared", "--no-checkout", self._path, path], cwd=None)
        objects = self._run_git(["rev-parse", "--git-path", "objects"]).strip()
        alternates = Path(path, ".git/objects/info/alternates")
        alternates.parent.mkdir(parents=True, exist_ok=True)
        alternates.write_text(os.path.join(self._path, objects) + "\n", encoding="utf-8")
        super().checkout(path, commit_hash)


class Environment:
    """One entry of asv's matrix, in one folder."""

    def __init__(self, conf: Any, env: Any) -> None:
        self._conf, self._env = conf, env
        self.name: str = env.name
        self.python: str = env.python
        self.requirements: dict[str, str] = env.requirements
        self.matrix_variables: dict[str, str] = env.env_vars
        self.path = Path(env._path)
        self.borrowed = isinstance(env, _Overlay)

    @property
    def executable(self) -> str:
        return str(self._env.find_executable("python"))

    def install(self, repository: Path, commit: str) -> None:
        with _explained(UsageError, f"cannot create the environment {self.name}"):
            self._env.create()
        with _explained(BuildError, f"commit {commit[:8]} does not build"):
            self._env.install_project(self._conf, _Git(str(repository), ""), commit)

    def pip(self, problem: str, *arguments: str) -> str:
        with _explained(BuildError, problem):
            return str(self._env.run(["-m", "pip", *arguments], cwd=self.path))

    def variables(self) -> dict[str, str]:
        """What asv would give a benchmark's process."""
        variables = {**os.environ, **self._env.env_vars, **self._env._global_env_vars}
        inherited = variables.pop("PYTHONPATH", "")
        paths = [variables.pop("ASV_PYTHONPATH", "")]
        if self.borrowed:
            paths += [self._env.site, inherited]
        else:
            variables["PATH"] = os.pathsep.join([str(self.path / "bin"), *os.get_exec_path()])
        if any(paths):
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return variables


def choose(
    conf: Any, folder: Path, python: str | None, size: str, note: Callable[[str], None]
) -> list[Environment]:
    """The matrix's environments, in `folder`. `python` is "same", a path or a version."""
    conf = copy.copy(conf)
    conf.env_dir = str(folder)
    nested = any(kind in conf.matrix for kind in _MATRIX_KINDS)
    conf.matrix = copy.deepcopy(conf.matrix if nested else {"req": conf.matrix})
    requirements = conf.matrix.setdefault("req", {})
    if not any("asv_runner" in name.replace("-", "_") for name in requirements):
        requirements["pip+asv_runner"] = [asv_runner.__version__]
    # As a matrix variable, the size gives its results files of their own.
    variables = conf.matrix.setdefault("env_nobuild", {})
    if size != "quick" or "TORCHPACE_SIZE" in variables:
        variables["TORCHPACE_SIZE"] = [size]

    if python is None and conf.environment_type == "existing":
        python = "same"
    with _explained(UsageError, "cannot read the environments in the config"):
        if python is not None and not python[:1].isdigit():
            first = next(environment.iter_matrix("existing", ["same"], conf, True))
            tagged = environment._parse_matrix_entries(first)[2]
            with contextlib.suppress(environment.EnvironmentUnavailable):
                return [Environment(conf, _Overlay(conf, python, tagged))]
            raise UsageError(f"--python {python} is not an interpreter that can be run")
        if python is not None:
            conf.pythons, conf.include = [python], []
        found = _available(conf)
        if not found and conf.environment_type != "virtualenv":
            note(f"{conf.environment_type} is not available here; using virtualenv")
            conf.environment_type = "virtualenv"
            found = _available(conf)
        if not found and python is None:
            ours = "{}.{}".format(*sys.version_info)
            note(f"Python {', '.join(conf.pythons)} cannot be run from PATH; using {ours}")
            conf.pythons = [ours]
            found = _available(conf)
    if not found:
        raise UsageError(f"no environment can be made for Python {', '.join(conf.pythons)}")
    return [Environment(conf, env) for env in found]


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
def _explained(error: type[UsageError], problem: str) -> Iterator[None]:
    """Keep asv's log quiet, and turn its failures into ours."""
    try:
        with quiet():
            yield
    except util.ProcessError as failure:
        output = f"{failure.stdout or ''}\n{failure.stderr or ''}".splitlines()
        tail = [line for line in output if line.strip() and not line.startswith("WARNING")][-12:]
        command = " ".join([os.path.basename(failure.args[0]), *failure.args[1:4]])
        how = "timed out" if failure.retcode == util.TIMEOUT_RETCODE else "failed"
        raise error("\n  ".join([f"{problem}: `{command}` {how}", *tail])) from None
    except (util.UserError, OSError) as failure:
        raise error(f"{problem}: {failure}") from None


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    with log.set_level(logging.CRITICAL):
        yield
