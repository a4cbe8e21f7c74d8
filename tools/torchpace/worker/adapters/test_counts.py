"""Ordinary tests for the history: each module's exact counts, as values that asv can store."""

from __future__ import annotations

import collections
import functools
import hashlib
import os
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import gpu, protocol
from ..failures import Absent, Failed, Skipped
from ..probes import work
from .base import Runnable
from .tests import Tests
from .whole_run import WholeRun

if TYPE_CHECKING:
    from .test_plugin import TestPlugin

# By the name of each case: its counter, and its unit.
_TRACKED = {
    "track_operators": ("operators", "operators"),
    "track_allocated_bytes": ("allocated_bytes", "bytes"),
    "track_synchronisations": ("synchronisations", "waits"),
}
_FORECASTS = {
    "tests:gpu_seconds": ("gpu_nanoseconds", "seconds"),
    "tests:gpu_bytes": ("gpu_bytes", "bytes"),
}


def _tracked() -> dict[str, tuple[str, str]]:
    return _FORECASTS if gpu.is_simulated() else _TRACKED


class TestCounts(Tests):
    """A module's tests run once, as its cases' `setup_cache`, and the cases read the totals."""

    def described(self, plugin: TestPlugin, selected: set[Any]) -> protocol.Contents:
        contents = super().described(plugin, selected)
        tests = collections.Counter(test["module"] for test in contents["benchmarks"])
        contents["benchmarks"] = [
            {
                "name": f"{module}.{name}",
                "type": "track",
                "unit": unit,
                "better": "lower",
                "code": "",
                "version": self._version(plugin, module),
                "params": [],
                "param_names": [],
                "setup_cache_key": module,
                "setup_cache_timeout": self.settings["seconds_a_test"] * (10 + count),
                "profiled": False,
                **({"is_forecast": True} if gpu.is_simulated() else {}),
            }
            for module, count in tests.items()
            for name, (_, unit) in _tracked().items()
        ]
        return contents

    def _items(self, plugin: TestPlugin, module: str) -> list[Any]:
        own = {
            item for test in plugin.tests.values() if test.module == module for item in test.items
        }
        return [item for item in plugin.session.items if item in own]

    def _version(self, plugin: TestPlugin, module: str) -> str:
        """A module's history starts anew when its tests are edited."""
        path = next(test for test in plugin.tests.values() if test.module == module).items[0].path
        return hashlib.sha256(path.read_bytes()).hexdigest()

    def setup_cache(self, name: str) -> object:
        totals: collections.Counter[str] = collections.Counter()
        self.within([name], lambda: totals.update(self._count(name)))
        return totals

    def _count(self, name: str) -> dict[str, int]:
        plugin = self.plugin_for(name)
        if not (items := self._items(plugin, name.rpartition(".")[0])):
            raise Absent()
        self.enter_tree()
        totals: collections.Counter[str] = collections.Counter()
        for item in items:
            try:
                run = functools.partial(plugin.run, item, share_fixtures=True)
                done = work.record(run, cold=True)
            except (Skipped, Failed):
                totals["left_out"] += 1
                continue
            if "problem" in done:
                raise Failed(done["problem"])
            peak = max(totals["gpu_bytes"], done["counts"].get("gpu_bytes", 0))
            totals.update({**done["counts"], "tests": 1})
            totals["gpu_bytes"] = peak
        if not totals["tests"]:
            raise Skipped("none of its tests passes here")
        return totals

    def hold(self, setup: protocol.SetUp, measure: Callable[[Runnable], object]) -> None:
        with open(os.path.join(setup.folder, "cache.pickle"), "rb") as stream:
            totals = pickle.load(stream)
        measure(_Total(totals, _tracked()[setup.case["name"].rpartition(".")[2]][0]))


class _Total(WholeRun):
    def __init__(self, totals: collections.Counter[str], counter: str) -> None:
        super().__init__()
        self._totals, self._counter = totals, counter

    def value(self, attributes: dict[str, float]) -> protocol.Value:
        scale = 1e-9 if self._counter.endswith("nanoseconds") else 1
        return {"value": scale * float(self._totals[self._counter])}

    def facts(self) -> protocol.CaseFacts:
        facts = {name: self._totals[name] for name in ("tests", "left_out")}
        return {"facts": facts, "checked": False}

    def sample(self, number: int) -> protocol.Sample:
        raise Failed("a module's total has no time")

    def observe(self, probe: object) -> dict[str, Any]:
        raise Failed("a module's total has no profile. Name one of its tests")


ADAPTER = TestCounts
