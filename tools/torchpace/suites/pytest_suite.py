"""What the suites that pytest collects have in common: where they lie, and how pytest starts."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from torchpace.errors import UsageError
from torchpace.options import flags
from torchpace.suites.base import Naming, Suite

# What pytest reads in the folders above the tests: its own files, and those that it shares.
_OWN = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_SHARED = ("pyproject.toml", "tox.ini", "setup.cfg")
# Wheels often carry such a package by mistake.
_OF_TESTS = re.compile(r"(tests?|bench(marks?|es)?|perf(ormance)?)(_|$)")
_NOT_APART = (
    "so its code cannot be told from its tests. Name the folder or the file that has the tests"
)

_PytestSuite = TypeVar("_PytestSuite", bound="PytestSuite")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PytestSuite(Suite):
    """Cases are named from `folder`, which is all that counts as the suite and not the project."""

    runner = ("pytest>=7",)

    folder: Path
    # The project's folder, in which pytest starts, and the file or folder to collect.
    start: Path
    path: Path
    arguments: tuple[str, ...] = ()

    @classmethod
    def named(cls, naming: Naming) -> Suite | None:
        given, kept = getattr(naming.settings, cls.flag), getattr(naming.conf, cls.flag)
        if any(flags.names("command", naming.settings.command)):
            kept = None
        if not (given or kept):
            return None
        suite = cls.at(naming.folder, naming.start / given if given else None, kept)
        given_arguments = flags.arguments("pytest-args", naming.settings.pytest_args)
        return dataclasses.replace(
            suite,
            arguments=(*naming.conf.pytest_args, *given_arguments),
            stored_apart=not kept and cls.displaces_results(naming),
        )

    @classmethod
    def displaces_results(cls, naming: Naming) -> bool:
        """Whether the config's results folder is for another suite than one that a flag names."""
        return bool(naming.config and naming.config.suffix != ".toml")

    @classmethod
    def at(
        cls: type[_PytestSuite], start: Path, given: Path | None, kept: str | None = None
    ) -> _PytestSuite:
        """A part of the suite that the config names keeps the names that it has in the whole."""
        start = start.resolve()
        whole = (start / kept).resolve() if kept else None
        path = given.resolve() if given else whole
        assert path
        if "::" in path.name:
            raise UsageError(f"name a file or a folder of tests, not {path.name}. Pick with -b")
        folder = whole if whole and path.is_relative_to(whole) else path
        if start.is_relative_to(folder):
            raise UsageError(f"{folder} holds the whole project, {_NOT_APART}")
        return cls(folder=cls.extent(folder, start), start=start, path=path)

    @classmethod
    def extent(cls, path: Path, start: Path) -> Path:
        """A file's whole folder is the suite, unless that holds the project's code too."""
        # The file may be missing from the checkout, if the change under test adds it.
        is_file = path.suffix == ".py" and not path.is_dir()
        among_code = path.parent in (start, start / "src") or (path.parent / "__init__.py").exists()
        return path.parent if is_file and not among_code else path

    def settings(self) -> dict[str, Any]:
        """Paths start at the suite, so that they hold in any copy of it."""
        return {
            "start": os.path.relpath(self.start, self.folder),
            "path": os.path.relpath(self.path, self.folder),
            "arguments": self.arguments,
            "modules": self.modules,
        }

    def furnish(self, tree: Path) -> None:
        """With no settings in the tree, pytest would go on upwards, and might find another's.

        Of the files that it reads, this is the last, so any other in the tree still comes first.
        """
        path = tree / "setup.cfg"
        text = path.read_bytes() if path.is_file() else b""
        if b"[tool:pytest]" not in text:
            path.unlink(missing_ok=True)
            path.write_bytes(text + b"\n[tool:pytest]\n")

    @property
    def exists(self) -> bool:
        return self.located(self.path).exists()

    def require(self) -> None:
        if not self.exists:
            raise UsageError(f"there is no {self.path} for pytest to collect")

    def require_apart(self, packages: Iterable[Path]) -> None:
        for package in packages:
            is_held = any(Path(own) in (package, package.parent) for own in self.places[:1])
            if is_held and not _OF_TESTS.match(package.name):
                raise UsageError(f"{self.folder} holds the package {package.name}, {_NOT_APART}")

    def requirements(self, note: Callable[[str], None]) -> list[str | Path]:
        return [*self.own_requirements]

    @property
    def own_requirements(self) -> list[Path]:
        """The suite's own file of them. The one at the top is the project's."""
        folders = (up for up in (self.path, *self.path.parents) if self.start in up.parents)
        files = (self.located(folder) / "requirements.txt" for folder in folders)
        return [file for file in files if file.is_file()][:1]

    @property
    def companions(self) -> list[Path]:
        folders = (up for up in self.folder.parents if up.is_relative_to(self.start))
        return [folder / name for folder in folders for name in (*_OWN, *_SHARED)]

    def meaning(self, path: Path, text: str) -> object:
        if path.name not in _SHARED or path.is_relative_to(self.folder):
            return super().meaning(path, text)
        sections = re.split(r"^(?=\[)", text, flags=re.MULTILINE)
        own = "".join(part for part in sections if re.match(r"\[(tool[.:])?pytest\b", part))
        return [line for line in map(str.strip, own.splitlines()) if line and line[0] not in "#;"]
