"""Reads a project's pyproject.toml, setup.cfg and setup.py, without running any of its code."""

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
    # The requirements of its build, if it is built against torch.
    build_tools: list[str]
    uses_uv: bool
    # False for an application, which is run from its checkout.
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
    cfg, (setup_args, imports) = _setup_cfg(folder), _setup_py(folder)
    declared_names = (source.get("name") for source in (project, poetry, cfg, setup_args))
    name = next((name for name in declared_names if name and isinstance(name, str)), None)
    module = _module(folder, name or folder.name, _roots(data, cfg, setup_args))
    uses_uv = (folder / "uv.lock").exists() or bool(pyproject.table(data, "tool.uv"))
    is_built = _is_built(folder, data, uses_uv)
    required = _dependencies(data, cfg, setup_args)
    if not is_built:
        # Importing an application may start it.
        module = None
        if (listing := folder / config.REQUIREMENTS).is_file():
            required += listing.read_text("utf-8", "replace").splitlines()
    extras = pyproject.table(project, "optional-dependencies")
    tools = _names(pyproject.table(data, "build-system").get("requires", ["setuptools", "wheel"]))
    return Library(
        name=name or module or folder.name,
        module=module,
        needs_torch="torch" in _names(required),
        torch_extras=[extra for extra, texts in extras.items() if "torch" in _names(texts)],
        build_tools=sorted({*tools, "torch"}) if "torch" in (*tools, *imports) else [],
        uses_uv=uses_uv,
        is_built=is_built,
        pythons=_allowed_pythons(data, cfg, setup_args),
    )


def _is_built(folder: Path, data: dict[str, Any], uses_uv: bool) -> bool:
    if not is_packaged(folder):
        return False
    # uv builds no project that has no build system.
    by_default = "build-system" in data or (folder / "setup.py").is_file() or not uses_uv
    by_poetry = pyproject.table(data, "tool.poetry").get("package-mode", by_default)
    return bool(pyproject.table(data, "tool.uv").get("package", by_poetry))


def _dependencies(
    data: dict[str, Any], cfg: dict[str, str], setup_args: dict[str, Any]
) -> list[Any]:
    poetry = pyproject.table(data, "tool.poetry")
    torch_is_optional = pyproject.table(poetry, "dependencies.torch").get("optional")
    return [
        *pyproject.table(data, "project").get("dependencies", ()),
        *(() if torch_is_optional else poetry.get("dependencies", ())),
        *cfg.get("install_requires", "").splitlines(),
        *(setup_args.get("install_requires") or ()),
    ]


def _allowed_pythons(data: dict[str, Any], cfg: dict[str, str], setup_args: dict[str, Any]) -> str:
    specifiers = (
        pyproject.table(data, "project").get("requires-python"),
        pyproject.table(data, "tool.poetry.dependencies").get("python"),
        cfg.get("python_requires"),
        setup_args.get("python_requires"),
    )
    return next((text for text in specifiers if isinstance(text, str)), "")


def _names(requirements: Iterable[object]) -> list[str]:
    matches = (re.match(r"\s*([\w.-]+)", str(text)) for text in requirements)
    return [match[1].lower() for match in matches if match]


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
    keywords: list[ast.keyword] = []
    modules: list[str] = []
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value):
                assigned.setdefault(name, value)
            case ast.Call(ast.Name("setup") | ast.Attribute(attr="setup")):
                keywords += node.keywords
            case ast.Import():
                modules += (alias.name for alias in node.names)
            case ast.ImportFrom(str(module)):
                modules.append(module)
    arguments = {}
    for keyword in keywords:
        value = keyword.value
        value = assigned.get(value.id, value) if isinstance(value, ast.Name) else value
        try:
            arguments[str(keyword.arg)] = ast.literal_eval(value)
        except (TypeError, ValueError):
            continue
    return arguments, {module.partition(".")[0] for module in modules}


def _roots(data: dict[str, Any], cfg: dict[str, str], setup_args: dict[str, Any]) -> Iterator[str]:
    """The folders in which the packages may lie, likeliest first."""
    setuptools = pyproject.table(data, "tool.setuptools")
    for mapping in (setuptools.get("package-dir"), setup_args.get("package_dir")):
        if mapping and "" in mapping:
            yield mapping[""]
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
    candidates = []
    for path in (path for root in roots for path in sorted((folder / root).glob("*"))):
        has_name = path.stem.lower() == wanted
        # A lone module, or a namespace package, counts only if it has the library's name.
        if path.stem.isidentifier() and (
            (has_name and (path.suffix == ".py" or any(path.rglob("*.py"))))
            or ((path / "__init__.py").is_file() and not _NOT_THE_LIBRARY.fullmatch(path.name))
        ):
            candidates.append(path.stem)
    return max(
        candidates,
        key=lambda module: difflib.SequenceMatcher(a=module.lower(), b=wanted).ratio(),
        default=None,
    )
