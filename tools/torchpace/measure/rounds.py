"""Measures contests in rounds. A round has new parents, so rounds are independent evidence."""

import dataclasses
import math
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

from torchpace.decide import estimate
from torchpace.measure.bench import PROBES, Bench
from torchpace.measure.process import Stopped
from torchpace.measure.trials import Entry, Trials
from torchpace.measure.turns import take_turns

# One fresh process for each entry, and the value that each gave.
Draw = dict[Entry, float]
# Told the round's number, the contests done and to do in it, and the contest in hand.
Watch = Callable[[int, int, int, "Contest"], None]

MOST_DRAWS = 10


@dataclasses.dataclass(eq=False)
class Contest:
    """Entries to measure against each other: a case on two sides, or the variants of a case."""

    entries: list[Entry]
    rounds: list[list[Draw]] = dataclasses.field(default_factory=list)
    stopped: dict[Entry, Stopped] = dataclasses.field(default_factory=dict)
    # What the entries' classes say of them, and their peak bytes, where the plan asks for that.
    facts: dict[Entry, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # How long the last draw took.
    seconds: float = 0.0
    # Flips with each draw, which balances the order of launch, setup and turn.
    backwards: bool = dataclasses.field(default_factory=lambda: random.random() < 0.5)

    @property
    def timed(self) -> bool:
        return self.entries[0].case.metric == "time"

    @property
    def running(self) -> list[Entry]:
        return [entry for entry in self.entries if entry not in self.stopped]

    def pairs(self, base: Entry, head: Entry) -> list[list[tuple[float, float]]]:
        rounds = (
            [(d[base], d[head]) for d in draws if base in d and head in d] for draws in self.rounds
        )
        return [pairs for pairs in rounds if pairs]


@dataclasses.dataclass(frozen=True)
class Plan:
    # Whether a contest needs another round.
    undecided: Callable[[Contest], bool]
    # Seconds after which no further draw starts, once every contest has had `assured` rounds.
    budget: float
    assured: int = 1
    # The standard error of a draw's log ratios, above which it takes further turns.
    error: float = math.inf
    facts: bool = False


def measure(bench: Bench, contests: Sequence[Contest], plan: Plan, watch: Watch) -> None:
    deadline = time.perf_counter() + plan.budget
    waiting = [contest for contest in contests if contest.running]
    number = 0
    while waiting:
        number += 1
        limit = deadline if number > plan.assured else math.inf
        if time.perf_counter() > limit:
            return
        if number > 1:
            bench.replace_parents()
        bench.prepare_successors([entry for contest in waiting for entry in contest.running])
        # Timed cases go first: they leave the compilers' caches warm for the memory cases.
        random.shuffle(waiting)
        waiting.sort(key=lambda contest: not contest.timed)
        draws = _draws(waiting, bench.start_up) if number > 1 else 1
        for done, contest in enumerate(waiting):
            watch(number, done, len(waiting), contest)
            drawn = []
            for _ in range(draws if contest.timed and contest.seconds < 1 else 1):
                if contest.running and time.perf_counter() < limit:
                    drawn.append(_draw(bench, contest, plan))
            if drawn:
                contest.rounds.append(drawn)
        waiting = [contest for contest in waiting if contest.running and plan.undecided(contest)]


def _draws(waiting: Sequence[Contest], start_up: float) -> int:
    """With few contests left, draw each several times, until that outweighs starting parents."""
    one_each = sum(contest.seconds for contest in waiting if contest.timed)
    return min(MOST_DRAWS, math.ceil(start_up / one_each)) if one_each else 1


def _draw(bench: Bench, contest: Contest, plan: Plan) -> Draw:
    start = time.perf_counter()
    contest.backwards = not contest.backwards
    entries = contest.running[:: -1 if contest.backwards else 1]
    with bench.trials(entries, contest.stopped) as trials:
        if contest.timed:
            samples = take_turns(bench, trials, plan.error)
            if plan.facts and not contest.facts:
                contest.facts = _facts(bench, trials)
            trials.ask_all("teardown")
            order = list(trials.children)
            values = dict(zip(order, estimate.levels([samples[e] for e in order]), strict=True))
        else:
            with bench.phase("memory and counters"):
                values = _values(trials, together=entries[0].case.metric != "track")
    contest.seconds = time.perf_counter() - start
    return values


def _values(trials: Trials, together: bool) -> Draw:
    # A `track_` method may be timing something.
    replies = (trials.ask_all if together else trials.ask_each)("run", attributes={})
    for entry, reply in replies.items():
        if stop := no_value(reply["value"]):
            trials.stop(entry, stop)
        elif entry.case.metric == "peakmem":
            # How much of a library is resident depends on how that copy came into the page
            # cache: two installs of one torch differ by 35 MiB for good.
            reply["value"] -= reply["file_backed"]
    return {entry: replies[entry]["value"] for entry in trials.children}


def no_value(value: float | None) -> Stopped | None:
    """asv reads NaN as a skip and None as a failure."""
    if value is not None and math.isnan(value):
        return Stopped("skipped", "returned NaN")
    if value is None or math.isinf(value):
        return Stopped("failed", f"returned {value}")
    return None


def _facts(bench: Bench, trials: Trials) -> dict[Entry, dict[str, Any]]:
    with bench.phase("memory and counters"):
        peaks = trials.ask_all("peak_bytes", probes=PROBES)
        return {e: {**reply["facts"], **peaks[e]} for e, reply in trials.ask_all("facts").items()}
