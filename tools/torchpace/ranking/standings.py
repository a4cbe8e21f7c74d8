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
# The rule splits its error rate between a case's typical call and its total time. A ranking judges
# only the typical call, so the rule is given twice the rate.
_RULE = Rule(alpha=2 * ALPHA)
# The fewest in which that rule can call one variant slower than another.
ROUNDS_TO_DECIDE = 7
# How closely a speed-up should be known, and the most rounds that are spent on that alone.
_PRECISION, _MOST_ROUNDS_FOR_PRECISION = 0.08, 12


def _times(rounds: Rounds, variant: str) -> list[list[float]]:
    """The variant's seconds in each round that it took part in."""
    by_round = (
        [readings[variant] for readings in round_ if variant in readings] for round_ in rounds
    )
    return [times for times in by_round if times]


def _ratios(rounds: Rounds, variant: str, other: str) -> list[Round]:
    """The variant's time over the other's, in each round that had both."""
    by_round = (
        [
            (Reading.of(readings[other]), Reading.of(readings[variant]))
            for readings in round_
            if variant in readings and other in readings
        ]
        for round_ in rounds
    )
    return estimate.rounds([pairs for pairs in by_round if pairs])


def _log_ratio(ratios: Sequence[Round]) -> estimate.Estimate:
    return estimate.of([round_.typical for round_ in ratios])


def place(rows: Sequence[RankRow], rounds: Rounds, racing: Sequence[str]) -> None:
    """Give one group of variants' rows their figures, and those that are `racing` their standings.

    The rows are of the variants that ran to the end. Without the baseline there are no speed-ups.
    """
    if not rows:
        return
    reference = next((row for row in rows if row.baseline), rows[0])
    reference_seconds = statistics.median(
        time for times in _times(rounds, reference.variant) for time in times
    )
    standing_of = standings(rounds, racing)
    for row in rows:
        ratios = _ratios(rounds, reference.variant, row.variant)
        advantage = _log_ratio(ratios)
        speedup = math.exp(advantage.centre)
        # By way of the paired ratio, so that the times agree with the speed-ups.
        row.seconds, row.rounds = reference_seconds / speedup, len(ratios)
        if reference.baseline:
            row.speedup = speedup
            row.interval = (1.0, 1.0) if row.baseline else advantage.ratios(advantage.margin(ALPHA))
        _set_mean(row, rounds)
        if row.variant in standing_of:
            row.standing = standing_of[row.variant]


def _set_mean(row: RankRow, rounds: Rounds) -> None:
    """The mean is not paired, so its margin includes the machine's drift."""
    means = [statistics.fmean(times) for times in _times(rounds, row.variant)]
    row.mean_seconds = statistics.fmean(means)
    if len(means) > 1:
        error = statistics.stdev(means) / math.sqrt(len(means))
        mean = estimate.Estimate(row.mean_seconds, error, len(means) - 1, len(means))
        row.margin_seconds = mean.margin(ALPHA)


def mark_trade_offs(rows: Sequence[RankRow]) -> None:
    """A best trade-off has less error than every faster variant."""
    least_error = math.inf
    for row in sorted(rows, key=lambda row: row.seconds or 0):
        if row.max_error is not None and row.seconds is not None:
            row.best_trade_off = row.max_error < least_error
            least_error = min(least_error, row.max_error)


def _against_fastest(
    rounds: Rounds, variants: Sequence[str]
) -> tuple[str, dict[str, procedure.Finding]]:
    """The variant that looks fastest, and what is known of each other against it."""

    def relative_time(variant: str) -> float:
        return _log_ratio(_ratios(rounds, variant, variants[0])).centre

    best = min(variants, key=relative_time)
    findings = {
        variant: procedure.judge(_ratios(rounds, variant, best), _RULE)
        for variant in variants
        if variant != best
    }
    return best, findings


def _standing(finding: procedure.Finding) -> Standing:
    if finding.outcome == "up":
        return "slower"
    # A gap of 3% counts as a tie, even though further rounds might show that it is real.
    return "tie" if finding.within else "undecided"


def standings(rounds: Rounds, variants: Sequence[str]) -> dict[str, Standing]:
    """A tie is shown to lie within 5% of the fastest. What is not shown is undecided."""
    if not variants:
        return {}
    best, findings = _against_fastest(rounds, variants)
    standing_of = {variant: _standing(finding) for variant, finding in findings.items()}
    if "undecided" in standing_of.values():
        standing_of[best] = "undecided"
    elif "tie" in standing_of.values():
        standing_of[best] = "tie"
    else:
        standing_of[best] = "fastest"
    return standing_of


def unsettled(rounds: Rounds, variants: Sequence[str], racing: Sequence[str]) -> list[str]:
    """The variants for the next round: none, once there is no more to learn.

    A variant is done when it is placed against the fastest, and its ratio to the first is known to
    8% or to a third of its distance from 1.
    """
    wanted = set()
    for variant in variants:
        ratios = _ratios(rounds, variant, variants[0])
        within = max(_PRECISION, abs(_log_ratio(ratios).centre) / 3)
        if not procedure.pin_down(ratios, within, _MOST_ROUNDS_FOR_PRECISION).settled:
            wanted.add(variant)
    if racing:
        best, findings = _against_fastest(rounds, racing)
        if rivals := [variant for variant, finding in findings.items() if not finding.settled]:
            wanted.update([best, *rivals])
    if not wanted:
        return []
    # Every ratio is to the first variant, so that takes part in every round.
    wanted.add(variants[0])
    return [variant for variant in variants if variant in wanted]
