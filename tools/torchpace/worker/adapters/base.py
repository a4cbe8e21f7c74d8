"""What a worker asks of a suite and of its cases, whichever kind it is.

A pytest test is ready to be measured only inside its call of `benchmark`, and the tests are
collected only inside pytest's session. So an adapter calls back with a case that is set up.
"""

from __future__ import annotations

import abc
import contextlib
import platform
import sys
from collections.abc import Callable, Sequence

from .. import origins, protocol
from ..probes.clocks import Clocks
from ..probes.tracing import Tracer


class Runnable(abc.ABC):
    """A case that is set up."""

    @abc.abstractmethod
    def readiness(self) -> protocol.Readiness: ...

    @abc.abstractmethod
    def warm(
        self, seconds: float, steady: bool, after_call: Callable[[], object]
    ) -> protocol.Warmed:
        """Warm up for so long, unless the case knows better. `steady` is the allocator's state."""

    @abc.abstractmethod
    def sample(self, number: int) -> protocol.Sample: ...

    @abc.abstractmethod
    def first_call(self) -> None:
        """Make the call that a trace is to see, if the worker's own trace can see any."""

    @abc.abstractmethod
    def record(self, placed: bool) -> protocol.Work: ...

    @abc.abstractmethod
    def profile(self, request: protocol.TakeProfile) -> protocol.ProfileData: ...

    @abc.abstractmethod
    def value(self, attributes: dict[str, float]) -> protocol.Value: ...

    def retained(self, calls: int, seconds: float) -> protocol.Retained:
        return {"bytes": 0, "calls": calls}

    def list_calls(self) -> list[protocol.SeenCall]:
        """Those into the project, if the case is one whose calls can be grown."""
        return []

    def try_size(self, request: protocol.TrySize) -> protocol.Trial:
        raise NotImplementedError("only a captured call has sizes")

    def facts(self) -> protocol.CaseFacts:
        return {"facts": {}, "checked": False}

    def observed(self) -> dict[str, float]:
        return {}

    def beyond_its_calls(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds calls that the case has not asked for, and need not bear."""
        return contextlib.nullcontext()


class Adapter(abc.ABC):
    """Each module that has one names it `ADAPTER`."""

    def __init__(self, spec: protocol.SuiteSpec) -> None:
        self.spec, self.root, self.settings = spec, spec["root"], spec["settings"]
        self._imported: protocol.Imported | None = None
        origins.folders()

    @abc.abstractmethod
    def load(self, names: Sequence[str], trace: bool, then: Callable[[], None]) -> None:
        """Import what the named benchmarks need, or else all that can be, and call `then`."""

    @abc.abstractmethod
    def contents(self) -> protocol.Contents: ...

    @abc.abstractmethod
    def hold(self, setup: protocol.SetUp, measure: Callable[[Runnable], object]) -> None:
        """Set a case up, give it to `measure`, and tear it down."""

    def abandon(self) -> None:  # noqa: B027 - most cases leave nothing to tear down
        """Tear down the case in hand, since the process ends before `hold` can return."""

    def within(self, names: Sequence[str], then: Callable[[], None]) -> None:
        """Call `then` where any of the named benchmarks can be run, one after another."""
        then()

    def run_in_place(self, case: protocol.CaseId, clocks: Clocks, tracer: Tracer | None) -> float:
        """For a suite that is surveyed: run a case once, here, and give its seconds."""
        raise NotImplementedError(f"{case['name']} needs a process of its own")

    def setup_cache(self, name: str) -> object:
        raise NotImplementedError(f"{name} has no setup_cache")

    def verify(self, foresee: bool = False) -> None:
        origins.verify(foresee)

    def describe(self, trace: bool) -> protocol.Described:
        """`trace` is for a spawned process, which imports the suite only now."""
        if self._imported is None:
            self.load((), trace, lambda: None)
        self.verify(foresee=True)
        imported = self._imported or protocol.Imported()
        return {**imported, **self.contents(), "python": platform.python_version()}

    def watch_import(self, trace: bool) -> Callable[[], None]:
        """Note what is imported, run and set, until the function that this gives is called."""
        settings, tracer = origins.Settings(), Tracer(self.root, calls=True) if trace else None
        sys.meta_path.insert(0, settings)

        def finish() -> None:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not settings]
            self._imported = {"trace": tracer.finish()} if tracer else {}
            self._imported["dependencies"] = origins.dependencies(list(sys.modules), self.root)
            self._imported["variables"] = settings.changed()
            self._imported["settings"] = settings

        return finish
