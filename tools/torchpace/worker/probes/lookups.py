"""Notes the variables and the paths that the project and the suite ask about.

What a case runs depends on the answers, and not least on a file that is missing. So a record of
work holds only as long as they stay the same.
"""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import types
from collections.abc import Iterator
from typing import Any

from .. import origins
from ..compat import cpython
from . import forks


class Lookups:
    def __init__(self, suite: str) -> None:
        self._suite = suite
        # Variables as $NAME. Paths as ?PATH, from the top of the tree if they lie in it, and with a
        # slash at the end if they were listed.
        self.names: set[str] = set()
        self._busy = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        lookups, stat = self, os.stat

        class Watched(cpython.Environ):  # type: ignore[misc]
            def __getitem__(self, name: str) -> str:
                if lookups._is_users(sys._getframe(1)):
                    lookups._add(f"${name}")
                return str(super().__getitem__(name))

        def watched_stat(path: Any, **options: Any) -> os.stat_result:
            self.note_path(path, sys._getframe(1))
            return stat(path, **options)

        # shutil looks in these to learn what `os.stat` can do.
        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            abilities.add(watched_stat)
        os.environ.__class__, os.stat = Watched, watched_stat
        yield
        os.environ.__class__, os.stat = cpython.Environ, stat

    def note_path(self, path: object, frame: types.FrameType, listed: bool = False) -> None:
        if isinstance(path, (str, os.PathLike)) and self._is_users(frame):
            with self._unwatched():
                lasting = _lasting(os.path.abspath(os.fsdecode(path)) + ("/" if listed else ""))
            if lasting:
                self._add(f"?{lasting}")

    def _add(self, name: str) -> None:
        if name not in self.names:
            self.names.add(name)
            forks.log().write("asked", name)

    def _is_users(self, frame: types.FrameType) -> bool:
        while frame.f_back and frame.f_globals.get("__name__") in cpython.GO_BETWEENS:
            frame = frame.f_back
        file = frame.f_code.co_filename
        if self._busy or not origins.may_be_own(file):
            return False
        with self._unwatched():
            return bool(origins.named(file, self._suite))

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        """Naming a file asks about paths and variables too."""
        self._busy = True
        try:
            yield
        finally:
            self._busy = False


def _lasting(path: str) -> str | None:
    """None for a path that will be another, or gone, in the next comparison."""
    tree = origins.folders().tree
    for top in (tree, origins.real(tree)):
        if path.startswith(f"{top}/"):
            return path[len(top) + 1 :] or "./"
    sandbox = os.path.dirname(origins.real(origins.folders().build))
    passing = sandbox, os.path.join(tempfile.gettempdir(), "tmp"), "/proc/", "/sys/", "/dev/"
    return None if path.startswith(passing) else path
