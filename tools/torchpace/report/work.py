"""Changed work, in words."""

from collections.abc import Mapping, Sequence

from torchpace.basics import units
from torchpace.records import CaseVerdict, Comparison, WorkChange
from torchpace.render.tables import Table
from torchpace.report import case_words
from torchpace.report.document import ChangedWork, Line, Notes, WorkCount, WorkGroup

_MOST_SHOWN = 20
_CAVEAT = (
    "These are counts, not times. On a GPU each operator is a kernel launch, and each"
    " synchronisation a wait; code that branches on the device does other work there."
)
_NOUNS = {
    "synchronisations": "host synchronisations",
    "slow_calls": "calls that are slow on a GPU",
    "host_copies": "copies between host and device",
    "graphs": "compiled graphs",
    "processes": "processes started",
    "operators": "operators",
    "modules": "modules imported",
    "flops": "FLOPs",
    "moved_bytes": "moved",
    "allocated_bytes": "allocated",
    "peak_bytes": "of tensors at the peak",
    "kept_bytes": "alive at the end",
    "retained_bytes": "left behind by each call",
}
_COLUMNS = {
    "synchronisations": "syncs",
    "graphs": "graphs",
    "operators": "operators",
    "flops": "FLOPs",
    "moved_bytes": "moved",
    "allocated_bytes": "allocated",
    "retained_bytes": "left behind",
}


def worth_a_row(comparison: Comparison) -> list[WorkChange]:
    """The large changes, and any other that fails or was accepted."""
    failing = set(map(id, comparison.failing_work))
    return [c for c in comparison.work if c.extent == "large" or c.accepted or id(c) in failing]


def quiet_line(comparison: Comparison, everything: bool) -> Notes | None:
    """For the small additions of work. Tiny ones are only in the JSON, and in `--all`."""
    shown = set(map(subject, worth_a_row(comparison)))
    small = [c for c in comparison.work if c.extent == "small" and c.head > c.base]
    names = list(dict.fromkeys(name for name in map(subject, small) if name not in shown))
    if everything or not names:
        return None
    text = f"A little more work in {units.some(names, 5)}. --all gives the counts."
    return Notes(name="small work", lines=(Line(text, "dim"),))


def section(comparison: Comparison, everything: bool) -> ChangedWork | None:
    groups = _groups(comparison, comparison.work if everything else worth_a_row(comparison))
    if not groups:
        return None
    return ChangedWork(
        name="work",
        title="Work that changed",
        groups=groups,
        most_shown=len(groups) if everything else _MOST_SHOWN,
        caveat="These are counts, on the simulated GPU." if comparison.gpu else _CAVEAT,
    )


def _groups(comparison: Comparison, shown: Sequence[WorkChange]) -> tuple[WorkGroup, ...]:
    """Those that fail come first, and then those whose work has grown most."""
    failing, shown_names = set(map(id, comparison.failing_work)), comparison.shown_names
    by_subject: dict[tuple[str, bool], list[WorkChange]] = {}
    for change in shown:
        by_subject.setdefault((subject(change), change.head > change.base), []).append(change)

    def fails(changes: Sequence[WorkChange]) -> bool:
        return any(id(change) in failing for change in changes)

    def urgency(changes: Sequence[WorkChange]) -> tuple[bool, float]:
        return not fails(changes), -max(change.growth for change in changes)

    return tuple(
        WorkGroup(
            title=_title(changes, shown_names),
            verdict=Line("more work, fails", "bad") if fails(changes) else _direction(changes),
            counts=tuple(
                WorkCount(text=line(change), fails=id(change) in failing) for change in changes
            ),
        )
        for changes in sorted(by_subject.values(), key=urgency)
    )


def subject(change: WorkChange) -> str:
    """What the change belongs to: a case or, from ordinary tests, a function."""
    if not (change.tests and change.function):
        return change.case
    file = str(change.place).rpartition(":")[0]
    return f"{change.function} ({file})"


def _title(changes: Sequence[WorkChange], shown_names: Mapping[str, str]) -> str:
    first = changes[0]
    tests = max(change.tests or 0 for change in changes)
    if not (tests and first.function):
        return shown_names.get(first.case, first.case)
    return f"{first.function}, seen in {units.count(tests, 'test')}, such as {first.case}"


def _direction(changes: Sequence[WorkChange]) -> Line:
    if any(change.head > change.base for change in changes):
        return Line("more work", "warn")
    return Line("less work", "good")


def line(change: WorkChange) -> str:
    """Such as "1 → 9 host synchronisations at lib/ops.py:45"."""
    base, head = _quantity(change.base, change.counter), _quantity(change.head, change.counter)
    if base == head:
        # Only sizes are rounded, so these are two sizes that need all their digits.
        base, head = f"{change.base:,} B", f"{change.head:,} B"
    words = f"{base} → {head} {_NOUNS.get(change.counter, change.counter)}"
    if change.place and not change.why:
        words += f" at {change.place}"
    if change.why:
        words += f": {change.why}"
    if change.accepted:
        words += f", {case_words.accepted(change)}"
    if change.accepted_reason:
        words += f": {change.accepted_reason}"
    return words


def _quantity(value: int, counter: str) -> str:
    return units.quantity(value, "bytes" if counter.endswith("_bytes") else counter)


def table_of_counts(comparison: Comparison) -> Table | None:
    """Every count of the cases that use torch, whether it changed or not."""
    rows = [
        [case.shown, *(_on_head(case, counter) for counter in _COLUMNS)]
        for case in comparison.cases
        if case.counts.get("operators")
    ]
    if not rows:
        return None
    return Table("The work of one call on the head", ["case", *_COLUMNS.values()], rows)


def _on_head(case: CaseVerdict, counter: str) -> str:
    if counter not in case.counts:
        return ""
    _, head = case.counts[counter]
    return _quantity(head, counter)


def varying(comparison: Comparison) -> list[str]:
    names = [f"{case.shown} ({', '.join(case.varies)})" for case in comparison.cases if case.varies]
    if comparison.tests:
        names += comparison.tests.varying
    if not names:
        return []
    return [f"These counts vary between identical runs, so are not judged: {units.some(names, 5)}."]
