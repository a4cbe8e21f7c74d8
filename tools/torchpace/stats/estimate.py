"""From turns and pairs to a round's log ratio, and from rounds to a robust estimate."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from torchpace.stats import quantiles


class Reading(NamedTuple):
    """What one process measured."""

    # For a time: the seconds of its typical call, and of its calls on average.
    value: float
    mean: float
    # Whether it made enough calls to meet those that are slow only now and then.
    long: bool = False

    @classmethod
    def of(cls, value: float) -> "Reading":
        return cls(value, value)


class Round(NamedTuple):
    """One piece of evidence: log ratios of the typical call and of the total."""

    typical: float
    total: float
    long: bool = False

    def shifted(self, by: float) -> "Round":
        return Round(self.typical + by, self.total + by, self.long)


# The base's and the head's.
Pair = tuple[Reading, Reading]
# Each process's samples, with the processes in the order in which they took their turns.
Turns = Sequence[Sequence[float]]

# Five turns outvote two disturbances, and meet every fifth call.
FEWEST_TURNS = 5
# The standard error of the median of n neighbouring ratios is this × IQR / √n, for normal noise.
# It allows for each turn being in two ratios.
_ERROR_PER_IQR = 0.82
_TRIM = 0.15
_TINY = 1e-12
# A wider margin, as a log ratio, says nothing.
_WIDEST_MARGIN = 50


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A trimmed mean, with Tukey and McLaughlin's standard error."""

    centre: float
    error: float
    degrees_of_freedom: int
    count: int

    def margin(self, alpha: float) -> float:
        """Half the width of an interval that misses with chance `alpha`, looked at once."""
        if not self.degrees_of_freedom:
            return math.inf
        return quantiles.student(self.degrees_of_freedom, alpha) * self.error

    def ratios(self, margin: float) -> tuple[float, float] | None:
        """The interval as ratios, where the values are log ratios."""
        if margin > _WIDEST_MARGIN:
            return None
        return math.exp(self.centre - margin), math.exp(self.centre + margin)


def of(values: Sequence[float]) -> Estimate:
    count = len(values)
    cut = int(_TRIM * count)
    kept = sorted(values)[cut : count - cut]
    centre = math.fsum(kept) / len(kept)
    if len(kept) < 2:
        return Estimate(centre, error=math.inf, degrees_of_freedom=0, count=count)
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = math.dist(winsorised, [math.fsum(winsorised) / count] * count) ** 2
    error = math.sqrt(squares / len(kept) / (len(kept) - 1))
    return Estimate(centre, error=error, degrees_of_freedom=len(kept) - 1, count=count)


def log_ratio(base: float, head: float) -> float:
    """Where there is no ratio, as from 0 to 5, a large value with the sign of the change."""
    if base == head:
        return 0.0
    size = abs(math.log(head / base)) if head * base > 0 else -math.log(_TINY)
    return math.copysign(size, head - base)


def rounds(measured: Sequence[Sequence[Pair]]) -> list[Round]:
    """One for each round's pairs: they share their forkers, so they are not separate evidence."""
    return [
        Round(
            typical=_midmean([log_ratio(base.value, head.value) for base, head in pairs]),
            total=_midmean([log_ratio(base.mean, head.mean) for base, head in pairs]),
            long=all(base.long and head.long for base, head in pairs),
        )
        for pairs in measured
    ]


def levels(samples: Turns) -> list[float]:
    """Each process's seconds per call.

    The first's is its median. The others' follow from their ratios to its neighbouring turns.
    """
    if not samples:
        return []
    level = statistics.median(max(sample, _TINY) for sample in samples[0])
    ratios = (statistics.median(_neighbouring(samples[0], turns)) for turns in samples[1:])
    return [level, *(level * math.exp(ratio) for ratio in ratios)]


def levels_error(samples: Turns) -> float:
    """The largest standard error of the log ratios in `levels`, from the spread of the turns."""
    if len(samples[0]) < FEWEST_TURNS:
        return math.inf
    errors = [0.0]
    for turns in samples[1:]:
        low, _, high = statistics.quantiles(_neighbouring(samples[0], turns), method="inclusive")
        errors.append(_ERROR_PER_IQR * (high - low) / math.sqrt(len(turns)))
    return max(errors)


def _neighbouring(reference: Sequence[float], turns: Sequence[float]) -> list[float]:
    """Each turn's log ratios to the reference's turns before and after it, so drift cancels."""
    pairs = [*zip(reference, turns, strict=True), *zip(reference[1:], turns, strict=False)]
    return [math.log(max(turn, _TINY) / max(neighbour, _TINY)) for neighbour, turn in pairs]


def _midmean(values: Sequence[float]) -> float:
    """The mean of the middle half; the median of three or four."""
    cut = (len(values) + 1) // 4
    return statistics.fmean(sorted(values)[cut : len(values) - cut])
