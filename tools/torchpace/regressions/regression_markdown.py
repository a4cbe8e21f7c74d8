"""The pieces of Markdown that the report and a regression's issue share."""

from torchpace.basics import units
from torchpace.records.regressions import Regression
from torchpace.regressions import wording
from torchpace.regressions.wording import CaseLabeller, CommitFormat
from torchpace.render import tables


def case_table(
    regression: Regression, label: CaseLabeller, format_commit: CommitFormat, most_rows: int
) -> str:
    lines = ["| Case | Change | 95% interval | Before → after | Why |", "|---|---|---|---|---|"]
    for case in regression.cases[:most_rows]:
        # These may hold anyone's text, so they go into code spans.
        quoted = [*case.why[:3], wording.accepted_reason(case, regression), case.remark]
        details = [tables.code(text[:200]) for text in quoted if text]
        details += wording.remarks(case, regression, format_commit)
        cells = [
            tables.code(label(case)[:200]),
            wording.size(case),
            wording.interval(case),
            wording.values(case),
            "<br>".join(details),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    if (more := len(regression.cases) - most_rows) > 0:
        lines += ["", f"And {units.count(more, 'more case')}."]
    return "\n".join(lines)


def cause_sentence(regression: Regression, format_commit: CommitFormat) -> str:
    if wording.is_range(regression):
        cause = wording.commit_range(regression, format_commit)
    else:
        cause = f"{format_commit(regression.commit)}, {tables.code(regression.subject[:200])}"
    return f"The cause is {cause}.{reason_sentence(regression)}"


def reason_sentence(regression: Regression) -> str:
    """With a leading space; empty unless it was accepted with a reason."""
    reason = regression.accepted_reason if regression.state == "accepted" else None
    return f" The reason given is {tables.code(reason[:500])}." if reason else ""


def code_block(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())
