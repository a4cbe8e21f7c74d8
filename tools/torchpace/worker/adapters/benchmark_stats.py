"""`benchmark.stats`, as pytest-benchmark defines it, from this worker's own samples."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any


class Stats:
    def __init__(self, data: Sequence[float]) -> None:
        self.data, self.sorted_data = list(data), sorted(data)
        self.min, self.max, self.total, self.rounds = min(data), max(data), sum(data), len(data)
        self.mean, self.median = statistics.mean(data), statistics.median(data)
        self.stddev = statistics.stdev(data) if data[1:] else 0.0
        self.ops = self.rounds / self.total if self.total else 0.0
        self.q1, self.q3 = _quartile(self.sorted_data), _quartile(self.sorted_data[::-1])
        self.iqr = self.q3 - self.q1
        reach = 1.5 * self.iqr
        inner = [sample for sample in data if self.q1 - reach <= sample <= self.q3 + reach] or [
            self.median
        ]
        self.ld15iqr, self.hd15iqr = min(inner), max(inner)
        self.iqr_outliers = self.rounds - len(inner)
        self.stddev_outliers = sum(abs(sample - self.mean) > self.stddev for sample in data)
        self.outliers = f"{self.stddev_outliers};{self.iqr_outliers}"

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not isinstance(value, list)}


def _quartile(ordered: Sequence[float]) -> float:
    place, part = divmod(max(0.0, len(ordered) / 4 - 0.5), 1)
    low = ordered[int(place)]
    return low + part * (ordered[int(place) + 1] - low) if part else low


class Metadata:
    has_error = False

    def __init__(self, data: Sequence[float], iterations: int, **described: object) -> None:
        self.stats, self.iterations, self._described = Stats(data), iterations, described
        vars(self).update(described)

    def __getitem__(self, key: str) -> Any:
        return getattr(self.stats if hasattr(self.stats, key) else self, key)

    def get(self, key: str, default: object = None) -> Any:
        return getattr(self.stats, key, getattr(self, key, default))

    def as_dict(
        self, include_data: bool = True, flat: bool = False, stats: bool = True
    ) -> dict[str, Any]:
        data = {"data": self.stats.data} if include_data else {}
        summary = {**self.stats.as_dict(), **data, "iterations": self.iterations}
        return {**self._described, **((summary if flat else {"stats": summary}) if stats else {})}
