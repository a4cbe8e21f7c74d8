"""Robust estimates of a ratio, with intervals that stay valid however often they are looked at."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

# Each round's pairs, as (base, head).
Rounds = Sequence[Sequence[tuple[float, float]]]
# Each process's samples, with the processes in the order in which they took their turns.
Turns = Sequence[Sequence[float]]

FIRST_LOOK = 4
# Three turns outvote one disturbance.
_FEWEST_TURNS = 3
# For normal noise, of a median over ratios that share their turns with their neighbours.
_ERROR_PER_IQR = 0.82
_TRIM = 0.15
_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A trimmed mean, with Tukey and McLaughlin's standard error."""

    centre: float
    error: float
    freedom: int
    count: int

    def margin(self, alpha: float) -> float:
        """Half the width of an interval that misses with chance `alpha`, looked at once."""
        return _quantile(self.freedom, alpha) * self.error if self.freedom else math.inf

    def anytime_margin(self, alpha: float) -> float:
        """The same, where it is looked at after every round from `FIRST_LOOK` on.

        The look after n rounds gets the share FIRST_LOOK / (n (n + 1)); the shares sum to one.
        """
        if self.count < FIRST_LOOK:
            return math.inf
        return self.margin(alpha * FIRST_LOOK / (self.count * (self.count + 1)))

    def ratios(self, margin: float) -> tuple[float, float] | None:
        """The interval as ratios, where the values are log ratios."""
        if margin > 50:
            return None
        return math.exp(self.centre - margin), math.exp(self.centre + margin)


@functools.cache
def _quantile(freedom: int, alpha: float) -> float:
    return float(-stdtrit(freedom, alpha / 2))


def of(values: Sequence[float]) -> Estimate:
    count = len(values)
    cut = int(_TRIM * count)
    kept = sorted(values)[cut : count - cut]
    centre = statistics.fmean(kept)
    if len(kept) < 2:
        return Estimate(centre, math.inf, 0, count)
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = statistics.fmean(winsorised)
    squares = sum((value - mean) ** 2 for value in winsorised)
    return Estimate(centre, math.sqrt(squares / len(kept) / (len(kept) - 1)), len(kept) - 1, count)


def log_ratio(base: float, head: float) -> float:
    """Where there is no ratio, as from 0 to 5, a large value with the sign of the change."""
    if base == head:
        return 0.0
    size = abs(math.log(head / base)) if head * base > 0 else -math.log(_TINY)
    return math.copysign(size, head - base)


def log_ratios(rounds: Rounds) -> list[float]:
    """One value a round: its pairs share their parents, so they are not separate evidence."""
    return [_midmean([log_ratio(*pair) for pair in pairs]) for pairs in rounds]


def levels(samples: Turns) -> list[float]:
    """Each process's seconds a call, such that their ratios are those of neighbouring turns."""
    if not samples:
        return []
    level = statistics.median(max(sample, _TINY) for sample in samples[0])
    ratios = (statistics.median(_neighbouring(samples[0], own)) for own in samples[1:])
    return [level, *(level * math.exp(ratio) for ratio in ratios)]


def levels_error(samples: Turns) -> float:
    """The largest standard error of the log ratios in `levels`, from the spread of the turns."""
    if len(samples[0]) < _FEWEST_TURNS:
        return math.inf
    errors = [0.0]
    for own in samples[1:]:
        low, _, high = statistics.quantiles(_neighbouring(samples[0], own), method="inclusive")
        errors.append(_ERROR_PER_IQR * (high - low) / math.sqrt(len(own)))
    return max(errors)


def _neighbouring(first: Sequence[float], own: Sequence[float]) -> list[float]:
    """Each turn against the first process's turns before and after it, so that drift cancels."""
    turns = [*zip(first, own, strict=True), *zip(first[1:], own, strict=False)]
    return [math.log(max(ours, _TINY) / max(theirs, _TINY)) for theirs, ours in turns]


def _midmean(values: Sequence[float]) -> float:
    """The mean of the middle half; the median of three or four."""
    cut = (len(values) + 1) // 4
    return statistics.fmean(sorted(values)[cut : len(values) - cut])
