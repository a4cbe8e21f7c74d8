"""Where a pytest-benchmark suite lies, and how pytest is to be started on it."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchpace.errors import UsageError

# What pytest reads in the folders above the tests.
_OWN = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_SHARED = ("pyproject.toml", "tox.ini", "setup.cfg")
# Wheels often carry such a package by mistake.
_OF_TESTS = re.compile(r"(tests?|bench(marks?|es)?|perf(ormance)?)(_|$)")
_NOT_APART = (
    "so its code cannot be told from its tests. Name the folder or the file that has the tests"
)


@dataclasses.dataclass(frozen=True)
class PytestSuite:
    # The project's folder, in which pytest starts.
    root: Path
    # The file or folder to collect.
    path: Path
    # All that counts as the suite and not as the project. Cases are named from it.
    extent: Path
    arguments: Sequence[str]
    # Whether these are ordinary tests, and no benchmarks.
    ordinary: bool = False

    @classmethod
    def of(
        cls,
        root: Path,
        kept: Path | None,
        given: Path | None,
        arguments: Sequence[str],
        ordinary: bool = False,
    ) -> "PytestSuite | None":
        """A part of the suite that the config names keeps the names that it has in the whole."""
        path = given or kept
        if path is None:
            return None
        root, path, kept = root.resolve(), path.resolve(), kept and kept.resolve()
        if "::" in path.name:
            raise UsageError(f"name a file or a folder of tests, not {path.name}. Pick with -b")
        extent = kept if kept and path.is_relative_to(kept) else path
        if root.is_relative_to(extent):
            raise UsageError(f"{extent} holds the whole project, {_NOT_APART}")
        folder = extent.parent
        among_code = folder in (root, root / "src") or (folder / "__init__.py").exists()
        extent = folder if _is_file(extent) and not among_code else extent
        return cls(root, path, extent, arguments, ordinary)

    @property
    def above(self) -> list[Path]:
        """The files outside the suite that may steer it, whether or not they exist."""
        folders = (up for up in self.extent.parents if up.is_relative_to(self.root))
        return [folder / name for folder in folders for name in (*_OWN, *_SHARED)]

    @property
    def requirements(self) -> list[Path]:
        """The suite's own file of them. The one at the top is the project's."""
        folders = (up for up in (self.extent, *self.extent.parents) if self.root in up.parents)
        return [file for up in folders if (file := up / "requirements.txt").is_file()][:1]

    def within(self, extent: Path) -> Path:
        """What to collect in another commit's copy of the suite."""
        return extent / self.path.relative_to(self.extent)

    def moved(self, extent: Path) -> "PytestSuite":
        """Another commit's copy of the suite."""
        root = extent.parents[len(self.extent.relative_to(self.root).parts) - 1]
        return dataclasses.replace(self, root=root, path=self.within(extent), extent=extent)

    def require_apart(self, modules: Iterable[str]) -> None:
        """The suite is the same on every side, so it must not hold a package that is measured."""
        for name in modules:
            inner = self.extent if self.extent.name == name else self.extent / name
            if (inner / "__init__.py").is_file() and not _OF_TESTS.match(name):
                raise UsageError(f"{self.extent} holds the package {name}, {_NOT_APART}")

    def to_json(self) -> str:
        """For workers. Paths start at the suite, so that they hold in any copy of it."""
        places = {"root": self.root, "path": self.path}
        paths = {name: os.path.relpath(path, self.extent) for name, path in places.items()}
        return json.dumps({**paths, "arguments": list(self.arguments), "ordinary": self.ordinary})


def settings_in(name: str, text: str) -> object:
    """What pytest reads of a file above the suite. Some are shared with other tools."""
    if os.path.basename(name) not in _SHARED:
        return text
    sections = re.split(r"^(?=\[)", text, flags=re.MULTILINE)
    ours = "".join(one for one in sections if re.match(r"\[(tool[.:])?pytest\b", one))
    return [line for line in map(str.strip, ours.splitlines()) if line and line[0] not in "#;"]


def _is_file(path: Path) -> bool:
    """It may be missing from the checkout, if the change under test adds it."""
    return path.suffix == ".py" and not path.is_dir()
