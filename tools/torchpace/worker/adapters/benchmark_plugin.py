"""The pytest plugin that provides the `benchmark` fixture, and runs one test that takes it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pytest

from .. import protocol, seeding
from ..failures import Skipped
from . import pytest_cases
from .base import Runnable
from .benchmark_fixture import SAMPLING, BenchmarkFixture, Unsupported
from .pytest_plugin import Plugin


class BenchmarkPlugin(Plugin):
    _make_fixture: Callable[[Any], BenchmarkFixture] | None = None
    _fixture: BenchmarkFixture | None = None

    def is_case(self, item: Any) -> bool:
        return pytest_cases.takes_fixture(item) or pytest_cases.is_timed_whole(item)

    def enter(self, item: Any, module: str) -> None:
        super().enter(item, module)
        for mark in (mark for mark in item.iter_markers() if mark.name in pytest_cases.NAMES):
            self.unused += (f"the mark's {key}" for key in SAMPLING if key in mark.kwargs)

    def run(
        self, item: Any, case: protocol.CaseId, suite: str, measure: Callable[[Runnable], object]
    ) -> None:
        self._make_fixture = lambda node: BenchmarkFixture(node, case, suite, measure)
        seeding.seed()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        fixture = self._fixture
        if fixture and fixture.overran and not fixture.error:
            # What it asserts rests on its own number of calls. Its timed workers keep to that.
            return
        if stop := self.stop or (fixture and fixture.error):
            raise stop
        if fixture is None:
            raise Unsupported("another fixture named benchmark, which hides its own")
        if not fixture.used:
            raise Skipped("the test never calls benchmark")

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
