"""Watches what a process runs of the project and the suite, and what it does beyond itself."""

from __future__ import annotations

import cProfile
import functools
import os
import re
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any

from . import origins

_COMPILED = re.compile(r"__pycache__/([^/.]+)\.[^/]*pyc$")
_WORD = re.compile(r"""[^\s='"]+""")
STARTS = ("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec")

# The modules that lie between `os.environ` and the code that reads it.
_BETWEEN = ("os", "collections.abc", "_collections_abc")


class Tracer:
    """Starts at once. Without `calls` it notes only the files written, which costs little."""

    def __init__(self, suite: str, calls: bool) -> None:
        self._suite, self._own_folder = suite, os.path.join(os.getcwd(), "")
        # The words that it gave other programs, and each variable with the file that read it.
        self._passed: set[str] = set()
        self._variables: set[tuple[str, str]] = set()
        self._read: set[tuple[str, int, str]] = set()
        self._opened: set[str] = set()
        # A file's time is read from a clock that may lag by a tick.
        self._start = time.time() - 0.01
        self._escaped = not calls or _has_threads()
        # What the threads that it starts have run.
        self._in_threads: set[types.CodeType] = set()
        self._profiler = cProfile.Profile(subcalls=False, builtins=False) if calls else None
        self._modules = set(sys.modules)
        self._active = True
        _listeners()[:] = [self._audit]
        # Not every Python has an audit event for a new thread.
        start = self._start_thread = threading.Thread.start
        self._threads: list[threading.Thread] = []

        def watched(thread: threading.Thread) -> None:
            if self._active and not _within_compiler():
                self._follow(thread)
            start(thread)

        threading.Thread.start = watched  # type: ignore[method-assign,assignment]
        if self._profiler:
            self._watch_variables()
            self._profiler.enable()

    def _follow(self, thread: threading.Thread) -> None:
        """One that ends within the trace, as those that load a model do, hides nothing."""
        self._threads.append(thread)
        run = thread.run

        def note(frame: types.FrameType, event: str, _: object) -> None:
            if self._audit not in _listeners():
                sys.setprofile(None)
            elif event == "call":
                self._in_threads.add(frame.f_code)

        def followed() -> None:
            if self._profiler and sys.getprofile() is None:
                sys.setprofile(note)
            try:
                run()
            finally:
                if sys.getprofile() is not note:
                    self._escaped = True

        vars(thread)["run"] = followed

    def _watch_variables(self) -> None:
        plain = type(os.environ)

        class Watched(plain):  # type: ignore[valid-type,misc]
            def __getitem__(environ, name: str) -> str:
                frame = sys._getframe(1)
                while frame.f_back and frame.f_globals.get("__name__") in _BETWEEN:
                    frame = frame.f_back
                self._variables.add((frame.f_code.co_filename, name))
                return str(super().__getitem__(name))

        os.environ.__class__ = Watched

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._active:
            return
        if event == "object.__getattr__":
            # TorchScript, Dynamo and their kind read a function, and never call it.
            # A decorator such as `no_grad` only asks `inspect` whether it is a generator.
            if arguments[1] == "__code__" and sys._getframe(2).f_code.co_name != "_has_code_flag":
                self._active = False
                code = arguments[0].__code__
                self._active = True
                self._read.add((code.co_filename, code.co_firstlineno, code.co_name))
        elif event == "open":
            if not arguments[2] & os.O_APPEND:
                self._note_file(arguments[0])
        elif event == "sqlite3.connect":
            self._note_file(arguments[0])
        elif event in STARTS and not _within_compiler():
            self._escaped = True
            for given in arguments[1:3] if event == "subprocess.Popen" else arguments[:1]:
                for word in given if isinstance(given, (list, tuple)) else [given]:
                    if isinstance(word, (str, bytes, os.PathLike)):
                        self._passed.update([os.fsdecode(word), *_WORD.findall(os.fsdecode(word))])

    def _note_file(self, path: object) -> None:
        if isinstance(path, (str, bytes, os.PathLike)) and not _within_compiler():
            self._opened.add(os.path.abspath(os.fsdecode(path)))

    def finish(self) -> dict[str, Any]:
        self._escaped |= any(one.is_alive() and not _is_idle(one) for one in self._threads)
        _listeners().clear()
        threading.Thread.start = self._start_thread  # type: ignore[method-assign]
        seen = set(self._read)
        if self._profiler:
            # From 3.12 the profiler is not the thread's, and no other can take its place.
            active: object = sys.getprofile()
            self._escaped |= sys.version_info < (3, 12) and active is not self._profiler
            self._profiler.disable()
            os.environ.__class__ = os._Environ
            codes = [entry.code for entry in self._profiler.getstats()]
            for code in (*codes, *self._in_threads.copy()):
                if isinstance(code, types.CodeType):
                    # multiprocessing starts a process without an audit event.
                    self._escaped |= code.co_name == "spawnv_passfds"
                    if code.co_flags & 1:  # CO_OPTIMIZED: neither a module nor a class body
                        seen.add((code.co_filename, code.co_firstlineno, code.co_name))
        ours = functools.partial(origins.named, suite=self._suite)
        files = (origins.file(name) for name in sys.modules.keys() - self._modules)
        here = self._own_folder
        # A link in the worker's own folder may lead out of it.
        opened = {os.path.realpath(p) if p.startswith(here) else p for p in self._opened}
        sources = (_COMPILED.sub(r"\1.py", path) for path in self._opened | self._passed if path)
        outside = map(origins.in_working_tree, filter(os.path.exists, sources))
        return {
            "ran": sorted({(ours(file), line) for file, line, _ in seen if ours(file)}),
            "imported": sorted({ours(file) for file in files if file and ours(file)}),
            "escaped": self._escaped,
            "read": sorted({f"${name}" for file, name in self._variables if ours(file)}),
            "outside": sorted({path for path in outside if path is not None}),
            "wrote": [path for path in opened if self._is_new(path) and not path.startswith(here)],
        }

    def _is_new(self, path: str) -> bool:
        """By its time, since what Python only reads may have been written from C."""
        if path.startswith(("/proc/", "/sys/")) or "__pycache__" in path:
            return False
        return os.path.isfile(path) and os.path.getmtime(path) >= self._start


@functools.cache
def _listeners() -> list[Callable[[str, tuple[Any, ...]], None]]:
    """An audit hook cannot be removed, so one serves every trace of the process."""
    found: list[Callable[[str, tuple[Any, ...]], None]] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        for listener in found:
            listener(event, arguments)

    sys.addaudithook(hook)
    return found


def _has_threads() -> bool:
    return sum(not _is_idle(thread) for thread in threading.enumerate()) > 1


def _is_idle(thread: threading.Thread) -> bool:
    """Any progress bar of tqdm's leaves a thread behind, which only redraws bars."""
    return type(thread).__module__ == "tqdm._monitor"


def _within_compiler() -> bool:
    """Inductor's threads, processes and files run none of the project."""
    frame: types.FrameType | None = sys._getframe()
    while frame and "/torch/_inductor/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None
