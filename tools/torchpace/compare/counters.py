"""The counts that can get a verdict of their own, and how much of a change in each matters."""

from typing import NamedTuple

from torchpace.cases import Policy
from torchpace.measure.orders import CLEARLY_MORE, GROWTH


class Counter(NamedTuple):
    unit: str
    # Below this on both sides it is left out: one more scalar must not double a peak.
    least: int = 1
    # A smaller difference is left out too.
    slack: int = 0
    # The smallest change that counts, if that is more than its policy's.
    floor: float = 0
    # For an order of growth, the count that grows. That must itself have risen.
    of: str | None = None
    # If it is not a count of its own name: that count, and what to multiply it by.
    source: str | None = None
    scale: float = 1


_BYTES = 64 << 10
FORECASTS = "gpu_seconds", "gpu_bytes"
# What each of the counts with an order must have risen by, at the grown size.
_ORDERED = {
    "operators": 8,
    "synchronisations": 4,
    "flops": 1_000_000,
    "moved_bytes": _BYTES,
    "peak_bytes": _BYTES,
}
COUNTERS = {
    "peak_bytes": Counter("bytes", least=4096, slack=_BYTES),
    "kept_bytes": Counter("bytes", least=1024, slack=_BYTES),
    "rising_bytes": Counter("bytes", least=_BYTES, slack=_BYTES, floor=1),
    "rising_operators": Counter("operators", floor=1),
    "graph_breaks": Counter("breaks"),
    # The median error of a forecast's ratio is below this floor.
    "gpu_seconds": Counter(
        "seconds", slack=50_000, floor=0.05, source="gpu_nanoseconds", scale=1e-9
    ),
    "gpu_bytes": Counter("bytes", slack=_BYTES, floor=0.05),
    # Twice as many must fail.
    "synchronisations": Counter("waits", slack=4, floor=0.99),
    "slow_calls": Counter("calls"),
    # Five operators' worth.
    "cost": Counter("cost", slack=20_000),
    # A rise of 0.6 in the exponent is one of half in what a doubling does.
    **{
        name + GROWTH: Counter("order", slack=slack, floor=0.5, of=name)
        for name, slack in _ORDERED.items()
    },
}


def is_of_growth(name: str) -> bool:
    return name.endswith(GROWTH) or name.startswith("rising_")


def _is_exact(name: str, policy: Policy) -> bool:
    """Whether any difference matters: at the size that a user has chosen, or in every call."""
    if policy.must_run:
        return name in FORECASTS or (name == "peak_bytes" and policy.repeatable)
    return name == "kept_bytes" and policy.repeatable


def matters(name: str, base: dict[str, int], head: dict[str, int], policy: Policy) -> bool:
    """Whether these counts of a case are worth a verdict on this counter."""
    counter = COUNTERS[name]
    count = counter.source or name
    if count not in base or count not in head:
        return False
    if name in FORECASTS and not (base["gpu_bytes"] or head["gpu_bytes"]):
        return False
    if counter.of:
        before, after = base[counter.of], head[counter.of]
        has_risen = after >= max(CLEARLY_MORE * before, before + counter.slack)
        return head[name] > base[name] and has_risen
    is_slight = not _is_exact(name, policy) and 0 < abs(head[count] - base[count]) < counter.slack
    return max(base[count], head[count]) >= counter.least and not is_slight
