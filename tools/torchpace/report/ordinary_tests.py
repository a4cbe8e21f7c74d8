"""What became of a project's ordinary tests, in words."""

import collections
from collections.abc import Mapping, Sequence

from torchpace.basics import units
from torchpace.records import Comparison
from torchpace.records.comparison import EDITED_LINES
from torchpace.report.document import FoldedList, FoldedLists


def scope(comparison: Comparison) -> list[str]:
    tests = comparison.tests
    if tests is None:
        return []
    if not tests.total and comparison.ended_by in ("deadline", "interrupt"):
        return []
    if not tests.total and comparison.selection:
        return ["No test was run: -b chooses none, or both sides have the same code."]
    if not tests.total:
        return ["No test was run: both sides have the same code, docstrings and comments aside."]
    line = f"The change reaches {tests.reached:,} of {units.count(tests.total, 'test')}"
    if tests.reached:
        line += f"; {tests.screened:,} run on both sides, {tests.counted:,} counted"
    line += "."
    if tests.passed_over:
        line += f" --measure-all runs {tests.passed_over:,} more."
    if tests.not_run:
        line += f" There was no time to learn what {tests.not_run:,} of them would run."
    if grown := {case.counter_of or case.name for case in comparison.cases if case.grown_from}:
        line += f" {units.count(len(grown), 'call')} grown."
    # A function that no test runs at all has a remark of its own.
    unseen = {
        e.function for e in comparison.edits if e.state != "judged" and e.cause != EDITED_LINES
    }
    not_run = [place for place, function in tests.lines_not_run.items() if function not in unseen]
    if not_run and tests.screened:
        return [line, f"No test ran these edited lines: {units.some(_as_ranges(not_run), 5)}."]
    return [line]


def _as_ranges(places: Sequence[str]) -> list[str]:
    """Lines that follow one another become one place, such as "a.py:3-7"."""
    runs: list[tuple[str, list[int]]] = []
    for path, _, line in (place.rpartition(":") for place in places):
        if not (runs and runs[-1][0] == path and runs[-1][1][-1] + 1 == int(line)):
            runs.append((path, []))
        runs[-1][1].append(int(line))
    return [f"{path}:{lines[0]}" + (f"-{lines[-1]}" if lines[1:] else "") for path, lines in runs]


def counted(comparison: Comparison, everything: bool) -> FoldedLists | None:
    """Most of these have no row, since nothing in them has changed."""
    if not (labels := comparison.tests.counted_tests if comparison.tests else []):
        return None
    names = FoldedList(
        label=units.count(len(labels), "test"),
        description="counted on both sides",
        entries=tuple(labels),
    )
    digest = tuple(f"counted: {label}" for label in labels if everything)
    return FoldedLists(name="counted", lists=(names,), digest=digest)


def left_out(comparison: Comparison, everything: bool = False) -> FoldedLists | None:
    """The tests that could not be compared. With `everything`, the digest too names each."""
    reasons = comparison.tests.left_out if comparison.tests else {}
    if not reasons:
        return None
    heading = f"{units.count(len(reasons), 'test')} left out"
    groups = _by_reason(reasons)
    if everything:
        digest = [f"left out: {label}: {reason}" for label, reason in reasons.items()]
    else:
        digest = [f"{heading}. --all and the JSON say why for each."]
        digest += [f"    {len(labels):,} {reason[:300]}" for reason, labels in groups[:5]]
    return FoldedLists(
        name="left out",
        page_heading=heading,
        introduction="They do not pass on both sides, so they cannot be compared.",
        lists=tuple(
            FoldedList(
                label=units.count(len(labels), "test"), description=reason, entries=tuple(labels)
            )
            for reason, labels in groups
        ),
        digest=tuple(digest),
    )


def _by_reason(reasons: Mapping[str, str]) -> list[tuple[str, list[str]]]:
    """Each reason with its tests. Those that only the head has come first, then the commonest."""
    labels = collections.defaultdict(list)
    for label, reason in reasons.items():
        labels[reason].append(label)
    return sorted(
        labels.items(), key=lambda group: (" on the head: " not in group[0], -len(group[1]))
    )
