"""Where a pytest-benchmark suite lies, and how pytest is to be started on it."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path

from torchpace.errors import UsageError

# What pytest reads in the folders above the tests.
_ABOVE = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")


@dataclasses.dataclass(frozen=True)
class PytestSuite:
    # The project's folder, in which pytest starts.
    root: Path
    # The file or folder to collect.
    path: Path
    # All that counts as the suite and not as the project. Cases are named from it.
    extent: Path
    arguments: Sequence[str]

    @classmethod
    def of(
        cls, root: Path, kept: Path | None, given: Path | None, arguments: Sequence[str]
    ) -> "PytestSuite | None":
        """A part of the suite that the config names keeps the names that it has in the whole."""
        path = given or kept
        if path is None:
            return None
        root, path, kept = root.resolve(), path.resolve(), kept and kept.resolve()
        if "::" in path.name:
            raise UsageError(f"--pytest takes a file or a folder, not {path.name}. Pick with -b")
        extent = kept if kept and path.is_relative_to(kept) else path
        if root.is_relative_to(extent):
            raise UsageError(
                f"{extent} holds the whole project, so its code cannot be told from its benchmarks."
                " Name the folder or the file that has the benchmarks"
            )
        folder = extent.parent
        among_code = folder in (root, root / "src") or (folder / "__init__.py").exists()
        return cls(root, path, folder if _is_file(extent) and not among_code else extent, arguments)

    @property
    def above(self) -> list[Path]:
        """The files outside the suite that may steer it, whether or not they exist."""
        folders = (up for up in self.extent.parents if up.is_relative_to(self.root))
        return [folder / name for folder in folders for name in _ABOVE]

    @property
    def requirements(self) -> list[Path]:
        file = self.extent / "requirements.txt"
        return [file] if file.is_file() else []

    def within(self, extent: Path) -> Path:
        """What to collect in another commit's copy of the suite."""
        return extent / self.path.relative_to(self.extent)

    def to_json(self) -> str:
        """For workers. Paths start at the suite, so that they hold in any commit's copy of it."""
        paths = {
            name: os.path.relpath(getattr(self, name), self.extent) for name in ("root", "path")
        }
        return json.dumps({**paths, "arguments": list(self.arguments)})


def _is_file(path: Path) -> bool:
    """It may be missing from the checkout, if the change under test adds it."""
    return path.suffix == ".py" and not path.is_dir()
