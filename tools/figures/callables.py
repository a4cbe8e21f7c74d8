"""`torchpace.rank` against `torch.utils.benchmark`, on pairs whose true ratio is known.

Usage: python -m figures.callables [SECONDS]. It runs beside two busy processes of its own, for 270
seconds by default. One callable does 20 matrix products, and the other 20 or 21 of the same.
"""

import collections
import statistics
import sys
import time
from collections.abc import Callable

import tabulate
import torch
from torch.utils import benchmark

import torchpace
from torchpace.calibration.neighbour import busy_neighbours

Work = Callable[[torch.Tensor], torch.Tensor]
# The second callable's time over the first's, and its standing if the method gives one.
Method = Callable[[Work, Work, torch.Tensor], tuple[float, str]]

PRODUCTS = 20
PAIRS = {"identical": PRODUCTS, "5% apart": PRODUCTS + 1}
# Beyond this, a ratio may lie nearer to the other pair's truth than to its own.
MISLEADING = 0.025


def products(count: int) -> Work:
    def work(x: torch.Tensor) -> torch.Tensor:
        for _ in range(count):
            answer = x @ x
        return answer

    return work


def ranked(first: Work, second: Work, x: torch.Tensor) -> tuple[float, str]:
    one, other = torchpace.rank({"first": first, "second": second}, (x,), threads=1).rows
    assert one.seconds
    assert other.seconds
    return other.seconds / one.seconds, other.standing


def timed_apart(how: str, **options: float) -> Method:
    def method(first: Work, second: Work, x: torch.Tensor) -> tuple[float, str]:
        timers = (benchmark.Timer("f(x)", globals={"f": f, "x": x}) for f in (first, second))
        one, other = (getattr(timer, how)(**options).median for timer in timers)
        return other / one, ""

    return method


METHODS: dict[str, Method] = {
    "torchpace.rank": ranked,
    "blocked_autorange()": timed_apart("blocked_autorange"),
    "blocked_autorange(min_run_time=1)": timed_apart("blocked_autorange", min_run_time=1),
    "adaptive_autorange(max_run_time=1)": timed_apart("adaptive_autorange", max_run_time=1),
}


def main(seconds: float) -> None:
    deadline, x = time.perf_counter() + seconds, torch.rand(128, 128)
    trials = collections.defaultdict(list)
    with busy_neighbours():
        while time.perf_counter() < deadline:
            for pair, count in PAIRS.items():
                for name, method in METHODS.items():
                    start = time.perf_counter()
                    ratio, standing = method(products(PRODUCTS), products(count), x)
                    trials[pair, name].append((ratio, standing, time.perf_counter() - start))
    rows = []
    for (pair, name), found in trials.items():
        ratios, standings, times = zip(*found, strict=True)
        errors = [abs(ratio * PRODUCTS / PAIRS[pair] - 1) for ratio in ratios]
        counted = collections.Counter(filter(None, standings)).most_common()
        rows.append(
            [
                pair,
                name,
                f"{min(ratios):.3f} to {max(ratios):.3f}",
                f"{statistics.median(errors):.1%}",
                f"{sum(error > MISLEADING for error in errors)} of {len(errors)}",
                f"{statistics.median(times):.1f} s",
                ", ".join(f"{standing} {number}" for standing, number in counted),
            ]
        )
    columns = "Pair", "Method", "Ratios", "Median error", f"Over {MISLEADING:.1%} out", "Time"
    print(tabulate.tabulate(rows, [*columns, "The second's standing"], "pipe"))


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 270)
