"""How often the decision rule is right: rates with intervals, and replays of recorded rounds."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scipy.stats import binomtest

from torchpace.decide import verdict
from torchpace.decide.verdict import Finding
from torchpace.records import Rate, Rule, Trials


def rate(hits: int, total: int) -> Rate:
    """With Clopper and Pearson's 95% interval."""
    low, high = binomtest(hits, total).proportion_ci()
    return Rate(hits=hits, total=total, interval=(low, high))


class Trial(NamedTuple):
    # The verdict on the case that was made slower, if one was.
    planted: str | None
    others: list[str]
    seconds: float


def of_trials(method: str, slowdown: float, trials: Sequence[Trial]) -> Trials:
    others = [verdict for trial in trials for verdict in trial.others]
    alarms = sum("slower" in trial.others or "faster" in trial.others for trial in trials)
    found = sum(trial.planted == "slower" for trial in trials)
    return Trials(
        method=method,
        slowdown=slowdown,
        false_alarms=rate(alarms, len(trials)),
        found=rate(found, len(trials)) if slowdown else None,
        inconclusive=rate(others.count("inconclusive"), len(others)) if others else None,
        median_seconds=statistics.median(trial.seconds for trial in trials),
    )


def sequential(draw: Callable[[], float], rule: Rule) -> Finding:
    """Draw rounds until the rule is content, as a comparison with budget to spare does."""
    logs = [draw()]
    while not (finding := verdict.judge(logs, rule)).settled:
        logs.append(draw())
    return finding


def false_alarms(recorded: Sequence[Sequence[float]], rule: Rule, trials: int) -> Rate:
    """Whole comparisons with any change, drawn from each case's rounds of identical code.

    The values are not centred, so a lasting bias between the two sides counts against the rule.
    """
    chance = random.Random(0)
    alarms = sum(
        any(_replay(logs, 0, rule, chance) in ("up", "down") for logs in recorded)
        for _ in range(trials)
    )
    return rate(alarms, trials)


def detections(
    recorded: Sequence[Sequence[float]], rule: Rule, slowdown: float, trials: int
) -> Rate:
    """The same, with one case shifted by `slowdown`: how often that case is found."""
    chance = random.Random(0)
    outcomes = [_replay(chance.choice(recorded), slowdown, rule, chance) for _ in range(trials)]
    return rate(outcomes.count("up"), trials)


def _replay(logs: Sequence[float], slowdown: float, rule: Rule, chance: random.Random) -> str:
    return sequential(lambda: chance.choice(logs) + math.log1p(slowdown), rule).outcome
