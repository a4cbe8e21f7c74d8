"""The one decision rule: from a case's rounds so far, what is known and whether to go on.

1. It is a change if its estimate is beyond the floor, and a bet on that has won the rule's odds.
   Those guard identical code. Where counts differ, an interval beyond the threshold is enough.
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
from torchpace.stats.estimate import Round

Outcome = Literal["up", "down", "same", "inconclusive"]

MOST_ROUNDS = 400
# Two builds can differ a little for good, so a change must be shown to come this near the floor.
_LASTING_BIAS = 0.01
# Means are noisier than medians, and a smaller gap between them is not followed up.
_LEAST_EXCESS = 0.025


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
    typical = _judge([one.typical for one in rounds], rule, worse, differs)
    excess = _excess(rounds)
    if abs(excess) <= max(rule.threshold / 2, _LEAST_EXCESS, abs(math.log(typical.ratio)) / 2):
        return typical
    totals = [one.total for one in rounds if one.long] or [rounds[-1].total]
    total = dataclasses.replace(_judge(totals, rule, worse, differs), of_total=True)
    # A better total excuses no typical call that is worse, and casts no doubt on a decided one.
    spared = excess < 0 and (typical.suspect or (total.settled and total.outcome != "down"))
    return typical if spared or typical.outcome == "up" != total.outcome else total


def odds(rule: Rule) -> float:
    """The cases share the error rate, as do the two directions, the typical call and the total."""
    return 4 * rule.parts * max(1, rule.family) / rule.alpha


def _judge(logs: Sequence[float], rule: Rule, worse: int, differs: bool) -> Finding:
    found = estimate.of(logs)
    centre = found.centre
    sign, floor = math.copysign(1, centre), math.log1p(rule.floor)
    moved = abs(centre) > floor
    edge = math.log1p(max(rule.threshold, rule.floor))
    won = betting.above(logs, floor - min(floor / 2, _LASTING_BIAS), sign) >= odds(rule)
    if moved and (won or (differs and betting.above(logs, edge, sign) >= betting.INTERVAL_ODDS)):
        return Finding("up" if sign > 0 else "down", logs, True)

    within = all(betting.above(logs, -edge, side) >= betting.INTERVAL_ODDS for side in (1, -1))
    worrying = moved and sign == worse
    # Rounds that scatter by three times the gap that they must show would take hundreds to show it.
    noisy = found.error * math.sqrt(len(logs)) > 3 * max(edge, abs(centre))
    hopeless = len(logs) >= rule.patience and noisy and abs(centre) < found.error
    settled = (within and not moved) or hopeless or len(logs) >= MOST_ROUNDS
    same = within and (settled or not worrying)
    suspect = worrying and not (same or hopeless)
    return Finding("same" if same else "inconclusive", logs, settled, suspect, within)


def _excess(rounds: Sequence[Round]) -> float:
    """How much more the total has changed than the typical call."""
    long = [one.total - one.typical for one in rounds if one.long]
    if len(long) > 1:
        return estimate.of(long).centre
    # A short round can miss the slow calls, and so can one long round if they come at random.
    return max([*long, sum(one.total - one.typical for one in rounds) / len(rounds)], key=abs)


def pin_down(rounds: Sequence[Round], within: float, most: int) -> Finding:
    """Goes on until the typical ratio is known `within` a fraction. It gives no verdict."""
    logs = [one.typical for one in rounds]
    # Stricter than the 95% that is reported, since a small spread may be luck.
    known = len(logs) >= 4 and estimate.of(logs).margin(0.003) <= math.log1p(within)
    return Finding("inconclusive", logs, known or len(logs) >= most)
