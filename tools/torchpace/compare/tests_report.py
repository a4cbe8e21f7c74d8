"""What became of a project's ordinary tests, in words."""

import collections

from torchpace.basics import units
from torchpace.records import Comparison


def scope(comparison: Comparison) -> list[str]:
    tests = comparison.tests
    if tests is None:
        return []
    if not tests.total and comparison.selection:
        return ["No test was run: -b chooses none, or both sides have the same code."]
    if not tests.total:
        return ["No test was run: both sides have the same code, docstrings and comments aside."]
    line = f"The change reaches {tests.reached:,} of {units.count(tests.total, 'test')}"
    line += f"; {tests.counted:,} counted." if tests.reached else "."
    if tests.passed_over:
        line += f" --measure-all counts {tests.passed_over:,} more."
    if tests.not_run:
        line += f" There was no time to learn what {tests.not_run:,} of them would run."
    if any(case.of_test for case in comparison.cases):
        line += " Times are the project's share of a test, and tests use small inputs."
    # A function that no test runs at all is named apart.
    unseen = [
        at for at, name in tests.lines_not_run.items() if name not in comparison.not_benchmarked
    ]
    if unseen and tests.counted:
        return [line, f"No counted test ran these edited lines: {units.some(unseen, 5)}."]
    return [line]


def by_reason(comparison: Comparison) -> list[tuple[str, list[str]]]:
    """The tests that gave no count, by reason: the head's own first, and then the commonest."""
    found = collections.defaultdict(list)
    for label, why in comparison.tests.left_out.items() if comparison.tests else ():
        found[why].append(label)
    return sorted(found.items(), key=lambda item: (" on the head: " not in item[0], -len(item[1])))


def left_out(comparison: Comparison, everything: bool = False) -> list[str]:
    """How many tests gave no count, by the commonest reasons; or with `everything`, each."""
    found = comparison.tests.left_out if comparison.tests else {}
    if everything:
        return [f"left out: {label}: {why}" for label, why in found.items()]
    lines = [f"    {len(labels):,} {why[:300]}" for why, labels in by_reason(comparison)[:5]]
    start = f"{units.count(len(found), 'test')} left out. --all and the JSON say why for each."
    return [start, *lines] if found else []
