"""An asv suite: what is in it, and how one of its cases is set up."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import inspect
import os
import pickle
import pkgutil
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from asv_runner._aux import update_sys_path
from asv_runner.benchmarks.timeraw import TimerawBenchmark
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name

from .. import protocol, whole_calls
from ..failures import Skipped, reason
from ..probes.instruments import Instruments
from .axes import located, spelled
from .base import Adapter, Runnable
from .repeated_call import RepeatedCall

# Attributes that torchpace reads and asv does not, from a method, its class or its module.
_DECLARED = {
    "better": (str,),
    "baseline": (str,),
    "lower_bound": (str,),
    "regression_threshold": (int, float, str),
    "releases_of": (str,),
    "race": (bool,),
    "warm_compiler": (bool,),
}
# How much asv samples. A paired test decides that for itself.
_SAMPLING = ("repeat", "rounds", "processes", "sample_time", "min_run_count")


class AsvSuite(Adapter):
    def __init__(self, spec: protocol.SuiteSpec) -> None:
        super().__init__(spec)
        self._benchmarks: dict[str, Any] = {}
        self._errors: dict[str, str] = {}
        self._to_tear_down: Any = None
        self._instruments = Instruments(self.root)
        update_sys_path(self.root)

    def load(self, names: Sequence[str], trace: bool, then: Callable[[], None]) -> None:
        for name in names:
            # A child meets any error again, and reports it.
            with contextlib.suppress(BaseException):
                self._benchmarks[name] = self._get(name)
        if not names:
            finish = self.watch_import(trace)
            self._errors = dict(self._import(os.path.basename(self.root)))
            finish()
            discovered = disc_benchmarks(self.root, ignore_import_errors=True)
            self._benchmarks = {benchmark.name: benchmark for benchmark in discovered}
        self._instruments.switch_off()
        then()

    def _import(self, name: str) -> Iterator[tuple[str, str]]:
        try:
            module = importlib.import_module(name)
        except BaseException as error:
            yield name.partition(".")[2], reason(error)
            return
        for child in pkgutil.iter_modules(getattr(module, "__path__", []), name + "."):
            yield from self._import(child.name)

    def contents(self) -> protocol.Contents:
        return {
            "benchmarks": list(map(_describe, self._benchmarks.values())),
            "errors": self._errors,
            "notes": [],
        }

    def _get(self, name: str) -> Any:
        return self._benchmarks.get(name) or get_benchmark_from_name(self.root, name)

    def setup_cache(self, name: str) -> object:
        benchmark = self._get(name)
        setups = filter(benchmark._is_parameter_free_setup, benchmark._setups)
        benchmark._setups = list(map(whole_calls.synchronous, setups))
        return whole_calls.awaited(benchmark.do_setup_cache())

    def hold(self, setup: protocol.SetUp, measure: Callable[[Runnable], object]) -> None:
        name = setup.case["name"]
        self._instruments.spare()
        benchmark = self._get(name)
        # As under asv, one that `setup` starts is a part of the benchmark.
        self._instruments.switch_off()
        owner = getattr(benchmark.func, "__self__", None)
        facts, checked = getattr(owner, "facts", None), _is_checked(owner, name)
        try:
            self._set_up(benchmark, setup.case)
            whole_calls.complete(benchmark)
            facts = facts if callable(facts) else dict
            measure(RepeatedCall(benchmark, self.root, facts, checked=checked))
        except BaseException:
            # The first failure is the one to report.
            try:
                self.abandon()
            except BaseException:
                traceback.print_exc()
            raise
        self.abandon()

    def abandon(self) -> None:
        benchmark, self._to_tear_down = self._to_tear_down, None
        if benchmark:
            benchmark.do_teardown()

    def _set_up(self, benchmark: Any, case: protocol.CaseId) -> None:
        def telling(setup: Callable[..., object]) -> Callable[..., None]:
            def wrapped(*params: object) -> None:
                try:
                    whole_calls.awaited(setup(*params))
                except NotImplementedError as error:
                    # As in asv, `teardown` follows a skip.
                    self._to_tear_down = benchmark
                    own = setup is getattr(benchmark.func, "setup", None)
                    raise Skipped(str(error), not own and not benchmark.setup_cache_key) from None

            return wrapped

        index, axes = 0, _axes(benchmark)
        for axis, place in zip(axes, located(axes, case)):
            index = index * len(axis) + place
        benchmark.set_param_idx(index)
        if benchmark.setup_cache_key is not None:
            with open("cache.pickle", "rb") as stream:
                benchmark.set_cache(pickle.load(stream))
        benchmark._teardowns = list(map(whole_calls.synchronous, benchmark._teardowns))
        # asv_runner swallows the reason for a skip.
        setups, benchmark._setups = benchmark._setups, list(map(telling, benchmark._setups))
        if benchmark.do_setup():
            raise Skipped("skipped by skip_params")
        benchmark._setups = list(map(whole_calls.synchronous, setups))
        self._to_tear_down = benchmark


def _is_checked(owner: object, name: str) -> bool:
    """Whether the kit holds the timed method's answer against a `check_` method."""
    modules = {kind.__module__.rpartition(".")[2] for kind in type(owner).__mro__}
    check = name.rpartition(".")[2].replace("time_", "check_", 1)
    return "kit" in modules and hasattr(owner, check)


def _axes(benchmark: Any) -> list[list[str]]:
    return list(map(spelled, benchmark.params))


def _attribute(benchmark: Any, name: str) -> Any:
    values = (getattr(source, name, None) for source in benchmark._attr_sources)
    return next((value for value in values if value is not None), None)


def _describe(benchmark: Any) -> protocol.Benchmark:
    kinds = str, int, float, list, dict
    description: protocol.Benchmark = {
        k: v for k, v in vars(benchmark).items() if isinstance(v, kinds) and k[0] != "_"
    }
    description["params"], description["version_alts"] = (
        _axes(benchmark),
        list(benchmark.version_alts),
    )
    for name, allowed in _DECLARED.items():
        description.pop(name, None)
        if isinstance(value := _attribute(benchmark, name), allowed):
            description[name] = value
    names = {name for source in benchmark._attr_sources for name in dir(source)}
    for name in sorted(name for name in names if name.startswith("rank_")):
        if isinstance(value := _attribute(benchmark, name), (str, list, tuple, dict)):
            description[name] = value
    if hasattr(benchmark, "sample_time"):
        numbers = int, float, tuple, list
        description["sampling"] = [
            n for n in _SAMPLING if isinstance(_attribute(benchmark, n), numbers)
        ]
    version = _attribute(benchmark, "version")
    # A module that imports something named `version` has declared none.
    if callable(version) or inspect.ismodule(version):
        description["version"] = hashlib.sha256(benchmark.code.encode()).hexdigest()
    if isinstance(benchmark, TimerawBenchmark):
        # The method only returns the code to time, so its own profile would mislead.
        description["profiled"] = False
    # Each class gets what its own call of an inherited `setup_cache` returns.
    owner = getattr(benchmark._setup_cache, "__self__", None)
    if owner is not None:
        description["setup_cache_owner"] = benchmark.name.rpartition(".")[0]
    return description


ADAPTER = AsvSuite
