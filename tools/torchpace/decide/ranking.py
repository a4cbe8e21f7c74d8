"""From the readings of a case's variants to their speed-ups, and which of them is fastest."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal

from scipy.stats import sem, t

from torchpace.decide import estimate, procedure
from torchpace.decide.estimate import Reading, Round
from torchpace.records import Interval, Rule

# Each round's sets of readings: the seconds of each variant that ran.
Rounds = Sequence[Sequence[Mapping[str, float]]]
Standing = Literal["fastest", "tie", "slower", "undecided"]

ALPHA = 0.05
# A ranking has no totals, so it uses half of the rule's error rate.
_RULE = Rule(alpha=2 * ALPHA)
# The fewest in which that rule can call one variant slower than another.
ROUNDS_TO_DECIDE = 7
_PRECISE, _MOST_FOR_PRECISION = 0.08, 12


@dataclasses.dataclass(frozen=True)
class Placing:
    seconds: float
    speedup: float | None
    interval: Interval | None
    mean: float
    margin: float | None
    rounds: int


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


def placings(rounds: Rounds, variants: Sequence[str], baseline: str) -> dict[str, Placing]:
    """Without the baseline there are times, but no speed-ups."""
    reference = baseline if baseline in variants else variants[0]
    level = statistics.median(readings[reference] for taken in rounds for readings in taken)
    found = {}
    for variant in variants:
        advantage = estimate.of([one.typical for one in _against(rounds, reference, variant)])
        speedup = math.exp(advantage.centre)
        interval = (1.0, 1.0) if variant == baseline else advantage.ratios(advantage.margin(ALPHA))
        means = [statistics.fmean(readings[variant] for readings in taken) for taken in rounds]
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


def _behind(rounds: Rounds, variants: Sequence[str]) -> tuple[str, dict[str, procedure.Finding]]:
    """The variant that looks fastest, and what is known of each other against it."""

    def level(variant: str) -> float:
        return estimate.of([one.typical for one in _against(rounds, variant, variants[0])]).centre

    best = min(variants, key=level)
    others = (variant for variant in variants if variant != best)
    return best, {v: procedure.judge(_against(rounds, v, best), _RULE, screen=0) for v in others}


def standings(rounds: Rounds, variants: Sequence[str]) -> dict[str, Standing]:
    """A tie is shown to lie within 5% of the fastest. What is not shown is undecided."""
    if not variants:
        return {}
    best, findings = _behind(rounds, variants)
    words: dict[str, Standing] = {"up": "slower", "same": "tie"}
    found = {variant: words.get(one.outcome, "undecided") for variant, one in findings.items()}
    rivals = set(found.values())
    found[best] = "undecided" if "undecided" in rivals else "tie" if "tie" in rivals else "fastest"
    return found


def settled(rounds: Rounds, variants: Sequence[str], racing: Sequence[str]) -> bool:
    """Whether the race is decided, and each ratio known to 8% or a third of its distance from 1."""
    for variant in variants:
        against = _against(rounds, variant, variants[0])
        within = max(_PRECISE, abs(estimate.of([one.typical for one in against]).centre) / 3)
        if not procedure.pin_down(against, within, _MOST_FOR_PRECISION).settled:
            return False
    return not racing or all(finding.settled for finding in _behind(rounds, racing)[1].values())
