"""From the draws of a case's variants to their speed-ups, and which of them is fastest."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence

from scipy.stats import sem, t

from torchpace.decide import estimate
from torchpace.decide.estimate import Estimate
from torchpace.records import Interval

# Each round's draws; a draw has the seconds of each variant that ran.
Rounds = Sequence[Sequence[Mapping[str, float]]]

ALPHA = 0.05
_TIE = math.log1p(0.02)
_PRECISE = math.log1p(0.05)
_MOST_ROUNDS = 10


@dataclasses.dataclass(frozen=True)
class Placing:
    seconds: float
    speedup: float | None
    interval: Interval | None
    mean: float
    margin: float | None
    rounds: int


def _advantage(rounds: Rounds, variant: str, over: str) -> Estimate:
    """The log of the variant's speed-up over another."""
    pairs = [
        [(d[variant], d[over]) for d in draws if variant in d and over in d] for draws in rounds
    ]
    return estimate.of(estimate.log_ratios([round_ for round_ in pairs if round_]))


def placings(rounds: Rounds, variants: Sequence[str], baseline: str) -> dict[str, Placing]:
    """Without the baseline there are times, but no speed-ups."""
    reference = baseline if baseline in variants else variants[0]
    level = statistics.median(draw[reference] for draws in rounds for draw in draws)
    found = {}
    for variant in variants:
        advantage = _advantage(rounds, variant, reference)
        speedup = math.exp(advantage.centre)
        interval = (1.0, 1.0) if variant == baseline else advantage.ratios(advantage.margin(ALPHA))
        means = [statistics.fmean(draw[variant] for draw in draws) for draws in rounds]
        found[variant] = Placing(
            # By way of the paired ratio, so that the times agree with the speed-ups.
            seconds=level / speedup,
            speedup=speedup if reference == baseline else None,
            interval=interval if reference == baseline else None,
            mean=statistics.fmean(means),
            margin=float(t.isf(ALPHA / 2, len(means) - 1) * sem(means)) if means[1:] else None,
            rounds=len(rounds),
        )
    return found


def leaders(rounds: Rounds, variants: Sequence[str]) -> list[str]:
    """The fastest variant, and each that is not shown to be more than 2% slower than it."""
    if not variants:
        return []
    best = max(variants, key=lambda variant: _advantage(rounds, variant, variants[0]).centre)
    leads = {variant: _advantage(rounds, best, variant) for variant in variants}
    # The best was picked from among them all, so its lead is corrected for their number.
    alpha = ALPHA / max(1, len(variants) - 1)
    return [v for v, lead in leads.items() if lead.centre <= max(_TIE, lead.margin(alpha))]


def precise(rounds: Rounds, variants: Sequence[str]) -> bool:
    """Whether each ratio is known to 5%, or to a fifth of its distance from 1."""
    if len(rounds) < estimate.FIRST_LOOK:
        return False
    advantages = (_advantage(rounds, variant, variants[0]) for variant in variants)
    return len(rounds) >= _MOST_ROUNDS or all(
        found.margin(ALPHA) <= max(_PRECISE, abs(found.centre) / 5) for found in advantages
    )
