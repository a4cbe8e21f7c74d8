"""From a case's rounds to its verdict, and from those to a comparison's."""

import dataclasses
import math
import statistics
import typing
from collections.abc import Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.records import CaseVerdict, Comparison, Rule, Verdict
from torchpace.stats import estimate, procedure
from torchpace.stats.estimate import Pair, Round
from torchpace.stats.procedure import Finding

# A screened case that reads further from 1 than this is measured closely after all. A regression
# of 25% would have to read 14% too low in both of its pairs to slip by.
_SCREEN_TYPICAL, _SCREEN_TOTAL, _SCREEN_PAIRS = math.log(1.08), math.log(1.12), 2
# An undecided case is gross if it has read worse in every round, and beyond its floor either by
# the first factor in all, or by the second in each of so many rounds.
_GROSS, _GROSS_EACH, _GROSS_ROUNDS = 1.5, 1.1, 6
# Values that no verdict depends on are not worth more.
_UNGATED_ROUNDS = 20

_ORDER = typing.get_args(Verdict)
BASE_TOO = " (on the base too)"

# Why a side gave no value: "skipped" or "failed", and the reason.
Stop = tuple[str, str]
Measured = Sequence[Sequence[Pair]]


def passes_screen(case: Case, rounds: Sequence[Round], rule: Rule) -> bool:
    """Whether a case that the change does not seem to reach shows no sign that it does."""
    if case.metric != "time":
        least = rule.floor if case.metric == "peakmem" else 0
        return all(abs(one.typical) <= math.log1p(least) for one in rounds)
    return all(abs(one.typical) < _SCREEN_TYPICAL and one.total < _SCREEN_TOTAL for one in rounds)


def find(case: Case, measured: Measured, rule: Rule, screened: bool = False) -> Finding:
    rounds = estimate.rounds(measured)
    logs = [one.typical for one in rounds]
    ratio = math.exp(statistics.fmean(logs))
    if screened:
        enough = case.metric != "time" or len(rounds) >= _SCREEN_PAIRS
        return Finding("same" if enough else "inconclusive", ratio, None, enough)
    constant = False
    if case.metric != "time":
        # Memory and counts hardly vary. If a value had truly moved by the threshold, then
        # whatever its noise, two pairs would both fall this close to 1 about once in 100 times.
        near = min(math.log1p(rule.threshold) / 5, math.log1p(rule.floor))
        close = len(logs) >= 2 and max(map(abs, logs)) <= near
        if close or (case.metric != "peakmem" and not any(logs)):
            return Finding("same", ratio, (math.exp(min(logs)), math.exp(max(logs))), True)
        constant = len({pair for pairs in measured for pair in pairs}) == 1
    if case.better is None:
        # It can raise no alarm, and takes no share of the error rate.
        alone = rule.model_copy(update={"family": 1, "parts": 1})
        finding = procedure.judge(rounds, alone, worse=0, constant=constant)
        return dataclasses.replace(finding, settled=finding.settled or len(logs) >= _UNGATED_ROUNDS)
    return procedure.judge(rounds, rule, 1 if case.better == "lower" else -1, constant=constant)


def unmeasured(case: Case, base: Stop | None, head: Stop | None) -> CaseVerdict:
    """The verdict on a case that lacks a value on one side at least, or else `inconclusive`."""
    result = CaseVerdict(
        name=case.name,
        pretty_name=case.pretty_name,
        params=case.params,
        metric=case.metric,
        unit=case.unit,
        counter_of=case.benchmark.get("counter_of"),
        better=case.better,
        verdict="inconclusive",
    )
    if head and head[0] == "failed":
        also = BASE_TOO if base and base[0] == "failed" else ""
        result.verdict, result.reason = "broken", head[1] + also
    elif head:
        result.verdict, result.reason = "skipped" if base else "removed", head[1]
    elif base:
        result.verdict = "added"
        result.reason = f"{'broken' if base[0] == 'failed' else 'not run'} on the base: {base[1]}"
    return result


