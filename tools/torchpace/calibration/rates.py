"""How often the procedure is right: rates with intervals, and replays of recorded rounds."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torchpace.records import Rate, Rule, Trials
from torchpace.stats import procedure, quantiles
from torchpace.stats.estimate import Round
from torchpace.stats.procedure import Finding

_CHANGES = ("slower", "faster", "larger", "smaller")
# How far apart the two speeds of a process are, in the replays that add them.
_TWO_SPEEDS = math.log(1.2)


def rate(hits: int, total: int) -> Rate:
    return Rate(hits=hits, total=total, interval=quantiles.proportion(hits, total))


class Trial(NamedTuple):
    # The verdict on the case that was made slower, if one was.
    planted: str | None
    others: list[str]
    seconds: float


def of_trials(method: str, slowdown: float, trials: Sequence[Trial]) -> Trials:
    others = [verdict for trial in trials for verdict in trial.others]
    alarms = sum(any(verdict in _CHANGES for verdict in trial.others) for trial in trials)
    found = sum(trial.planted == "slower" for trial in trials)
    return Trials(
        method=method,
        slowdown=slowdown,
        false_alarms=rate(alarms, len(trials)),
        found=rate(found, len(trials)) if slowdown else None,
        inconclusive=rate(others.count("inconclusive"), len(others)) if others else None,
        median_seconds=statistics.median(trial.seconds for trial in trials),
    )


def sequential(draw: Callable[[bool], Round], rule: Rule) -> Finding:
    """Draw rounds, long ones where they are due, until the procedure is content."""
    rounds = [draw(False), draw(True)]
    while not (finding := procedure.judge(rounds, rule)).settled:
        rounds.append(draw(finding.of_total))
    return finding


def false_alarms(recorded: Sequence[Sequence[Round]], rule: Rule, trials: int) -> tuple[Rate, Rate]:
    """Whole comparisons with any change, drawn from each case's rounds of identical code.

    The values are not centred, so a lasting bias between the two sides counts against the rule.
    The second rate is with one more case, whose processes are also fast or slow at random.
    """
    chance = random.Random(0)
    plain = with_two_speeds = 0
    for _ in range(trials):
        alarm = any(_replay(rounds, 0, rule, chance) in ("up", "down") for rounds in recorded)
        odd = _replay(chance.choice(recorded), 0, rule, chance, two_speeds=True)
        plain, with_two_speeds = plain + alarm, with_two_speeds + (alarm or odd in ("up", "down"))
    return rate(plain, trials), rate(with_two_speeds, trials)


def detections(
    recorded: Sequence[Sequence[Round]], rule: Rule, slowdown: float, trials: int
) -> Rate:
    """The same, with one case shifted by `slowdown`: how often that case is found."""
    chance = random.Random(0)
    outcomes = [_replay(chance.choice(recorded), slowdown, rule, chance) for _ in range(trials)]
    return rate(outcomes.count("up"), trials)


def _replay(
    rounds: Sequence[Round],
    slowdown: float,
    rule: Rule,
    chance: random.Random,
    two_speeds: bool = False,
) -> str:
    def draw(long: bool) -> Round:
        speeds = _TWO_SPEEDS * (chance.getrandbits(1) - chance.getrandbits(1)) if two_speeds else 0
        drawn = chance.choice(rounds).shifted(math.log1p(slowdown) + speeds)
        return drawn._replace(long=long or drawn.long)

    return sequential(draw, rule).outcome
