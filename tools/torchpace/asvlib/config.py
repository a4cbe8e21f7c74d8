"""Reads asv.conf.json, with errors that name the place, and fills in safe defaults."""

import difflib
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import json5
import pydantic
from asv.config import Config
from asv.plugin_manager import plugin_manager

from torchpace import files
from torchpace.errors import UsageError

MAX_BYTES = 128 << 10

# asv's own defaults build a wheel of every dependency, and reinstall them all at each commit.
BUILD = ["python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"]
INSTALL = [
    "in-dir={env_dir} python -m pip install --force-reinstall --no-deps {wheel_file}",
    "in-dir={env_dir} python -m pip install {wheel_file}",
]

_Commands = list[str] | str | None
# asv takes "0.05" too.
_Size = Annotated[float, pydantic.Field(strict=False, ge=0)]


class _Keys(pydantic.BaseModel):
    """The keys that asv reads. It checks none of their types."""

    model_config = pydantic.ConfigDict(strict=True, allow_inf_nan=False)

    version: Literal[1]
    repo: str = pydantic.Field(min_length=1)
    project: str = ""
    project_url: str = ""
    show_commit_url: str = ""
    repo_subdir: str = ""
    branches: list[str | None] = []
    dvcs: Literal["git"] | None = None
    environment_type: str | None = None
    launch_method: Literal["auto", "spawn", "forkserver"] | None = None
    pythons: list[str] = []
    matrix: dict[str, Any] = {}
    exclude: list[dict[str, Any]] = []
    include: list[dict[str, Any]] = []
    benchmark_dir: str = ""
    env_dir: str = ""
    results_dir: str = ""
    html_dir: str = ""
    build_command: _Commands = None
    install_command: _Commands = None
    uninstall_command: _Commands = None
    install_timeout: float = 0
    default_benchmark_timeout: float = 0
    hash_length: int = 0
    build_cache_size: int = 0
    wheel_cache_size: int = 0
    plugins: list[str] = []
    conda_channels: list[str] = []
    conda_environment_file: str | None = None
    regressions_first_commits: dict[str, str | None] = {}
    regressions_thresholds: dict[re.Pattern[str], _Size] = {}


def load(path: Path, note: Callable[[str], None]) -> Any:
    """asv's `Config`. asv would move to the config's folder; here its paths are made absolute."""
    text = files.read(path, MAX_BYTES)
    data = _parse(path, text)

    def place(key: str) -> str:
        found = re.search(rf"""^(?![ \t]*//).*?["']?\b{re.escape(key)}["']?\s*:""", text, re.M)
        line = text.count("\n", 0, found.start()) + 1 if found else None
        return f"{path.name} line {line}" if line else path.name

    for key in data:
        if key in _Keys.model_fields or not key[:1].isalpha():
            continue
        if meant := difflib.get_close_matches(key.lower(), _Keys.model_fields, n=1, cutoff=0.8):
            raise UsageError(f'{place(key)}: unknown key "{key}". Did you mean "{meant[0]}"?')
        note(f'{place(key)}: asv does not read the key "{key}"')
    try:
        _Keys.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        raise UsageError(f'{place(key)}: "{key}": {first["msg"].lower()}') from None

    conf = Config.from_json({**data, "branches": data.get("branches") or [None]})
    conf.environment_type = conf.environment_type or "virtualenv"
    if conf.build_command is None:
        conf.build_command = BUILD
    if conf.install_command is None:
        conf.install_command = INSTALL
    for key in ("build_command", "install_command", "uninstall_command"):
        if isinstance(getattr(conf, key), str):
            setattr(conf, key, [getattr(conf, key)])
    _place_in(conf, path.absolute().parent)
    for plugin in conf.plugins:
        sys.path.insert(0, conf.conf_dir)
        try:
            plugin_manager.import_plugin(plugin)
        except ImportError as error:
            raise UsageError(f"{place('plugins')}: cannot import {plugin}: {error}") from None
        finally:
            sys.path.remove(conf.conf_dir)
    return conf


def is_url(repo: str) -> bool:
    return bool(re.match(r"[\w+]+://|[^/]+@[^/]+:", repo))


def _place_in(conf: Any, folder: Path) -> None:
    conf.conf_dir = str(folder)
    for key in ("benchmark_dir", "results_dir", "html_dir", "env_dir"):
        setattr(conf, key, str((folder / getattr(conf, key)).resolve()))
    if not is_url(conf.repo):
        conf.repo = str((folder / conf.repo).resolve())
    conda = conf.conda_environment_file
    if conda != "IGNORE":
        found = folder / (conda or "environment.yml")
        conf.conda_environment_file = str(found) if conda or found.exists() else "IGNORE"


def bare(results: Path, folder: Path) -> Any:
    """A config for a results folder that came without one."""
    conf = Config()
    conf.project = results.parent.name if results.name == "results" else results.name
    conf.repo = conf.results_dir = str(results)
    _place_in(conf, folder)
    return conf


def _parse(path: Path, text: str) -> dict[str, Any]:
    if not text.strip():
        raise UsageError(f"{path.name} is empty")
    try:
        # json5 leaves an escaped surrogate pair as two characters; json joins them.
        data = json.loads(json.dumps(json5.loads(text)))
    except RecursionError:
        raise UsageError(f"{path.name} is nested too deeply") from None
    except ValueError as error:
        line, _, cause = str(error).removeprefix("<string>:").partition(" ")
        cause = cause[:1].lower() + cause[1:].replace("\n", "\\n")
        hint = "Is a comma, quote or bracket missing just before it?"
        raise UsageError(f"{path.name} line {line}: {cause}. {hint}") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path.name} line 1: expected an object in braces")
    return data
