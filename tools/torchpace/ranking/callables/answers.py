"""Checks each variant's answer against the baseline's."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torchpace.errors import UsageError
from torchpace.ranking.callables import closeness, state, values
from torchpace.ranking.callables.closeness import Incomparable, Tolerance
from torchpace.ranking.callables.variant import Variant
from torchpace.worker.failures import in_words

# Given an answer and the expected one. It raises, or returns False, if the answer is wrong.
Check = Callable[[Any, Any], object]
# Takes the same two, and says what is wrong, if anything is.
Comparer = Callable[[Any, Any], str | None]

_STATEFUL_NOTE = (
    "changes from call to call, so only first calls were compared. If a callable changes a tensor"
    " that it captures, pass that tensor in `inputs`, which are copied."
)


class _Problem(NamedTuple):
    text: str
    # Whether the shapes or the nesting differ. That is wrong even if the baseline has a state.
    structural: bool


def comparer(check: bool | Check, tolerance: Tolerance) -> Comparer:
    if not callable(check):
        return lambda actual, expected: closeness.difference(actual, expected, tolerance)

    def by_user(actual: object, expected: object) -> str | None:
        try:
            verdict = check(actual, *values.copied((expected,)))
            if not _is_number(verdict):
                return None if verdict is None or verdict else "the check returned False"
        except Exception as error:
            return in_words(error).removeprefix("AssertionError: ")
        raise UsageError(
            "check returned a number, where it must return True or False, or raise. Compare the"
            " number with a limit. To see each variant's error, give approximate=True"
        )

    return by_user


def _is_number(verdict: Any) -> bool:
    if values.is_array(verdict):
        return bool(values.array(verdict).dtype.kind != "b")
    return isinstance(verdict, numbers.Number) and not isinstance(verdict, bool)


class AnswerChecker:
    """Every call that it makes gets its own inputs, and the same state of the random generators."""

    def __init__(self, compare: Mapping[str, Comparer], note: Callable[[str], None]) -> None:
        """`compare` is by variant, and empty if nothing is to be checked."""
        self._compare, self._note = compare, note
        self._random_state = state.RandomState()
        self._baseline: Variant | None = None
        self._expected: object = None
        # Whether the baseline's answer changes from call to call, and with the generators.
        self._stateful = self._random = False

    def check_first_calls(self, variants: Sequence[Variant]) -> None:
        """Make each variant's first call, and check its answer."""
        baseline, *others = variants
        self._record_expected(baseline)
        problems = {variant: self._problem(variant, self._call(variant)) for variant in others}
        # The baseline is called again only now: variants may share a state, and must all be judged
        # by their first call.
        if self._expected is not None:
            self._stateful = self._differs(self._call(baseline))
            self._random = not self._stateful and self._differs(baseline.call())
        if self._stateful:
            self._note(f"{baseline.name}'s answer {_STATEFUL_NOTE}")
        for variant, problem in problems.items():
            if problem and self._stateful and not problem.structural:
                variant.checked = False
            elif problem:
                self._mark_wrong(variant, problem.text)
        # The baseline has no check but the others' agreement.
        baseline.checked = any(variant.checked for variant in others)

    def _record_expected(self, baseline: Variant) -> None:
        self._baseline = baseline
        answer = self._call(baseline)
        if self._compare and answer is not None:
            # It may lie in a buffer that the next call fills again.
            (self._expected,) = values.copied((answer,))
            baseline.checked = True
            baseline.distance = closeness.distance(answer, self._expected)
        elif self._compare and baseline.broken is None:
            self._note(f"{baseline.name} returns None and changes no input that can be compared.")

    def check_later_calls(self, variants: Sequence[Variant]) -> None:
        """Check again after timing: a variant that never clears a buffer is right only once."""
        for variant in variants:
            if variant.checked and not self._stateful:
                answer = self._call(variant)
                problem = self._problem(variant, answer)
                if problem and variant is self._baseline and not self._differs(answer):
                    self._note(f"The check rejects {variant.name}'s own answer: {problem.text}.")
                elif problem and variant is self._baseline:
                    self._stateful = True
                    self._note(f"{variant.name}'s answer {_STATEFUL_NOTE}")
                elif problem:
                    self._mark_wrong(variant, f"on a later call, {problem.text}")

    def _call(self, variant: Variant) -> object:
        self._random_state.restore()
        return variant.call()

    def _differs(self, answer: object) -> bool:
        """This has a tolerance, since kernels that sum in any order vary a little by themselves."""
        return bool(closeness.difference(answer, self._expected, Tolerance(lenient=True)))

    def _problem(self, variant: Variant, answer: object) -> _Problem | None:
        if self._expected is None or variant.broken is not None:
            return None
        distance, worst = closeness.distance(answer, self._expected), variant.distance.max_error
        if worst is None or (distance.max_error or 0) > worst:
            variant.distance = distance
        try:
            text = self._compare[variant.name](answer, self._expected)
        except Incomparable as error:
            self._note(f"{variant.name}'s answer needs a `check` function: {error}.")
            variant.checked = False
            return None
        variant.checked = True
        if not text:
            return None
        any_values = Tolerance(lenient=True, form_only=True)
        structural = bool(closeness.difference(answer, self._expected, any_values))
        return _Problem(text, structural)

    def _mark_wrong(self, variant: Variant, problem: str) -> None:
        variant.broken = f"wrong answer: {problem}"
        if self._random:
            variant.broken += (
                ". The baseline's answer is random: if this variant draws its numbers in another"
                " way, give a `check` function, or check=False"
            )
        elif variant.distance.is_near:
            variant.broken += f". If it is meant to be inexact, give approximate=[{variant.name!r}]"
