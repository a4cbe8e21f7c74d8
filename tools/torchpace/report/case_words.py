"""One case's verdict, in words."""

import math

from torchpace.basics import units
from torchpace.compare.verdict_word import word
from torchpace.records import CaseVerdict, Comparison, WorkChange
from torchpace.report.document import CaseRow, Line, Prominence, Tone

_DIRECTIONS = {
    "cost": ("more work", "less work"),
    "peak_bytes": ("more peak memory", "less peak memory"),
    "gpu_seconds": ("slower, by forecast", "faster, by forecast"),
    "gpu_bytes": ("more memory, by forecast", "less memory, by forecast"),
}
_RISING = "does more with each call", "no longer does more with each call"
_WITHOUT_FACTOR = {
    "kept_bytes": ("keeps more memory", "keeps less memory"),
    "slow_calls": ("more calls that are slow on a GPU", "fewer calls that are slow on a GPU"),
    "synchronisations": ("waits more often for the GPU", "waits less often for the GPU"),
    "rising_bytes": _RISING,
    "rising_operators": _RISING,
}


def row(
    case: CaseVerdict,
    commit_url: str,
    *,
    fails: bool = False,
    prominence: Prominence = Prominence.EVERYWHERE,
) -> CaseRow:
    """`fails` is given since `--fail-on` can make any verdict fail."""
    return CaseRow(
        name=case.shown,
        title=case.title,
        of_test=case.of_test,
        verdict=Line(change(case), "bad" if fails else _tone_with_doubts(case)),
        interval=interval(case),
        values=_values(case),
        percent=units.percent(case.ratio or 1),
        head_value=units.quantity(case.head, case.unit),
        acceptance=f"accepted: {case.accepted_reason}" if case.accepted_reason else "",
        acceptance_url=commit_url + case.accepted_by if commit_url and case.accepted_by else "",
        why=tuple(case.why),
        reason="; ".join(filter(None, [case.excused, _origin(case), case.reason])),
        prominence=prominence,
    )


def _origin(case: CaseVerdict) -> str | None:
    return case.grown_from and f"grown from {case.tested_size} in {case.grown_from}"


def tone(case: CaseVerdict) -> Tone:
    if case.regression or case.verdict == "broken":
        return "bad"
    return "good" if case.changed and case.better and not (case.worse or case.excused) else ""


def _tone_with_doubts(case: CaseVerdict) -> Tone:
    doubtful = case.accepted or case.suspect or case.not_compared
    return tone(case) or ("warn" if doubtful else "")


def _as_factor(case: CaseVerdict) -> bool:
    """What is not shown to be a change is a percentage, unless it is too large to read as one."""
    return case.changed or abs(math.log(case.ratio or 1)) > math.log(2)


def change(case: CaseVerdict) -> str:
    """Such as "1.10× slower", "3.00× faster" or "+1.2%, same"."""
    words = _size_and_verdict(case)
    if case.size:
        words += f" {'up to' if case.unit == 'order' else 'at'} {case.size}"
    if case.changed and case.better is None:
        words += " (not gated)"
    if case.suspect:
        words += ", looks far worse" if case.gross else ", looks worse"
    if case.accepted:
        words += f", {accepted(case)}"
    return words


def _size_and_verdict(case: CaseVerdict) -> str:
    if case.fits is False:
        return "does not fit, by forecast"
    if case.changed and case.counter in _WITHOUT_FACTOR:
        return _WITHOUT_FACTOR[case.counter][case.verdict == "smaller"]
    if case.changed and case.unit == "order":
        return "grows faster"
    if not case.ratio or case.basis == "identical":
        return word(case)
    directions = ("slower", "faster") if case.metric == "time" else ("larger", "smaller")
    if case.of_test or case.counter != "peak_bytes":
        directions = _DIRECTIONS.get(case.counter or "", directions)
    factor = units.times(case.ratio, *directions)
    if case.changed:
        return factor
    size = f"about {factor}" if _as_factor(case) else units.percent(case.ratio)
    return f"{size}, {word(case)}"


def accepted(failure: CaseVerdict | WorkChange) -> str:
    return f"accepted by {failure.accepted_by[:8]}" if failure.accepted_by else "accepted"


def interval(case: CaseVerdict) -> str:
    """The 95% interval of the number that `change` gives."""
    # An exact count has no doubt.
    if not (case.interval and case.ratio and 0 < min(case.interval) < max(case.interval)):
        return ""
    low, high = case.interval
    if _as_factor(case):
        return units.interval((low, high) if case.ratio >= 1 else (1 / high, 1 / low))
    return f"[{units.percent(low)}, {units.percent(high)}]"


def _values(case: CaseVerdict) -> str:
    if case.base is None or case.unit == "cost":
        return ""
    return f"{units.quantity(case.base, case.unit)} → {units.quantity(case.head, case.unit)}"


def meanings(comparison: Comparison) -> dict[str, str]:
    """What each word for an unchanged case means."""
    rule = comparison.rule
    margin = f"{max(rule.threshold, rule.floor) * 100:g}%"
    if floors := sorted({case.floor for case in comparison.cases if case.floor and case.pairs}):
        least, most = (f"{max(rule.threshold, f) * 100:g}%" for f in (floors[0], floors[-1]))
        is_alike = least == most and all(case.floor for case in comparison.cases if case.pairs)
        margin = least if is_alike else "each case's floor"
    untimed = "by forecast," if comparison.gpu else "by their counts,"
    return {
        "same": f"{'measured closely, and' if comparison.timed else untimed} within {margin}",
        "counted": "not timed, so only their counts were compared",
        "screened": "with no sign of a change in their work, so checked only for one of 25%",
        "identical": "running none of the change, and so not timed",
    }
