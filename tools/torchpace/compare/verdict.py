"""From a case's rounds to its verdict, and from those to a comparison's."""

import dataclasses
import math
import statistics
import typing
from collections.abc import Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.measure.measurement import Measurement
from torchpace.measure.process import Stopped
from torchpace.records import CaseVerdict, Comparison, Rule, TestsRun, Verdict
from torchpace.records.comparison import CHOSEN_ONLY, EDITED_LINES
from torchpace.stats import estimate, procedure
from torchpace.stats.estimate import Pair, Round
from torchpace.stats.procedure import Finding

# A screened case that reads further from 1 than this is measured closely after all. A regression
# of 25% would have to read 14% too low in both of its pairs to slip by.
_SCREEN_TYPICAL, _SCREEN_TOTAL, _SCREEN_PAIRS = math.log(1.08), math.log(1.12), 2
# An undecided case looks far worse if it has read worse in every round, and beyond its floor
# either by the first factor in all, or by the second in each of so many rounds.
_FAR, _FAR_EACH, _FAR_ROUNDS = 1.5, 1.1, 6
# No noise makes a whole run so many times slower, and by so much, in two rounds running.
_HUGE_RATIO, _HUGE_SECONDS = 5, 0.5
_ORDER = typing.get_args(Verdict)

Measured = Sequence[Sequence[Pair]]


def passes_screen(case: Case, rounds: Sequence[Round], rule: Rule) -> bool:
    """Whether a case that the change does not seem to reach shows no sign that it does."""
    if case.metric != "time":
        least = rule.floor if case.metric == "peakmem" else 0
        return all(abs(taken.typical) <= math.log1p(least) for taken in rounds)
    slower = any(
        taken.typical >= _SCREEN_TYPICAL or taken.total >= _SCREEN_TOTAL for taken in rounds
    )
    # One low pair is only more evidence against a regression.
    faster = sum(taken.typical <= -_SCREEN_TYPICAL for taken in rounds) >= _SCREEN_PAIRS
    return not (slower or faster)


def find(
    case: Case, measured: Measured, rule: Rule, screened: bool = False, differs: bool = False
) -> Finding:
    """`differs` says that the case's counts have shown the sides not to be identical code."""
    rounds = estimate.rounds(measured)
    logs = [taken.typical for taken in rounds]
    if screened:
        enough = case.metric != "time" or len(rounds) >= _SCREEN_PAIRS
        return Finding("same" if enough else "inconclusive", logs, enough)
    if case.metric == "time":
        if not case.policy.repeatable and (direction := _beyond_noise(measured)):
            return Finding(direction, logs, settled=True)
        return procedure.judge(rounds, rule, differs=differs)
    if "counter" in case.benchmark and (exact := _of_exact_count(case, measured, logs, rule)):
        return exact
    # Memory and counts hardly vary. If a value had truly moved by the threshold, then whatever its
    # noise, two pairs would both fall this close to 1 about once in 100 times.
    near = min(math.log1p(rule.threshold) / 5, math.log1p(rule.floor))
    if max(map(abs, logs)) <= near * (len(logs) > 1) and (logs[1:] or case.metric != "peakmem"):
        return Finding("same", logs, True, within=True)
    # The first round chose the values that share the error rate, so it is no evidence.
    later = rounds[1:] or rounds
    if is_constant(measured):
        # By chance, a round would repeat two given values at most one time in four, not in two.
        later *= 2
    if case.better:
        return procedure.judge(later, rule, 1 if case.better == "lower" else -1, differs)
    # It can raise no alarm, so it takes no share of the error rate, and gets no long chase.
    finding = procedure.judge(later, rule.model_copy(update={"family": 1, "parts": 1}), worse=0)
    return dataclasses.replace(finding, settled=finding.settled or len(logs) >= Rule().patience)


def _of_exact_count(
    case: Case, measured: Measured, logs: list[float], rule: Rule
) -> Finding | None:
    """A count that enough processes repeat is a fact, and needs no statistics."""
    if max(map(abs, logs)) <= math.log1p(rule.floor):
        return Finding("same", logs, settled=True, within=True)
    if is_constant(measured) and len(logs) >= case.policy.count_repeats:
        return Finding("up" if logs[0] > 0 else "down", logs, settled=True)
    return None


def is_beyond_noise(quicker: float, slower: float) -> bool:
    """Of two runs' seconds."""
    return slower > max(_HUGE_RATIO * quicker, quicker + _HUGE_SECONDS)


def _beyond_noise(measured: Measured) -> procedure.Outcome | None:
    """The worse a slowdown, the longer a round takes. So one this large needs only two."""
    pairs = [(base.value, head.value) for pairs in measured for base, head in pairs]
    if len(measured) < 2:
        return None
    if all(is_beyond_noise(base, head) for base, head in pairs):
        return "up"
    return "down" if all(is_beyond_noise(head, base) for base, head in pairs) else None


def is_constant(measured: Measured) -> bool:
    return len({pair for pairs in measured for pair in pairs}) == 1


def unmeasured(case: Case, base: Stopped | None, head: Stopped | None) -> CaseVerdict:
    """The verdict on a case that lacks a value on one side at least, or else `inconclusive`."""
    result = CaseVerdict(
        name=case.name,
        pretty_name=case.pretty_name,
        params=case.params,
        metric=case.metric,
        unit=case.unit,
        counter_of=case.benchmark.get("counter_of"),
        clock=case.benchmark.get("clock"),
        of_test=not case.policy.must_run,
        better=case.better,
        verdict="inconclusive",
    )
    if grown := case.benchmark.get("grown"):
        result.grown_from = grown["test"]
        result.size, result.tested_size = grown["size"], grown["tested_size"]
    if base:
        result.on_base = "absent" if base.absent else base.status
    if head and head.status == "failed":
        also = " (on the base too)" if result.on_base == "failed" else ""
        result.verdict, result.reason = "broken", head.reason + also
    elif head:
        result.verdict, result.reason = "skipped" if base else "removed", head.reason
    elif base:
        how = "broken" if base.status == "failed" else "not run"
        result.verdict, result.reason = "added", f"{how} on the base: {base.reason}"
    return result


