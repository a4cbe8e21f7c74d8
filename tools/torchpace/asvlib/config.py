"""Reads asv.conf.json or [tool.torchpace], with errors that name the place, and safe defaults."""

import difflib
import functools
import json
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import json5
import pydantic
from asv.config import Config
from asv.plugin_manager import plugin_manager
from packaging.requirements import InvalidRequirement, Requirement

from torchpace.basics import files, pyproject
from torchpace.errors import UsageError
from torchpace.records.base import Gpu

MAX_BYTES = 128 << 10
PYPROJECT = "pyproject.toml"
REQUIREMENTS = "requirements.txt"
# A project that has no asv.conf.json gets all our files in this one folder.
FOLDER = ".asv"

# asv's own defaults build a wheel of every dependency, and reinstall them all at each commit.
BUILD = ["python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"]
INSTALL_ALONE = "in-dir={env_dir} python -m pip install --force-reinstall --no-deps {wheel_file}"
INSTALL_WITH_DEPENDENCIES = "in-dir={env_dir} python -m pip install {wheel_file}"
INSTALL = [INSTALL_ALONE, INSTALL_WITH_DEPENDENCIES]

_Commands = list[str] | str | None
# asv takes "0.05" too.
_Threshold = Annotated[float, pydantic.Field(strict=False, ge=0)]


class _Keys(pydantic.BaseModel):
    """The keys that asv reads, and our own. asv checks none of their types."""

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
    regressions_thresholds: dict[re.Pattern[str], _Threshold] = {}
    # Ours.
    pytest: str = pydantic.Field("", min_length=1)
    tests: str = pydantic.Field("", min_length=1)
    commands: list[Annotated[str, pydantic.Field(pattern=r"\S")]] = []
    steps: int = pydantic.Field(2, ge=2)
    gpus: dict[Annotated[str, pydantic.Field(pattern=r"^[\w.-]+$")], Gpu] = {}
    pytest_args: list[str] | str = []
    requirements: list[str] | str = []
    shared_paths: list[Annotated[str, pydantic.Field(min_length=1)]] = []
    threads: int = pydantic.Field(1, ge=1)
    uv_groups: list[str] = []
    uv_extras: list[str] = []


def load(path: Path, note: Callable[[str], None], text: str | None = None) -> Any:
    """asv's `Config`, from the file or from the `text` that it has at some commit.

    asv would move to the config's folder; here its paths are made absolute.
    """
    text = files.read(path, MAX_BYTES) if text is None else text
    if path.suffix != ".toml":
        return _checked(_parse(path, text), path, text, note)
    project = pyproject.parse(path, text)
    table = _torchpace_table(project)
    if not isinstance(table, dict):
        raise UsageError(f"{path} has no table [tool.torchpace]")
    return _with_implied_requirements(
        _checked({**_defaults(path.parent, project), **table}, path, text, note)
    )


def default(folder: Path) -> Any:
    """The config of a project that has none."""
    path = folder / PYPROJECT
    project = pyproject.load(path)
    return _with_implied_requirements(
        _checked(_defaults(folder, project), path, "", lambda _: None)
    )


def _with_implied_requirements(conf: Any) -> Any:
    """A project with nothing to build gets the packages in its requirements.txt."""
    path = Path(conf.conf_dir, REQUIREMENTS)
    if not conf.build_command and path.is_file():
        conf.implied_requirements = [path]
    return conf


def is_kept_in(path: Path) -> bool:
    """Whether the file has [tool.torchpace].

    A file without the word is not parsed, so that its errors do not become ours.
    """
    return (
        path.is_file() and b"torchpace" in path.read_bytes() and has_table(path, files.read(path))
    )


def has_table(path: Path, text: str) -> bool:
    return _torchpace_table(pyproject.parse(path, text)) is not None


def _torchpace_table(project: Mapping[str, Any]) -> object:
    tools = project.get("tool")
    return tools.get("torchpace") if isinstance(tools, dict) else None


