"""The two quantiles that torchpace needs. Both come from the incomplete beta function."""

import functools
import math
from collections.abc import Callable


def solve(rising: Callable[[float], float], target: float, low: float, high: float) -> float:
    """Where a rising function passes the target, by bisection."""
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < target else (low, middle)
    return (low + high) / 2


def _beta(a: float, b: float, share: float) -> float:
    # A verdict of identical code need not wait for the import.
    import mpmath

    return solve(lambda x: mpmath.betainc(a, b, 0, x, regularized=True), share, 0, 1)


@functools.cache
def student(degrees_of_freedom: int, alpha: float) -> float:
    """The t that a value exceeds in size with chance `alpha`."""
    x = _beta(degrees_of_freedom / 2, 0.5, alpha)
    return math.sqrt(degrees_of_freedom * (1 - x) / x)


def proportion(hits: int, total: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval."""
    misses = total - hits
    return (
        _beta(hits, misses + 1, 0.025) if hits else 0.0,
        1 - _beta(misses, hits + 1, 0.025) if misses else 1.0,
    )
