"""One kind of table, written for a terminal, Markdown or a spreadsheet."""

import collections
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import rich.box
import rich.cells
import rich.table
import tabulate

from torchpace.render import terminal

Tone = Literal["", "good", "bad", "dim"]
STYLES = {"": "", "good": "green", "bad": "red", "dim": "dim"}
_NARROWEST_NAMES = 12


@dataclasses.dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = ""


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    # How many columns, from the left, hold names. The rest hold numbers.
    names: int = 1
    notes: Sequence[str] = ()

    @property
    def cells(self) -> list[list[Cell]]:
        return [
            [cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in self.rows
        ]


def show(tables: Iterable[Table]) -> None:
    for table in tables:
        show_table(table)
        terminal.out().print()


def show_table(table: Table) -> None:
    console = terminal.out()
    console.print(terminal.text(table.title, "bold"))
    if table.rows:
        # rich crops what does not fit, with no sign that it has.
        width, (folded, whole) = console.width, _widths(table)
        console.width = max(width, folded if console.is_terminal else whole)
        console.print(_rich_table(table))
        console.width = width
    for note in table.notes:
        console.print(terminal.text(note, "dim"))


def _rich_table(table: Table) -> rich.table.Table:
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for number, column in enumerate(table.columns):
        holds_names = number < table.names
        grid.add_column(
            terminal.text(column),
            justify="left" if holds_names else "right",
            overflow="fold",
            no_wrap=not holds_names,
        )
    for row in table.cells:
        grid.add_row(*(terminal.text(cell.text, STYLES[cell.tone]) for cell in row))
    return grid


def _widths(table: Table) -> tuple[int, int]:
    """The room that the table needs if long names take several lines, and if none does."""
    rows = [table.columns, *([cell.text for cell in row] for row in table.cells)]
    widths = [
        max(rich.cells.cell_len(terminal.text(words).plain.expandtabs()) for words in column)
        for column in itertools.zip_longest(*rows, fillvalue="")
    ]
    folded = [min(width, _NARROWEST_NAMES) for width in widths[: table.names]]
    gaps = 2 * (len(widths) - 1)
    return sum(folded + widths[table.names :]) + gaps, sum(widths) + gaps


def _one_line(words: str) -> str:
    return terminal.text(" ".join(words.split())).plain


def escape(words: str) -> str:
    """Text that Markdown shows as it is. A word joiner stops GitHub's mentions and references."""
    words = re.sub(r"[\\`*\[\]<>|~&$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(words))
    return re.sub(r"(?<!\w)@|#|:(?=//)", "\\g<0>\N{WORD JOINER}", words)


def code(words: str) -> str:
    """A code span, in which GitHub makes no links, mentions or markup."""
    words = _one_line(words).replace("`", "'")
    # In a table, a pipe ends the cell even within a span, unless a backslash comes before it.
    return "`" + re.sub(r"\\*\|", r"\\|", words) + "`" if words else ""


def _pipe_table(columns: Sequence[str], rows: Sequence[Sequence[str]], names: int) -> str:
    """A Markdown table of text that is already escaped."""
    align = ["left" if number < names else "right" for number in range(len(columns))]
    return tabulate.tabulate(rows, columns, "pipe", disable_numparse=True, colalign=align)


def _markdown_cell(cell: Cell) -> str:
    return f"**{escape(cell.text)}**" if cell.tone == "good" else escape(cell.text)


def markdown(tables: Iterable[Table]) -> str:
    parts = []
    for table in tables:
        rows = [[_markdown_cell(cell) for cell in row] for row in table.cells]
        parts.append(f"### {escape(table.title)}")
        if rows:
            columns = [escape(column) for column in table.columns]
            parts.append(_pipe_table(columns, rows, table.names))
        parts += [escape(note) for note in table.notes]
    return "\n\n".join(parts) + "\n"


def spreadsheet(records: Sequence[Mapping[str, object]]) -> str:
    """CSV with every key that any record has. Text that would be a formula gets a leading '."""

    def safe(value: object) -> object:
        if not isinstance(value, str):
            return value
        words = terminal.text(value).plain
        return f"'{words}" if re.match(r"\s*[=+\-@]|\t", words) else words

    columns = list(dict.fromkeys(key for record in records for key in record))
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(map(safe, columns))
    writer.writerows([safe(record.get(column)) for column in columns] for record in records)
    return stream.getvalue()


def skips(reasons: Iterable[str | None]) -> list[str]:
    """A line for each reason that cases were skipped, the commonest first."""
    counts = collections.Counter(reasons)
    return [f"{number} skipped: {reason}" for reason, number in counts.most_common()]
