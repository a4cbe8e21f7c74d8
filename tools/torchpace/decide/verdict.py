"""The decision rule: from a case's rounds to its verdict, and from those to a comparison's."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Literal

from torchpace.cases import Case
from torchpace.decide import estimate
from torchpace.decide.estimate import Rounds
from torchpace.errors import Exit
from torchpace.records import CaseVerdict, Interval, Rule, Verdict

INTERVAL_ALPHA = 0.05
MOST_ROUNDS = 40
# A case within the threshold but past the floor gets this many rounds to prove a change.
_BENEFIT_OF_DOUBT = 12
# Values that no verdict depends on are not worth more.
_UNGATED_ROUNDS = estimate.FIRST_LOOK

# Why a side gave no value: "skipped" or "failed", and the reason.
Stop = tuple[str, str]


@dataclasses.dataclass(frozen=True)
class Finding:
    outcome: Literal["up", "down", "same", "inconclusive"]
    ratio: float
    interval: Interval | None
    # False while more rounds could change the outcome.
    settled: bool


def judge(logs: Sequence[float], rule: Rule) -> Finding:
    """Decide from one log ratio a round."""
    found = estimate.of(logs)
    margin = found.anytime_margin(INTERVAL_ALPHA)
    ratio, interval = math.exp(found.centre), found.ratios(margin)
    size, floor = abs(found.centre), math.log1p(rule.floor)
    # Two copies of one environment can differ a little for good, however many rounds there are.
    # So a change must be significant against half the floor, not against nothing.
    if size > floor and size - found.anytime_margin(rule.alpha / rule.family) > floor / 2:
        return Finding("up" if found.centre > 0 else "down", ratio, interval, True)
    if size + margin <= math.log1p(rule.threshold):
        return Finding("same", ratio, interval, size <= floor or len(logs) >= _BENEFIT_OF_DOUBT)
    most = MOST_ROUNDS if size > floor else rule.patience
    return Finding("inconclusive", ratio, interval, len(logs) >= most)


def find(case: Case, rounds: Rounds, rule: Rule) -> Finding:
    logs = estimate.log_ratios(rounds)
    if case.metric != "time":
        # Memory and counts hardly vary. If a value had truly moved by the threshold, then
        # whatever its noise, two pairs would both fall this close to 1 about once in 100 times.
        close = len(logs) >= 2 and max(map(abs, logs)) <= math.log1p(rule.threshold) / 5
        if close or (case.metric != "peakmem" and not any(logs)):
            spread = math.exp(min(logs)), math.exp(max(logs))
            return Finding("same", math.exp(statistics.fmean(logs)), spread, True)
    finding = judge(logs, rule)
    if case.better is None and len(logs) >= _UNGATED_ROUNDS:
        return dataclasses.replace(finding, settled=True)
    return finding


def of_case(
    case: Case, rounds: Rounds, base: Stop | None, head: Stop | None, rule: Rule
) -> CaseVerdict:
    result = CaseVerdict(
        name=case.name,
        params=case.params,
        metric=case.metric,
        unit=case.unit,
        better=case.better,
        verdict="inconclusive",
    )
    if head and head[0] == "failed":
        also = " (on the base too)" if base and base[0] == "failed" else ""
        result.verdict, result.reason = "broken", head[1] + also
    elif head and not rounds:
        result.verdict, result.reason = "skipped" if base else "removed", head[1]
    elif base and not rounds:
        result.verdict = "added"
        result.reason = f"{'broken' if base[0] == 'failed' else 'not run'} on the base: {base[1]}"
    elif rounds:
        finding = find(case, rounds, rule)
        words: dict[str, Verdict] = {"same": "same", "inconclusive": "inconclusive"}
        words["up"] = "slower" if case.metric == "time" else "larger"
        words["down"] = "faster" if case.metric == "time" else "smaller"
        result.verdict = words[finding.outcome]
        result.pairs = [list(pairs) for pairs in rounds]
        bases, heads = zip(*(pair for pairs in rounds for pair in pairs), strict=True)
        result.base, result.head = statistics.median(bases), statistics.median(heads)
        if min(*bases, *heads) > 0:
            # The paired ratio is far steadier than the head's own median.
            result.head = result.base * finding.ratio
        if min(*bases, *heads) > 0 or bases == heads:
            result.ratio, result.interval = finding.ratio, finding.interval
        if finding.outcome == "inconclusive":
            result.reason = "too noisy" if finding.interval else "too few rounds in the budget"
        if stop := base or head:
            result.reason = (
                f"the {'base' if base else 'head'} {stop[0]} in a later round: {stop[1]}"
            )
    return result


def overall(cases: Sequence[CaseVerdict]) -> Verdict:
    """The verdict that most needs attention. Values with no declared direction have no say."""
    found = {case.verdict for case in cases if case.better or case.verdict == "broken"}
    worse = {case.verdict for case in cases if case.regression}
    if "broken" in found or all(case.verdict in ("skipped", "removed") for case in cases):
        return "broken"
    order: tuple[Verdict, ...] = ("slower", "larger", "smaller")
    if worse:
        return next(verdict for verdict in order if verdict in worse)
    order = ("faster", "smaller", "larger", "inconclusive", "same", "added")
    return next((verdict for verdict in order if verdict in found), "same")


def exit_status(verdict: Verdict, cases: Sequence[CaseVerdict]) -> Exit:
    if verdict == "broken":
        return Exit.BROKEN
    return Exit.REGRESSION if any(case.regression for case in cases) else Exit.FINE
