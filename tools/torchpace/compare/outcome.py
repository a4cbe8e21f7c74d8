"""What a comparison comes to, in words. Every report opens and closes with these."""

import collections
import shlex
import typing
from collections.abc import Iterable

from torchpace.basics import units
from torchpace.compare import acceptance, tests_report, work_report
from torchpace.errors import Exit
from torchpace.records import Basis, CaseVerdict, Comparison, TestsRun, Verdict

_MOST_TO_SETTLE, _SECONDS_TO_SETTLE = 20, 600
_UNCHANGED = "Passes: nothing changed that could affect speed"


def fails(comparison: Comparison) -> bool:
    return comparison.exit_status != Exit.FINE


def headline(comparison: Comparison) -> str:
    """Such as "Fails: 1 regression"."""
    cases = comparison.cases

    def counted(noun: str, chosen: Iterable[object], rest: str = "") -> list[str]:
        number = sum(map(bool, chosen))
        return [f"{units.count(number, noun)}{rest}"] if number else []

    asked = collections.Counter(case.verdict for case in comparison.asked_to_fail)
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
    if not measured:
        if comparison.tests and not cases:
            return "Passes, but no test runs the change" if tests.total else _UNCHANGED
        return "Passes, but nothing was compared"
    if doubts or work:
        return f"Passes, with {', '.join(doubts + work)}"
    if not tests.counted and all(case.basis == "identical" for case in cases):
        return "Passes, but no case runs the change" if comparison.not_benchmarked else _UNCHANGED
    return "Passes: no regression"


def counts(comparison: Comparison) -> str:
    found = collections.Counter(case.verdict for case in comparison.cases)
    order = typing.get_args(Verdict)
    return " · ".join(f"{found[word]} {word}" for word in order if found[word]) or "nothing timed"


def scope(comparison: Comparison) -> list[str]:
    """How closely the cases were looked at, and whether they are all of the suite."""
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
    return lines


def remarks(comparison: Comparison) -> list[str]:
    found = list(comparison.notes)
    if not comparison.tests and all(c.verdict in ("skipped", "removed") for c in comparison.cases):
        found.append(
            "This shard measured nothing." if comparison.shard else "Nothing was measured."
        )
    if waiting := [case.label for case in comparison.cases if case.not_reached]:
        when = "the deadline" if comparison.ended_by == "deadline" else "it ended"
        found.append(f"Not reached before {when}, and so not judged: {units.some(waiting, 12)}.")
    undecided = (case for case in comparison.cases if case.verdict == "inconclusive")
    if threaded := [case.label for case in undecided if case.threaded]:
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


def accepting(comparison: Comparison) -> tuple[str, str] | None:
    """A sentence about what fails, and the lines that would let it pass."""
    lines = acceptance.trailers(comparison)
    sentence = (
        "If this is intended, add this to the message of one of the change's commits."
        ' A reason may follow " -- ":'
    )
    return (sentence, "\n".join(lines)) if lines else None


def settling(comparison: Comparison, ordered: Iterable[CaseVerdict]) -> tuple[str, str] | None:
    """A sentence about the undecided cases, and the command that would settle them."""
    labels = [
        case.label for case in ordered if case.verdict == "inconclusive" and not case.accepted
    ]
    if not labels:
        return None
    named = [part for label in labels[:_MOST_TO_SETTLE] for part in ("-b", label)]
    more = ["--measure-all", f"--budget={max(_SECONDS_TO_SETTLE, round(4 * comparison.seconds))}"]
    which = (
        "it"
        if len(labels) == 1
        else "them"
        if len(labels) <= _MOST_TO_SETTLE
        else f"the first {_MOST_TO_SETTLE}"
    )
    return (
        f"{units.count(len(labels), 'case')} could be shown neither changed nor within"
        f" {comparison.rule.threshold * 100:g}%. To settle {which}:",
        shlex.join(["torchpace", "compare", *comparison.command, *more, *named]),
    )
