"""Which of a comparison's failures were intended, and how to say that the others are."""

import functools
import re
import string
import typing
from collections.abc import Callable, Iterable

from torchpace import cases
from torchpace.errors import UsageError
from torchpace.options import flags
from torchpace.records import (
    ACCEPT_TRAILER,
    FAILING,
    Acceptance,
    CaseVerdict,
    Comparison,
    EditVerdict,
    Verdict,
    WorkChange,
)

_Row = CaseVerdict | WorkChange | EditVerdict

_MOST_LINES = 10
_EVERYTHING = ".", ".*"
# No name is like these. What finds one, as `a|`, `...` and `[load, save]` do, finds most names.
_NO_NAMES = "", *(character * 20 for character in string.ascii_lowercase + "_.")
# In `load_l*`, `load_l?` and `load_[ls]*` the end is optional, so they find all that `load_` does.
_GLOB = re.compile(r"(?<!\\)\w\*|((?<![\\.])[\w\]]|\\\W)[*?]+(\)|\||$)")


def parse(text: str, commit: str | None = None) -> Acceptance:
    """From `PATTERN`, or `PATTERN -- reason`."""
    pattern, *reason = re.split(r"(?:^|\s+)--(?:\s+|$)", text, maxsplit=1)
    return Acceptance(pattern=pattern, reason="".join(reason).strip() or None, commit=commit)


def of_flag(texts: Iterable[str]) -> list[Acceptance]:
    parsed = [parse(text) for text in texts]
    for pattern in flags.patterns("accept", [acceptance.pattern for acceptance in parsed]):
        if problem := flaw(pattern):
            raise UsageError(f"--accept {pattern!r} {problem}")
    return parsed


def fail_on(value: flags.Names) -> list[str]:
    """The words of `--fail-on`, each tolerance as a percentage."""
    words = []
    for word in " ".join(flags.names("fail-on", value)).replace(",", " ").split():
        name, colon, tolerance = word.partition(":")
        flags.words("fail-on", name or word, FAILING)
        if colon and name in typing.get_args(Verdict):
            raise UsageError(f"--fail-on {name} takes no tolerance. Only work and counters do")
        has_none = not colon or tolerance.rstrip("%") == "0"
        share = 0 if has_none else flags.fraction(f"fail-on {name}", tolerance)
        words.append(f"{name}:{100 * share:g}%" if colon else name)
    return list(dict.fromkeys(words))


def cannot_fail(comparison: Comparison) -> list[str]:
    """A sentence for each word of `--fail-on` that has no meaning for this comparison."""
    causes: dict[str, str] = {}
    if not comparison.gpu:
        causes |= dict.fromkeys(("host_copies", "slow_calls"), "they are counted only under --gpu")
    if comparison.suite_cases is None and comparison.tests:
        words = "added", "removed", "skipped"
        causes |= dict.fromkeys(words, "a test that runs on one side or none has no verdict")
    names = (word.partition(":")[0] for word in comparison.fail_on)
    return [f"--fail-on {name} has no effect: {causes[name]}." for name in names if name in causes]


@functools.cache
def flaw(pattern: str) -> str | None:
    """Why a pattern is unlikely to find what its author meant, if it is."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        return f"is no regular expression: {error}"
    if pattern not in _EVERYTHING and (any(map(search, _NO_NAMES)) or "||" in pattern):
        what = "would match nearly any name" if pattern else "is empty"
        return f"{what}. Write a|b for either of two cases, or a dot for every case"
    if _GLOB.search(pattern):
        return "reads as a glob, but is a regular expression. Write .* for any text"
    return None


def covering(accept: Iterable[Acceptance], *names: str) -> Acceptance | None:
    """The first acceptance that counts and finds one of the names. A whole name always does."""
    for acceptance in accept:
        usable = not acceptance.ignored and (
            acceptance.pattern in names or not flaw(acceptance.pattern)
        )
        if usable and cases.finds([acceptance.pattern], *names):
            return acceptance
    return None


def idle(acceptance: Acceptance, otherwise: str, trailer: str = ACCEPT_TRAILER) -> str:
    """A sentence about an acceptance that covers nothing."""
    source = f"{trailer} in {acceptance.commit[:8]}" if acceptance.commit else "--accept"
    if acceptance.ignored:
        return f"{source} does not count, as {acceptance.ignored}: {acceptance.pattern}"
    if problem := flaw(acceptance.pattern):
        return f'{source} accepts nothing: "{acceptance.pattern}" {problem}.'
    prose = not acceptance.reason and re.search(r"[,:;]\s+\w+ \w|\w \w+ \w", acceptance.pattern)
    hint = ' (a reason goes after " -- ")' if prose else ""
    return f"{source} accepts nothing{otherwise}: {acceptance.pattern}{hint}"


def _names(comparison: Comparison) -> Callable[[_Row], tuple[str, ...]]:
    """Gives all the names of a row. The last is the one that a trailer should use."""
    shown = comparison.shown_names

    def of(row: _Row) -> tuple[str, ...]:
        if isinstance(row, EditVerdict):
            return (row.function or row.path,)
        if isinstance(row, WorkChange):
            function = [row.function] if row.tests and row.function else []
            return shown.get(row.case, row.case), row.case, *function
        names = cases.key(row.name, list(map(repr, row.params.values()))), row.shown, row.label
        # Another run may choose another test or call of the function, or another size.
        by_function = row.grown_from or (row.of_test and row.sole_cause)
        return (*names, row.function) if by_function and row.function else names

    return of


def acceptable(comparison: Comparison) -> list[_Row]:
    """All that fail the check, but for the broken, and for what more time would judge."""
    worse = (case for case in comparison.cases if case.regression)
    sound = comparison.verdict != "broken"
    unjudged = (edit for edit in comparison.unjudged if sound and not edit.cut_short)
    return [*worse, *comparison.asked_to_fail, *comparison.failing_work, *unjudged]


def apply(comparison: Comparison) -> None:
    names = _names(comparison)
    for case in acceptable(comparison):
        if acceptance := covering(comparison.accept, *names(case)):
            case.accepted, case.accepted_by = True, acceptance.commit
            case.accepted_reason = acceptance.reason


def unused(comparison: Comparison) -> list[str]:
    """A sentence for each acceptance that let nothing pass."""
    rows: list[_Row] = [*comparison.cases, *comparison.work, *comparison.edits]
    names_of = _names(comparison)
    names = [name for row in rows if row.accepted for name in names_of(row)]
    return [
        idle(acceptance, " that fails here")
        for acceptance in comparison.accept
        if not covering([acceptance], *names)
    ]


def trailers(comparison: Comparison) -> list[str]:
    """The lines that accept what fails: one a case, or where they are many one a benchmark."""
    labels = dict.fromkeys(names[-1] for names in map(_names(comparison), acceptable(comparison)))
    patterns = list(map(cases.exactly, labels))
    if len(patterns) > _MOST_LINES:
        patterns = [cases.exactly(label.partition("(")[0])[:-1] + r"(\(|$)" for label in labels]
    # In a name, " -- " must not start a reason.
    patterns = [pattern.replace(" -- ", r" -\- ") for pattern in patterns]
    return [f"{ACCEPT_TRAILER}: {pattern}" for pattern in dict.fromkeys(patterns)]
