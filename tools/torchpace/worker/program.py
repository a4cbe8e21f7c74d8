"""Runs a command's Python program as the interpreter would, and writes what it saw as JSON.

Usage: program.py MODE FILE SUITE (SCRIPT | -m MODULE | -c CODE) ARGUMENT...

A timed run has the mode `imports`, which only adds up the time that they take. `calls` and
`operators_of` are for runs that are not timed.
"""

import importlib
import os
import runpy
import sys
import threading
import time
import types
from collections.abc import Callable

_ENTERED = time.time()


def _program(arguments: list[str]) -> Callable[[], object]:
    first = arguments[0]
    if first == "-m":
        sys.argv, sys.path[0] = arguments[1:], os.getcwd()
        return lambda: runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    if first == "-c":
        sys.argv, sys.path[0] = [first, *arguments[2:]], ""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        return lambda: exec(arguments[1], vars(main))
    sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(first))
    return lambda: runpy.run_path(os.path.abspath(first), run_name="__main__")


def _imports(call: Callable[[], object]) -> dict[str, object]:
    machinery = vars(importlib.import_module("importlib._bootstrap"))
    load, thread, seconds = machinery["_find_and_load"], threading.get_ident(), 0.0

    def timed(*arguments: object) -> object:
        nonlocal seconds
        if threading.get_ident() != thread:
            return load(*arguments)
        # The imports within this one are part of it.
        machinery["_find_and_load"], start = load, time.perf_counter()
        try:
            return load(*arguments)
        finally:
            seconds += time.perf_counter() - start
            machinery["_find_and_load"] = timed

    machinery["_find_and_load"] = timed
    call()
    return {"entered": _ENTERED, "importing": seconds}


def _main(mode: str, file: str, suite: str, *arguments: str) -> None:
    program, process = _program(list(arguments)), os.getpid()

    def call() -> None:
        try:
            program()
        except SystemExit as end:
            if end.code or os.getpid() != process:
                raise

    if mode == "imports":
        found = _imports(call)
    else:
        package = sys.modules["_torchpace"] = types.ModuleType("_torchpace")
        package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
        found = getattr(importlib.import_module("_torchpace.one_call"), mode)(call, suite)
    if os.getpid() == process:
        with open(file, "w", encoding="utf-8") as stream:
            importlib.import_module("json").dump(found, stream)


if __name__ == "__main__":
    _main(*sys.argv[1:])
