# mypy: enable-error-code="exhaustive-match"
"""Lays a report out for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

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
    Line,
    Notes,
    Prominence,
    Report,
    Section,
)

_INDENT = "    "

# A table or some lines. A blank line goes between two blocks.
_Block = Table | Sequence[Text]


def show(report: Report) -> None:
    run = report.run
    header = [
        terminal.text(report.headline.text, f"bold {_style(report.headline)}"),
        terminal.text(f"{report.counts}    {run.base.label} → {run.head.label}, {run.duration}"),
        *(terminal.text(line.text) for line in report.summary),
    ]
    _show_blocks([header, *_blocks(report.sections)])


def show_sections(sections: Iterable[Section]) -> None:
    _show_blocks(_blocks(sections))


def _show_blocks(blocks: Iterable[_Block]) -> None:
    console = terminal.out()
    for number, block in enumerate(blocks):
        if number:
            console.print()
        if isinstance(block, Table):
            tables.show_table(block)
        else:
            # No line breaks are added, so that a command can be copied whole.
            console.print(Text("\n").join(block), soft_wrap=True)


def _blocks(sections: Iterable[Section]) -> Iterator[_Block]:
    for section in sections:
        match section:
            case Cases():
                yield from map(_case, section.rows)
            case FoldedCases():
                yield from filter(None, map(_unchanged, section.groups))
            case ChangedWork():
                yield _work(section)
            case Advice():
                for suggestion in section.suggestions:
                    yield [terminal.text(suggestion.sentence), terminal.text(suggestion.to_paste)]
            case Notes():
                yield _notes(section)
            case FoldedLists():
                yield [terminal.text(line, "dim") for line in section.digest]
            case Table():
                yield section
            case Chart() | FlameGraphs():
                pass


def _style(line: Line) -> str:
    return tables.STYLES.get(line.tone, "")


def _case(row: CaseRow) -> list[Text]:
    verdict = terminal.text(row.verdict.text, _style(row.verdict))
    result = Text("  ").join(filter(None, [verdict, Text(row.interval), Text(row.values)]))
    reasons = [row.acceptance, *(f"why: {line}" for line in row.why), row.reason]
    lines = [terminal.text(row.title, "bold")]
    console = terminal.out()
    for paragraph in [result, *map(terminal.text, filter(None, reasons))]:
        for line in paragraph.wrap(console, console.width - len(_INDENT)):
            line.rstrip()
            lines.append(Text(_INDENT) + line)
    return lines


def _unchanged(group: CaseGroup) -> Table | None:
    rows = [
        [row.name, f"{row.percent} {row.interval}".strip(), row.head_value]
        for row in group.rows
        if row.prominence is Prominence.EVERYWHERE
    ]
    title = f"{group.name.capitalize()}: {group.meaning}"
    return Table(title, ["case", "change [95%]", "head"], rows) if rows else None


def _work(section: ChangedWork) -> list[Text]:
    lines = [terminal.text(section.title, "bold underline")]
    for group in section.groups[: section.most_shown]:
        verdict = terminal.text(group.verdict.text, _style(group.verdict))
        lines.append(Text("  ").join([terminal.text(group.title, "bold"), verdict]))
        for count in group.counts:
            lines.append(terminal.text(_INDENT + count.text, "red" if count.fails else ""))
    hidden = len(section.groups) - section.most_shown
    rest = f"{hidden:,} more with --all. " if hidden > 0 else ""
    return [*lines, terminal.text(rest + section.caveat, "dim")]


def _notes(section: Notes) -> list[Text]:
    title = [terminal.text(section.title, "bold underline")] if section.title else []
    return [*title, *(terminal.text(line.text, _style(line)) for line in section.lines)]
