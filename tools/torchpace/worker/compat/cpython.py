"""CPython's private interfaces."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

# The events that Python's audit hooks get as a process starts. multiprocessing's spawn gives none.
STARTS_PROCESS = (
    "subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec",
)  # fmt: skip
SPAWN_FUNCTION = "spawnv_passfds"
# `inspect` reads a function's code here only to see whether it is a generator.
FLAG_READER = "_has_code_flag"
# The modules that lie between `os.environ` or `os.stat` and the code that asks.
GO_BETWEENS = ("os", "collections.abc", "_collections_abc", "genericpath", "posixpath", "pathlib",
    "pathlib._local", "pathlib._abc", "glob")  # fmt: skip
Environ: Any = os._Environ


def starts_thread_or_process(code: types.CodeType) -> bool:
    """Those that give no audit event on every Python."""
    of_threading = code.co_filename == threading.__file__
    return code.co_name == SPAWN_FUNCTION or (of_threading and code.co_name == "start")


def thread_hooks() -> tuple[Any, Any]:
    """The trace function and the profile function that a new thread gets."""
    return vars(threading)["_trace_hook"], vars(threading)["_profile_hook"]


def loop_is_running() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


@contextlib.contextmanager
def running_loop_set_aside() -> Iterator[None]:
    """A notebook's loop, or an async test's, stands still meanwhile."""
    asyncio = sys.modules["asyncio"]
    with contextlib.ExitStack() as undo:
        if outer := asyncio._get_running_loop():
            if task := asyncio.current_task():
                asyncio._leave_task(outer, task)
                undo.callback(asyncio._enter_task, outer, task)
            asyncio._set_running_loop(None)
            undo.callback(asyncio._set_running_loop, outer)
        yield


@contextlib.contextmanager
def dropped_coroutines() -> Iterator[list[str]]:
    """Python calls this function of `warnings` for each coroutine that is dropped unstarted."""
    hooks, names = vars(warnings), list[str]()
    warn = hooks["_warn_unawaited_coroutine"]
    hooks["_warn_unawaited_coroutine"] = lambda coroutine: names.append(coroutine.__qualname__)
    try:
        yield names
    finally:
        hooks["_warn_unawaited_coroutine"] = warn


@contextlib.contextmanager
def imports_through(hook: Callable[[str, Callable[[], object]], object]) -> Iterator[None]:
    """`hook` gets the name of each module that this thread imports, and what really does that."""
    machinery = vars(sys.modules["_frozen_importlib"])
    load, thread = machinery["_find_and_load"], threading.get_ident()

    def loading(name: str, *arguments: object) -> object:
        if threading.get_ident() != thread:
            return load(name, *arguments)
        return hook(name, lambda: load(name, *arguments))

    machinery["_find_and_load"] = loading
    try:
        yield
    finally:
        machinery["_find_and_load"] = load


def import_seconds(call: Callable[[], object], clock: Callable[[], float]) -> float:
    """Run the call, and give the time that this thread's imports take in it."""
    seconds = 0.0

    def timed(_: str, load: Callable[[], object]) -> object:
        nonlocal seconds
        before, start = seconds, clock()
        try:
            return load()
        finally:
            # The imports within this one are part of it.
            seconds = before + clock() - start

    with imports_through(timed):
        call()
    return seconds
