"""The plugin through which a worker has pytest collect a suite, and learns how a test ends."""

from __future__ import annotations

import abc
import os
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from .. import seeding
from ..compat import pytest as compat
from ..failures import Failed, Skipped, in_words, reason
from ..probes.instruments import Instruments
from . import benchmark_options, pytest_cases
from .pytest_cases import Test

Wrapper = Generator[None, Any, None]
# Other plugins that would run tests elsewhere, or seed the sides differently.
_TAMING = {
    "xdist": "-n0",
    "randomly": "--randomly-seed=0",
    "hypothesispytest": "--hypothesis-seed=0",
}


class Plugin(abc.ABC):
    """Collects the tests with these names, or else all, and then calls `collected`."""

    def __init__(
        self,
        suite: Path,
        names: Sequence[str],
        collected: Callable[[], None],
        instruments: Instruments,
    ) -> None:
        self._suite, self.instruments = suite, instruments
        self._names, self._collected = names, collected
        self.session: Any = None
        self._items: list[Any] = []
        self.tests: dict[str, Test] = {}
        # By module, where "" is the whole suite: why it cannot be collected, or is skipped.
        self.errors: dict[str, str] = {}
        self.skips: dict[str, str] = {}
        # What pytest found wrong with its arguments.
        self.refusal: str | None = None
        self.unused: list[str] = []
        # Why the test in hand has skipped or failed, if it has.
        self.stop: Exception | None = None

    def _dotted(self, path: Path) -> str | None:
        """A file or folder's name in the names of cases. None if it is outside the suite."""
        if not path.is_relative_to(self._suite):
            return None
        inner = path.relative_to(self._suite if self._suite.is_dir() else self._suite.parent)
        return ".".join(inner.parts).removesuffix(".py").removesuffix("__init__").rstrip(".")

    # Starting.

    def pytest_addoption(self, parser: Any) -> None:
        benchmark_options.add_to(parser)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Wrapper:
        args += [
            flag for name, flag in _TAMING.items() if early_config.pluginmanager.hasplugin(name)
        ]
        compat.keep_coverage_off(early_config)
        yield

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        self.unused += benchmark_options.excuse_hooks(plugin, manager)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        for name in pytest_cases.NAMES:
            config.addinivalue_line("markers", f"{name}: a benchmark, and its settings")
        # pytest empties that folder first, and the other side is using it.
        config.option.basetemp = None
        self.unused += benchmark_options.unused(config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        self._note_end((yield).excinfo)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> Wrapper:
        self._note_end((yield).excinfo)

    def pytest_internalerror(self, excinfo: Any) -> None:
        self._note_end((excinfo.type, excinfo.value))

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        self._note_end((excinfo.type, excinfo.value))

    def _note_end(self, raised: Sequence[Any] | None) -> None:
        if raised and isinstance(raised[1], pytest.UsageError):
            self.refusal = str(raised[1]).rpartition("error: ")[2].partition("\n  inifile")[0]
        elif raised:
            self.errors.setdefault("", _cause(raised[1]))

    # Collecting.

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        module = self._dotted(collection_path)
        unwanted = module and not any(name.startswith(f"{module}.") for name in self._names)
        return True if self._names and unwanted else None

    def pytest_collectstart(self, collector: Any) -> None:
        # A module's data must not depend on which others were collected.
        if isinstance(collector, pytest.Module):
            seeding.seed()

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self.skips[report.nodeid] = _skip(report)

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            self.errors[self._dotted(node.path) or ""] = _cause(call.excinfo.value)

    def pytest_itemcollected(self, item: Any) -> None:
        self._items.append(item)

    @abc.abstractmethod
    def is_case(self, item: Any) -> bool: ...

    def enter(self, item: Any, module: str) -> None:
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        name = ".".join([module, *classes, item.originalname])
        self.tests.setdefault(name, Test(name, module)).items.append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        self.session = session
        # Only now, since a conftest may add the marks.
        modules = {path: self._dotted(path) for path in {item.path for item in self._items}}
        for item in self._items:
            if (module := modules[item.path]) is not None and self.is_case(item):
                self.enter(item, module)
        compat.steady_hypothesis()
        self._collected()
        return True

    # Running one test.

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """Its alarm would count the other side's turns too. torchpace limits each step instead."""
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Wrapper:
        report = (yield).get_result()
        if self.stop or report.passed:
            return
        if report.skipped:
            self.stop = Skipped(_skip(report))
        else:
            print(report.longreprtext)
            self.stop = Failed(_failure(item, call, report))


def _cause(error: BaseException) -> str:
    """pytest wraps what an import raised in a report of many lines."""
    wrapped = type(error).__name__ in ("CollectError", "ConftestImportFailure")
    return reason((wrapped and error.__cause__) or error)


def _skip(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}".removesuffix(": ")
    return str(report.longrepr[2]).removeprefix("Skipped: ")


def _failure(item: Any, call: Any, report: Any) -> str:
    """What was raised, and the line of the test's file that led to it."""
    if call.excinfo is None:
        return str(report.longreprtext)
    if isinstance(call.excinfo.value, ModuleNotFoundError):
        return reason(call.excinfo.value)
    lookup = getattr(report.longrepr, "errorstring", "").partition("\n")[0]
    lines = [entry.lineno + 1 for entry in call.excinfo.traceback if entry.path == item.path]
    place = f" ({os.path.basename(item.path)}:{lines[-1]})" if lines else ""
    return (lookup or in_words(call.excinfo.value))[:300] + place
