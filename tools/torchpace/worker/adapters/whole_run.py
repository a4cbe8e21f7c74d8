"""A case that takes a fresh process for each run, as a command and a whole test do."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

from .. import protocol, timing
from ..failures import Failed
from ..probes.once import Probe
from ..probes.work import with_peak
from .base import Runnable

# A worker times a longer run only once. Another round is then worth more than another turn.
_LONG_RUN = 0.3


class WholeRun(Runnable):
    # How many runs one worker may time, if there is a limit.
    most_turns: int | None = None

    def __init__(self) -> None:
        # Whether its last timed run kept only one thread busy.
        self.alone = False
        self._calls: dict[str, Any] | None = None
        self._placed: protocol.Work | None = None

    @abc.abstractmethod
    def observe(self, probe: Probe) -> dict[str, Any]:
        """Run it once, untimed, under `probes.once.observe`."""

    def calls(self) -> dict[str, Any]:
        if self._calls is None:
            self._calls = self.observe("calls")
        return self._calls

    def readiness(self) -> protocol.Readiness:
        return {"cold": True, "limited": True}

    def warm(
        self, seconds: float, steady: bool, after_call: Callable[[], object]
    ) -> protocol.Warmed:
        start = timing.now()
        first = self.sample(1)
        wall = timing.now() - start
        after_call()
        most_turns = 1 if wall > _LONG_RUN else self.most_turns
        return {
            "first": first,
            "wall": wall,
            "number": 1,
            "most_turns": most_turns,
            "alone": self.alone,
        }

    def first_call(self) -> None:
        """A run is in another process, so `record` says what it ran."""

    def record(self, placed: bool) -> protocol.Work:
        seen = self.observe("placed" if placed else "counts")
        work = protocol.Work(counts=seen.get("counts", {}), held_back=seen.get("held_back", False))
        if "profile" in seen:
            work["profile"] = seen["profile"]
        if "problem" in seen:
            work["problem"] = seen["problem"]
        if placed:
            self._placed = work
        return with_peak(work, lambda: self.observe("bytes").get("counts", {}))

    def profile(self, request: protocol.TakeProfile) -> protocol.ProfileData:
        python = {name: self.calls().get(name, []) for name in ("functions", "imports")}
        placed = self._placed or (self.record(placed=True) if request.operators else {})
        if problem := placed.get("problem"):
            raise Failed(problem)
        return {"places": [], **placed.get("profile", {}), **python}

    def value(self, attributes: dict[str, float]) -> protocol.Value:
        seconds = self.sample(1)["seconds"]
        return {"value": seconds, "samples": [seconds], "number": 1}
