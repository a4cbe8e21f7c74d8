"""The plugin through which a worker has pytest collect a suite, and run one test."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from . import network, ordinary, pytest_cases, pytest_options, seeding
from .failures import Failed, Skipped, in_words, reason
from .pytest_cases import Test
from .pytest_fixture import SAMPLING, BenchmarkFixture, Unsupported
from .pytest_tree import Tree
from .suite import Ready

_Wrapper = Generator[None, Any, None]
# Other plugins that would run tests elsewhere, or seed the sides differently.
_TAMING = {
    "xdist": "-n0",
    "randomly": "--randomly-seed=0",
    "hypothesispytest": "--hypothesis-seed=0",
}


class Plugin:
    """Collects the tests with these names, or else all, and then calls `collected`."""

    def __init__(self, tree: Tree, names: Sequence[str], collected: Callable[[], None]) -> None:
        self._tree, self._suite = tree, tree.suite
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
        self._make_fixture: Callable[[Any], BenchmarkFixture] | None = None
        self._fixture: BenchmarkFixture | None = None
        self._stop: Exception | None = None
        self.shares_fixtures = False

    def _dotted(self, path: Path) -> str | None:
        """A file or folder's name in the names of cases. None if it is outside the suite."""
        if not path.is_relative_to(self._suite):
            return None
        inner = path.relative_to(self._suite if self._suite.is_dir() else self._suite.parent)
        return ".".join(inner.parts).removesuffix(".py").removesuffix("__init__").rstrip(".")

    # Starting.

    def pytest_addoption(self, parser: Any) -> None:
        pytest_options.add_to(parser)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> _Wrapper:
        args += [
            flag for name, flag in _TAMING.items() if early_config.pluginmanager.hasplugin(name)
        ]
        # pytest-cov reads this before the arguments are parsed again, and starts at once.
        early_config.known_args_namespace.cov_source = []
        yield

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        self.unused += pytest_options.excuse_hooks(plugin, manager)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        for name in pytest_cases.NAMES:
            config.addinivalue_line("markers", f"{name}: a benchmark, and its settings")
        # pytest empties that folder first, and the other side is using it.
        config.option.basetemp = None
        self.unused += pytest_options.unused(config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> _Wrapper:
        self._note_end((yield).excinfo)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> _Wrapper:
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

    def _is_case(self, item: Any) -> bool:
        return pytest_cases.takes_fixture(item) or pytest_cases.is_timed_whole(item)

    def _enter(self, item: Any) -> None:
        module = self._dotted(item.path)
        if module is not None and self._is_case(item):
            classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
            name = ".".join([module, *classes, item.originalname])
            self.tests.setdefault(name, Test(name, module)).items.append(item)
            for mark in (mark for mark in item.iter_markers() if mark.name in pytest_cases.NAMES):
                self.unused += (f"the mark's {key}" for key in SAMPLING if key in mark.kwargs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        self.session = session
        # Only now, since a conftest may add the marks.
        for item in self._items:
            self._enter(item)
        self._collected()
        return True

    # Running one test.

    def run(
        self, item: Any, name: str, values: list[str], measure: Callable[[Ready], object]
    ) -> None:
        self._make_fixture = lambda node: BenchmarkFixture(node, name, values, measure)
        seeding.seed()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        fixture = self._fixture
        if fixture and fixture.overran and not fixture.error:
            # What it asserts rests on its own number of calls. Its timed workers keep to that.
            return
        if stop := self._stop or (fixture and fixture.error):
            raise stop
        if fixture is None:
            raise Unsupported("another fixture named benchmark, which hides its own")
        if not fixture.used:
            raise Skipped("the test never calls benchmark")

    def abandon(self) -> None:
        self.session._setupstate.teardown_exact(None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        if not pytest_cases.is_timed_whole(item):
            return
        fixture = self._new_fixture(item)
        if type(item) is not pytest.Function or "anyio_backend" in item.fixturenames:
            # unittest, or a plugin for async tests, calls it in its own way.
            item.runtest = functools.partial(fixture, item.runtest)
            return
        test = item.obj

        def timed(**arguments: object) -> None:
            fixture(test, **arguments)

        item.obj = timed

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """Its alarm would count the other side's turns too. torchpace limits each step instead."""
        return True

    def _new_fixture(self, item: Any) -> BenchmarkFixture:
        # A plugin may run a failed test again, but a worker measures once.
        if self._fixture is not None or self._make_fixture is None:
            pytest.skip("it has been measured")
        self._fixture = self._make_fixture(item)
        return self._fixture

    @pytest.fixture
    def codspeed_benchmark(self, request: Any) -> BenchmarkFixture:
        return self._new_fixture(request.node)

    @pytest.fixture
    def benchmark(self, codspeed_benchmark: BenchmarkFixture) -> BenchmarkFixture:
        return codspeed_benchmark

    @pytest.fixture
    def benchmark_weave(self, benchmark: BenchmarkFixture) -> None:
        raise Unsupported("benchmark_weave")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> _Wrapper:
        report = (yield).get_result()
        if self._stop or report.passed:
            return
        if report.skipped:
            self._stop = Skipped(_skip(report))
        else:
            print(report.longreprtext)
            self._stop = Failed(_failure(item, call, report))


class OrdinaryPlugin(Plugin):
    """Its cases are the tests that are no benchmarks, each as a whole."""

    @functools.cached_property
    def _offline(self) -> network.Offline:
        return network.Offline(pytest.skip)

    def _is_case(self, item: Any) -> bool:
        return hasattr(item, "function") and not pytest_cases.takes_fixture(item)

    def run(
        self, item: Any, name: str, values: list[str], measure: Callable[[Ready], object]
    ) -> None:
        whole, self._stop = item.runtest, None
        item.runtest = lambda: measure(ordinary.ready(name, whole, str(self._suite)))
        seeding.seed()
        with contextlib.suppress(BaseException):
            self.session._setupstate.teardown_exact(item)
        # What the next test also needs is left standing.
        following = item.parent if self.shares_fixtures else None
        with self._offline.watching():
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        if stop := Skipped(network.REASON) if self._offline.was_used else self._stop:
            raise stop

    def pytest_runtest_call(self, item: Any) -> None:
        """No mark makes it a benchmark."""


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
