"""A report's first line, such as "Fails: 1 regression; more work in 2 cases"."""

import collections

from torchpace.basics import units
from torchpace.compare.verdict_word import word
from torchpace.errors import Exit
from torchpace.records import Comparison, TestsRun
from torchpace.records.comparison import TOO_EARLY
from torchpace.report import account, work
from torchpace.report.document import Line


def headline(comparison: Comparison) -> Line:
    if comparison.ended_by == "interrupt":
        return Line(_interrupted(comparison), "bad")
    if {case.reason for case in comparison.cases} == {TOO_EARLY}:
        return Line("No verdict: the deadline came before anything was measured", "bad")
    if comparison.exit_status == Exit.BROKEN and _lacks_only_a_look(comparison):
        return Line(_no_verdict(comparison), "bad")
    if comparison.exit_status != Exit.FINE:
        return Line(_failing(comparison), "bad")
    return Line(_passing(comparison), "warn" if comparison.ended_by else "")


def _interrupted(comparison: Comparison) -> str:
    so_far = _failures(comparison) + _doubts(comparison)
    return f"Interrupted, with {', '.join(so_far)}" if so_far else "Interrupted"


def _lacks_only_a_look(comparison: Comparison) -> bool:
    return comparison.verdict != "broken" and bool(comparison.unjudged or comparison.unfinished)


def _no_verdict(comparison: Comparison) -> str:
    lacking = _unjudged(comparison) + _doubts(comparison)
    return "; ".join([f"No verdict: {', '.join(lacking)}", *_passing_work(comparison)])


def _failing(comparison: Comparison) -> str:
    cause = ", ".join(_failures(comparison)) or _lack_of_results(comparison)
    # That a broken case has not judged its edits goes without saying.
    unjudged = [] if comparison.verdict == "broken" else _unjudged(comparison)
    rest = *_passing_work(comparison), *unjudged, *_not_reached(comparison)
    return "; ".join([f"Fails: {cause}", *rest])


def _unjudged(comparison: Comparison) -> list[str]:
    return _phrase(len(comparison.unjudged), account.noun(comparison.unjudged), " not judged")


def _passing(comparison: Comparison) -> str:
    not_run, runner = account.not_run(comparison), account.runner(comparison)
    caveats = _doubts(comparison) + _passing_work(comparison)
    if not_run and len(not_run) == len(comparison.edits) and not caveats:
        skipping = all("skip" in (edit.cause or "") for edit in not_run)
        who = f"only {runner}s that skip here run" if skipping else f"no {runner} runs"
        return f"Passes, but {who} the change"
    if not (_has_results(comparison) or any(edit.accepted for edit in comparison.edits)):
        return _passing_without_results(comparison)
    new = [edit for edit in comparison.edits if edit.state == "new"]
    caveats += _phrase(len(new), account.noun(new), " with nothing to be compared with")
    caveats += _phrase(len(not_run), account.noun(not_run), f" run by no {runner}")
    if caveats:
        return f"Passes, with {', '.join(caveats)}"
    if not (comparison.timed or _all_identical(comparison)):
        return f"Passes: no regression in the {'forecast' if comparison.gpu else 'counts'}"
    return _nothing_changed(comparison) if _all_identical(comparison) else "Passes: no regression"


def _passing_without_results(comparison: Comparison) -> str:
    if any(edit.state == "new" for edit in comparison.edits):
        return "Passes, but the new code has nothing to be compared with"
    if comparison.cases or not comparison.tests:
        return "Passes, but nothing was compared"
    if comparison.tests.total:
        return "Passes, but no test runs the change"
    return _nothing_changed(comparison)


def _nothing_changed(comparison: Comparison) -> str:
    # A note may tell of a change that no side shows, such as one to a file of requirements.
    where = "in what was compared" if comparison.notes else "that could affect speed"
    return f"Passes: nothing changed {where}"


def _lack_of_results(comparison: Comparison) -> str:
    """Why the check fails when no case does."""
    if _has_results(comparison):
        return "a shard is missing"
    return "nothing was counted" if _tests(comparison).total else "nothing was measured"


def _failures(comparison: Comparison) -> list[str]:
    broken = sum(case.verdict == "broken" for case in comparison.cases)
    regressions = [case for case in comparison.cases if case.regression]
    undecided = sum(case.gross for case in regressions)
    asked_to_fail = collections.Counter(map(word, comparison.asked_to_fail))
    too_large = sum(case.fits is False for case in regressions)
    noun = "forecast regression" if comparison.gpu else "regression"
    failures = [
        *_phrase(broken, "broken case"),
        *_phrase(too_large, "case", " that does not fit" if too_large == 1 else " that do not fit"),
        *_phrase(len(regressions) - undecided - too_large, noun),
        *_phrase(undecided, "case", " far worse, though undecided"),
        *(f"{number} {verdict} (--fail-on)" for verdict, number in asked_to_fail.items()),
    ]
    if comparison.failing_work:
        failures.append(f"{_work(comparison)['more']} (--fail-on)")
    return failures


def _doubts(comparison: Comparison) -> list[str]:
    """What passes, but should not be taken for a clean result."""
    cases = comparison.cases
    gated = [case for case in cases if case.better and not (case.gross or case.excused)]
    undecided = [case for case in gated if word(case) == "undecided"]
    suspects = sum(case.suspect for case in undecided)
    return [
        *_phrase(sum(case.accepted and case.worse for case in cases), "accepted regression"),
        *_phrase(sum(bool(case.excused) for case in cases), "test", " slower on small inputs"),
        *_phrase(sum(edit.accepted for edit in comparison.edits), "edit", " accepted unjudged"),
        *_phrase(suspects, "suspect", " left undecided"),
        *_phrase(sum(case.not_compared for case in cases), "case", " not compared"),
        *_phrase(len(undecided) - suspects, "case", " undecided"),
        *_not_reached(comparison),
    ]


def _not_reached(comparison: Comparison) -> list[str]:
    return [
        *_phrase(sum(case.not_reached for case in comparison.cases), "case", " not reached"),
        *_phrase(_tests(comparison).not_run, "test", " not reached"),
    ]


def _work(comparison: Comparison) -> dict[str, str]:
    """Such as "more work in 2 cases", by direction. A leak is a failing case, so is left out."""
    changes = [change for change in work.worth_a_row(comparison) if not change.leak]
    more = {work.subject(change) for change in changes if change.head > change.base}
    less = {work.subject(change) for change in changes} - more
    noun = "function" if all(change.tests for change in changes) else "case"
    return {
        direction: f"{direction} work in {units.count(len(subjects), noun)}"
        for direction, subjects in (("more", more), ("less", less))
        if subjects
    }


def _passing_work(comparison: Comparison) -> list[str]:
    phrases = _work(comparison)
    if comparison.failing_work:
        del phrases["more"]
    return list(phrases.values())


def _has_results(comparison: Comparison) -> bool:
    compared = any(case.ratio or case.pairs or case.basis == "counted" for case in comparison.cases)
    return compared or _tests(comparison).counted > 0


def _all_identical(comparison: Comparison) -> bool:
    identical = all(case.basis == "identical" for case in comparison.cases)
    return identical and not _tests(comparison).counted


def _tests(comparison: Comparison) -> TestsRun:
    return comparison.tests or TestsRun()


def _phrase(number: int, noun: str, rest: str = "") -> list[str]:
    """Such as "2 cases undecided", or nothing for none."""
    return [units.count(number, noun) + rest] if number else []
