"""The pytest plugin that runs one ordinary test, and times it."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from .. import protocol, seeding, timing
from ..compat import pytest as compat
from ..compat import torch
from ..failures import Skipped
from ..probes.clocks import Clocks
from . import network, pytest_cases
from .pytest_plugin import Plugin, Wrapper

# Gives what surrounds each of a test's three phases.
Watch = Callable[[], contextlib.AbstractContextManager[None]]


class TestPlugin(Plugin):
    _watch: Watch = contextlib.nullcontext
    _sample: protocol.Sample
    # Told the name of each fixture that outlasts a test, once it is set up.
    on_shared_fixture: Callable[[str], None] | None = None

    def clock_imports(self, new_clocks: Callable[[], Clocks]) -> None:
        # By a module's path, where "" is all that is imported for every test.
        self._at_import: dict[str, Clocks] = collections.defaultdict(new_clocks)

    def at_import(self, item: Any) -> list[Clocks]:
        """Those that ran as a test's module, and the conftest files, were imported."""
        return [self._at_import[module] for module in ("", str(item.path))]

    @pytest.hookimpl(hookwrapper=True, trylast=True, specname="pytest_load_initial_conftests")
    def pytest_clock_conftests(self) -> Wrapper:
        with self._at_import[""]:
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        is_within_module = isinstance(collector, (pytest.Module, pytest.Class))
        with self._at_import[str(collector.path) if is_within_module else ""]:
            yield

    @functools.cached_property
    def _offline(self) -> network.Offline:
        return network.Offline(pytest.skip)

    def is_case(self, item: Any) -> bool:
        return hasattr(item, "function") and not pytest_cases.takes_fixture(item)

    def run(
        self,
        item: Any,
        watch: Watch = contextlib.nullcontext,
        share_fixtures: bool = False,
    ) -> protocol.Sample:
        """With `share_fixtures`, those that the next test of the module may need stay set up."""
        self.stop, self._watch = None, watch
        self._sample = {"seconds": 0.0, "waited": 0.0}
        with contextlib.suppress(BaseException):
            compat.tear_down_until(self.session, item)
        seeding.seed()
        torch.backward_on_this_thread()
        with self._offline.watching():
            following = item.parent if share_fixtures else None
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        if stop := Skipped(network.REASON) if self._offline.was_used else self.stop:
            raise stop
        return self._sample

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        yield
        if self.on_shared_fixture and fixturedef.scope != "function":
            self.on_shared_fixture(fixturedef.argname)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        """Only the test's three phases are timed, and not pytest's reports between them."""
        with self._watch():
            start, queued = timing.now(), timing.seconds_queued()
            yield
            torch.wait_for_gpu()
            self._sample["waited"] += timing.seconds_queued() - queued
            self._sample["seconds"] += timing.now() - start

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Wrapper:
        with self._timed():
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        with self._timed():
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        with self._timed():
            yield
