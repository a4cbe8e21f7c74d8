"""What to do about a comparison: sentences, each with a text to paste."""

import shlex
from collections.abc import Iterable, Sequence

from torchpace import cases
from torchpace.basics import units
from torchpace.compare import acceptance
from torchpace.compare.verdict import ordered
from torchpace.compare.verdict_word import word
from torchpace.options import flags
from torchpace.options.requests import Explain
from torchpace.reasons import profiling
from torchpace.records import CaseVerdict, Comparison, EditVerdict, WorkChange
from torchpace.report.document import Advice, Suggestion

_MOST_NAMED, _MOST_TO_RUN, _SECONDS_TO_SETTLE = 3, 20, 600


def for_failures(comparison: Comparison) -> Advice | None:
    """For what fails, or was never judged."""
    verdicts = ordered(comparison)
    candidates = (
        _rerun_broken(comparison, verdicts),
        _explain(comparison, verdicts),
        _settle(comparison, verdicts) if _undecided_fails(comparison) else None,
        _accept(comparison, verdicts),
        _finish(comparison, verdicts),
    )
    if suggestions := tuple(filter(None, candidates)):
        return Advice(name="next", page_heading="What to do next", suggestions=suggestions)
    return None


def for_undecided(comparison: Comparison) -> Advice | None:
    """For undecided cases that pass."""
    if _undecided_fails(comparison):
        return None
    suggestion = _settle(comparison, ordered(comparison))
    return Advice(name="undecided", suggestions=(suggestion,)) if suggestion else None


def _undecided_fails(comparison: Comparison) -> bool:
    failures = acceptance.acceptable(comparison)
    return any(isinstance(case, CaseVerdict) and word(case) == "undecided" for case in failures)


def _rerun_broken(comparison: Comparison, verdicts: Iterable[CaseVerdict]) -> Suggestion | None:
    # What has no unit stands for a build or a module, which `-b` does not choose.
    broken = [case for case in verdicts if case.verdict == "broken" and case.unit]
    if not (broken and comparison.command):
        return None
    return Suggestion(
        sentence=f"{_names_and_verb(broken)} broken. To run {_pronoun(broken)} alone:",
        to_paste=_compare_command(comparison, broken[:_MOST_TO_RUN]),
    )


def _explain(comparison: Comparison, verdicts: Iterable[CaseVerdict]) -> Suggestion | None:
    findings = _explainable(comparison, verdicts)
    if not (findings and comparison.command):
        return None
    names = findings[:_MOST_NAMED]
    arguments = _arguments_for_explain(comparison.command)
    commands = [["torchpace", "explain", _pattern(name), *arguments] for name in names]
    which = (
        f" in the first {_MOST_NAMED} of {len(findings):,}" if len(findings) > _MOST_NAMED else ""
    )
    return Suggestion(
        sentence=f"To see what changed{which}:",
        to_paste="\n".join(map(shlex.join, commands)),
    )


def _explainable(comparison: Comparison, verdicts: Iterable[CaseVerdict]) -> list[str]:
    """What got worse, by the names to give `explain`.

    `explain` takes no counter, and knows only the checkout's version of a suite.
    """
    more_work = {change.case for change in comparison.failing_work}
    findings: dict[str, None] = {}
    for case in verdicts:
        elsewhere = any(profiling.ELSEWHERE in line for line in case.why)
        # A reason says that a side stopped, or that another version of the benchmark judged.
        if case.reason or elsewhere:
            continue
        if case.regression or case.label in more_work:
            findings[_whole(case)] = None
    return list(findings)


def _whole(case: CaseVerdict) -> str:
    """The name of the case that a row is a part of, or else its own."""
    spell = cases.label if case.of_test else cases.shown
    return spell(case.counter_of or case.name, case.params)


def _arguments_for_explain(arguments: Iterable[str]) -> list[str]:
    """Those of `compare`, less the flags that `explain` lacks."""
    known = {flags.spelled(option.name) for option in flags.options(Explain)}
    return [
        argument
        for argument in arguments
        if not argument.startswith("--") or argument.partition("=")[0] in known
    ]


def _accept(comparison: Comparison, verdicts: Iterable[CaseVerdict]) -> Suggestion | None:
    failures, shown_names = acceptance.acceptable(comparison), comparison.shown_names
    failing = set(map(id, failures))
    names = [(c.grown_from and c.function) or c.shown for c in verdicts if id(c) in failing]
    for change in failures:
        if isinstance(change, WorkChange):
            function = change.function if change.tests else None
            names.append(function or shown_names.get(change.case, change.case))
        elif isinstance(change, EditVerdict):
            names.append(change.function or change.path)
    if not names:
        return None
    return Suggestion(
        sentence=f"To accept {units.some(list(dict.fromkeys(names)), _MOST_NAMED)} as intended, add"
        ' this to the message of one of the change\'s commits. A reason may follow " -- ":',
        to_paste="\n".join(acceptance.trailers(comparison)),
    )


def _settle(comparison: Comparison, verdicts: Iterable[CaseVerdict]) -> Suggestion | None:
    undecided = [case for case in verdicts if word(case) == "undecided" and not case.accepted]
    if not (undecided and comparison.command):
        return None
    budget = max(_SECONDS_TO_SETTLE, round(4 * comparison.seconds))
    return Suggestion(
        sentence=f"{_names_and_verb(undecided)} undecided: shown neither changed nor the same."
        f" To settle {_pronoun(undecided)}:",
        to_paste=_compare_command(
            comparison, undecided[:_MOST_TO_RUN], "--measure-all", f"--budget={budget}"
        ),
    )


def _finish(comparison: Comparison, verdicts: Iterable[CaseVerdict]) -> Suggestion | None:
    not_reached = [case for case in verdicts if case.not_reached and not case.accepted]
    tests_not_run = comparison.tests.not_run if comparison.tests else 0
    unfinished = tests_not_run or any(edit.cut_short for edit in comparison.edits)
    if not ((not_reached or unfinished) and comparison.command):
        return None
    if tests_not_run or not not_reached or len(not_reached) > _MOST_TO_RUN:
        return Suggestion(
            sentence="To judge the whole suite, with no limit of time:",
            to_paste=_compare_command(comparison, []),
        )
    return Suggestion(
        sentence="To judge what was not reached:",
        to_paste=_compare_command(comparison, not_reached),
    )


def _compare_command(comparison: Comparison, chosen: Sequence[CaseVerdict], *options: str) -> str:
    command = ["torchpace", "compare", *comparison.command, *options]
    names = (case.grown_from or (_whole(case) if case.of_test else case.shown) for case in chosen)
    for name in dict.fromkeys(names):
        # Without parameters, a name would also find those that start with it.
        command += ["-b", _pattern(name) if name.endswith(")") else cases.exactly(name)]
    return shlex.join(command)


def _pattern(name: str) -> str:
    return name if name.isprintable() else cases.exactly(name)


def _names_and_verb(chosen: Sequence[CaseVerdict]) -> str:
    """Such as "a is" or "a, b are"."""
    names = units.some([case.shown for case in chosen], _MOST_NAMED)
    return f"{names} {'is' if len(chosen) == 1 else 'are'}"


def _pronoun(chosen: Sequence[CaseVerdict]) -> str:
    """For the cases that a command runs."""
    if len(chosen) > _MOST_TO_RUN:
        return f"the first {_MOST_TO_RUN}"
    return "it" if len(chosen) == 1 else "them"
