"""The options, hooks and modules of pytest-benchmark and pytest-codspeed, which a suite names."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Sequence
from typing import Any

from .benchmark_fixture import BenchmarkFixture
from .benchmark_stats import Metadata, Stats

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
_CODSPEED = [f"--codspeed-{name}" for name in ("mode", "warmup-time", "max-time", "max-rounds")]
_HOOKS = "pytest_benchmark_"
# Each of these has a `benchmark` fixture of its own.
BLOCKED = (
    "benchmark",
    "pytest_benchmark",
    "pytest_benchmark.plugin",
    "codspeed",
    "pytest_codspeed.plugin",
)


def add_to(parser: Any) -> None:
    for name, how in {**_MET, **_UNUSED, **_REFUSED}.items():
        parser.addoption(_PREFIX + name, **how)
    parser.addoption("--codspeed", **_FLAG)
    for name in _CODSPEED:
        parser.addoption(name)


def refused(arguments: Sequence[str]) -> list[str]:
    names = (argument.partition("=")[0] for argument in arguments)
    return [name for name in names if name.startswith(_PREFIX) and name[len(_PREFIX) :] in _REFUSED]


def unused(config: Any) -> list[str]:
    """Those that are set, here or in the project's `addopts`, and have no effect."""
    names = (*(_PREFIX + name for name in (*_UNUSED, *_REFUSED)), *_CODSPEED, "--session-timeout")
    return [name for name in names if config.getoption(name, None)]


def excuse_hooks(plugin: object, manager: Any) -> list[str]:
    """Gives a plugin's hooks for pytest-benchmark, which pytest would reject as unknown."""
    names = [name for name in dir(plugin) if name.startswith(_HOOKS)]
    for hook in filter(None, (getattr(manager.hook, name, None) for name in names)):
        for implementation in hook.get_hookimpls():
            implementation.optionalhook = True
    return names


def stand_in(warning: type[Warning]) -> None:
    """Suites name these in annotations, in `except` clauses and in filters of warnings."""
    fixture = {"BenchmarkFixture": BenchmarkFixture}

    def classes(base: type, *names: str) -> dict[str, type]:
        return {name: type(name, (base,), {}) for name in names}

    packages: dict[str, dict[str, Any]] = {
        "pytest_codspeed": {"": fixture, ".plugin": fixture},
        "pytest_benchmark": {
            "": {},
            ".plugin": fixture,
            ".fixture": {**fixture, **classes(Exception, "FixtureAlreadyUsed")},
            ".logger": classes(warning, "PytestBenchmarkWarning"),
            ".session": classes(Exception, "PerformanceRegression")
            | classes(object, "BenchmarkSession"),
            ".stats": {"Metadata": Metadata, "Stats": Stats},
        },
    }
    for package, modules in packages.items():
        if package not in sys.modules and not importlib.util.find_spec(package):
            for suffix, contents in modules.items():
                spec = importlib.machinery.ModuleSpec(package + suffix, None, is_package=not suffix)
                module = sys.modules[spec.name] = types.ModuleType(spec.name)
                vars(module).update(contents, __spec__=spec, __path__=[])
                if suffix:
                    setattr(sys.modules[package], suffix[1:], module)
