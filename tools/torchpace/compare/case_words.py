"""One case's verdict, in words."""

import math

from torchpace.basics import units
from torchpace.records import CaseVerdict, Comparison
from torchpace.render.tables import Tone

# In the order in which a report counts them.
WORDS = (
    "broken", "slower", "larger", "faster", "smaller", "undecided", "not reached",
    "added", "removed", "same", "screened", "identical", "skipped",
)  # fmt: skip


def word(case: CaseVerdict) -> str:
    """Only a case that was measured closely is called the same."""
    if case.verdict == "inconclusive":
        return "not reached" if case.not_reached else "undecided"
    return case.basis if case.verdict == "same" and case.basis != "measured" else case.verdict


def tone(case: CaseVerdict) -> Tone:
    if case.regression or case.verdict == "broken":
        return "bad"
    return "good" if case.changed and case.better and not case.worse else ""


def _as_factor(case: CaseVerdict) -> bool:
    """What is not shown to be a change is a percentage, unless it is too large to read as one."""
    return case.changed or abs(math.log(case.ratio or 1)) > math.log(2)


def change(case: CaseVerdict) -> str:
    """Such as "1.10× slower", "3.00× faster" or "+1.2%, same"."""
    words = word(case)
    if case.ratio and case.basis != "identical":
        directions = ("slower", "faster") if case.metric == "time" else ("larger", "smaller")
        factor = units.times(case.ratio, *directions)
        size = f"about {factor}" if _as_factor(case) else units.percent(case.ratio)
        words = factor if case.changed else f"{size}, {words}"
    words += " (not gated)" * (case.changed and case.better is None)
    if case.suspect:
        words += ", looks far worse" if case.gross else ", looks worse"
    if case.accepted:
        words += ", accepted" + (f" by {case.accepted_by[:8]}" if case.accepted_by else "")
    return words


def interval(case: CaseVerdict) -> str:
    """Of the number that `change` gives."""
    if not (case.interval and case.ratio and min(case.interval) > 0):
        return ""
    low, high = case.interval
    if _as_factor(case):
        return units.interval((low, high) if case.ratio >= 1 else (1 / high, 1 / low))
    return f"[{units.percent(low)}, {units.percent(high)}]"


def values(case: CaseVerdict) -> str:
    if case.base is None:
        return ""
    return f"{units.quantity(case.base, case.unit)} → {units.quantity(case.head, case.unit)}"


def excuse(case: CaseVerdict) -> list[str]:
    """The reason that its acceptance gives, if it gives one."""
    return [f"accepted: {case.accepted_reason}"] if case.accepted_reason else []


def meanings(comparison: Comparison) -> dict[str, str]:
    """What each word for a case with no change says of it."""
    rule = comparison.rule
    own = " or the case's own floor" * any(case.floor is not None for case in comparison.cases)
    return {
        "same": f"measured closely, and within {max(rule.threshold, rule.floor) * 100:g}%{own}",
        "screened": "seemingly out of the change's reach, and checked only for a change of 25%",
        "identical": "running none of the change, and so not timed",
    }
