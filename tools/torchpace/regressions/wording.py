"""The phrases about a regression that the reports, the issues and the site share."""

import collections
import typing
from collections.abc import Callable, Sequence

from torchpace.basics import units
from torchpace.records.regressions import (
    CaseStep,
    Creep,
    OnTimeline,
    Regression,
    Regressions,
    State,
)

_CONFIRMATIONS = {
    "confirmed": "confirmed in pairs",
    "undecided": "undecided in pairs",
    "unmeasurable": "could not be measured in pairs",
    "unchecked": "not yet confirmed",
    "refuted": "not borne out in pairs",
}

# Writes a commit's hash: shortened, or as a link.
CommitFormat = Callable[[str], str]
CaseLabeller = Callable[[OnTimeline], str]


def short_hash(commit: str) -> str:
    return commit[:8]


def size(case: CaseStep | Creep) -> str:
    """Such as "1.10× slower", or "0 → 2" where there is no ratio."""
    if case.ratio is None:
        return values(case) if isinstance(case, CaseStep) else ""
    if case.ratio < 1:
        return f"{units.ratio(1 / case.ratio)}× smaller"
    return f"{units.ratio(case.ratio)}× {'slower' if case.metric == 'time' else 'larger'}"


def interval(case: CaseStep) -> str:
    """Of the number that `size` gives."""
    if case.interval and case.ratio and case.ratio < 1 and case.interval[0] > 0:
        return units.interval((1 / case.interval[1], 1 / case.interval[0]))
    return units.interval(case.interval)


def values(case: CaseStep) -> str:
    if case.before is None:
        return ""
    return f"{units.quantity(case.before, case.unit)} → {units.quantity(case.after, case.unit)}"


def standing(entry: Regression | CaseStep, format_commit: CommitFormat = short_hash) -> str:
    """Such as "open, confirmed in pairs" or "recovered at 1a2b3c4d"."""
    if entry.state == "accepted":
        return f"accepted by {format_commit(entry.accepted_by or '')}"
    if entry.state == "recovered":
        return f"recovered at {format_commit(entry.recovered_at or '')}"
    return f"{entry.state}, {_CONFIRMATIONS[entry.confirmation]}"


def accepted_reason(entry: Regression | CaseStep, part_of: Regression | None = None) -> str | None:
    """The reason that its acceptance gives, unless the regression that it is part of shows it."""
    if entry.state != "accepted" or not entry.accepted_reason:
        return None
    line = f"reason: {entry.accepted_reason}"
    return None if part_of and accepted_reason(part_of) == line else line


def count_cases(cases: Sequence[OnTimeline]) -> str:
    """One case on two machines counts once."""
    return units.count(len({case.key for case in cases}), "case")


def other_cases(regression: Regression) -> str:
    """Such as ", and 2 more cases", to follow the size of its first case."""
    more = len({case.key for case in regression.cases}) - 1
    return f", and {units.count(more, 'more case')}" if more else ""


def is_range(regression: Regression) -> bool:
    return regression.commits != 1


def commit_range(regression: Regression, format_commit: CommitFormat = short_hash) -> str:
    commits = f"the {regression.commits:,} commits" if regression.commits else "the commits"
    since, last = format_commit(regression.since), format_commit(regression.commit)
    return f"somewhere in {commits} after {since}, up to {last}"


def headline(result: Regressions) -> str:
    counts = collections.Counter(regression.state for regression in result.regressions)
    open_count = counts.pop("open", 0)
    parts = [units.count(open_count, "open regression") if open_count else "No open regression"]
    parts += (f"{counts[state]} {state}" for state in typing.get_args(State) if counts[state])
    if result.creep:
        parts.append(f"{count_cases(result.creep)} creeping")
    if result.failing:
        parts.append(f"{count_cases(result.failing)} failing")
    return " · ".join(parts)


def case_labeller(cases: Sequence[OnTimeline]) -> CaseLabeller:
    """Labels a case with as much of its timeline as tells it from the others of `cases`."""
    fields = "machine", "environment", "size", "branch"
    varying = [field for field in fields if len({getattr(case, field) for case in cases}) > 1]

    def label(case: OnTimeline) -> str:
        where = ", ".join(str(getattr(case, field)) for field in varying)
        return f"{case.shown} [{where}]" if where else case.shown

    return label


def remarks(
    case: CaseStep, regression: Regression, format_commit: CommitFormat = short_hash
) -> list[str]:
    """What is true of this case, and not of its whole regression."""
    lines = []
    if standing(case) != standing(regression):
        lines.append(standing(case, format_commit))
    if case.remaining:
        lines.append(f"partly won back: {units.ratio(case.remaining)}× is left")
    if case.since != regression.since:
        lines.append(f"after {format_commit(case.since)}")
    return lines
