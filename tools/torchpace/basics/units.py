"""Numbers as people read them: a unit and three significant figures."""

import math
from collections.abc import Sequence

_TIMES = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_ORDERS: dict[float, str] = {0: "1", 1: "n", 2: "n²", 3: "n³", 4: "n⁴"}
_SIZES = ((2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"))


def figures(value: float, digits: int = 3) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.{digits}g}")
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(rounded))))
    return f"{rounded:,.{decimals}f}"


def seconds(value: float, digits: int = 3) -> str:
    rounded = abs(float(f"{value:.{digits}g}"))
    fitting = ((scale, unit) for scale, unit in _TIMES if rounded >= scale)
    scale, unit = next(fitting, _TIMES[-1])
    return f"{figures(value / scale, digits)} {unit}"


def size(value: float) -> str:
    for scale, unit in _SIZES:
        if abs(value) >= scale:
            return f"{figures(value / scale)} {unit}"
    return f"{value:.0f} B"


def flops(value: float) -> str:
    for scale, prefix in (1e12, "T"), (1e9, "G"), (1e6, "M"):
        if value >= scale:
            return f"{figures(value / scale)} {prefix}"
    return f"{value:,.0f}"


def order(doubling: float) -> str:
    """From what doubling n multiplies a count by, in per cent: 400 is "n²"."""
    exponent = round(2 * math.log2(max(doubling, 100) / 100)) / 2
    return _ORDERS.get(exponent, f"n^{exponent:g}")


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "seconds":
        return seconds(value)
    if unit == "bytes":
        return size(value)
    if unit == "order":
        return order(value)
    if unit == "flops":
        return flops(value)
    return f"{value:,.0f}" if math.isclose(value, round(value)) else figures(value)


def ratio(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 10 else figures(value, 3 if value > 1 else 2)


def times(value: float, more: str = "slower", less: str = "faster") -> str:
    """A ratio as people say it: 0.25 is "4.00× faster"."""
    return f"{ratio(value)}× {more}" if value >= 1 else f"{ratio(1 / value)}× {less}"


def percent(value: float) -> str:
    """A ratio as a change: 1.012 is "+1.2%"."""
    change = round(100 * value - 100, 1) or 0  # never -0.0
    return f"{change:+,.1f}%".replace("-", "\N{MINUS SIGN}")


def interval(bounds: tuple[float, float] | None) -> str:
    return f"[{ratio(bounds[0])}, {ratio(bounds[1])}]" if bounds else ""


def some(names: Sequence[str], most: int) -> str:
    """The first `most` names, as in "a, b and 3 more"."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
