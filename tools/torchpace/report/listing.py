"""What `compare --list` says: how the change reaches each case, and what would be done with it."""

from torchpace.basics import units
from torchpace.records import CaseVerdict, Comparison
from torchpace.render import tables
from torchpace.report import account, ordinary_tests
from torchpace.report.document import Line, Notes, Section

# By basis, in the order of the rows.
_PLANS = {"measured": "measure", "screened": "screen", "identical": "leave"}


def sections(comparison: Comparison) -> list[Section]:
    cases = [case for case in comparison.cases if case.verdict != "skipped" and not case.counter_of]
    cases.sort(key=lambda case: list(_PLANS).index(case.basis))
    reached = sum(case.basis == "measured" for case in cases)
    total = sum(not case.of_test for case in cases)
    if comparison.tests:
        total += comparison.tests.total
    sides = f"{comparison.base.label} → {comparison.head.label}"
    table = tables.Table(
        title=f"{sides} reaches {reached:,} of {units.count(total, 'case')}",
        columns=["case", "compare would", "why"],
        rows=[[case.shown, _PLANS[case.basis], _why(case)] for case in cases],
    )
    notes = _notes(comparison)
    return [table, Notes(name="remarks", lines=tuple(map(Line, notes)))] if notes else [table]


def _why(case: CaseVerdict) -> str:
    if case.verdict in ("same", "inconclusive"):
        return case.reach or ""
    return f"{case.verdict}: {case.reason}"


def _notes(comparison: Comparison) -> list[str]:
    notes = tables.skips(case.reason for case in comparison.cases if case.verdict == "skipped")
    if left_out := ordinary_tests.left_out(comparison):
        notes += left_out.digest
    return [*notes, *comparison.notes, *account.remarks(comparison)]
