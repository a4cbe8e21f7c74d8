"""Joins comparisons of the same two sides: by several suites, or by several versions of one."""

from collections.abc import Iterable, Sequence

from torchpace.compare import verdict
from torchpace.records import Comparison, EditVerdict

# Of what several comparisons say of one edit, the first of these stands.
_STATES = ("judged", "not judged", "new", "not run")


def edits(accounts: Iterable[Sequence[EditVerdict]]) -> list[EditVerdict]:
    """An edit is judged if any of them has judged it, unless one of them was cut short."""

    def rank(edit: EditVerdict) -> tuple[bool, int, bool]:
        return not edit.cut_short, _STATES.index(edit.state), edit.cause is None

    by_place: dict[object, list[EditVerdict]] = {}
    for edit in (edit for account in accounts for edit in account):
        by_place.setdefault((edit.path, edit.line, edit.function), []).append(edit)
    return [min(alike, key=rank) for alike in by_place.values()]


def add(result: Comparison, other: Comparison) -> None:
    """All but the other's cases and work, which each caller joins in its own way."""
    result.edits = edits([result.edits, other.edits])
    result.notes = list(dict.fromkeys([*result.notes, *other.notes]))
    for activity, seconds in other.phases.items():
        result.phases[activity] = result.phases.get(activity, 0) + seconds


def of_suites(results: Sequence[Comparison]) -> Comparison:
    result, *others = results
    for other in others:
        add(result, other)
        result.cases += other.cases
        result.work += other.work
        result.tests = result.tests or other.tests
        if other.suite_cases is not None:
            result.suite_cases = (result.suite_cases or 0) + other.suite_cases
    return verdict.concluded(result)