def hangs(measurement: Measurement) -> bool:
    """Whether it is a test that passes on the base, and runs out of time on the head."""
    base, head = map(measurement.stopped.get, measurement.side_cases)
    return bool(head and head.timed_out and not base and not measurement.case.policy.must_run)


def of_hang(measurement: Measurement) -> CaseVerdict:
    row = unmeasured(measurement.case, None, None)
    stop = measurement.stopped[measurement.side_cases[1]]
    row.verdict, row.reason = "slower", f"it passes on the base, and on the head it {stop.reason}"
    return row


def of_case(
    case: Case,
    measured: Measured,
    base: Stopped | None,
    head: Stopped | None,
    rule: Rule,
    screened: bool = False,
    differs: bool = False,
) -> CaseVerdict:
    if not (measured or base or head):
        return unmeasured(case, None, None).model_copy(update={"cut_short": True})
    if not measured or (head and head.status == "failed"):
        return unmeasured(case, base, head)
    result, finding = unmeasured(case, None, None), find(case, measured, rule, screened, differs)
    words: dict[str, Verdict] = {"same": "same", "inconclusive": "inconclusive"}
    words["up"] = "slower" if case.metric == "time" else "larger"
    words["down"] = "faster" if case.metric == "time" else "smaller"
    result.verdict, result.basis = words[finding.outcome], "screened" if screened else "measured"
    result.pairs = [[(old.value, new.value) for old, new in pairs] for pairs in measured]
    _give_values(result, measured, finding)
    rounds = estimate.rounds(measured)
    if finding.of_total and result.changed:
        typical = math.exp(estimate.of([taken.typical for taken in rounds]).centre)
        result.why = [
            f"a few slow calls: the typical call reads {units.ratio(typical)}×, and all calls"
            f" together {units.ratio(finding.ratio)}×"
        ]
    if finding.outcome == "inconclusive":
        _give_doubts(result, finding, len(rounds))
        # It would have had the rounds to settle it, had its base not stopped.
        result.gross = bool(base) and looks_far_worse(finding, rule)
    if stop := base or head:
        side = "base" if base else "head"
        result.reason = f"the {side} {stop.status} in a later round: {stop.reason}"
    return result


def _give_doubts(row: CaseVerdict, finding: Finding, rounds: int) -> None:
    row.suspect, row.cut_short = finding.suspect, not finding.settled
    ran = units.count(rounds, "round")
    row.reason = f"too noisy after {ran}" if finding.settled else f"time ran out after {ran}"


def _give_values(row: CaseVerdict, measured: Measured, finding: Finding) -> None:
    readings = [pair for pairs in measured for pair in pairs]
    bases, heads = (
        [pair[side].mean if finding.of_total else pair[side].value for pair in readings]
        for side in (0, 1)
    )
    row.base, row.head = statistics.median(bases), statistics.median(heads)
    positive = min(*bases, *heads) > 0
    if positive:
        # The paired ratio is far steadier than the head's own median.
        row.head = row.base * finding.ratio
    if positive or bases == heads:
        row.ratio = finding.ratio
        row.interval = None if row.basis == "screened" else finding.interval
        if finding.within and not row.interval:
            row.interval = math.exp(min(finding.logs)), math.exp(max(finding.logs))


def looks_far_worse(finding: Finding, rule: Rule) -> bool:
    """Such a case is measured even past the budget. One good round ends that, or a verdict soon."""
    size, floor = math.log(finding.ratio), math.log1p(rule.floor)
    least = min(math.copysign(1, size) * log for log in finding.logs)
    steadily = len(finding.logs) >= _FAR_ROUNDS and least >= math.log(_FAR_EACH) + floor
    far = least > floor and abs(size) >= math.log(_FAR) + floor
    return finding.suspect and (steadily or far)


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
        return [not flag for flag in lead], place, ungated, untimed, -size, case.label

    return sorted(comparison.cases, key=urgency)


def concluded(result: Comparison) -> Comparison:
    """The same, with all that follows from its cases and its account of the edits."""
    result.verdict = overall(result.cases, result.tests)
    not_run = (
        edit
        for edit in result.edits
        if edit.state == "not run" and edit.cause not in (CHOSEN_ONLY, EDITED_LINES)
    )
    result.not_benchmarked = sorted({edit.function for edit in not_run if edit.function})
    return result


def overall(cases: Sequence[CaseVerdict], tests: TestsRun | None = None) -> Verdict:
    """The verdict that most needs attention. Values with no declared direction have no say."""
    gated = {c.verdict for c in cases if (c.better and not c.excused) or c.verdict == "broken"}
    worse = {case.verdict for case in cases if case.worse or case.suspect}
    measured = any(
        not case.not_reached and case.verdict not in ("skipped", "removed") for case in cases
    )
    if "broken" in gated or not (measured or (tests and not tests.fruitless)):
        return "broken"
    order: tuple[Verdict, ...] = ("slower", "larger", "smaller", "inconclusive")
    if worse:
        return next(verdict for verdict in order if verdict in worse)
    order = ("faster", "smaller", "larger", "inconclusive", "same", "added")
    return next((verdict for verdict in order if verdict in gated), "same")
