"""The account of the diff, in words: which edits were judged, and why the others were not."""

import collections

from torchpace.basics import units
from torchpace.records import Comparison, EditVerdict
from torchpace.records.comparison import CHOSEN_ONLY
from torchpace.report.document import Line, Notes

_MOST_LISTED = 20


def noun(edits: list[EditVerdict]) -> str:
    return "edited function" if all(edit.function for edit in edits) else "edit"


def runner(comparison: Comparison) -> str:
    """What this comparison's cases are called."""
    of_tests = comparison.tests and all(case.of_test for case in comparison.cases)
    noun = "test" if of_tests else "case"
    return f"chosen {noun}" if comparison.selection else noun


def not_run(comparison: Comparison) -> list[EditVerdict]:
    return [edit for edit in comparison.edits if edit.state == "not run"]


def line(comparison: Comparison) -> list[str]:
    """Such as "3 edited functions: 2 judged, 1 run by no test."."""
    if not comparison.edits:
        return []
    words = {
        "judged": "judged",
        "new": "with nothing to be compared with",
        "not run": f"run by no {runner(comparison)}",
        "not judged": "not judged",
    }
    numbers = collections.Counter[str](edit.state for edit in comparison.edits)
    tally = ", ".join(f"{numbers[state]:,} {words[state]}" for state in words if numbers[state])
    return [f"{units.count(len(comparison.edits), noun(comparison.edits))}: {tally}."]


def unjudged(comparison: Comparison) -> Notes | None:
    """The edits that keep the check from passing, by cause."""
    lines = [
        Line(f"{units.some(names, 5)}: {cause}", "warn")
        for cause, names in _by_cause(comparison.unjudged).items()
    ]
    if not lines:
        return None
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [Line("The JSON's `edits` has the rest.")]
    return Notes(name="not judged", title="Not judged", lines=tuple(lines))


def remarks(comparison: Comparison) -> list[str]:
    """On the edits that pass without a verdict of their own."""
    sentences = [
        f"Changed, but run by no {runner(comparison)}{_qualified(cause)}: {units.some(names, 12)}."
        for cause, names in _by_cause(not_run(comparison)).items()
    ]
    judged = [edit for edit in comparison.edits if edit.state == "judged" and edit.cause]
    sentences += (
        f"Judged only by whole {runner(comparison)}s, as {cause}: {units.some(names, 12)}."
        for cause, names in _by_cause(judged).items()
    )
    small = collections.defaultdict(list)
    for edit in (edit for edit in comparison.edits if edit.not_grown):
        small[edit.not_grown].append(str(edit))
    sentences += (
        f"Judged only at the tests' size, as {cause}: {units.some(names, 12)}."
        for cause, names in small.items()
    )
    new = [str(edit) for edit in comparison.edits if edit.state == "new"]
    if new:
        sentences.append(f"Run only on the head, and so not compared: {units.some(new, 12)}.")
    return sentences


def _qualified(cause: str | None) -> str:
    return "" if cause in (None, CHOSEN_ONLY) else f" {cause}"


def _by_cause(edits: list[EditVerdict]) -> dict[str | None, list[str]]:
    names = collections.defaultdict(list)
    for edit in edits:
        names[edit.cause].append(str(edit))
    return names
