"""Runs a command's Python program as the interpreter would, and writes what it saw as JSON.

Usage: program.py PROBE FILE SUITE (SCRIPT | -m MODULE | -c CODE) ARGUMENT...

A timed run has the probe `time`, which only adds up what the imports take.
"""

import importlib
import os
import runpy
import sys
import time
import types
from collections.abc import Callable

_ENTERED = time.time()


def named(arguments: list[str]) -> Callable[[], object]:
    """The program that these arguments of Python's name."""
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


def _main(probe: str, file: str, suite: str, *arguments: str) -> None:
    program, process = named(list(arguments)), os.getpid()

    def call() -> None:
        try:
            program()
        except SystemExit as end:
            if end.code or os.getpid() != process:
                raise

    package = sys.modules["_torchpace"] = types.ModuleType("_torchpace")
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    if "TORCHPACE_GPU" in os.environ and probe != "imports":
        gpu = importlib.import_module("_torchpace.gpu")
        gpu.install_if_asked()
        gpu.keep_no_large_values()
    if probe == "time":
        cpython = importlib.import_module("_torchpace.compat.cpython")
        seen = {"entered": _ENTERED, "importing": cpython.import_seconds(call, time.perf_counter)}
    else:
        seen = importlib.import_module("_torchpace.probes.once").of_program(probe, call, suite)
    if os.getpid() == process:
        with open(file, "w", encoding="utf-8") as stream:
            importlib.import_module("json").dump(seen, stream)


if __name__ == "__main__":
    _main(*sys.argv[1:])
