"""Measures contests in rounds. A round has new parents, so rounds are independent evidence."""

import dataclasses
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torchpace.decide.estimate import Pair, Reading
from torchpace.decide.reach import Trace
from torchpace.measure.bench import PROBES, Bench
from torchpace.measure.process import Stopped
from torchpace.measure.trials import Entry, Trials
from torchpace.measure.turns import take_turns

# One fresh process for each entry, and what each gave.
Draw = dict[Entry, Reading]
# Told the round's number, the contests done and to do in it, and the contest in hand.
Watch = Callable[[int, int, int, "Contest"], None]

MOST_DRAWS = 10
# The standard error of a rough reading.
_ROUGH = 0.03
# A case that failed and then ran may be flaky. To show it, it gets this many more rounds, and three
# for each that it took to fail.
_ROUNDS_AFTER_MISHAP = 8


@dataclasses.dataclass(eq=False)
class Contest:
    """Entries to measure against each other: a case on two sides, or the variants of a case."""

    entries: list[Entry]
    rounds: list[list[Draw]] = dataclasses.field(default_factory=list)
    stopped: dict[Entry, Stopped] = dataclasses.field(default_factory=dict)
    # What the entries' classes say of them, and their peak bytes, where the plan asks for that.
    facts: dict[Entry, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # What each ran in the first round, where it could be traced.
    traces: dict[Entry, Trace] = dataclasses.field(default_factory=dict)
    # Why the entries cannot be alive together, if they cannot.
    clash: str | None = None
    # Where an entry has stopped, and then run when it was tried again: the rounds to reach.
    least_rounds: int = 0
    # Whether it is known if the entries import torch's compiler.
    probed: bool = False
    # How long the last draw took.
    seconds: float = 0.0

    @property
    def timed(self) -> bool:
        return self.entries[0].case.metric == "time"

    @property
    def running(self) -> list[Entry]:
        return [entry for entry in self.entries if entry not in self.stopped]

    def pairs(self, base: Entry, head: Entry) -> list[list[Pair]]:
        rounds = (
            [(d[base], d[head]) for d in draws if base in d and head in d] for draws in self.rounds
        )
        return [pairs for pairs in rounds if pairs]


class Need(NamedTuple):
    """What a contest needs of its next round."""

    long: bool = False
    # Whether a rough reading will do.
    rough: bool = False
    # Whether it goes before all others where time is short.
    urgent: bool = False


@dataclasses.dataclass(frozen=True)
class Plan:
    # Of the contests that were in a round, those that need another.
    needs: Callable[[Sequence[Contest]], Mapping[Contest, Need]]
    # Seconds after which no further draw starts, once every contest has had `assured` rounds.
    budget: float = math.inf
    assured: int = 1
    # The standard error of a draw's log ratios, above which it takes further turns.
    error: float = math.inf
    facts: bool = False
    # Whether the first round is only a screen.
    screen: bool = False
    # Whether the first round notes the functions that each entry runs.
    trace: bool = False


def measure(bench: Bench, contests: Sequence[Contest], plan: Plan, watch: Watch) -> None:
    deadline = time.perf_counter() + plan.budget
    waiting: Mapping[Contest, Need] = {
        contest: Need(rough=plan.screen) for contest in contests if contest.running
    }
    number = 0
    while waiting:
        number += 1
        limit = deadline if number > plan.assured else math.inf
        if time.perf_counter() > limit:
            return
        # Under a budget, the urgent ones have three rounds in four to themselves.
        urgent = [
            c for c, need in waiting.items() if need.urgent and limit < math.inf and number % 4
        ]
        chosen = urgent or list(waiting)
        # Timed cases go first: they leave the compilers' caches warm for the memory cases.
        random.shuffle(chosen)
        chosen.sort(key=lambda contest: (not waiting[contest].urgent, not contest.timed))
        if number > 1:
            bench.new_round([entry for contest in chosen for entry in contest.running])
        draws = _draws(chosen, bench.start_up) if number > 1 else 1
        for done, contest in enumerate(chosen):
            watch(number, done, len(chosen), contest)
            drawn = []
            for _ in range(draws if contest.timed and contest.seconds < 1 else 1):
                if contest.running and time.perf_counter() < limit:
                    draw = _draw(bench, contest, plan, waiting[contest])
                    if draw is None:
                        # The others go first, while its parent loads the compiler.
                        chosen.append(contest)
                        break
                    drawn.append(draw)
            if drawn:
                contest.rounds.append(drawn)
        flaky = [c for c in chosen if len(c.rounds) < c.least_rounds and not c.stopped]
        rested = waiting.keys() - set(chosen)
        waiting = {
            **{contest: need for contest, need in waiting.items() if contest in rested},
            **dict.fromkeys(flaky, Need()),
            **plan.needs([contest for contest in dict.fromkeys(chosen) if contest.running]),
        }


def _draws(waiting: Sequence[Contest], start_up: float) -> int:
    """Where parents are slow to start, draw each contest several times, until that outweighs it."""
    one_each = sum(contest.seconds for contest in waiting if contest.timed)
    return max(1, min(MOST_DRAWS, int(start_up / one_each))) if one_each else 1


def _draw(bench: Bench, contest: Contest, plan: Plan, need: Need) -> Draw | None:
    """None if the contest is to be drawn later.

    asv never has two processes alive, so what stops beside another is tried again alone.
    """
    start = time.perf_counter()
    entries = random.sample(contest.running, len(contest.running))
    trace = plan.trace if not (contest.rounds or contest.least_rounds or contest.clash) else None
    # A parent with the compiler would spare a first call its import.
    cold = any(entry.case.benchmark.get("warmup_time") == 0 for entry in entries)
    tripwire, contest.probed = not (contest.probed or cold or bench.spawns), True
    draw: Draw = {}
    stopped: dict[Entry, Stopped] = {}
    for group in [[entry] for entry in entries] if contest.clash else [entries]:
        with bench.trials(group, stopped, trace, tripwire) as trials:
            draw |= _read(bench, trials, contest, plan, need)
    if compiling := {entry.side for entry, stop in stopped.items() if stop.compiles}:
        # If only one side imports it, that is part of the change.
        if len(compiling) == len(bench.sides):
            bench.lend_compiler(entries)
        return None
    contest.seconds = time.perf_counter() - start
    if trace is not None:
        contest.traces = {entry: trials.traces[entry] for entry in draw}
        written = [path for one in contest.traces.values() for path in one.wrote]
        if shared := sorted(path for path in written if written.count(path) > 1):
            contest.clash, contest.traces = f"each writes {shared[0]}", {}
            return _draw(bench, contest, plan, need)

    disturbed = not contest.clash and (len(entries) > 1 or trace)
    if disturbed and (draw or any(stop.status == "failed" for stop in stopped.values())):
        for entry, stop in list(stopped.items()):
            if again := _stop_alone(bench, entry, contest):
                stopped[entry] = again
                continue
            # The trace may be all that it could not bear.
            contest.clash = None if trace else f"one {stop.status} beside another: {stop.reason}"
            contest.least_rounds, contest.traces = (
                4 * len(contest.rounds) + _ROUNDS_AFTER_MISHAP,
                {},
            )
            return _draw(bench, contest, plan, need)
    contest.stopped |= stopped
    return draw


def _stop_alone(bench: Bench, entry: Entry, contest: Contest) -> Stopped | None:
    stopped: dict[Entry, Stopped] = {}
    with bench.trials([entry], stopped) as trials:
        _read(bench, trials, contest, Plan(lambda _: {}), Need(rough=True))
    return stopped.get(entry)


def _read(bench: Bench, trials: Trials, contest: Contest, plan: Plan, need: Need) -> Draw:
    if not contest.timed:
        with bench.phase("memory and counters"):
            return _values(trials, together=need.rough or contest.entries[0].case.metric != "track")
    readings = take_turns(bench, trials, max(plan.error, _ROUGH * need.rough), need.long)
    if plan.facts and not trials.children.keys() <= contest.facts.keys():
        contest.facts |= _facts(bench, trials)
    return {entry: readings[entry] for entry in trials.ask_all("teardown")}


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
    return {entry: Reading.of(replies[entry]["value"]) for entry in trials.children}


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