def _defaults(folder: Path, project: Mapping[str, Any]) -> dict[str, Any]:
    folder = folder.resolve()
    top = next(
        (parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder
    )
    metadata = project.get("project")
    defaults = {
        "version": 1,
        "repo": ".",
        "repo_subdir": "/".join(folder.relative_to(top).parts),
        "project": metadata.get("name", folder.name) if isinstance(metadata, dict) else folder.name,
        **{f"{name}_dir": f"{FOLDER}/{name}" for name in ("env", "results", "html")},
    }
    is_packaged = project.keys() & {"project", "build-system"} or (folder / "setup.py").is_file()
    # With nothing to build, each commit's checkout is imported as it is.
    return defaults if is_packaged else {**defaults, "build_command": []}


def _checked(data: dict[str, Any], path: Path, text: str, note: Callable[[str], None]) -> Any:
    """asv's `Config` for the data, which is from this file and its text."""
    locate = functools.partial(_location, path, text)
    _check_keys(data, locate, note)
    conf = Config.from_json({**data, "branches": data.get("branches") or [None]})
    # asv fills `pythons` with the current one.
    conf.named_pythons = data.get("pythons", [])
    conf.environment_type = conf.environment_type or "virtualenv"
    _complete_commands(conf)
    _anchor_in(conf, path.absolute().parent)
    if isinstance(conf.pytest_args, str):
        conf.pytest_args = _pytest_args(conf.pytest_args, locate("pytest_args"))
    if conf.requirements is not None:
        conf.requirements = [
            _requirement(entry, Path(conf.conf_dir), locate("requirements"))
            for entry in _as_list(conf.requirements)
        ]
    for plugin in conf.plugins:
        _import_plugin(plugin, conf.conf_dir, locate("plugins"))
    return conf


def _location(path: Path, text: str, key: str) -> str:
    """Where a key is set, for the start of a message: "asv.conf.json line 7"."""
    name = rf"""["']?\b{re.escape(key)}["']?\s*"""
    if path.suffix == ".toml":
        pattern, start = rf"^[ \t]*{name}=", max(0, text.find("[tool.torchpace"))
    else:
        pattern, start = rf"^(?![ \t]*//).*?{name}:", 0
    match = re.compile(pattern, re.MULTILINE).search(text, start)
    if match is None:
        return path.name
    line = text.count("\n", 0, match.start()) + 1
    return f"{path.name} line {line}"


def _check_keys(
    data: dict[str, Any], locate: Callable[[str], str], note: Callable[[str], None]
) -> None:
    for key in data:
        # Keys such as "//" and "_comment" are comments.
        if key in _Keys.model_fields or not key[:1].isalpha():
            continue
        if meant := difflib.get_close_matches(key.lower(), _Keys.model_fields, n=1, cutoff=0.8):
            raise UsageError(f'{locate(key)}: unknown key "{key}". Did you mean "{meant[0]}"?')
        note(f'{locate(key)}: neither asv nor torchpace reads the key "{key}"')
    try:
        _Keys.model_validate(data)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        within = "".join(f"{part}: " for part in problem["loc"][1:] if key == "gpus")
        raise UsageError(f'{locate(key)}: "{key}": {within}{problem["msg"].lower()}') from None


def _complete_commands(conf: Any) -> None:
    """Give each kind of command its default, and make a single command a list."""
    defaults = {"build_command": BUILD, "install_command": INSTALL, "uninstall_command": None}
    for key, default_commands in defaults.items():
        commands = getattr(conf, key)
        setattr(conf, key, default_commands if commands is None else _as_list(commands))


def _as_list(value: list[str] | str) -> list[str]:
    return [value] if isinstance(value, str) else value


def _pytest_args(text: str, location: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f'{location}: "pytest_args": {str(error).lower()}') from None


def _import_plugin(plugin: str, folder: str, location: str) -> None:
    sys.path.insert(0, folder)
    try:
        plugin_manager.import_plugin(plugin)
    except ImportError as error:
        raise UsageError(f"{location}: cannot import {plugin}: {error}") from None
    finally:
        sys.path.remove(folder)


def _requirement(text: str, folder: Path, location: str) -> str | Path:
    if text.endswith((".txt", ".in")):
        if not (folder / text).is_file():
            raise UsageError(f'{location}: "requirements": there is no file {folder / text}')
        return folder / text
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise UsageError(
            f'{location}: "requirements": {text!r} is neither a package, such as "scipy>=1.13",'
            ' nor a file, such as "benchmarks/requirements.txt"'
        ) from None


def is_url(repo: str) -> bool:
    return bool(re.match(r"[\w+]+://|[^/]+@[^/]+:", repo))


def _anchor_in(conf: Any, folder: Path) -> None:
    """Make the config's paths absolute, from `folder`, and give our own keys their defaults."""
    conf.conf_dir = str(folder)
    for key in ("pytest", "tests", "requirements", "threads", "steps", "gpus"):
        vars(conf).setdefault(key, None)
    for key in ("commands", "pytest_args", "shared_paths", "implied_requirements", "named_pythons"):
        vars(conf).setdefault(key, ())
    for key in ("benchmark_dir", "results_dir", "html_dir", "env_dir"):
        setattr(conf, key, str((folder / getattr(conf, key)).resolve()))
    if not is_url(conf.repo):
        conf.repo = str((folder / conf.repo).resolve())
    conda = conf.conda_environment_file
    if conda != "IGNORE":
        conda_file = folder / (conda or "environment.yml")
        conf.conda_environment_file = str(conda_file) if conda or conda_file.exists() else "IGNORE"


def bare(results: Path, folder: Path) -> Any:
    """A config for a results folder that came without one."""
    conf = Config()
    conf.project = results.parent.name if results.name == "results" else results.name
    conf.repo = conf.results_dir = str(results)
    _anchor_in(conf, folder)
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
