"""What is to be measured, the readings taken so far, and the plan for more."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torchpace.measure.process import Stopped
from torchpace.measure.traces import Trace
from torchpace.measure.workers import SideCase
from torchpace.stats.estimate import Pair, Reading

# What one fresh worker for each case gave. With two sides, this is a pair.
Readings = dict[SideCase, Reading]


@dataclasses.dataclass(eq=False)
class Measurement:
    """Cases to measure against each other: a case on two sides, or the variants of a case."""

    side_cases: list[SideCase]
    rounds: list[list[Readings]] = dataclasses.field(default_factory=list)
    stopped: dict[SideCase, Stopped] = dataclasses.field(default_factory=dict)
    # What the cases' classes say of them, and their counters, where the plan asks for that.
    facts: dict[SideCase, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # What each ran in the first round, where it could be traced.
    traces: dict[SideCase, Trace] = dataclasses.field(default_factory=dict)
    # Why the cases cannot be alive together, if they cannot.
    clash: str | None = None
    # Where a case has stopped, and then run when it was tried again: the rounds to reach.
    least_rounds: int = 0
    # Whether it is known if the cases import torch's compiler.
    probed: bool = False
    # How long the last pair took.
    seconds: float = 0.0

    @property
    def timed(self) -> bool:
        return self.side_cases[0].case.metric == "time"

    @property
    def running(self) -> list[SideCase]:
        return [side_case for side_case in self.side_cases if side_case not in self.stopped]

    def pairs(self, base: SideCase, head: SideCase) -> list[list[Pair]]:
        rounds = (
            [(r[base], r[head]) for r in taken if base in r and head in r] for taken in self.rounds
        )
        return [pairs for pairs in rounds if pairs]


class Need(NamedTuple):
    """What a measurement needs of its next round."""

    long: bool = False
    # Whether a rough reading will do.
    rough: bool = False
    # Whether it goes before all others where time is short.
    urgent: bool = False
    # Whether it gets the round even though the budget is spent.
    overtime: bool = False


@dataclasses.dataclass(frozen=True)
class Plan:
    # Of the measurements that were in a round, those that need another.
    needs: Callable[[Sequence[Measurement]], Mapping[Measurement, Need]]
    # Seconds after which no further pair starts, once every measurement has had `assured` rounds.
    budget: float = math.inf
    assured: int = 1
    # The standard error of a pair's log ratios, above which it takes further turns.
    error: float = math.inf
    # Whether a timed case's first workers report its counters, and what its class says of it.
    counters: bool = False
    facts: bool = False
    # Whether the first round is only a screen.
    screen: bool = False
    # Whether the first round notes the functions that each case runs.
    trace: bool = False
