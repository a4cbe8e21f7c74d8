"""Where a pytest suite lies among its side's files."""

from __future__ import annotations

import os
from pathlib import Path


class Tree:
    def __init__(self, suite: Path) -> None:
        self.suite = suite

    def of_suite(self, file: str) -> bool:
        path = Path(os.path.realpath(file))
        above = path.name == "conftest.py" and path.parent in self.suite.parents
        return above or path.is_relative_to(self.suite)
