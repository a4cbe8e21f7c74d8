"""The axes of a ranking's plots. Each maps a value to a place between `start` and `end`."""

import math
from collections.abc import Iterable, Iterator

_MOST_TICKS = 5


class LogAxis:
    """A logarithmic axis that has room for these values."""

    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        logs = [math.log10(value) for value in values]
        room = max(0.05 * (max(logs) - min(logs)), 0.025)
        self._low, self._high = min(logs) - room, max(logs) + room
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        share = (math.log10(value) - self._low) / (self._high - self._low)
        return round(self._start + min(1, max(0, share)) * (self._end - self._start), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """The place and label of the finest round values of which there are at most five."""
        for values in self._round_values():
            inside = [value for value in values if self._low <= math.log10(value) <= self._high]
            if len(inside) <= _MOST_TICKS:
                break
        if not inside:
            inside = [10 ** (self._low / 2 + self._high / 2)]
        # Even the powers of ten may be too many.
        stride = math.ceil(len(inside) / _MOST_TICKS)
        return [
            (self(value), f"{value:,.0f}" if value >= 100 else f"{value:.3g}")
            for value in inside[::stride]
        ]

    def _round_values(self) -> Iterator[list[float]]:
        """Candidates for the ticks, from the finest to the coarsest."""
        # A short axis near 1 reads best with even steps, such as 0.9, 1.0 and 1.1.
        if self._low > -0.5 and self._high < 0.6:
            for steps_per_unit in (20, 10, 5, 2):
                yield [step / steps_per_unit for step in range(1, 10 * steps_per_unit)]
        powers = range(math.floor(self._low), math.ceil(self._high) + 1)
        for digits in ((1, 2, 5), (1, 3), (1,)):
            yield [digit * 10.0**power for power in powers for digit in digits]


class LinearAxis:
    """An axis from 0 to `most`, so that a bar's length is in proportion to its value."""

    def __init__(self, most: float, start: float, end: float) -> None:
        self._most, self._start, self._end = most, start, end

    def __call__(self, value: float) -> float:
        return round(self._start + min(1, value / self._most) * (self._end - self._start), 2)

    def ticks(self) -> list[tuple[float, str]]:
        power = 10.0 ** math.floor(math.log10(self._most / 4))
        steps = (factor * power for factor in (1, 2, 5, 10))
        step = next(step for step in steps if self._most / step < _MOST_TICKS)
        values = (index * step for index in range(int(self._most / step) + 1))
        return [(self(value), f"{value:,g}") for value in values]
