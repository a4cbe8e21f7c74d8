"""What a comparison comes to, in words. Every report opens and closes with these."""

import collections
import math
import typing
from collections.abc import Iterable

from torchpace.basics import units
from torchpace.compare import acceptance, case_words, tests_report, work_report
from torchpace.errors import Exit
from torchpace.records import Basis, Comparison, TestsRun


def fails(comparison: Comparison) -> bool:
    return comparison.exit_status != Exit.FINE


def headline(comparison: Comparison) -> str:
    """Such as "Fails: 1 regression"."""
    cases = comparison.cases

    def counted(noun: str, chosen: Iterable[object], rest: str = "") -> list[str]:
        number = sum(map(bool, chosen))
        return [f"{units.count(number, noun)}{rest}"] if number else []

    asked = collections.Counter(map(case_words.word, comparison.asked_to_fail))
    failures = [
        *counted("broken case", (case.verdict == "broken" for case in cases)),
        *counted("regression", (case.regression and not case.gross for case in cases)),
        *counted(
            "case",
            (case.gross and case.regression for case in cases),
            " far worse, though undecided",
        ),
        *(f"{number} {word} (--fail-on)" for word, number in asked.items()),
    ]
    rows = [row for row in comparison.work if not row.leak]
    more = {work_report.subject(row) for row in rows if row.head > row.base}
    less = {work_report.subject(row) for row in rows} - more
    noun = "function" if all(row.tests for row in rows) else "case"
    work = [f"more work in {units.count(len(more), noun)}"] * bool(more)
    work += [f"less work in {units.count(len(less), noun)}"] * bool(less)
    tests = comparison.tests or TestsRun()
    if comparison.failing_work:
        failures.append(f"{work.pop(0)} (--fail-on)")
    waiting = counted("case", (case.not_reached for case in cases), " not reached")
    undecided = [c for c in cases if c.verdict == "inconclusive" and c.better and c.pairs]
    undecided = [case for case in undecided if not case.gross]
    doubts = [
        *counted("accepted regression", (case.accepted and case.worse for case in cases)),
        *counted("suspect", (case.suspect for case in undecided), " left undecided"),
        *counted("case", (case.not_compared for case in cases), " not compared"),
        *counted("case", (not case.suspect for case in undecided), " undecided"),
    ]
    waiting += [f"{units.count(tests.not_run, 'test')} not reached"] * bool(tests.not_run)
    doubts += waiting
    measured = tests.counted or any(case.ratio or case.pairs for case in cases)
    if comparison.ended_by == "interrupt":
        return "Interrupted" + ", with " * bool(failures + doubts) + ", ".join(failures + doubts)
    if fails(comparison):
        otherwise = (
            "a shard is missing"
            if measured
            else f"nothing was {'counted' if tests.total else 'measured'}"
        )
        return "; ".join([f"Fails: {', '.join(failures) or otherwise}", *work, *waiting])
    # A note may tell of a change that no side shows, such as one to a file of requirements.
    where = "in what was compared" if comparison.notes else "that could affect speed"
    unchanged = f"Passes: nothing changed {where}"
    if not measured:
        if comparison.tests and not cases:
            return "Passes, but no test runs the change" if tests.total else unchanged
        return "Passes, but nothing was compared"
    if doubts or work:
        return f"Passes, with {', '.join(doubts + work)}"
    if not tests.counted and all(case.basis == "identical" for case in cases):
        return "Passes, but no case runs the change" if comparison.not_benchmarked else unchanged
    return "Passes: no regression"


def sides(comparison: Comparison) -> str:
    return f"{comparison.base.label} → {comparison.head.label}"


def counts(comparison: Comparison) -> str:
    found = collections.Counter(map(case_words.word, comparison.cases))
    counted = (f"{found[word]:,} {word}" for word in case_words.WORDS if found[word])
    return " · ".join(counted) or "nothing timed"


