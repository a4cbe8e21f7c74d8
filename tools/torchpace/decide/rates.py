"""How often the decision rule is right: rates with intervals, and replays of recorded rounds."""

import math
import random
from collections.abc import Callable, Sequence

from scipy.stats import binomtest

from torchpace.decide import verdict
from torchpace.decide.verdict import Finding
from torchpace.records import Rate, Rule


def rate(hits: int, total: int) -> Rate:
    """With Clopper and Pearson's 95% interval."""
    low, high = binomtest(hits, total).proportion_ci()
    return Rate(hits=hits, total=total, interval=(low, high))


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
