"""Which of a comparison's failures were intended, and how to say that the others are."""

from torchpace import cases
from torchpace.records import ACCEPT_TRAILER, Acceptance, CaseVerdict, Comparison

_MOST_LINES = 10


def _finds(acceptance: Acceptance, case: CaseVerdict) -> bool:
    key = cases.key(case.name, [repr(value) for value in case.params.values()])
    return cases.finds([acceptance.pattern], key, case.label)


def _acceptable(comparison: Comparison) -> list[CaseVerdict]:
    """All that fail the check, but for the broken."""
    return [case for case in comparison.cases if case.regression] + comparison.asked_to_fail


def apply(comparison: Comparison) -> None:
    for case in _acceptable(comparison):
        if found := next((one for one in comparison.accept if _finds(one, case)), None):
            case.accepted, case.accepted_by = True, found.commit


def unused(comparison: Comparison) -> list[Acceptance]:
    accepted = [case for case in comparison.cases if case.accepted]
    return [one for one in comparison.accept if not any(_finds(one, case) for case in accepted)]


def trailers(comparison: Comparison) -> list[str]:
    """The lines that accept what fails: one a case, or where they are many one a benchmark."""
    failing = _acceptable(comparison)
    patterns = [cases.exactly(case.label) for case in failing]
    if len(patterns) > _MOST_LINES:
        patterns = [cases.exactly(case.name)[:-1] + r"(\(|$)" for case in failing]
    return [f"{ACCEPT_TRAILER}: {pattern}" for pattern in dict.fromkeys(patterns)]
