"""Imports an asv suite, and says what is in it."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import itertools
import os
import pkgutil
import platform
from collections.abc import Iterator
from typing import Any

from asv_runner._aux import update_sys_path
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name

Reply = dict[str, Any]

# Attributes that torchpace reads and asv does not, from a method, its class or its module.
_DECLARED = ("better", "baseline", "lower_bound")


def reason(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return (f"{type(error).__name__}: {text}" if text else type(error).__name__)[:400]


class Suite:
    def __init__(self, root: str) -> None:
        self.root = root
        self.benchmarks: dict[str, Any] = {}
        self.errors: dict[str, str] = {}
        update_sys_path(root)

    def load(self) -> None:
        """Import every module that can be, and keep the reason for each that cannot."""
        self.errors = dict(self._import(os.path.basename(self.root)))
        found = disc_benchmarks(self.root, ignore_import_errors=True)
        self.benchmarks = {benchmark.name: benchmark for benchmark in found}

    def load_only(self, names: list[str]) -> None:
        """Import just what these need. A child meets any error again, and reports it."""
        for name in names:
            with contextlib.suppress(BaseException):
                self.benchmarks[name] = self.get(name)

    def _import(self, name: str) -> Iterator[tuple[str, str]]:
        try:
            module = importlib.import_module(name)
        except BaseException as error:
            yield name.partition(".")[2], reason(error)
            return
        for child in pkgutil.iter_modules(getattr(module, "__path__", []), name + "."):
            yield from self._import(child.name)

    def describe(self) -> Reply:
        self.load()
        packages = {}
        for package in reversed(list(importlib.metadata.distributions())):
            name = (package.metadata["Name"] or "").lower().replace("_", "-")
            # The project itself comes from asv's build, and its version may change at any commit.
            if name and "asv-build-cache" not in (package.read_text("direct_url.json") or ""):
                packages[name] = package.version
        return {
            "benchmarks": [_describe(benchmark) for benchmark in self.benchmarks.values()],
            "errors": self.errors,
            "packages": packages,
            "python": platform.python_version(),
        }

    def get(self, name: str) -> Any:
        return self.benchmarks.get(name) or get_benchmark_from_name(self.root, name)


def _describe(benchmark: Any) -> Reply:
    kinds = str, int, float, list, dict
    found = {k: v for k, v in vars(benchmark).items() if isinstance(v, kinds) and k[0] != "_"}
    for name, source in itertools.product(_DECLARED, benchmark._attr_sources):
        if isinstance(getattr(source, name, None), str):
            found.setdefault(name, getattr(source, name))
    return found
