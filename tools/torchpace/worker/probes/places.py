"""Tells the project's and the suite's files from the rest, and lists the lines that matter."""

from __future__ import annotations

import importlib.metadata
import linecache
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from .. import origins
from ..protocol import SUITE

# A file, a line and a function.
Frame = tuple[str, int, str]

_NEVER_OURS = ("torch", "asv_runner")


class Source(NamedTuple):
    in_suite: bool
    # Relative to the suite's folder or the project's root.
    path: str


class Places:
    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._installed = _installed(os.path.realpath(origins.folders().root))
        self._sources: dict[str, Source | None] = {}
        self._numbers: dict[tuple[str, int], int] = {}
        self.listed: list[dict[str, Any]] = []

    def source(self, file: str) -> Source | None:
        if file not in self._sources:
            self._sources[file] = self._find(file)
        return self._sources[file]

    def stack(self, frames: Iterable[Frame]) -> list[int]:
        """The project's frames, or else the suite's, as indexes into `listed`."""
        ours = [(source, frame) for frame in frames if (source := self.source(frame[0]))]
        project = [(source, frame) for source, frame in ours if not source.in_suite]
        return [self._number(source, *frame) for source, frame in project or ours]

    def _find(self, file: str) -> Source | None:
        name = origins.named(file, self._suite) if os.path.isfile(file) else ""
        source = Source(name.startswith(SUITE), name.removeprefix(SUITE))
        return source if name and not self._is_dependency(source) else None

    def _is_dependency(self, source: Source) -> bool:
        if self._installed and not (source.in_suite or "../project/" in source.path):
            return source.path not in self._installed
        parts = source.path.split(os.sep)
        return "site-packages" in parts or (parts[0] in _NEVER_OURS and not source.in_suite)

    def _number(self, source: Source, file: str, line: int, function: str) -> int:
        if (file, line) not in self._numbers:
            self._numbers[file, line] = len(self.listed)
            lines = linecache.getlines(file)
            self.listed.append(
                {
                    **source._asdict(),
                    "line": line,
                    "function": function,
                    "text": _first(lines[line - 1 : line]),
                    "above": _first(reversed(lines[: line - 1])),
                    "below": _first(lines[line:]),
                }
            )
        return self._numbers[file, line]


def _installed(root: str) -> set[str]:
    """The files that pip installed from a local build: site-packages holds dependencies too."""
    return {
        os.path.normpath(file)
        for package in importlib.metadata.distributions(path=[root])
        if '"file:' in (package.read_text("direct_url.json") or "")
        and "conda" not in (package.read_text("INSTALLER") or "")
        for file in package.files or ()
    }


def _first(lines: Iterable[str]) -> str:
    code = (line for line in map(str.strip, lines) if line and not line.startswith("#"))
    return next(code, "")[:200]
