"""Holds each variant's answer against the baseline's."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torchpace.errors import UsageError
from torchpace.ranking.callables import closeness, state, values
from torchpace.ranking.callables.closeness import Incomparable, Tolerance
from torchpace.ranking.callables.contender import Variant
from torchpace.worker.failures import in_words

# Given an answer and the expected one. It raises, or returns False, if the answer is wrong.
Check = Callable[[Any, Any], object]
# Gives what is wrong, if anything is.
Comparison = Callable[[Any, Any], str | None]

_DRIFTS = (
    "changes from call to call, so only first calls were compared. If a callable changes a tensor"
    " that it captures, pass that tensor in `inputs`, which are copied."
)


class _Problem(NamedTuple):
    words: str
    # Whether it lies in the shapes or the nesting, which no state of the baseline's excuses.
    of_form: bool


def comparison(check: bool | Check, tolerance: Tolerance) -> Comparison:
    if not callable(check):
        return lambda found, expected: closeness.difference(found, expected, tolerance)

    def by_user(found: object, expected: object) -> str | None:
        try:
            verdict = check(found, *values.copied((expected,)))
            if not _is_amount(verdict):
                return None if verdict is None or verdict else "the check returned False"
        except Exception as error:
            return in_words(error).removeprefix("AssertionError: ")
        raise UsageError(
            "check returned a number, where it must return True or False, or raise. Compare the"
            " number with a limit. To see each variant's error, give approximate=True"
        )

    return by_user


def _is_amount(verdict: Any) -> bool:
    if values.is_array(verdict):
        return bool(values.array(verdict).dtype.kind != "b")
    return isinstance(verdict, numbers.Number) and not isinstance(verdict, bool)


class Checker:
    """Every call that it makes gets its own inputs, and the same state of the random generators."""

    def __init__(self, compare: Mapping[str, Comparison], note: Callable[[str], None]) -> None:
        """`compare` is by variant, and empty if nothing is to be checked."""
        self._compare, self._note = compare, note
        self._generators = state.Generators()
        self._baseline: Variant | None = None
        self._expected: object = None
        # Whether the baseline's answer changes from call to call, and with the generators.
        self._stateful = self._random = False

    def first(self, variants: Sequence[Variant]) -> None:
        """Make each variant's first call."""
        baseline, *others = variants
        self._baseline = baseline
        answer = self._call(baseline)
        if self._compare and answer is not None:
            # It may lie in a buffer that the next call fills again.
            (self._expected,) = values.copied((answer,))
            baseline.checked = True
            baseline.distance = closeness.distance(answer, self._expected)
        elif self._compare and baseline.broken is None:
            self._note(f"{baseline.name} returns None and changes no input that can be compared.")
        del answer
        found = {variant: self._problem(variant, self._call(variant)) for variant in others}
        # Only now, since variants with a state of their own must all be judged by their first call.
        if self._expected is not None:
            self._stateful = self._differs(self._call(baseline))
            self._random = not self._stateful and self._differs(baseline.call())
        if self._stateful:
            self._note(f"{baseline.name}'s answer {_DRIFTS}")
        for variant, problem in found.items():
            if problem and self._stateful and not problem.of_form:
                variant.checked = False
            elif problem:
                self._condemn(variant, problem.words)
        # The baseline has no check but the others' agreement.
        baseline.checked = any(variant.checked for variant in others)

    def again(self, variants: Sequence[Variant]) -> None:
        """A buffer that is never cleared gives a right answer only once."""
        for variant in variants:
            if variant.checked and not self._stateful:
                answer = self._call(variant)
                problem = self._problem(variant, answer)
                if problem and variant is self._baseline and not self._differs(answer):
                    self._note(f"The check rejects {variant.name}'s own answer: {problem.words}.")
                elif problem and variant is self._baseline:
                    self._stateful = True
                    self._note(f"{variant.name}'s answer {_DRIFTS}")
                elif problem:
                    self._condemn(variant, f"on a later call, {problem.words}")

    def _call(self, variant: Variant) -> object:
        self._generators.restore()
        return variant.call()

    def _differs(self, answer: object) -> bool:
        """Kernels that add in any order differ a little between calls, which is no state."""
        return bool(closeness.difference(answer, self._expected, Tolerance(lenient=True)))

    def _problem(self, variant: Variant, answer: object) -> _Problem | None:
        if self._expected is None or variant.broken is not None:
            return None
        distance, known = closeness.distance(answer, self._expected), variant.distance.max_error
        if known is None or (distance.max_error or 0) > known:
            variant.distance = distance
        try:
            words = self._compare[variant.name](answer, self._expected)
        except Incomparable as error:
            self._note(f"{variant.name}'s answer needs a `check` function: {error}.")
            variant.checked = False
            return None
        variant.checked = True
        if not words:
            return None
        any_values = Tolerance(lenient=True, form_only=True)
        return _Problem(words, bool(closeness.difference(answer, self._expected, any_values)))

    def _condemn(self, variant: Variant, problem: str) -> None:
        advice = (
            ". The baseline's answer is random: if this variant draws its numbers in another way,"
            " give a `check` function, or check=False"
        )
        if not self._random:
            near = variant.distance.near
            advice = f". If it is meant to be inexact, give approximate=[{variant.name!r}]" * near
        variant.broken = f"wrong answer: {problem}{advice}"
