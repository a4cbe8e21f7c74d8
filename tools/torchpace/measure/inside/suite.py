"""Imports an asv suite, and says what is in it."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import importlib
import importlib.machinery
import inspect
import os
import pkgutil
import platform
import re
import sys
from collections.abc import Iterator
from typing import Any

from asv_runner._aux import update_sys_path
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name

from . import origins
from .tracing import Tracer

Reply = dict[str, Any]

# Attributes that torchpace reads and asv does not, from a method, its class or its module.
_DECLARED = {
    "better": (str,),
    "baseline": (str,),
    "lower_bound": (str,),
    "regression_threshold": (int, float, str),
    "releases_of": (str,),
    "race": (bool,),
}
# How much asv samples. A paired test decides that for itself.
_SAMPLING = ("repeat", "rounds", "processes", "sample_time", "min_run_count")


def reason(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return (f"{type(error).__name__}: {text}" if text else type(error).__name__)[:400]


class Suite:
    def __init__(self, root: str) -> None:
        self.root = root
        self._benchmarks: dict[str, Any] = {}
        # What the import of the whole suite did.
        self._loaded: Reply | None = None
        update_sys_path(root)
        _keep_bytecode_out(root)

    def load(self, names: list[str] | None = None, trace: bool = False) -> None:
        """Import what the named benchmarks need, or else every module that can be."""
        for name in names or ():
            # A child meets any error again, and reports it.
            with contextlib.suppress(BaseException):
                self._benchmarks[name] = self.get(name)
        if names:
            return
        settings, tracer = origins.Settings(), Tracer(self.root, calls=True) if trace else None
        with origins.finding(settings):
            errors = dict(self._import(os.path.basename(self.root)))
        self._loaded = {
            "errors": errors,
            "trace": tracer and tracer.finish(),
            "dependencies": origins.dependencies(list(sys.modules), self.root),
            "variables": settings.changed(),
            "settings": settings,
        }
        found = disc_benchmarks(self.root, ignore_import_errors=True)
        self._benchmarks = {benchmark.name: benchmark for benchmark in found}

    def _import(self, name: str) -> Iterator[tuple[str, str]]:
        try:
            module = importlib.import_module(name)
        except BaseException as error:
            yield name.partition(".")[2], reason(error)
            return
        for child in pkgutil.iter_modules(getattr(module, "__path__", []), name + "."):
            yield from self._import(child.name)

    def describe(self) -> Reply:
        if self._loaded is None:
            self.load()
        origins.verify(foresee=True)
        return {
            **(self._loaded or {}),
            "benchmarks": [_describe(benchmark) for benchmark in self._benchmarks.values()],
            "python": platform.python_version(),
        }

    def get(self, name: str) -> Any:
        return self._benchmarks.get(name) or get_benchmark_from_name(self.root, name)


def axes(benchmark: Any) -> list[list[str]]:
    """The parameters as asv spells them, without the addresses that it leaves inside a repr."""
    found = []
    for axis in benchmark.params:
        texts = [re.sub(r" at 0x[0-9a-fA-F]+", "", t) if t[:1] not in "'\"" else t for t in axis]
        counts, seen = collections.Counter(texts), collections.Counter[str]()
        for place, text in enumerate(texts):
            if counts[text] > 1:
                texts[place] = f"{text} ({seen[text]})"
                seen[text] += 1
        found.append(texts)
    return found


def _attribute(benchmark: Any, name: str) -> Any:
    values = (getattr(source, name, None) for source in benchmark._attr_sources)
    return next((value for value in values if value is not None), None)


def _describe(benchmark: Any) -> Reply:
    kinds = str, int, float, list, dict
    found: Reply = {
        k: v for k, v in vars(benchmark).items() if isinstance(v, kinds) and k[0] != "_"
    }
    found["params"], found["version_alts"] = axes(benchmark), list(benchmark.version_alts)
    for name, allowed in _DECLARED.items():
        found.pop(name, None)
        if isinstance(value := _attribute(benchmark, name), allowed):
            found[name] = value
    names = {name for source in benchmark._attr_sources for name in dir(source)}
    for name in sorted(name for name in names if name.startswith("rank_")):
        if isinstance(value := _attribute(benchmark, name), (str, list, tuple, dict)):
            found[name] = value
    if hasattr(benchmark, "sample_time"):
        numbers = int, float, tuple, list
        found["sampling"] = [n for n in _SAMPLING if isinstance(_attribute(benchmark, n), numbers)]
    version = _attribute(benchmark, "version")
    # A module that imports something named `version` has declared none.
    if callable(version) or inspect.ismodule(version):
        found["version"] = hashlib.sha256(benchmark.code.encode()).hexdigest()
    # Each class gets what its own call of an inherited `setup_cache` returns.
    owner = getattr(benchmark._setup_cache, "__self__", None)
    if owner is not None:
        found["setup_cache_owner"] = benchmark.name.rpartition(".")[0]
    return found


def _keep_bytecode_out(folder: str) -> None:
    """The suite lies in the user's repository."""
    loader = importlib.machinery.SourceFileLoader
    write = loader.set_data

    def set_data(self: Any, path: str, *arguments: Any, **options: Any) -> None:
        if not path.startswith(os.path.join(folder, "")):
            write(self, path, *arguments, **options)

    loader.set_data = set_data  # type: ignore[method-assign]
