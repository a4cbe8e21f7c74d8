"""What the suites that pytest collects have in common. It does so once, in a forker."""

from __future__ import annotations

import abc
import importlib.util
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .. import origins, protocol, seeding
from ..compat import pytest as compat
from ..failures import Absent, Failed, Refused
from ..probes.instruments import Instruments
from . import benchmark_options
from .base import Adapter, Runnable

if TYPE_CHECKING:
    from .pytest_plugin import Plugin

_Plugin = TypeVar("_Plugin", bound="Plugin")

_ARGUMENTS = [
    *(f"-pno:{name}" for name in benchmark_options.BLOCKED),
    "--override-ini=required_plugins=",
    # The worker's output is kept already, and a crash would lose pytest's copy.
    "--capture=no",
    # One module that does not import must not keep the others from being collected.
    "--maxfail=0",
    # A failure's report is not shown, and a long one takes a second to make.
    "--tb=line",
    # Plugins are among the dependencies that are imported ahead, once for both sides.
    "-Wignore::pytest.PytestAssertRewriteWarning",
]


class PytestAdapter(Adapter, Generic[_Plugin]):
    def __init__(self, spec: protocol.SuiteSpec) -> None:
        super().__init__(spec)
        self._suite = Path(self.root).resolve()
        # The folder in which pytest starts, and what it collects.
        self._start, self._path = (
            Path(os.path.normpath(self._suite / self.settings[key])) for key in ("start", "path")
        )
        # It lasts as long as the command, and both sides have it.
        self._scratch = Path.cwd() / "pytest"
        self._plugin: _Plugin | None = None
        self._instruments = Instruments(self.root)
        self._refusal = self._cannot_start()
        # Whether this process has collected for itself, rather than been forked from one that has.
        self.spawned = False

    @abc.abstractmethod
    def new_plugin(self, *arguments: Any) -> _Plugin:
        """Only now can a module be imported that imports pytest."""

    @abc.abstractmethod
    def described(self, plugin: _Plugin, selected: set[Any]) -> protocol.Contents: ...

    @abc.abstractmethod
    def run_item(
        self,
        plugin: _Plugin,
        item: Any,
        setup: protocol.SetUp,
        measure: Callable[[Runnable], object],
    ) -> None: ...

    def _cannot_start(self) -> str | None:
        if refused := benchmark_options.refused(self.settings["arguments"]):
            return f"torchpace does not support {refused[0]}. Take it out of pytest's arguments"
        if importlib.util.find_spec("pytest"):
            import pytest

            if int(pytest.__version__.partition(".")[0]) >= compat.OLDEST:
                return None
        wanted = f"pytest>={compat.OLDEST}"
        return f"the suite needs {wanted}. Install it into the interpreter that --python names"

    def is_of_suite(self, file: str) -> bool:
        path = Path(os.path.realpath(file))
        above = path.name == "conftest.py" and path.parent in self._suite.parents
        return above or path.is_relative_to(self._suite)

    def load(self, names: Sequence[str], trace: bool, then: Callable[[], None]) -> None:
        finish: Callable[[], None] = (lambda: None) if names else self.watch_import(trace)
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

        sys.meta_path.insert(0, seeding.OnImport())
        seeding.seed()
        benchmark_options.stand_in(pytest.PytestWarning)
        # As `python -m pytest` does.
        os.chdir(self._start)
        sys.path.insert(0, str(self._start))
        names = names or [f"{module}." for module in self.settings["modules"]]
        self._plugin = plugin = self.new_plugin(self._suite, names, collected, self._instruments)
        given, cache = self.settings["arguments"], f"--override-ini=cache_dir={self._scratch}"
        status = pytest.main([str(self._path), *given, *_ARGUMENTS, cache], [plugin])
        if plugin.refusal:
            self._refusal = f"pytest {shlex.join(given)}".strip() + f": {plugin.refusal}"
        elif plugin.session is None:
            plugin.errors.setdefault("", f"pytest ended with status {int(status)}")

    def verify(self, foresee: bool = False) -> None:
        origins.verify(foresee, self.is_of_suite)

    def contents(self) -> protocol.Contents:
        if self._plugin is None or self._refusal:
            raise Refused(self._refusal)
        session = self._plugin.session
        return self.described(self._plugin, set(session.items if session else ()))

    def hold(self, setup: protocol.SetUp, measure: Callable[[Runnable], object]) -> None:
        def run() -> None:
            self.run_item(*self.prepare(setup.case), setup, measure)

        self._instruments.spare()
        self.within([setup.case["name"]], run)

    def within(self, names: Sequence[str], then: Callable[[], None]) -> None:
        if self._plugin:
            then()
            return
        # pytest would swallow what is raised within its session.
        raised: list[BaseException] = []

        def run() -> None:
            try:
                then()
            except BaseException as error:
                raised.append(error)

        self.spawned = True
        self.load(names, False, run)
        if raised:
            raise raised[0]

    def plugin_for(self, name: str) -> _Plugin:
        """Raises the error that kept this case from being collected, if one did."""
        if self._plugin is None or self._refusal:
            raise Failed(self._refusal)
        for module, error in self._plugin.errors.items():
            if name not in self._plugin.tests and (not module or name.startswith(f"{module}.")):
                raise Failed(error)
        return self._plugin

    def enter_tree(self) -> None:
        # `tmp_path` then goes when the worker's folder does.
        os.environ["PYTEST_DEBUG_TEMPROOT"] = os.getcwd()
        os.chdir(self._start)

    def prepare(self, case: protocol.CaseId) -> tuple[_Plugin, Any]:
        """The plugin, and pytest's item for a case that is about to run."""
        plugin = self.plugin_for(case["name"])
        if case["name"] not in plugin.tests or plugin.session is None:
            raise Absent()
        self.enter_tree()
        return plugin, plugin.tests[case["name"]].item(case)

    def abandon(self) -> None:
        if self._plugin and self._plugin.session:
            compat.tear_down_until(self._plugin.session, None)
