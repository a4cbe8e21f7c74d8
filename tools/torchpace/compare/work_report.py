"""Changed work, in words."""

from collections.abc import Mapping
from typing import NamedTuple

from torchpace.basics import units
from torchpace.records import Comparison, WorkChange

TITLE = "Work that changed"
CAVEAT = (
    "These are counts, not times. On a GPU each operator is a kernel launch, and each"
    " synchronisation a wait; code that branches on the device does other work there."
)
NOUNS = {
    "synchronisations": "host synchronisations",
    "graphs": "compiled graphs",
    "operators": "operators",
    "allocated_bytes": "allocated",
    "retained_bytes": "left behind by each call",
}


class Group(NamedTuple):
    """The rows of one case or, from tests, of one function."""

    title: str
    # Each with whether it fails the check.
    lines: list[tuple[str, bool]]
    # Whether any count has grown.
    more: bool

    @property
    def fails(self) -> bool:
        return any(fails for _, fails in self.lines)


def line(row: WorkChange) -> str:
    """Such as "1 → 9 host synchronisations at lib/ops.py:45"."""
    unit = "bytes" if row.counter.endswith("_bytes") else ""
    base, head = (units.quantity(value, unit) for value in (row.base, row.head))
    if base == head:
        base, head = f"{row.base:,} B", f"{row.head:,} B"
    words = f"{base} → {head} {NOUNS.get(row.counter, row.counter)}"
    words += f" at {row.place}" * bool(row.place)
    if row.accepted:
        words += ", accepted" + (f" by {row.accepted_by[:8]}" if row.accepted_by else "")
    return words + f": {row.accepted_reason}" * bool(row.accepted_reason)


def subject(row: WorkChange) -> str:
    file = str(row.place).rpartition(":")[0]
    return f"{row.function} ({file})" if row.tests and row.function else row.case


def _title(rows: list[WorkChange], shown: Mapping[str, str]) -> str:
    seen = max(row.tests or 0 for row in rows)
    if not seen:
        return shown.get(rows[0].case, rows[0].case)
    return f"{rows[0].function}, seen in {units.count(seen, 'test')}, such as {rows[0].case}"


def groups(comparison: Comparison) -> list[Group]:
    """Those that fail come first, and then those whose work has grown most."""
    failing, shown = set(map(id, comparison.failing_work)), comparison.shown_names
    by_case: dict[str, list[WorkChange]] = {}
    for row in comparison.work:
        by_case.setdefault(subject(row), []).append(row)

    def urgency(rows: list[WorkChange]) -> tuple[bool, float]:
        growth = max(row.growth for row in rows)
        return failing.isdisjoint(map(id, rows)), -growth

    return [
        Group(
            _title(rows, shown),
            [(line(row), id(row) in failing) for row in rows],
            any(row.head > row.base for row in rows),
        )
        for rows in sorted(by_case.values(), key=urgency)
    ]


def varying(comparison: Comparison) -> list[str]:
    found = [
        f"{case.shown} ({', '.join(NOUNS.get(name, name) for name in case.varies)})"
        for case in comparison.cases
        if case.varies
    ]
    found += comparison.tests.varying if comparison.tests else []
    sentence = (
        f"These counts vary between identical runs, so are not judged: {units.some(found, 5)}."
    )
    return [sentence] * bool(found)
