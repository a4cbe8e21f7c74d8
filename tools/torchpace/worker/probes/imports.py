"""The packages that a call imports, each with the project's line that asks for it."""

from __future__ import annotations

import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..compat import cpython
from . import lines
from .places import Frame, Places


def of(call: Callable[[], object], places: Places) -> list[dict[str, Any]]:
    """What a package imports in turn is a part of it. Seconds are the processor's."""
    rows: list[dict[str, Any]] = []

    def load(name: str, really: Callable[[], object]) -> object:
        asking = next(_frames(sys._getframe(1)), None)
        if not (asking and places.source(asking[0])):
            return really()
        known, earlier, start = len(sys.modules), len(rows), time.process_time()
        try:
            return really()
        finally:
            within, file = rows[earlier:], getattr(sys.modules.get(name), "__file__", None)
            loaded = len(sys.modules) - known - sum(row["modules"] for row in within)
            seconds = time.process_time() - start - sum(row["seconds"] for row in within)
            rows.append(
                {
                    "name": name,
                    "own": bool(file and places.source(file)),
                    "modules": loaded,
                    "seconds": seconds,
                    "place": dict(places.listed[places.stack([asking])[0]]),
                }
            )

    with cpython.imports_through(load):
        call()
    return [row for row in rows if row["modules"] > 0]


def _frames(frame: types.FrameType | None) -> Iterator[Frame]:
    """Without the import system's, and ours."""
    while frame:
        file = frame.f_code.co_filename
        if "importlib" not in file and file not in (__file__, cpython.__file__):
            yield file, frame.f_lineno, lines.name(frame.f_code)
        frame = frame.f_back
