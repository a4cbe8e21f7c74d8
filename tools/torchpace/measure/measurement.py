"""What is to be measured, the readings taken so far, and the plan for more."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from torchpace.cases import Case
from torchpace.measure.process import Stopped
from torchpace.measure.traces import Trace
from torchpace.measure.workers import SideCase, Workers
from torchpace.records.profiles import Profile
from torchpace.stats.estimate import Pair, Reading
from torchpace.worker.protocol import CaseFacts

# What one fresh worker for each case gave. With two sides, this is a pair.
Readings = dict[SideCase, Reading]


@dataclasses.dataclass(eq=False)
class Measurement:
    """Cases to measure against each other: a case on two sides, or the variants of a case."""

    side_cases: list[SideCase]
    rounds: list[list[Readings]] = dataclasses.field(default_factory=list)
    stopped: dict[SideCase, Stopped] = dataclasses.field(default_factory=dict)
    # What the cases' classes say of them, where the plan asks for that.
    facts: dict[SideCase, CaseFacts] = dataclasses.field(default_factory=dict)
    # The record of their work: what each ran, the counts of each process that was asked, the bytes
    # that a call leaves behind, and where it does what.
    traces: dict[SideCase, Trace] = dataclasses.field(default_factory=dict)
    counts: dict[SideCase, list[dict[str, int]]] = dataclasses.field(default_factory=dict)
    retained: dict[SideCase, int] = dataclasses.field(default_factory=dict)
    profiles: dict[SideCase, Profile] = dataclasses.field(default_factory=dict)
    # Whether it is only to be counted.
    untimed: bool = False
    # Why its work could not be counted, if it could not.
    uncounted: str | None = None
    # What each worker's timed runs have shown beside their time, by round.
    observed: list[list[dict[SideCase, dict[str, float]]]] = dataclasses.field(default_factory=list)
    # Why the cases cannot be alive together, if they cannot.
    clash: str | None = None
    # Where a case has stopped, and then run when it was tried again: the rounds to reach.
    least_rounds: int = 0
    # Whether it is known if the cases import torch's compiler.
    probed: bool = False
    # Whether it has had workers, and whether those kept several threads or processes busy.
    begun: bool = False
    threaded: bool = False
    # How long the last pair took.
    seconds: float = 0.0

    @property
    def case(self) -> Case:
        """Of two sides, the head's."""
        return self.side_cases[-1].case

    @property
    def timed(self) -> bool:
        return self.case.metric == "time"

    @property
    def is_compared(self) -> bool:
        """Whether both sides have given what a verdict needs."""
        is_counted = self.untimed and len(self.counts) == 2 and not self.stopped
        return is_counted or bool(self.pairs(*self.side_cases))

    @property
    def running(self) -> list[SideCase]:
        return [side_case for side_case in self.side_cases if side_case not in self.stopped]

    def pairs(self, base: SideCase, head: SideCase) -> list[list[Pair]]:
        rounds = (
            [(r[base], r[head]) for r in taken if base in r and head in r] for taken in self.rounds
        )
        return [pairs for pairs in rounds if pairs]


class NextRound(NamedTuple):
    """What a measurement needs of its next round."""

    # Whether its workers take turns or give a value, and whether they first count their work.
    reading: bool = True
    counting: bool = False
    # Whether this is its first, in which the plan's triage is asked.
    first: bool = False
    # Whether the pair is to go on until it has met calls that are slow only now and then.
    long_pair: bool = False
    # Whether a rough reading will do.
    rough: bool = False
    # Whether one call of each side will do, since the rounds so far read far beyond any noise.
    brief: bool = False
    # Whether the edited functions' clocks are read, which takes runs of their own.
    clocked: bool = True
    # Whether it goes before all others where time is short.
    urgent: bool = False
    ignore_budget: bool = False


class FirstLook(Protocol):
    """Directs a timed case's first workers, which have made a traced call and counted another."""

    def after_counting(
        self, measurement: Measurement, workers: Workers, asked: NextRound
    ) -> NextRound:
        """What is to be read of them."""

    def after_turns(self, measurement: Measurement, workers: Workers) -> None:
        """Ask for what would have disturbed their turns."""


@dataclasses.dataclass(frozen=True)
class Plan:
    # Of the measurements that were in a round, those that need another.
    needs: Callable[[Sequence[Measurement]], Mapping[Measurement, NextRound]]
    # Seconds after which no further pair starts, once every measurement has had `assured` rounds.
    budget: float = math.inf
    assured: int = 1
    # The standard error of a pair's log ratios, above which it takes further turns.
    error: float = math.inf
    # Whether a timed case's first workers report what its class says of it.
    facts: bool = False
    first_look: FirstLook | None = None
