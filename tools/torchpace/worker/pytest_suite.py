"""A suite of pytest tests. pytest collects it once in a forker, and each child runs one test."""

from __future__ import annotations

import faulthandler
import importlib.util
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import origins, pytest_options, seeding
from .failures import Absent, Failed
from .instruments import Instruments
from .pytest_tree import Tree
from .suite import Ready, Reply, Suite, keep_bytecode_out

if TYPE_CHECKING:
    from .pytest_plugin import Plugin

_OLDEST_PYTEST = 7
_ARGUMENTS = [
    *(f"-pno:{name}" for name in pytest_options.BLOCKED),
    "--override-ini=required_plugins=",
    # The worker's output is kept already, and a crash would lose pytest's copy.
    "--capture=no",
    # Plugins are among the dependencies that are imported ahead, once for both sides.
    "-Wignore::pytest.PytestAssertRewriteWarning",
]


class PytestSuite(Suite):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        orders, suite = json.loads(os.environ["TORCHPACE_PYTEST"]), Path(root).resolve()
        self._start, self._path = (
            Path(os.path.normpath(suite / orders[key])) for key in ("root", "path")
        )
        self._arguments, self._ordinary = orders["arguments"], orders["ordinary"]
        # The only modules to collect, by their names in the cases'.
        self._only = [f"{name}." for name in json.loads(os.environ.get("TORCHPACE_ONLY", "[]"))]
        self._tree = Tree(suite)
        # It lasts as long as the command, and both sides have it.
        self._scratch = Path.cwd() / "pytest"
        self._plugin: Plugin | None = None
        self._instruments = Instruments(root)
        self._refusal = self._cannot_start()
        keep_bytecode_out(self._tree.of_suite)

    def _cannot_start(self) -> str | None:
        if refused := pytest_options.refused(self._arguments):
            return f"torchpace does not support {refused[0]}. Take it out of pytest's arguments"
        if importlib.util.find_spec("pytest"):
            import pytest

            if int(pytest.__version__.partition(".")[0]) >= _OLDEST_PYTEST:
                return None
        wanted = f"pytest>={_OLDEST_PYTEST}"
        return f"the suite needs {wanted}. Install it into the interpreter that --python names"

    def load(self, names: Sequence[str], trace: bool, then: Callable[[], None]) -> None:
        finish: Callable[[], None] = (lambda: None) if names else self._watch_import(trace)
        here, waiting = os.getcwd(), [then]

        def collected() -> None:
            finish()
            self._instruments.switch_off()
            os.chdir(here)
            waiting.pop()()

        if not self._refusal:
            self._collect(names, collected)
        # pytest has ended before it came to run tests.
        if waiting:
            collected()

    def _collect(self, names: Sequence[str], collected: Callable[[], None]) -> None:
        import pytest

        from . import pytest_plugin

        sys.meta_path.insert(0, seeding.OnImport())
        seeding.seed()
        pytest_options.stand_in(pytest.PytestWarning)
        # As `python -m pytest` does.
        os.chdir(self._start)
        sys.path.insert(0, str(self._start))
        kind = pytest_plugin.OrdinaryPlugin if self._ordinary else pytest_plugin.Plugin
        self._plugin = plugin = kind(self._tree, names or self._only, collected)
        cache = f"--override-ini=cache_dir={self._scratch / 'cache'}"
        status = pytest.main([str(self._path), *self._arguments, *_ARGUMENTS, cache], [plugin])
        if plugin.refusal:
            self._refusal = f"pytest {shlex.join(self._arguments)}".strip() + f": {plugin.refusal}"
        elif plugin.session is None:
            plugin.errors.setdefault("", f"pytest ended with status {int(status)}")

    def verify(self, foresee: bool = False) -> None:
        origins.verify(foresee, self._tree.of_suite)

    def _contents(self) -> Reply:
        plugin = self._plugin
        if plugin is None or self._refusal:
            return {"refused": self._refusal}
        selected = set(plugin.session.items if plugin.session else ())
        benchmarks = [
            test.describe(selected, None if self._ordinary else self._tree.of_suite)
            for test in plugin.tests.values()
            if not selected.isdisjoint(test.items)
        ]
        notes = list(self._notes(plugin, selected))
        if not benchmarks and not plugin.errors:
            none = (
                "pytest selects no test"
                + " that has the benchmark fixture or mark" * (not self._ordinary)
                + "."
            )
            return {"benchmarks": [], "errors": {"": " ".join([none, *notes])}}
        return {"benchmarks": benchmarks, "errors": plugin.errors, "notes": notes}

    def _notes(self, plugin: Plugin, selected: set[Any]) -> Iterator[str]:
        if self._ordinary:
            return
        others = selected.difference(*(test.items for test in plugin.tests.values()))
        kinds = {
            "Tests that take no benchmark fixture were not run": (
                item.nodeid.partition("[")[0] for item in others
            ),
            "pytest skips these files": (f"{file} ({why})" for file, why in plugin.skips.items()),
            "torchpace samples and reports in its own way, so these have no effect": plugin.unused,
        }
        for kind, found in kinds.items():
            if names := sorted(set(found)):
                more = f" and {len(names) - 6} more" * (len(names) > 6)
                yield f"{kind}: {', '.join(names[:6])}{more}."

    def hold(
        self, name: str, values: list[str], places: list[int], measure: Callable[[Ready], object]
    ) -> None:
        self._instruments.spare()
        self.within([name], lambda: self._run(name, values, places, measure))

    def within(self, names: Sequence[str], then: Callable[[], None]) -> None:
        if self._plugin:
            then()
            return
        # A spawned worker collects for itself. pytest would swallow what is raised within it.
        raised: list[BaseException] = []

        def run() -> None:
            try:
                then()
            except BaseException as error:
                raised.append(error)

        self.load(names, False, run)
        if raised:
            raise raised[0]

    def _run(
        self, name: str, values: list[str], places: list[int], measure: Callable[[Ready], object]
    ) -> None:
        if (plugin := self._plugin) is None:
            raise Failed(self._refusal)
        if name not in plugin.tests or plugin.session is None:
            errors = (why for m, why in plugin.errors.items() if not m or name.startswith(f"{m}."))
            error = next(errors, self._refusal)
            raise Failed(error) if error else Absent()
        # `tmp_path` then goes when the worker's folder does.
        os.environ["PYTEST_DEBUG_TEMPROOT"] = os.getcwd()
        os.chdir(self._start)

        def undisturbed(ready: Ready) -> None:
            # pytest's `faulthandler_timeout` would count the other side's turns too.
            faulthandler.cancel_dump_traceback_later()
            with self._instruments.switch_off():
                measure(ready)

        plugin.shares_fixtures = self.shares_fixtures
        plugin.run(plugin.tests[name].item(values, places), name, values, undisturbed)

    def abandon(self) -> None:
        if self._plugin and self._plugin.session:
            self._plugin.abandon()
