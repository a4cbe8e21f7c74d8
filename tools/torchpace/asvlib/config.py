"""Reads asv.conf.json or [tool.torchpace], with errors that name the place, and safe defaults."""

import difflib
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

MAX_BYTES = 128 << 10
PYPROJECT = "pyproject.toml"
REQUIREMENTS = "requirements.txt"
# A project that has no asv.conf.json gets all our files in this one folder.
FOLDER = ".asv"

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
    regressions_thresholds: dict[re.Pattern[str], _Size] = {}
    # Ours.
    pytest: str = pydantic.Field("", min_length=1)
    tests: str = pydantic.Field("", min_length=1)
    commands: list[Annotated[str, pydantic.Field(pattern=r"\S")]] = []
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
    table = _table(project)
    if not isinstance(table, dict):
        raise UsageError(f"{path} has no table [tool.torchpace]")
    return _implying(_checked({**_defaults(path.parent, project), **table}, path, text, note))


def default(folder: Path) -> Any:
    """The config of a project that has none."""
    path = folder / PYPROJECT
    project = pyproject.load(path)
    return _implying(_checked(_defaults(folder, project), path, "", lambda _: None))


def _implying(conf: Any) -> Any:
    """A project with nothing to build says in its requirements.txt what it needs."""
    listed = Path(conf.conf_dir, REQUIREMENTS)
    if not conf.build_command and listed.is_file():
        conf.implied_requirements = [listed]
    return conf


def is_kept_in(path: Path) -> bool:
    """Whether the file has our table. One that does not name us is none of our business."""
    return (
        path.is_file() and b"torchpace" in path.read_bytes() and has_table(path, files.read(path))
    )


def has_table(path: Path, text: str) -> bool:
    return _table(pyproject.parse(path, text)) is not None


def _table(project: Mapping[str, Any]) -> object:
    tools = project.get("tool")
    return tools.get("torchpace") if isinstance(tools, dict) else None


def _defaults(folder: Path, project: Mapping[str, Any]) -> dict[str, Any]:
    folder = folder.resolve()
    top = next((up for up in (folder, *folder.parents) if (up / ".git").exists()), folder)
    about = project.get("project")
    found = {
        "version": 1,
        "repo": ".",
        "repo_subdir": "/".join(folder.relative_to(top).parts),
        "project": about.get("name", folder.name) if isinstance(about, dict) else folder.name,
        **{f"{name}_dir": f"{FOLDER}/{name}" for name in ("env", "results", "html")},
    }
    packaged = project.keys() & {"project", "build-system"} or (folder / "setup.py").is_file()
    # With nothing to build, each commit's checkout is imported as it is.
    return found if packaged else {**found, "build_command": []}


def _checked(data: dict[str, Any], path: Path, text: str, note: Callable[[str], None]) -> Any:
    def place(key: str) -> str:
        name = rf"""["']?\b{re.escape(key)}["']?\s*"""
        pattern, start = rf"^(?![ \t]*//).*?{name}:", 0
        if path.suffix == ".toml":
            pattern, start = rf"^[ \t]*{name}=", max(0, text.find("[tool.torchpace"))
        found = re.compile(pattern, re.MULTILINE).search(text, start)
        line = text.count("\n", 0, found.start()) + 1 if found else None
        return f"{path.name} line {line}" if line else path.name

    for key in data:
        if key in _Keys.model_fields or not key[:1].isalpha():
            continue
        if meant := difflib.get_close_matches(key.lower(), _Keys.model_fields, n=1, cutoff=0.8):
            raise UsageError(f'{place(key)}: unknown key "{key}". Did you mean "{meant[0]}"?')
        note(f'{place(key)}: neither asv nor torchpace reads the key "{key}"')
    try:
        _Keys.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        raise UsageError(f'{place(key)}: "{key}": {first["msg"].lower()}') from None

    conf = Config.from_json({**data, "branches": data.get("branches") or [None]})
    # asv fills `pythons` with the current one.
    conf.named_pythons = data.get("pythons", [])
    conf.environment_type = conf.environment_type or "virtualenv"
    if conf.build_command is None:
        conf.build_command = BUILD
    if conf.install_command is None:
        conf.install_command = INSTALL
    for key in ("build_command", "install_command", "uninstall_command"):
        if isinstance(getattr(conf, key), str):
            setattr(conf, key, [getattr(conf, key)])
    _place_in(conf, path.absolute().parent)
    try:
        words = conf.pytest_args
        conf.pytest_args = shlex.split(words) if isinstance(words, str) else words
    except ValueError as error:
        raise UsageError(f'{place("pytest_args")}: "pytest_args": {str(error).lower()}') from None
    if (named := conf.requirements) is not None:
        conf.requirements = [
            _requirement(one, Path(conf.conf_dir), place("requirements"))
            for one in ([named] if isinstance(named, str) else named)
        ]
    for plugin in conf.plugins:
        sys.path.insert(0, conf.conf_dir)
        try:
            plugin_manager.import_plugin(plugin)
        except ImportError as error:
            raise UsageError(f"{place('plugins')}: cannot import {plugin}: {error}") from None
        finally:
            sys.path.remove(conf.conf_dir)
    return conf


def _requirement(text: str, folder: Path, place: str) -> str | Path:
    if text.endswith((".txt", ".in")):
        if not (folder / text).is_file():
            raise UsageError(f'{place}: "requirements": there is no file {folder / text}')
        return folder / text
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise UsageError(
            f'{place}: "requirements": {text!r} is neither a package, such as "scipy>=1.13", nor a'
            ' file, such as "benchmarks/requirements.txt"'
        ) from None


def is_url(repo: str) -> bool:
    return bool(re.match(r"[\w+]+://|[^/]+@[^/]+:", repo))


def _place_in(conf: Any, folder: Path) -> None:
    conf.conf_dir = str(folder)
    for key in ("pytest", "tests", "requirements", "threads"):
        vars(conf).setdefault(key, None)
    for key in ("commands", "pytest_args", "shared_paths", "implied_requirements", "named_pythons"):
        vars(conf).setdefault(key, ())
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
