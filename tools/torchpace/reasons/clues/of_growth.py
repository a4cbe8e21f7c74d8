"""Counts that grow faster with the input than they did, or from one call to the next."""

from torchpace.basics import units
from torchpace.measure.orders import GROWTH
from torchpace.records import CaseVerdict

# With whether each is a plural.
_NOUNS = {
    "operators": ("operators", True),
    "synchronisations": ("host synchronisations", True),
    "flops": ("FLOPs", True),
    "moved_bytes": ("bytes moved", True),
    "peak_bytes": ("peak memory", False),
}
_AMOUNTS = {
    "peak_bytes": "peak tensor memory",
    "kept_bytes": "memory that each call keeps alive",
    "gpu_bytes": "forecast peak memory",
}


def line(counter: str, row: CaseVerdict) -> str | None:
    """A counter's verdict, as a reason."""
    before, after = (units.quantity(value, row.unit) for value in (row.base, row.head))
    if counter.endswith(GROWTH):
        noun, plural = _NOUNS[counter.removesuffix(GROWTH)]
        earlier = "did not grow" if before == "1" else f"grew as {before}"
        return f"{noun} {'grow' if plural else 'grows'} as {after}, and {earlier}"
    if counter == "rising_bytes":
        return f"the work grows with each call: {after} more is moved than in the call before"
    if counter == "rising_operators":
        return f"the work grows with each call: {after} more operators than in the call before"
    return f"{_AMOUNTS[counter]}: {before} → {after}" if counter in _AMOUNTS else None