def of_case(
    case: Case,
    measured: Measured,
    base: Stop | None,
    head: Stop | None,
    rule: Rule,
    screened: bool = False,
) -> CaseVerdict:
    if not measured or (head and head[0] == "failed"):
        return unmeasured(case, base, head)
    result, finding = unmeasured(case, None, None), find(case, measured, rule, screened)
    words: dict[str, Verdict] = {"same": "same", "inconclusive": "inconclusive"}
    words["up"] = "slower" if case.metric == "time" else "larger"
    words["down"] = "faster" if case.metric == "time" else "smaller"
    result.verdict, result.basis = words[finding.outcome], "screened" if screened else "measured"
    result.pairs = [[(one.value, other.value) for one, other in pairs] for pairs in measured]
    readings = [pair for pairs in measured for pair in pairs]
    bases, heads = (
        [pair[side].mean if finding.of_total else pair[side].value for pair in readings]
        for side in (0, 1)
    )
    result.base, result.head = statistics.median(bases), statistics.median(heads)
    if min(*bases, *heads) > 0:
        # The paired ratio is far steadier than the head's own median.
        result.head = result.base * finding.ratio
    if min(*bases, *heads) > 0 or bases == heads:
        result.ratio, result.interval = finding.ratio, finding.interval
    rounds = estimate.rounds(measured)
    if finding.of_total and result.changed:
        typical = math.exp(estimate.of([one.typical for one in rounds]).centre)
        result.why = [
            f"a few slow calls: the typical call reads {units.ratio(typical)}×, and all calls"
            f" together {units.ratio(finding.ratio)}×"
        ]
    if finding.outcome == "inconclusive":
        result.suspect = finding.suspect
        result.gross = finding.suspect and _is_gross(rounds, finding, rule)
        ran = units.count(len(rounds), "round")
        result.reason = (
            f"too noisy after {ran}" if finding.settled else f"the budget ended after {ran}"
        )
    if stop := base or head:
        result.reason = f"the {'base' if base else 'head'} {stop[0]} in a later round: {stop[1]}"
    return result


def _is_gross(rounds: Sequence[Round], finding: Finding, rule: Rule) -> bool:
    size, floor = math.log(finding.ratio), math.log1p(rule.floor)
    sign = math.copysign(1, size)
    least = min(sign * (one.total if finding.of_total else one.typical) for one in rounds)
    steadily = len(rounds) >= _GROSS_ROUNDS and least >= math.log(_GROSS_EACH) + floor
    return steadily or (least > 0 and abs(size) >= math.log(_GROSS) + floor)


def ordered(comparison: Comparison) -> list[CaseVerdict]:
    """What most needs attention comes first."""

    def urgency(case: CaseVerdict) -> tuple[object, ...]:
        lead = (
            case.verdict == "broken",
            case.regression,
            case.worse,
            case.suspect,
            case.not_compared,
        )
        ungated = case.changed and case.better is None
        place = 0 if any(lead) else _ORDER.index("smaller" if ungated else case.verdict)
        sized = case.changed or case.verdict == "inconclusive"
        size = 0.0 if not sized else abs(math.log(case.ratio)) if case.ratio else math.inf
        untimed = case.metric != "time" and case.verdict != "inconclusive"
        return [not one for one in lead], place, ungated, untimed, -size, case.label

    return sorted(comparison.cases, key=urgency)


def overall(cases: Sequence[CaseVerdict]) -> Verdict:
    """The verdict that most needs attention. Values with no declared direction have no say."""
    found = {case.verdict for case in cases if case.better or case.verdict == "broken"}
    worse = {case.verdict for case in cases if case.worse or case.suspect}
    if "broken" in found or all(case.verdict in ("skipped", "removed") for case in cases):
        return "broken"
    order: tuple[Verdict, ...] = ("slower", "larger", "smaller", "inconclusive")
    if worse:
        return next(verdict for verdict in order if verdict in worse)
    order = ("faster", "smaller", "larger", "inconclusive", "same", "added")
    return next((verdict for verdict in order if verdict in found), "same")
