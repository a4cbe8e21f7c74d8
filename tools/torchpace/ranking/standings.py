"""From the readings of a case's variants to their speed-ups, and which of them is fastest."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal

from torchpace.records import RankRow, Rule
from torchpace.stats import estimate, procedure
from torchpace.stats.estimate import Reading, Round

# Each round's sets of readings: the seconds of each variant that ran.
Rounds = Sequence[Sequence[Mapping[str, float]]]
Standing = Literal["fastest", "tie", "slower", "undecided"]

ALPHA = 0.05
# A ranking has no totals, so it uses half of the rule's error rate.
_RULE = Rule(alpha=2 * ALPHA)
# The fewest in which that rule can call one variant slower than another.
ROUNDS_TO_DECIDE = 7
_PRECISE, _MOST_FOR_PRECISION = 0.08, 12


def _times(rounds: Rounds, variant: str) -> list[list[float]]:
    found = ([readings[variant] for readings in taken if variant in readings] for taken in rounds)
    return [times for times in found if times]


def _against(rounds: Rounds, variant: str, other: str) -> list[Round]:
    """The variant's time over the other's."""
    pairs = (
        [
            (Reading.of(d[other]), Reading.of(d[variant]))
            for d in taken
            if variant in d and other in d
        ]
        for taken in rounds
    )
    return estimate.rounds([round_ for round_ in pairs if round_])


def place(rows: Sequence[RankRow], rounds: Rounds, racing: Sequence[str]) -> None:
    """Give one group of variants' rows their figures, and those that are `racing` their standings.

    The rows are of the variants that ran to the end. Without the baseline there are no speed-ups.
    """
    if not rows:
        return
    reference = next((row for row in rows if row.baseline), rows[0])
    level = statistics.median(time for own in _times(rounds, reference.variant) for time in own)
    found = standings(rounds, racing)
    for row in rows:
        against = _against(rounds, reference.variant, row.variant)
        advantage = estimate.of([one.typical for one in against])
        speedup = math.exp(advantage.centre)
        # By way of the paired ratio, so that the times agree with the speed-ups.
        row.seconds, row.rounds = level / speedup, len(against)
        if reference.baseline:
            row.speedup = speedup
            row.interval = (1.0, 1.0) if row.baseline else advantage.ratios(advantage.margin(ALPHA))
        means = [statistics.fmean(own) for own in _times(rounds, row.variant)]
        row.mean_seconds = statistics.fmean(means)
        if means[1:]:
            error = statistics.stdev(means) / math.sqrt(len(means))
            mean = estimate.Estimate(row.mean_seconds, error, len(means) - 1, len(means))
            row.margin_seconds = mean.margin(ALPHA)
        if row.variant in found:
            row.standing = found[row.variant]


def mark_trade_offs(rows: Sequence[RankRow]) -> None:
    """The best are those that no other variant beats in time with no more error."""
    known = [(r, r.max_error) for r in rows if r.max_error is not None and r.seconds is not None]
    least = math.inf
    for row, error in sorted(known, key=lambda one: one[0].seconds or 0):
        row.best_trade_off, least = error < least, min(least, error)


def _behind(rounds: Rounds, variants: Sequence[str]) -> tuple[str, dict[str, procedure.Finding]]:
    """The variant that looks fastest, and what is known of each other against it."""

    def level(variant: str) -> float:
        return estimate.of([one.typical for one in _against(rounds, variant, variants[0])]).centre

    best = min(variants, key=level)
    others = (variant for variant in variants if variant != best)
    return best, {v: procedure.judge(_against(rounds, v, best), _RULE) for v in others}


def _standing(finding: procedure.Finding) -> Standing:
    if finding.outcome == "up":
        return "slower"
    # A gap of 3% is a tie all the same, while further rounds might yet show it to be real.
    return "tie" if finding.within else "undecided"


def standings(rounds: Rounds, variants: Sequence[str]) -> dict[str, Standing]:
    """A tie is shown to lie within 5% of the fastest. What is not shown is undecided."""
    if not variants:
        return {}
    best, findings = _behind(rounds, variants)
    found = {variant: _standing(finding) for variant, finding in findings.items()}
    rivals = set(found.values())
    found[best] = "undecided" if "undecided" in rivals else "tie" if "tie" in rivals else "fastest"
    return found


def unsettled(rounds: Rounds, variants: Sequence[str], racing: Sequence[str]) -> list[str]:
    """The variants for the next round: none, once there is no more to learn.

    One is done when it is placed against the fastest, and its ratio to the first is known to 8%
    or to a third of its distance from 1.
    """
    wanted = set()
    for variant in variants:
        against = _against(rounds, variant, variants[0])
        within = max(_PRECISE, abs(estimate.of([one.typical for one in against]).centre) / 3)
        if not procedure.pin_down(against, within, _MOST_FOR_PRECISION).settled:
            wanted.add(variant)
    if racing:
        best, findings = _behind(rounds, racing)
        if rivals := [variant for variant, finding in findings.items() if not finding.settled]:
            wanted.update([best, *rivals])
    return [v for v in variants if wanted and (v in wanted or v == variants[0])]
