"""Joins comparisons of the same two sides: by several suites, or by several versions of one."""

from collections.abc import Iterable, Sequence

from torchpace.compare import verdict
from torchpace.records import Comparison, EditVerdict

# Of what several comparisons say of one edit, the first of these stands.
_STATES = ("judged", "not judged", "new", "not run")


def edits(accounts: Iterable[Sequence[EditVerdict]], mending: bool = False) -> list[EditVerdict]:
    """An edit is judged if any of them has judged it, unless one was cut short or is firm.

    With `mending`, a later account is of other versions of the cases that an earlier has lost.
    """

    def rank(edit: EditVerdict) -> tuple[bool, int, bool]:
        stands = edit.cut_short or (edit.firm and not (mending and edit.cases))
        return not stands, _STATES.index(edit.state), edit.cause is None

    by_place: dict[object, list[EditVerdict]] = {}
    for edit in (edit for account in accounts for edit in account):
        by_place.setdefault((edit.path, edit.line, edit.function), []).append(edit)
    return [min(alike, key=rank) for alike in by_place.values()]


def add(result: Comparison, other: Comparison, mending: bool = False) -> None:
    """All but the other's cases and work, which each caller joins in its own way."""
    result.edits = edits([result.edits, other.edits], mending)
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
