"""The one sequential procedure: from a case's rounds so far, what is known and whether to go on.

Which side gets which place is drawn at random, so for identical code a round's log ratio is as
likely to be positive as negative, whatever shape the noise has. A gambler who bets on its sign
cannot expect to gain, and multiplies the stake by N with a chance of at most 1/N, however long the
game goes on (Ville's inequality). A change is called only when that has happened.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from torchpace.records import Interval, Rule
from torchpace.stats import estimate
from torchpace.stats.estimate import Round

Outcome = Literal["up", "down", "same", "inconclusive"]

# The most rounds for a case that looks worse, for any other, and for one within the threshold.
MOST_ROUNDS, _MOST_UNSUSPECTED, _MOST_WITHIN = 400, 100, 40
_ROUNDS_TO_SHOW_A_SIGN = 8
# Two builds can differ a little for good, so a change must be shown to come this near the floor.
_LASTING_BIAS = 0.01
# Means are noisier than medians, and a smaller gap between them is not followed up.
_LEAST_EXCESS = 0.025

# The stake is spread over gamblers. Each bets up to a share of its wealth, and less on a value
# that is small beside its scale. The first bets all on the sign, and decides clear cases soonest.
_SCALES = (1e-9, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
_GAMBLERS = np.array([(1, 1e-9), *((share, scale) for share in (0.95, 0.6) for scale in _SCALES)])
_STAKES = np.array([0.5, *[0.5 / (len(_GAMBLERS) - 1)] * (len(_GAMBLERS) - 1)])


@dataclasses.dataclass(frozen=True)
class Finding:
    outcome: Outcome
    ratio: float
    interval: Interval | None
    # False while more rounds could change the outcome.
    settled: bool
    # Whether it is undecided and looks worse.
    suspect: bool = False
    # Whether this is of the total, which has moved apart from the typical call.
    of_total: bool = False


def judge(
    rounds: Sequence[Round], rule: Rule, worse: int = 1, screen: int = 1, constant: bool = False
) -> Finding:
    """`worse` is the sign of the bad direction.

    The first `screen` rounds chose the cases that share the error rate, so they are no evidence of
    a change. `constant` says that each side has given one and the same value in every process.
    """
    # Half the error rate is for the typical call, and half for the total or for constant values.
    odds = 2 * rule.parts * max(1, rule.family) / rule.alpha
    logs = [one.typical for one in rounds]
    if constant and len(logs) > screen:
        return _judge_constant(logs[0], len(logs) - screen, rule, worse, odds)
    typical = _judge(logs, logs[screen:], rule, worse, odds)
    excess = _excess(rounds)
    if abs(excess) <= max(rule.threshold / 2, _LEAST_EXCESS):
        return typical
    totals = [one.total for one in rounds if one.long] or [one.total for one in rounds]
    evidence = [one.total for one in rounds[screen:] if one.long]
    total = dataclasses.replace(_judge(totals, evidence, rule, worse, odds), of_total=True)
    if typical.outcome == "up":
        return total if total.outcome == "up" and excess > 0 else typical
    if total.outcome == "same" or (excess < 0 and total.settled and total.outcome != "down"):
        return typical
    if excess < 0 and total.outcome != "down":
        # The total looks better than the typical call, which must not hide that call's doubts.
        patient = len(totals) < rule.patience
        return dataclasses.replace(
            typical, settled=typical.settled and not patient, of_total=patient
        )
    return typical if total.outcome == "down" and typical.suspect else total


def pin_down(rounds: Sequence[Round], within: float, most: int) -> Finding:
    """Whether the typical ratio is known `within` a fraction: whether it is the same as itself."""
    logs = [one.typical for one in rounds]
    centre = estimate.of(logs).centre
    about = [Round(log - centre, log - centre) for log in logs]
    finding = judge(about, Rule(threshold=within, floor=within))
    return dataclasses.replace(finding, settled=finding.settled or len(rounds) >= most)


def _excess(rounds: Sequence[Round]) -> float:
    """How much more the total has changed than the typical call."""
    long = [one.total - one.typical for one in rounds if one.long]
    if len(long) > 1:
        return estimate.of(long).centre
    # A short round can miss the slow calls, and so can one long round if they come at random.
    return max([*long, sum(one.total - one.typical for one in rounds) / len(rounds)], key=abs)


def _judge(
    logs: Sequence[float], evidence: Sequence[float], rule: Rule, worse: int, odds: float
) -> Finding:
    found = estimate.of(logs)
    margin, size, sign = found.anytime_margin, abs(found.centre), math.copysign(1, found.centre)
    ratio, interval = math.exp(found.centre), found.ratios(margin)
    floor, tolerance = math.log1p(rule.floor), math.log1p(max(rule.threshold, rule.floor))
    null = floor - min(floor / 2, _LASTING_BIAS)
    # Each direction has half of the odds' error rate.
    if size > floor and _wins([sign * log - null for log in evidence], 2 * odds):
        return Finding("up" if sign > 0 else "down", ratio, interval, True)
    moving = size > floor and (len(logs) < _ROUNDS_TO_SHOW_A_SIGN or size - found.error > null)
    if size + margin <= tolerance:
        settled = not moving or len(logs) >= _MOST_WITHIN
        suspect = not settled and sign == worse
        return Finding("inconclusive" if suspect else "same", ratio, interval, settled, suspect)
    suspect = moving and sign == worse
    hopeless = size <= floor and margin * math.sqrt(len(logs) / _MOST_UNSUSPECTED) > tolerance
    most = MOST_ROUNDS if suspect else rule.patience if hopeless else _MOST_UNSUSPECTED
    return Finding("inconclusive", ratio, interval, len(logs) >= max(most, rule.patience), suspect)


def _wins(values: Sequence[float], odds: float) -> bool:
    """Whether betting that each value is positive has multiplied the stake by `odds`."""
    if len(values) < math.log2(odds):
        return False
    shares, scales = _GAMBLERS.T[:, :, None]
    return bool(_STAKES @ np.prod(1 + shares * np.tanh(np.array(values) / scales), axis=1) >= odds)


def _judge_constant(log: float, repeats: int, rule: Rule, worse: int, odds: float) -> Finding:
    """If the two values came at random, a round would repeat them at most one time in four."""
    ratio = math.exp(log)
    if abs(log) < math.log1p(rule.floor) - 1e-12:
        return Finding("same", ratio, (ratio, ratio), repeats >= estimate.FIRST_LOOK - 1)
    if 4.0**repeats >= odds:
        return Finding("up" if log > 0 else "down", ratio, (ratio, ratio), True)
    return Finding("inconclusive", ratio, None, False, log * worse > 0)
