"""The word by which people read a case's verdict."""

from torchpace.records import CaseVerdict


def word(case: CaseVerdict) -> str:
    """Finer than the JSON's verdict: only a case that was measured closely is called the same."""
    if case.verdict == "inconclusive":
        return "not reached" if case.not_reached else "undecided"
    if case.verdict == "same" and case.basis != "measured":
        return case.basis
    return case.verdict
