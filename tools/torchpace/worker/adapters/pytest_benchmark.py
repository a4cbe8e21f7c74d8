"""Tests that take the `benchmark` fixture of pytest-benchmark or pytest-codspeed."""

from __future__ import annotations

import faulthandler
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .. import protocol
from .base import Runnable
from .pytest_session import PytestAdapter

if TYPE_CHECKING:
    from .benchmark_plugin import BenchmarkPlugin

_MOST_NAMED = 6


class PytestBenchmarks(PytestAdapter["BenchmarkPlugin"]):
    def new_plugin(self, *arguments: Any) -> BenchmarkPlugin:
        from .benchmark_plugin import BenchmarkPlugin

        return BenchmarkPlugin(*arguments)

    def described(self, plugin: BenchmarkPlugin, selected: set[Any]) -> protocol.Contents:
        benchmarks = [
            {**test.describe(selected), **test.versioned(self.is_of_suite)}
            for test in plugin.tests.values()
            if not selected.isdisjoint(test.items)
        ]
        notes = list(_notes(plugin, selected))
        if not benchmarks and not plugin.errors:
            none = "pytest selects no test that has the benchmark fixture or mark."
            return {"benchmarks": [], "errors": {"": " ".join([none, *notes])}, "notes": []}
        return {"benchmarks": benchmarks, "errors": plugin.errors, "notes": notes}

    def run_item(
        self,
        plugin: BenchmarkPlugin,
        item: Any,
        setup: protocol.SetUp,
        measure: Callable[[Runnable], object],
    ) -> None:
        def undisturbed(case: Runnable) -> None:
            # pytest's `faulthandler_timeout` would count the other side's turns too.
            faulthandler.cancel_dump_traceback_later()
            with plugin.instruments.switch_off():
                measure(case)

        plugin.run(item, setup.case, self.root, undisturbed)


def _notes(plugin: BenchmarkPlugin, selected: set[Any]) -> Iterator[str]:
    others = selected.difference(*(test.items for test in plugin.tests.values()))
    kinds = {
        "Tests that take no benchmark fixture were not run": (
            item.nodeid.partition("[")[0] for item in others
        ),
        "pytest skips these files": (f"{file} ({why})" for file, why in plugin.skips.items()),
        "torchpace samples and reports in its own way, so these have no effect": plugin.unused,
    }
    for kind, named in kinds.items():
        if names := sorted(set(named)):
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield f"{kind}: {', '.join(names[:_MOST_NAMED])}{more}."


ADAPTER = PytestBenchmarks
