"""pytest-benchmark's options, hooks and modules, which a project's files may name."""

from __future__ import annotations

import importlib.util
import sys
import types
from collections.abc import Sequence
from typing import Any

from .pytest_fixture import BenchmarkFixture

_PREFIX = "--benchmark-"
_FLAG: dict[str, object] = {"action": "store_true"}
_VALUE: dict[str, object] = {}
_EITHER: dict[str, object] = {"nargs": "?", "const": True}
# These ask for what happens anyway.
_MET = dict.fromkeys(("only", "enable", "disable-gc"), _FLAG)
# These steer its sampling and its table.
_UNUSED = {
    **dict.fromkeys(("min-time", "max-time", "min-rounds", "calibration-precision"), _VALUE),
    **dict.fromkeys(("precision", "confidence", "warmup-iterations"), _VALUE),
    **dict.fromkeys(("sort", "group-by", "columns", "name", "time-unit"), _VALUE),
    **dict.fromkeys(("verbose", "quiet"), _FLAG),
    "warmup": _EITHER,
}
# These ask for something that would not be done.
_REFUSED = {
    **dict.fromkeys(("skip", "disable", "autosave", "save-data"), _FLAG),
    **dict.fromkeys(("save", "json", "storage", "compare-fail", "timer"), _VALUE),
    **dict.fromkeys(("cprofile", "cprofile-loops", "cprofile-top"), _VALUE),
    **dict.fromkeys(("compare", "histogram", "netrc", "cprofile-dump"), _EITHER),
}
_HOOKS = "pytest_benchmark_"
# Each of these has a `benchmark` fixture of its own.
BLOCKED = ("benchmark", "pytest_benchmark", "pytest_benchmark.plugin", "codspeed")


def add_to(parser: Any) -> None:
    for name, how in {**_MET, **_UNUSED, **_REFUSED}.items():
        parser.addoption(_PREFIX + name, **how)


def refused(arguments: Sequence[str]) -> list[str]:
    names = (argument.partition("=")[0] for argument in arguments)
    return [name for name in names if name.startswith(_PREFIX) and name[len(_PREFIX) :] in _REFUSED]


def unused(config: Any) -> list[str]:
    """Those that are set, here or in the project's `addopts`, and have no effect."""
    return [_PREFIX + name for name in (*_UNUSED, *_REFUSED) if config.getoption(_PREFIX + name)]


def excuse_hooks(plugin: object, manager: Any) -> list[str]:
    """Gives a plugin's hooks for pytest-benchmark, which pytest would reject as unknown."""
    names = [name for name in dir(plugin) if name.startswith(_HOOKS)]
    for hook in filter(None, (getattr(manager.hook, name, None) for name in names)):
        for implementation in hook.get_hookimpls():
            implementation.optionalhook = True
    return names


def stand_in() -> None:
    """Suites import the fixture's class for their annotations."""
    if "pytest_benchmark" not in sys.modules and not importlib.util.find_spec("pytest_benchmark"):
        package = types.ModuleType("pytest_benchmark")
        for name in ("fixture", "plugin"):
            module = types.ModuleType(f"pytest_benchmark.{name}")
            vars(module)["BenchmarkFixture"] = BenchmarkFixture
            vars(package)[name] = sys.modules[module.__name__] = module
        package.__path__ = []
        package.__spec__ = importlib.util.spec_from_loader("pytest_benchmark", None)
        sys.modules["pytest_benchmark"] = package
