"""The sentences about a comparison as a whole: those under its headline, and its remarks."""

import collections
import math
import typing

from torchpace.basics import units
from torchpace.compare import acceptance
from torchpace.compare.verdict_word import word
from torchpace.records import Basis, Comparison
from torchpace.records.base import FORECAST_ERROR
from torchpace.report import account, ordinary_tests, work
from torchpace.report.document import Line

_ORDER_OF_COUNTS = (
    "broken", "slower", "larger", "faster", "smaller", "undecided", "not reached",
    "added", "removed", "same", "counted", "screened", "identical", "skipped",
)  # fmt: skip
_ENDINGS = {
    "deadline": "The deadline ended this comparison before it was complete.",
    "interrupt": "This comparison was interrupted, so it is no verdict on the change.",
}
_ONE_THREAD = (
    ' Unless those are what you measure, set "threads": 1 in the config, or OMP_NUM_THREADS=1.'
)
_BASES = {
    "screened": "Screened cases do the same work on both sides, and had a short look",
    "identical": "Identical cases run none of the change, and were not timed",
}


def counts(comparison: Comparison) -> str:
    numbers = collections.Counter(
        word(case) for case in comparison.cases if not case.excused and case.basis != "counted"
    )
    phrases = (f"{numbers[name]:,} {name}" for name in _ORDER_OF_COUNTS if numbers[name])
    return " · ".join(phrases) or "nothing timed"


def lines(comparison: Comparison) -> list[Line]:
    """Those under the headline."""
    scope = [
        *_untimed(comparison),
        *_how_closely(comparison),
        *ordinary_tests.scope(comparison),
        *account.line(comparison),
        *_part_of_suite(comparison),
        *_geometric_mean(comparison),
    ]
    return [
        *(Line(text, "warn") for text in _cut_short(comparison)),
        *(Line(text, "dim") for text in scope),
    ]


def _untimed(comparison: Comparison) -> list[str]:
    if comparison.timed:
        return []
    if comparison.gpu:
        return [
            f"A forecast for the {comparison.gpu.title}, of torch's operators alone: nothing was"
            f" timed. {FORECAST_ERROR}"
        ]
    return ["Nothing was timed. This verdict is from exact counts and their growth alone."]


def _cut_short(comparison: Comparison) -> list[str]:
    sentences = []
    if comparison.ended_by in _ENDINGS:
        sentences.append(_ENDINGS[comparison.ended_by])
    if names := [case.shown for case in comparison.cases if case.not_reached]:
        when = "the deadline" if comparison.ended_by == "deadline" else "it ended"
        sentences.append(f"Not reached before {when}, and so not judged: {units.some(names, 12)}.")
    return [" ".join(sentences)] if sentences else []


def _how_closely(comparison: Comparison) -> list[str]:
    ran = [case for case in comparison.cases if (case.pairs or case.ratio) and not case.of_test]
    numbers = collections.Counter(case.basis for case in ran)
    bases = [basis for basis in typing.get_args(Basis) if numbers[basis]]
    if not bases or not comparison.timed:
        return []
    if bases == ["identical"]:
        return [
            f"{len(ran):,} identical. Nothing was timed: the cases use the same code, data and"
            " packages on both sides, docstrings and comments aside. --measure-all times them."
        ]
    tally = " · ".join(f"{numbers[basis]:,} {basis}" for basis in bases)
    meanings = [_BASES[basis] for basis in bases if basis in _BASES]
    return [f"{tally}. {'. '.join(meanings)}." if meanings else tally]


def _part_of_suite(comparison: Comparison) -> list[str]:
    total = comparison.suite_cases or 0
    chosen = sum(not (case.counter_of or case.of_test) for case in comparison.cases)
    if not ((total and comparison.shard) or (comparison.selection and chosen < total)):
        return []
    causes = []
    if comparison.selection:
        causes.append("-b or --param")
    if comparison.shard:
        causes.append(f"shard {comparison.shard}")
    return [f"Only part of the suite ran: {chosen:,} of {total:,} cases ({', '.join(causes)})."]


def _geometric_mean(comparison: Comparison) -> list[str]:
    mean = comparison.geometric_mean
    if not mean or mean.cases < 2 or mean.identical == mean.cases:
        return []
    small = abs(math.log(mean.ratio)) <= math.log1p(comparison.rule.threshold)
    size = f"{units.percent(mean.ratio)} in time" if small else units.times(mean.ratio)
    whose = "the suite's " if mean.whole_suite else ""
    uncertain = {
        "undecided": mean.inconclusive,
        "only screened": mean.screened,
        "identical, taken as unchanged": mean.identical,
    }
    line = f"Geometric mean of {whose}{mean.cases:,} timed cases: {size}."
    if among := [f"{number:,} {kind}" for kind, number in uncertain.items() if number]:
        line += f" Among them: {'; '.join(among)}."
    if mean.left_out:
        line += f" It leaves out {mean.left_out:,} not timed on both sides."
    return [line]


def remarks(comparison: Comparison) -> list[str]:
    # An acceptance that one shard does not need may be for a case of another.
    unused_acceptances = [] if comparison.shard else acceptance.unused(comparison)
    return [
        *comparison.notes,
        *_nothing_measured(comparison),
        *_threads(comparison),
        *work.varying(comparison),
        *unused_acceptances,
        *account.remarks(comparison),
    ]


def _nothing_measured(comparison: Comparison) -> list[str]:
    head_ran = any(case.verdict not in ("skipped", "removed") for case in comparison.cases)
    if head_ran or comparison.tests:
        return []
    return ["This shard measured nothing." if comparison.shard else "Nothing was measured."]


def _threads(comparison: Comparison) -> list[str]:
    undecided = (case for case in comparison.cases if case.verdict == "inconclusive")
    names = [case.shown for case in undecided if case.threaded and not case.of_test]
    if not names:
        return []
    return [
        f"{units.some(names, 3)} ran on several threads or processes, which a busy machine"
        f" disturbs.{'' if comparison.threads == 1 else _ONE_THREAD}"
    ]
