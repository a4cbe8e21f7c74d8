"""A comparison as one list of findings, each at a line."""

from collections.abc import Iterator

from torchpace.compare.counters import is_of_growth
from torchpace.compare.verdict import ordered
from torchpace.records import CaseVerdict, Comparison
from torchpace.records.findings import Finding, Severity
from torchpace.report import case_words, work

_ORDER = "error", "warning", "note"


def of(comparison: Comparison) -> list[Finding]:
    """Those that fail the check come first."""
    findings = [*_of_cases(comparison), *_of_work(comparison), *_of_edits(comparison)]
    return sorted(findings, key=lambda finding: _ORDER.index(finding.severity))


def _of_cases(comparison: Comparison) -> Iterator[Finding]:
    asked_to_fail = set(map(id, comparison.asked_to_fail))
    for case in ordered(comparison):
        fails = case.regression or case.verdict == "broken" or id(case) in asked_to_fail
        if fails or case.suspect or case.accepted or case.excused:
            severity: Severity = "error" if fails else "warning" if case.suspect else "note"
            details = filter(None, [case.excused, *case.why, case.reason])
            message = "; ".join([f"{case.shown}: {case_words.change(case)}", *details])
            yield Finding.at(case.place, case.function, _kind(case), severity, message)


def _kind(case: CaseVerdict) -> str:
    counter = case.counter or ""
    if not case.changed:
        return "undecided" if case.verdict == "inconclusive" else case.verdict
    if is_of_growth(counter):
        return "growth"
    return counter or ("time" if case.metric == "time" else case.metric)


def _of_work(comparison: Comparison) -> Iterator[Finding]:
    failing = set(map(id, comparison.failing_work))
    for change in comparison.work:
        fails = id(change) in failing
        if fails or (change.head > change.base and change.extent != "tiny" and not change.leak):
            is_large = change.extent == "large" and not change.accepted
            severity: Severity = "error" if fails else "warning" if is_large else "note"
            message = f"{change.case}: {work.line(change)}"
            yield Finding.at(change.place, change.function, change.counter, severity, message)


def _of_edits(comparison: Comparison) -> Iterator[Finding]:
    for edit in comparison.unjudged:
        place = f"{edit.path}:{edit.line}" if edit.line else edit.path
        yield Finding.at(place, edit.function, "not_judged", "error", f"Not judged: {edit.cause}")
