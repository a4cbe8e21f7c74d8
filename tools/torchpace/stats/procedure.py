"""The one decision rule: from a case's rounds so far, what is known and whether to go on.

1. It is a change if its estimate is beyond the floor, and a bet on that has won the rule's odds.
   Those odds are long, so that identical code raises no false alarm. Where the counts of work
   show that the code differs, a 95% interval beyond the threshold is enough.
2. It is the same if the same bets put its 95% interval within the threshold.
3. Otherwise it goes on, up to `MOST_ROUNDS`. After `patience` rounds it is given up if it is
   very noisy, and shows no sign of a change.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

from torchpace.records import Interval, Rule
from torchpace.stats import betting, estimate
from torchpace.stats.estimate import Estimate, Round

Outcome = Literal["up", "down", "same", "inconclusive"]

MOST_ROUNDS = 400
# Two builds of the same code can differ slightly in every round. So a change must be shown to be
# not just above zero, but within this much of the floor.
_LASTING_BIAS = 0.01
# Means are noisier than medians, and a smaller gap between them is not followed up.
_LEAST_EXCESS = 0.025
# Stricter than the 95% that is reported, since a small spread may be luck.
_PIN_DOWN_ALPHA = 0.003


@dataclasses.dataclass(frozen=True)
class Finding:
    outcome: Outcome
    # The log ratios that it rests on.
    logs: Sequence[float]
    # False while more rounds could change the outcome.
    settled: bool
    # Whether it is undecided and looks worse.
    suspect: bool = False
    # Whether its interval lies within the threshold.
    within: bool = False
    # Whether this is of the total, which has moved apart from the typical call.
    of_total: bool = False

    @property
    def ratio(self) -> float:
        return math.exp(estimate.of(self.logs).centre)

    @property
    def interval(self) -> Interval | None:
        ends = betting.interval(self.logs)
        return ends and (math.exp(ends[0]), math.exp(ends[1]))


def judge(rounds: Sequence[Round], rule: Rule, worse: int = 1, differs: bool = False) -> Finding:
    """`worse` is the sign of the bad direction. With `differs`, the code is known to differ.

    The typical call decides, unless a few calls have moved the total apart from it.
    """
    typical = _judge([round_.typical for round_ in rounds], rule, worse, differs)
    excess = _excess(rounds)
    if abs(excess) <= max(rule.threshold / 2, _LEAST_EXCESS, abs(math.log(typical.ratio)) / 2):
        return typical
    totals = [round_.total for round_ in rounds if round_.long] or [rounds[-1].total]
    total = dataclasses.replace(_judge(totals, rule, worse, differs), of_total=True)
    return typical if _outranks_total(typical, total, excess) else total


def _outranks_total(typical: Finding, total: Finding, excess: float) -> bool:
    """A better total does not excuse a typical call that is worse, or that looks worse."""
    if typical.outcome == "up" and total.outcome != "up":
        return True
    # A total that is lower, but has settled without being a change, adds nothing.
    total_adds_nothing = total.settled and total.outcome != "down"
    return excess < 0 and (typical.suspect or total_adds_nothing)


def odds(rule: Rule) -> float:
    """The cases share the error rate, as do the two directions, the typical call and the total."""
    return 4 * rule.parts * max(1, rule.family) / rule.alpha


def _judge(logs: Sequence[float], rule: Rule, worse: int, differs: bool) -> Finding:
    estimated = estimate.of(logs)
    sign = math.copysign(1, estimated.centre)
    beyond_floor = abs(estimated.centre) > math.log1p(rule.floor)
    if beyond_floor and _is_proven(logs, sign, rule, differs):
        return Finding("up" if sign > 0 else "down", logs, settled=True)

    threshold = _log_threshold(rule)
    within = all(betting.above(logs, -threshold, side) >= betting.INTERVAL_ODDS for side in (1, -1))
    looks_worse = beyond_floor and sign == worse
    hopeless = _is_hopeless(estimated, rule)
    settled = (within and not beyond_floor) or hopeless or len(logs) >= MOST_ROUNDS
    if within and (settled or not looks_worse):
        return Finding("same", logs, settled=settled, within=True)
    suspect = looks_worse and not hopeless
    return Finding("inconclusive", logs, settled=settled, suspect=suspect, within=within)


def _log_threshold(rule: Rule) -> float:
    return math.log1p(max(rule.threshold, rule.floor))


def _is_proven(logs: Sequence[float], sign: float, rule: Rule, differs: bool) -> bool:
    """Whether the rounds prove a change in the direction of `sign`."""
    floor = math.log1p(rule.floor)
    if betting.above(logs, floor - min(floor / 2, _LASTING_BIAS), sign) >= odds(rule):
        return True
    return differs and betting.above(logs, _log_threshold(rule), sign) >= betting.INTERVAL_ODDS


def _is_hopeless(estimated: Estimate, rule: Rule) -> bool:
    """Whether it has had its rounds, is very noisy, and shows no sign of a change."""
    change = abs(estimated.centre)
    scatter = estimated.error * math.sqrt(estimated.count)
    # Rounds that scatter by three times the gap that they must show would take hundreds to show it.
    noisy = scatter > 3 * max(_log_threshold(rule), change)
    return estimated.count >= rule.patience and noisy and change < estimated.error


def _excess(rounds: Sequence[Round]) -> float:
    """How much more the total has changed than the typical call."""
    in_long_rounds = [round_.total - round_.typical for round_ in rounds if round_.long]
    if len(in_long_rounds) > 1:
        return estimate.of(in_long_rounds).centre
    # A short round can miss the slow calls, and so can one long round if they come at random.
    mean = sum(round_.total - round_.typical for round_ in rounds) / len(rounds)
    return max([*in_long_rounds, mean], key=abs)


def pin_down(rounds: Sequence[Round], within: float, most: int) -> Finding:
    """Goes on until the typical ratio is known `within` a fraction. It gives no verdict."""
    logs = [round_.typical for round_ in rounds]
    known = len(logs) >= 4 and estimate.of(logs).margin(_PIN_DOWN_ALPHA) <= math.log1p(within)
    return Finding("inconclusive", logs, settled=known or len(logs) >= most)
