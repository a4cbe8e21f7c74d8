# mypy: enable-error-code="exhaustive-match"
"""Lays a report out for a GitHub comment or a job's summary.

The comparison may come from a fork's code, so every text is escaped or put in a code span, and
cut to a length.
"""

import dataclasses
import html
from collections.abc import Iterable, Iterator, Sequence

from torchpace.render import tables, terminal
from torchpace.render.tables import Table
from torchpace.report.document import (
    Advice,
    CaseGroup,
    CaseRow,
    Cases,
    ChangedWork,
    Chart,
    FlameGraphs,
    FoldedCases,
    FoldedLists,
    Notes,
    Prominence,
    Report,
    Section,
    Suggestion,
    WorkCount,
)

# GitHub's limit is 65,536 characters; the rest is room for the comment's own marker and link.
SIZE_LIMIT = 60_000
_MOST_ROWS, _MOST_LINES, _MOST_WHY = 400, 10, 3
# In characters.
_LONGEST_SENTENCE, _LONGEST_DETAIL, _LONGEST_NAME, _LONGEST_LABEL = 1000, 300, 200, 100
_LONGEST_TO_PASTE = 8000
_ELSEWHERE = "in the JSON and HTML reports."


def write(report: Report) -> str:
    """With as many rows as fit a comment. The last, and so the least urgent, are left out."""
    most_rows = _MOST_ROWS
    while True:
        text = "\n\n".join(_paragraphs(report, most_rows)) + "\n"
        if len(text.encode()) <= SIZE_LIMIT or not most_rows:
            return text[:SIZE_LIMIT]
        most_rows = most_rows * 3 // 4


class _RowBudget:
    """The rows of cases that the whole comment still has room for."""

    def __init__(self, room: int) -> None:
        self._room = room
        self.left_out = 0

    def take(self, rows: Sequence[CaseRow]) -> Sequence[CaseRow]:
        taken = rows[: self._room]
        self._room -= len(taken)
        self.left_out += len(rows) - len(taken)
        return taken


def _paragraphs(report: Report, most_rows: int) -> Iterator[str]:
    yield from _header(report)
    budget = _RowBudget(most_rows)
    for section in _with_adjacent_cases_joined(report.sections):
        yield from _section(section, budget, most_rows)
    if budget.left_out:
        yield f"{budget.left_out:,} more cases are {_ELSEWHERE}"


def _header(report: Report) -> Iterator[str]:
    run = report.run
    base, head = (tables.code(side.label[:_LONGEST_LABEL]) for side in (run.base, run.head))
    hardware = tables.code(run.hardware[:_LONGEST_DETAIL])
    yield f"### torchpace · {_sentence(report.headline.text)}"
    yield f"{_sentence(report.counts)}. {base} → {head}, {run.duration} on {hardware}"
    yield from (_sentence(line.text) for line in report.summary)


def _with_adjacent_cases_joined(sections: Iterable[Section]) -> list[Section]:
    """They have no headings here, so one table reads better than several."""
    joined: list[Section] = []
    for section in sections:
        if isinstance(section, Cases) and joined and isinstance(joined[-1], Cases):
            joined[-1] = dataclasses.replace(joined[-1], rows=joined[-1].rows + section.rows)
        else:
            joined.append(section)
    return joined


def _section(section: Section, budget: _RowBudget, most_rows: int) -> Iterator[str]:
    match section:
        case Cases():
            if rows := budget.take(section.rows):
                yield _table_of_cases(rows)
        case FoldedCases():
            for group in section.groups:
                yield from _folded_cases(group, budget)
        case ChangedWork():
            yield from _work(section, most_rows)
        case Advice():
            for suggestion in section.suggestions:
                yield from _suggestion(suggestion)
        case Notes():
            yield from _notes(section)
        case FoldedLists():
            yield _small_print(section.digest)
        case Table():
            yield from _table(section, most_rows)
        case Chart() | FlameGraphs():
            pass


def _sentence(text: str) -> str:
    return tables.escape(text[:_LONGEST_SENTENCE])


def _table_of_cases(rows: Iterable[CaseRow]) -> str:
    head = ["| Case | Verdict | 95% interval | Base → head | Why |", "|---|---|---|---|---|"]
    return "\n".join([*head, *map(_case, rows)])


def _case(row: CaseRow) -> str:
    verdict = tables.escape(row.verdict.text)
    reasons = filter(None, [row.acceptance, *row.why[:_MOST_WHY], row.reason])
    cells = [
        tables.code(row.title[:_LONGEST_NAME]),
        f"**{verdict}**" if row.verdict.tone == "bad" else verdict,
        row.interval,
        row.values,
        "<br>".join(tables.code(reason[:_LONGEST_DETAIL]) for reason in reasons),
    ]
    return f"| {' | '.join(cells)} |"


def _folded_cases(group: CaseGroup, budget: _RowBudget) -> Iterator[str]:
    rows = [row for row in group.rows if row.prominence is not Prominence.PAGE_ONLY]
    if shown := budget.take(rows):
        summary = html.escape(f"{len(rows):,} {group.name}: {group.meaning}", quote=False)
        yield f"<details><summary>{summary}</summary>\n\n{_table_of_cases(shown)}\n\n</details>"


def _work(section: ChangedWork, most_rows: int) -> Iterator[str]:
    shown = section.groups[: min(section.most_shown, most_rows)]
    lines = [f"| {_sentence(section.title)} | Base → head |", "|---|---|"]
    for group in shown:
        counts = "<br>".join(map(_work_count, group.counts))
        lines.append(f"| {tables.code(group.title[:_LONGEST_NAME])} | {counts} |")
    yield "\n".join(lines)
    hidden = len(section.groups) - len(shown)
    rest = f"{hidden:,} more are {_ELSEWHERE} " if hidden else ""
    yield rest + _sentence(section.caveat)


def _work_count(count: WorkCount) -> str:
    text = tables.code(count.text[:_LONGEST_DETAIL])
    return f"{text} **fails**" if count.fails else text


def _suggestion(suggestion: Suggestion) -> Iterator[str]:
    # Indented, it is a code block that nothing in it can end.
    lines = terminal.text(suggestion.to_paste).plain.splitlines()
    block = "\n".join(f"    {line}" for line in lines)
    # A command that was cut short would do something else, so a long one is left out whole.
    if len(block) < _LONGEST_TO_PASTE:
        yield _sentence(suggestion.sentence)
        yield block


def _notes(section: Notes) -> Iterator[str]:
    if section.title:
        yield f"**{_sentence(section.title)}**"
    texts = [line.text for line in section.lines]
    if all(line.tone == "dim" for line in section.lines):
        yield _small_print(texts)
    else:
        yield from map(_sentence, texts[:_MOST_LINES])


def _small_print(lines: Sequence[str]) -> str:
    return "<br>".join(tables.code(line[:_LONGEST_NAME]) for line in lines[:_MOST_LINES])


def _table(table: Table, most_rows: int) -> Iterator[str]:
    yield tables.markdown([dataclasses.replace(table, rows=table.rows[:most_rows])]).rstrip()
    if len(table.rows) > most_rows:
        yield f"{len(table.rows) - most_rows:,} more are {_ELSEWHERE}"
