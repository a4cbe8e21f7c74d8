"""What to do about a comparison: sentences, each with a text to paste."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchpace import cases
from torchpace.basics import units
from torchpace.compare import acceptance, case_words
from torchpace.compare.verdict import ordered
from torchpace.options import flags
from torchpace.options.requests import Explain
from torchpace.reasons import profiling
from torchpace.records import CaseVerdict, Comparison, WorkChange

_MOST_NAMED, _MOST_TO_RUN, _SECONDS_TO_SETTLE = 3, 20, 600


class Step(NamedTuple):
    sentence: str
    pasted: str


def first(comparison: Comparison) -> list[Step]:
    """For what fails, or was never judged. A report leads with these."""
    rows = ordered(comparison)
    steps = [
        _repeating(comparison, rows),
        _explaining(comparison, rows),
        _settling(comparison, rows) if _undecided_fails(comparison) else None,
        _accepting(comparison, rows),
        _finishing(comparison, rows),
    ]
    return list(filter(None, steps))


def last(comparison: Comparison) -> list[Step]:
    """For undecided cases that pass."""
    step = None if _undecided_fails(comparison) else _settling(comparison, ordered(comparison))
    return [step] if step else []


def _undecided_fails(comparison: Comparison) -> bool:
    failing = (row for row in acceptance.acceptable(comparison) if isinstance(row, CaseVerdict))
    return any(case_words.word(case) == "undecided" for case in failing)


def _pattern(name: str) -> str:
    return name if name.isprintable() else cases.exactly(name)


def _compare(comparison: Comparison, chosen: Sequence[CaseVerdict], *more: str) -> str:
    # Without parameters, a name would also find those that start with it.
    patterns = (_pattern(c.shown) if c.params else cases.exactly(c.shown) for c in chosen)
    named = [part for pattern in patterns for part in ("-b", pattern)]
    return shlex.join(["torchpace", "compare", *comparison.command, *more, *named])


def _which(number: int, most: int) -> str:
    return "it" if number == 1 else "them" if number <= most else f"the first {most}"


def _are(chosen: Sequence[CaseVerdict]) -> str:
    names = units.some([case.shown for case in chosen], _MOST_NAMED)
    return f"{names} {'are' if chosen[1:] else 'is'}"


def _repeating(comparison: Comparison, rows: Iterable[CaseVerdict]) -> Step | None:
    # What has no unit stands for a build or a module, which `-b` does not choose.
    broken = [case for case in rows if case.verdict == "broken" and case.unit]
    if not (broken and comparison.command):
        return None
    return Step(
        f"{_are(broken)} broken. To run {_which(len(broken), _MOST_TO_RUN)} alone:",
        _compare(comparison, broken[:_MOST_TO_RUN]),
    )


def _explaining(comparison: Comparison, rows: Sequence[CaseVerdict]) -> Step | None:
    """`explain` takes no ordinary test and no counter, and knows only the checkout's benchmarks."""
    grown = {row.case for row in comparison.failing_work if not row.tests}
    found: dict[str, str] = {}
    for case in rows:
        elsewhere = any(profiling.ELSEWHERE in line for line in case.why)
        # A reason says that a side stopped, or that another version of the benchmark judged.
        if case.of_test or case.reason or elsewhere:
            continue
        if case.regression or case.label in grown:
            what = f"is {case_words.change(case)}" if case.regression else "does more work"
            name = cases.shown(case.counter_of or case.name, case.params)
            found.setdefault(name, f"{case.shown} {what}")
    if not (found and comparison.command):
        return None
    taken = {flags.spelled(option.name) for option in flags.options(Explain)}
    given = [w for w in comparison.command if w[:2] != "--" or re.sub("=.*", "", w) in taken]
    commands = [["torchpace", "explain", _pattern(name), *given] for name in found]
    which = f" in the first {_MOST_NAMED} of {len(found):,}" * (len(found) > _MOST_NAMED)
    return Step(
        f"{'; '.join(list(found.values())[:_MOST_NAMED])}. To see what changed{which}:",
        "\n".join(map(shlex.join, commands[:_MOST_NAMED])),
    )


def _accepting(comparison: Comparison, rows: Iterable[CaseVerdict]) -> Step | None:
    failing, shown = acceptance.acceptable(comparison), comparison.shown_names
    chosen = set(map(id, failing))
    names = [case.shown for case in rows if id(case) in chosen]
    names += (
        (row.tests and row.function) or shown.get(row.case, row.case)
        for row in failing
        if isinstance(row, WorkChange)
    )
    if not names:
        return None
    return Step(
        f"To accept {units.some(list(dict.fromkeys(names)), _MOST_NAMED)} as intended, add this to"
        ' the message of one of the change\'s commits. A reason may follow " -- ":',
        "\n".join(acceptance.trailers(comparison)),
    )


def _settling(comparison: Comparison, rows: Iterable[CaseVerdict]) -> Step | None:
    unsure = [case for case in rows if case_words.word(case) == "undecided" and not case.accepted]
    if not (unsure and comparison.command):
        return None
    budget = max(_SECONDS_TO_SETTLE, round(4 * comparison.seconds))
    return Step(
        f"{_are(unsure)} undecided: shown neither changed nor the same."
        f" To settle {_which(len(unsure), _MOST_TO_RUN)}:",
        _compare(comparison, unsure[:_MOST_TO_RUN], "--measure-all", f"--budget={budget}"),
    )


def _finishing(comparison: Comparison, rows: Iterable[CaseVerdict]) -> Step | None:
    waiting = [case for case in rows if case.not_reached and not case.accepted]
    tests = comparison.tests and comparison.tests.not_run
    if not ((waiting or tests) and comparison.command):
        return None
    if tests or len(waiting) > _MOST_TO_RUN:
        return Step("To judge the whole suite, with no limit of time:", _compare(comparison, []))
    return Step("To judge what was not reached:", _compare(comparison, waiting))
