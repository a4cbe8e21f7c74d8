"""Where a pytest suite lies among its side's files."""

from __future__ import annotations

import os
from pathlib import Path


class Tree:
    """`start` is the folder in which pytest starts."""

    def __init__(self, suite: Path, start: Path) -> None:
        self.suite, self._start = suite, start

    def of_suite(self, file: str) -> bool:
        path = Path(os.path.realpath(file))
        above = path.name == "conftest.py" and path.parent in self.suite.parents
        return above or path.is_relative_to(self.suite)

    def furnish(self, folder: Path) -> None:
        """Make a worker's own folder look like the one where pytest starts, for relative paths."""
        for entry in self._start.iterdir():
            if not os.path.lexists(folder / entry.name):
                (folder / entry.name).symlink_to(entry)
