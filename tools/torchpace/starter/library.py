"""What a project's packaging says of it. Nothing of it is run, not even setup.py."""

import ast
import configparser
import dataclasses
import difflib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from torchpace.asvlib import config
from torchpace.basics import files, pyproject
from torchpace.errors import UsageError

_NOT_THE_LIBRARY = re.compile(r"(tests?|testing|docs?|examples?|bench\w*|scripts|tools|setup)")
_USUAL_ROOTS = ("src", ".", "lib", "python")


@dataclasses.dataclass(frozen=True)
class Library:
    # The name that pip knows, and the one to import, if it could be found.
    name: str
    module: str | None
    # Whether installing it is known to bring torch, and otherwise the extras that would.
    needs_torch: bool
    torch_extras: list[str]
    # What its build needs, if torch is among that.
    build_tools: list[str]
    uses_uv: bool
    # Otherwise it is an application, which is run from its checkout.
    is_built: bool
    # The Pythons that it allows, such as ">=3.12".
    pythons: str


def is_packaged(folder: Path) -> bool:
    data = pyproject.load(folder / "pyproject.toml")
    declared = data.keys() & {"project", "build-system"} or pyproject.table(data, "tool.poetry")
    return bool(declared or (folder / "setup.py").is_file() or _setup_cfg(folder).get("name"))


def read(folder: Path) -> Library:
    data = pyproject.load(folder / "pyproject.toml")
    project, poetry = pyproject.table(data, "project"), pyproject.table(data, "tool.poetry")
    cfg, (script, imports) = _setup_cfg(folder), _setup_py(folder)
    declared = (source.get("name") for source in (project, poetry, cfg, script))
    name = next((one for one in declared if one and isinstance(one, str)), None)
    module = _module(folder, name or folder.name, _roots(data, cfg, script))

    optional = pyproject.table(poetry, "dependencies.torch").get("optional")
    required = [
        *project.get("dependencies", ()),
        *(() if optional else poetry.get("dependencies", ())),
        *cfg.get("install_requires", "").splitlines(),
        *(script.get("install_requires") or ()),
    ]
    extras = pyproject.table(project, "optional-dependencies")
    tools = _names(pyproject.table(data, "build-system").get("requires", ["setuptools", "wheel"]))
    uv = pyproject.table(data, "tool.uv")
    uses_uv = (folder / "uv.lock").exists() or bool(uv)
    # uv builds no project that has no build system.
    backend = "build-system" in data or (folder / "setup.py").is_file() or not uses_uv
    is_built = is_packaged(folder) and uv.get("package", poetry.get("package-mode", backend))
    listed = folder / config.REQUIREMENTS
    if not is_built and listed.is_file():
        required += listed.read_text("utf-8", "replace").splitlines()
    allowed = (
        project.get("requires-python"),
        pyproject.table(poetry, "dependencies").get("python"),
        *(source.get("python_requires") for source in (cfg, script)),
    )
    return Library(
        name=name or (is_built and module) or folder.name,
        # Importing an application may start it.
        module=module if is_built else None,
        needs_torch="torch" in _names(required),
        torch_extras=[extra for extra, texts in extras.items() if "torch" in _names(texts)],
        build_tools=sorted({*tools, "torch"}) if "torch" in (*tools, *imports) else [],
        uses_uv=uses_uv,
        is_built=bool(is_built),
        pythons=next((one for one in allowed if isinstance(one, str)), ""),
    )


def _names(requirements: Iterable[object]) -> list[str]:
    found = (re.match(r"\s*([\w.-]+)", str(text)) for text in requirements)
    return [match[1].lower() for match in found if match]


def _setup_cfg(folder: Path) -> dict[str, str]:
    path, parser = folder / "setup.cfg", configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(files.read(path) if path.is_file() else "", str(path))
    except configparser.Error as error:
        raise UsageError(f"cannot read setup.cfg: {error}") from None
    sections = (name for name in ("metadata", "options") if name in parser)
    return {key: value for name in sections for key, value in parser[name].items()}


def _setup_py(folder: Path) -> tuple[dict[str, Any], set[str]]:
    """The arguments of `setup` that are constants, and the packages that the file imports."""
    path = folder / "setup.py"
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes() if path.is_file() else b"")))
    except SyntaxError as error:
        raise UsageError(f"{path} line {error.lineno}: {error.msg}") from None
    assigned: dict[str, ast.expr] = {}
    given: list[ast.keyword] = []
    modules: list[str] = []
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value):
                assigned.setdefault(name, value)
            case ast.Call(ast.Name("setup") | ast.Attribute(attr="setup")):
                given += node.keywords
            case ast.Import():
                modules += (alias.name for alias in node.names)
            case ast.ImportFrom(str(module)):
                modules.append(module)
    arguments = {}
    for keyword in given:
        value = keyword.value
        value = assigned.get(value.id, value) if isinstance(value, ast.Name) else value
        try:
            arguments[str(keyword.arg)] = ast.literal_eval(value)
        except (TypeError, ValueError):
            continue
    return arguments, {module.partition(".")[0] for module in modules}


def _roots(data: dict[str, Any], cfg: dict[str, str], script: dict[str, Any]) -> Iterator[str]:
    """The folders in which the packages may lie, likeliest first."""
    setuptools = pyproject.table(data, "tool.setuptools")
    for mapping in (setuptools.get("package-dir"), script.get("package_dir")):
        yield from [mapping[""]] if mapping and "" in mapping else ()
    yield from pyproject.table(setuptools, "packages.find").get("where", ())
    yield from re.findall(r"^\s*=\s*(\S+)", cfg.get("package_dir", ""), re.MULTILINE)
    for package in pyproject.table(data, "tool.poetry").get("packages", ()):
        yield package.get("from", ".")
    for path in pyproject.table(data, "tool.hatch.build.targets.wheel").get("packages", ()):
        yield str(Path(path).parent)
    yield from _USUAL_ROOTS


def _module(folder: Path, name: str, roots: Iterable[str]) -> str | None:
    """The top-level package whose name is most like the library's."""
    wanted = re.sub(r"[-.]", "_", name).lower()
    found = []
    for path in (path for root in roots for path in sorted((folder / root).glob("*"))):
        named = path.stem.lower() == wanted
        # A lone module, or a namespace package, counts only if it has the library's name.
        if path.stem.isidentifier() and (
            (named and (path.suffix == ".py" or any(path.rglob("*.py"))))
            or ((path / "__init__.py").is_file() and not _NOT_THE_LIBRARY.fullmatch(path.name))
        ):
            found.append(path.stem)
    return max(
        found,
        key=lambda one: difflib.SequenceMatcher(a=one.lower(), b=wanted).ratio(),
        default=None,
    )
