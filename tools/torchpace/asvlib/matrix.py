"""Chooses the environments that the config's matrix and `--python` ask for."""

import contextlib
import copy
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import environment, util

from torchpace.asvlib.environments import (
    OUR_PYTHON,
    RUNNER,
    UV_KEYS,
    Environment,
    explaining_failures,
    is_runner,
)
from torchpace.errors import UsageError

_MATRIX_KINDS = ("req", "env", "env_nobuild")
# The keys of an `include` entry that are not requirements.
_INCLUDE_KEYS = ("python", "environment_type", "sys_platform")


def choose_environments(
    conf: Any, folder: Path, python: str | None, size: str, note: Callable[[str], None]
) -> list[Environment]:
    """The matrix's environments, in `folder`. `python` is "same", a path or a version."""
    conf = copy.copy(conf)
    conf.env_dir = str(folder)
    conf.matrix = _completed(conf.matrix, size)
    conf.include = [_completed(entry, size, settings=_INCLUDE_KEYS) for entry in conf.include]
    python = python or _configured_python(conf)
    conf.environment_type = conf.environment_type.partition(":")[0]
    with explaining_failures("cannot read the environments in the config"):
        if python and not python[0].isdigit():
            return _borrowed(conf, python)
        if python:
            conf.pythons, conf.include = [python], []
            if conf.environment_type == "existing":
                conf.environment_type = "virtualenv"
        _check_uv(conf)
        available = _available_or_fallback(conf, note, any_python=python is None)
    if not available:
        raise UsageError(f"no environment can be made for Python {', '.join(conf.pythons)}")
    return [Environment(env, conf.conf_dir) for env in available]


def _configured_python(conf: Any) -> str | None:
    """The interpreter that an `environment_type` such as "existing:.venv/bin/python" names."""
    tool, _, python = str(conf.environment_type).partition(":")
    if "/" in python:
        return os.path.join(conf.conf_dir, python)
    return python or ("same" if tool == "existing" else None)


def _borrowed(conf: Any, python: str) -> list[Environment]:
    """An existing interpreter keeps its packages, but is one environment per set of variables."""
    entries = environment.iter_matrix("existing", ["same"], conf, True)
    tagged = (environment._parse_matrix_entries(entry)[2] for entry in entries)
    try:
        distinct = dict.fromkeys(tuple(variables.items()) for variables in tagged)
        return [
            Environment(
                environment.ExistingEnvironment(conf, python, {}, dict(items)), conf.conf_dir
            )
            for items in distinct
        ]
    except environment.EnvironmentUnavailable:
        raise UsageError(f"--python {python} is not an interpreter that can be run") from None


def _available_or_fallback(conf: Any, note: Callable[[str], None], any_python: bool) -> list[Any]:
    """Falls back on virtualenv and then, with `any_python`, on ours. It changes `conf` to match."""
    available = _available(conf)
    if not available and conf.environment_type != "virtualenv":
        unread = "none of uv's settings" if conf.environment_type == "uv" else "no conda_ key"
        note(
            f"{conf.environment_type} is not available here; using virtualenv, which reads {unread}"
        )
        conf.environment_type = "virtualenv"
        available = _available(conf)
    if not available and any_python:
        note(f"Python {', '.join(conf.pythons)} cannot be run from PATH; using {OUR_PYTHON}")
        conf.pythons = [OUR_PYTHON]
        available = _available(conf)
    return available


def _available(conf: Any) -> list[Any]:
    if conf.environment_type == "conda" and not (os.getenv("CONDA_EXE") or shutil.which("conda")):
        return []
    available = []
    # asv lets conda's OSError through, and takes any file named python3.x for an interpreter.
    with contextlib.suppress(OSError, environment.EnvironmentUnavailable):
        for env in environment.get_environments(conf, None, verbose=False):
            with contextlib.suppress(util.ProcessError):
                if conf.environment_type == "virtualenv":
                    util.check_call([env._executable, "-c", "pass"])
                available.append(env)
    return available


def _check_uv(conf: Any) -> None:
    for key in UV_KEYS:
        if getattr(conf, key, None) is None:
            continue
        if conf.environment_type != "uv":
            raise UsageError(f'the config\'s "{key}" needs "environment_type": "uv"')
        if not shutil.which("uv"):
            raise UsageError(f'the config\'s "{key}" needs uv on PATH. Run: pip install uv')


def _completed(entry: dict[str, Any], size: str, settings: tuple[str, ...] = ()) -> dict[str, Any]:
    """The matrix, or an entry of `include`, with our runner and the size."""
    entry = copy.deepcopy(entry)
    if not any(kind in entry for kind in _MATRIX_KINDS):
        # In asv's older, flat form, the keys are the requirements themselves.
        requirements = {name: entry.pop(name) for name in list(entry) if name not in settings}
        entry["req"] = requirements
    requirements = entry.setdefault("req", {})
    if not any(map(is_runner, requirements)):
        requirements["pip+asv_runner"] = RUNNER
    # As a matrix variable, the size gives its results files of their own.
    variables = entry.setdefault("env_nobuild", {})
    if size != "quick" or "TORCHPACE_SIZE" in variables:
        variables["TORCHPACE_SIZE"] = size
    return entry