def ending(comparison: Comparison) -> list[str]:
    """That it was cut short, if it was, and what it did not come to."""
    found = {
        "deadline": ["The deadline ended this comparison before it was complete."],
        "interrupt": ["This comparison was interrupted, so it is no verdict on the change."],
    }.get(comparison.ended_by or "", [])
    if waiting := [case.shown for case in comparison.cases if case.not_reached]:
        when = "the deadline" if comparison.ended_by == "deadline" else "it ended"
        found.append(f"Not reached before {when}, and so not judged: {units.some(waiting, 12)}.")
    return [" ".join(found)] if found else []


def _mean(comparison: Comparison) -> list[str]:
    mean = comparison.geometric_mean
    if not mean or mean.cases < 2 or mean.identical == mean.cases:
        return []
    small = abs(math.log(mean.ratio)) <= math.log1p(comparison.rule.threshold)
    size = f"{units.percent(mean.ratio)} in time" if small else units.times(mean.ratio)
    which = "the suite's " * mean.whole_suite + f"{mean.cases:,} timed cases"
    kinds = {
        "undecided": mean.inconclusive,
        "only screened": mean.screened,
        "identical, taken as unchanged": mean.identical,
    }
    line = f"Geometric mean of {which}: {size}."
    if among := [f"{number:,} {kind}" for kind, number in kinds.items() if number]:
        line += f" Among them: {'; '.join(among)}."
    if mean.left_out:
        line += f" It leaves out {mean.left_out:,} not timed on both sides."
    return [line]


def scope(comparison: Comparison) -> list[str]:
    """How closely the cases were looked at, whether they are the whole suite, and their mean."""
    ran = [case for case in comparison.cases if (case.pairs or case.ratio) and not case.of_test]
    bases = collections.Counter(case.basis for case in ran)
    lines = []
    if set(bases) == {"identical"}:
        lines.append(
            f"{len(ran):,} identical. Nothing was timed: the cases use the same code, data and"
            " packages on both sides, docstrings and comments aside. --measure-all times them."
        )
    elif bases:
        counted = " · ".join(f"{bases[b]:,} {b}" for b in typing.get_args(Basis) if bases[b])
        meanings = {
            "screened": "Screened cases seem out of the change's reach, and had a short look",
            "identical": "Identical cases run none of the change, and were not timed",
        }
        said = [meanings[basis] for basis in meanings if basis in bases]
        lines.append(". ".join([counted, *said]) + "." * bool(said))
    lines += tests_report.scope(comparison)
    total = comparison.suite_cases or 0
    chosen = sum(not (case.counter_of or case.of_test) for case in comparison.cases)
    if (total and comparison.shard) or (comparison.selection and chosen < total):
        causes = ["-b or --param"] * bool(comparison.selection) + [
            f"shard {comparison.shard}"
        ] * bool(comparison.shard)
        lines.append(
            f"Only part of the suite ran: {chosen:,} of {total:,} cases ({', '.join(causes)})."
        )
    return lines + _mean(comparison)


def remarks(comparison: Comparison) -> list[str]:
    found = list(comparison.notes)
    if not comparison.tests and all(c.verdict in ("skipped", "removed") for c in comparison.cases):
        found.append(
            "This shard measured nothing." if comparison.shard else "Nothing was measured."
        )
    undecided = (case for case in comparison.cases if case.verdict == "inconclusive")
    if threaded := [case.shown for case in undecided if case.threaded]:
        found.append(
            f"{units.some(threaded, 3)} ran on several threads or processes, which a busy machine"
            ' disturbs. Unless those are what you measure, set "threads": 1 in the config, or'
            " OMP_NUM_THREADS=1."
        )
    found += work_report.varying(comparison)
    found += [] if comparison.shard else acceptance.unused(comparison)
    return found + unbenchmarked(comparison)


def unbenchmarked(comparison: Comparison) -> list[str]:
    names = comparison.not_benchmarked
    how = "run by no test" if comparison.tests else "not benchmarked"
    return [f"Changed, but {how}: {units.some(names, 12)}."] * bool(names)
