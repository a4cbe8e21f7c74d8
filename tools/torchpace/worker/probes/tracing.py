"""Watches what a process runs of the project and the suite, and what it does beyond itself."""

from __future__ import annotations

import contextlib
import cProfile
import functools
import inspect
import os
import re
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import origins
from ..compat import compiler, cpython, torch
from ..protocol import TraceData
from . import forks
from .lookups import Lookups

_COMPILED = re.compile(r"__pycache__/([^/.]+)\.[^/]*pyc$")
_WORD = re.compile(r"""[^\s='"]+""")

_Listener = Callable[[str, "tuple[Any, ...]"], None]


class Function(NamedTuple):
    """Not the code object itself, since those of two files can be equal."""

    file: str
    line: int
    name: str
    flags: int


def _function(code: types.CodeType) -> Function:
    return Function(code.co_filename, code.co_firstlineno, code.co_name, code.co_flags)


class Tracer:
    """Starts at once. Without `calls` it notes only the files written, which costs little."""

    def __init__(self, suite: str, calls: bool, of_survey: bool = False) -> None:
        """In a survey, calls are watched only within `calls_watched`. And a thread that an earlier
        case left behind has been held against that case.
        """
        self._suite, self._own_folder = suite, os.path.join(os.getcwd(), "")
        # The words that it gave other programs, and the files that it opened.
        self._passed: set[str] = set()
        self._opened: set[str] = set()
        # The functions that a compiler has read, or that another thread has run.
        self._unprofiled: set[Function] = set()
        # A file's time is read from a clock that may lag by a tick.
        self._start = time.time() - 0.01
        self._escaped = not calls or (not of_survey and _has_threads())
        self._modules = set(sys.modules)
        self._threads: list[threading.Thread] = []
        self._undo = contextlib.ExitStack()
        self._listening = True
        self._undo.enter_context(_listening(self._audit))
        self._undo.enter_context(self._watching_threads())
        self._profiler = cProfile.Profile(subcalls=False, builtins=False) if calls else None
        self._lookups = Lookups(suite)
        self._of_survey = of_survey
        # Known once it has finished.
        self.ran_backward = False
        if self._profiler:
            self._undo.enter_context(self._lookups.watching())
            if not of_survey:
                self._undo.enter_context(self.calls_watched())

    @contextlib.contextmanager
    def calls_watched(self) -> Iterator[None]:
        assert self._profiler
        self._profiler.enable()
        try:
            yield
        finally:
            # From 3.12 the profiler is not the thread's, and no other can take its place.
            active: object = sys.getprofile()
            self._escaped |= sys.version_info < (3, 12) and active is not self._profiler
            self._profiler.disable()

    @contextlib.contextmanager
    def _watching_threads(self) -> Iterator[None]:
        """Not every Python has an audit event for a new thread."""
        start = threading.Thread.start

        def watched(thread: threading.Thread) -> None:
            if not compiler.is_running():
                self._follow(thread)
            start(thread)

        threading.Thread.start = watched  # type: ignore[method-assign,assignment]
        yield
        threading.Thread.start = start  # type: ignore[method-assign]

    def _follow(self, thread: threading.Thread) -> None:
        """One that ends within the trace, as those that load a model do, hides nothing."""
        self._threads.append(thread)
        run = thread.run

        def note(frame: types.FrameType, event: str, _: object) -> None:
            if self._audit not in _listeners():
                sys.setprofile(None)
            elif event == "call":
                self._unprofiled.add(_function(frame.f_code))

        def followed() -> None:
            if self._profiler and sys.getprofile() is None:
                sys.setprofile(note)
            try:
                run()
            finally:
                if sys.getprofile() is not note:
                    self._escaped = True

        vars(thread)["run"] = followed

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._listening:
            return
        if event == "object.__getattr__":
            if arguments[1] == "__code__":
                self._note_read(arguments[0])
        elif event == "sqlite3.connect" or (event == "open" and not arguments[2] & os.O_APPEND):
            self._note_file(arguments[0])
        elif event in ("os.listdir", "os.scandir") and self._profiler:
            self._lookups.note_path(arguments[0], sys._getframe(2), listed=True)
        elif event in cpython.STARTS_PROCESS and not compiler.is_running():
            self._note_process(event, arguments)

    def _note_read(self, function: Any) -> None:
        """TorchScript, Dynamo and their kind read a function, and never call it."""
        if sys._getframe(3).f_code.co_name != cpython.FLAG_READER:
            self._listening = False
            self._unprofiled.add(_function(function.__code__))
            self._listening = True

    def _note_file(self, path: object) -> None:
        if isinstance(path, (str, bytes, os.PathLike)) and not compiler.is_running():
            self._opened.add(os.path.abspath(os.fsdecode(path)))
            if self._profiler:
                self._lookups.note_path(path, sys._getframe(3))

    def _note_process(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.fork" and self._profiler:
            forks.log().follow_next()
            # It may stay, to serve later cases, and tells of each function only once.
            self._escaped |= self._of_survey
        else:
            self._escaped = True
            forks.log().write("escaped")
        for given in arguments[1:3] if event == "subprocess.Popen" else arguments[:1]:
            for word in given if isinstance(given, (list, tuple)) else [given]:
                if isinstance(word, (str, bytes, os.PathLike)):
                    self._passed.update([os.fsdecode(word), *_WORD.findall(os.fsdecode(word))])

    def so_far(self) -> set[Function]:
        """The functions that have run."""
        profiled = (entry.code for entry in self._profiler.getstats()) if self._profiler else ()
        codes = (code for code in profiled if isinstance(code, types.CodeType))
        return {*map(_function, codes), *self._unprofiled.copy()}

    def include(self, functions: set[Function]) -> None:
        self._unprofiled |= functions

    def finish(self) -> TraceData:
        self._undo.close()
        forks.log().stop_following()
        of_forks = forks.log().take()
        self._escaped |= bool(of_forks["escaped"])
        self._escaped |= any(thread.is_alive() and not _is_idle(thread) for thread in self._threads)
        ran = {(self._named(file), line) for file, line in (*self._functions(), *of_forks["ran"])}
        new_modules = sys.modules.keys() - self._modules
        imported = {self._named(origins.file(name) or "") for name in new_modules}
        sources = (_COMPILED.sub(r"\1.py", path) for path in self._opened | self._passed if path)
        outside = map(origins.in_working_tree, filter(os.path.exists, sources))
        return {
            "ran": sorted((name, line) for name, line in ran if name),
            "imported": sorted(filter(None, imported)),
            "escaped": self._escaped,
            "read": sorted({*self._lookups.names, *of_forks["asked"]}),
            "outside": sorted({path for path in outside if path is not None}),
            "wrote": self._written(),
        }

    def _named(self, file: str) -> str:
        may_be_ours = origins.may_be_own(file) or (self._suite and file.startswith(self._suite))
        return origins.named(file, self._suite) if may_be_ours else ""

    def _functions(self) -> set[tuple[str, int]]:
        """The file and the first line of each that ran."""
        if not self._profiler:
            return set()
        functions = self.so_far()
        self._escaped |= any(function.name == cpython.SPAWN_FUNCTION for function in functions)
        self.ran_backward = any(function.name == torch.BACKWARD for function in functions)
        # The others are modules and the bodies of classes.
        return {(file, line) for file, line, _, flags in functions if flags & inspect.CO_OPTIMIZED}

    def _written(self) -> list[str]:
        """By their times, since what Python only reads may have been written from C."""
        own = self._own_folder
        # A link in the worker's own folder may lead out of it.
        paths = {os.path.realpath(path) if path.startswith(own) else path for path in self._opened}
        return [
            path
            for path in paths
            if not (path.startswith((own, "/proc/", "/sys/")) or "__pycache__" in path)
            if os.path.isfile(path) and os.path.getmtime(path) >= self._start
        ]


@contextlib.contextmanager
def counting_processes() -> Iterator[list[str]]:
    """The list gains an item for each process that is started, other than by the compiler."""
    started: list[str] = []

    def listen(event: str, _: object) -> None:
        # subprocess gives an event of its own before this one.
        if event in cpython.STARTS_PROCESS and event != "os.posix_spawn":
            started.extend([] if compiler.is_running() else [event])

    with _listening(listen):
        yield started


@contextlib.contextmanager
def _listening(listener: _Listener) -> Iterator[None]:
    _listeners().append(listener)
    try:
        yield
    finally:
        _listeners().remove(listener)


@functools.cache
def _listeners() -> list[_Listener]:
    """An audit hook cannot be removed, so one serves every listener of the process."""
    listeners: list[_Listener] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        for listener in listeners:
            listener(event, arguments)

    sys.addaudithook(hook)
    return listeners


def _has_threads() -> bool:
    return sum(not _is_idle(thread) for thread in threading.enumerate()) > 1


def _is_idle(thread: threading.Thread) -> bool:
    """Any progress bar of tqdm's leaves a thread behind, which only redraws bars."""
    return type(thread).__module__ == "tqdm._monitor"
