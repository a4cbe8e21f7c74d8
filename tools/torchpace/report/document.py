"""What a report says, in no format.

`builder.py` fills it in, and `terminal.py`, `markdown.py` and `html.py` lay it out. Every string
is plain text that may come from the user's code, so each writer escapes it.

A section's `name` is its `data-section` on the page. A `title` is shown in every format. A
`page_heading` is only for the page: the other formats are short enough to need none.
"""

import enum
from dataclasses import dataclass
from typing import Literal

from torchpace.records.profiles import Box
from torchpace.render.tables import Table

Tone = Literal["", "good", "warn", "bad", "dim"]


class Prominence(enum.Enum):
    """Which formats have room for a case that did not change."""

    EVERYWHERE = enum.auto()
    # Markdown and the page, which can fold it away.
    FOLDED = enum.auto()
    PAGE_ONLY = enum.auto()


@dataclass(frozen=True)
class Line:
    text: str
    tone: Tone = ""


@dataclass(frozen=True, kw_only=True)
class CaseRow:
    # `title` is the name with the benchmark's pretty name, if it has one.
    name: str
    title: str
    of_test: bool
    # Such as "1.10× slower", "[1.08, 1.12]" and "1.00 ms → 1.10 ms".
    verdict: Line
    interval: str
    values: str
    # For a narrow table of unchanged cases, such as "+0.4%" and "1.00 ms".
    percent: str
    head_value: str
    # The reason that its acceptance gives, and the address of the commit that accepts it.
    acceptance: str
    acceptance_url: str
    # What changed in it, the likeliest cause first.
    why: tuple[str, ...]
    # Why it is broken, undecided or on one side only.
    reason: str
    prominence: Prominence


@dataclass(frozen=True, kw_only=True)
class Cases:
    """Cases that need attention, each with its reasons."""

    name: str
    page_heading: str
    rows: tuple[CaseRow, ...]


@dataclass(frozen=True, kw_only=True)
class CaseGroup:
    # The verdict that they share, such as "screened", and what it means.
    name: str
    meaning: str
    rows: tuple[CaseRow, ...]


@dataclass(frozen=True, kw_only=True)
class FoldedCases:
    """Cases that need no attention."""

    page_heading: str
    groups: tuple[CaseGroup, ...]


@dataclass(frozen=True, kw_only=True)
class WorkCount:
    text: str
    fails: bool


@dataclass(frozen=True, kw_only=True)
class WorkGroup:
    """The changed counts of one case or, from ordinary tests, of one function."""

    title: str
    # Such as "more work, fails".
    verdict: Line
    counts: tuple[WorkCount, ...]


@dataclass(frozen=True, kw_only=True)
class ChangedWork:
    name: str
    title: str
    groups: tuple[WorkGroup, ...]
    # The page folds the groups after so many, and the other formats only count them.
    most_shown: int
    caveat: str


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    sentence: str
    # A command, or lines for a commit's message.
    to_paste: str


@dataclass(frozen=True, kw_only=True)
class Advice:
    name: str
    page_heading: str = ""
    suggestions: tuple[Suggestion, ...]


@dataclass(frozen=True, kw_only=True)
class Notes:
    """Sentences. The page sets off those whose tone is "warn"."""

    name: str
    title: str = ""
    lines: tuple[Line, ...]


@dataclass(frozen=True, kw_only=True)
class FoldedList:
    # Such as "2 tests", and what they have in common.
    label: str
    description: str
    entries: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class FoldedLists:
    """Lists that only the page has room for. The other formats give `digest` in their place."""

    name: str
    page_heading: str = ""
    introduction: str = ""
    lists: tuple[FoldedList, ...]
    digest: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ChartPoint:
    name: str
    verdict: Line
    interval: str
    # Like every position in the chart, these are in per cent of its width.
    position: float
    interval_ends: tuple[float, float] | None
    undecided: bool
    # The end of the axis that it lies beyond, if it does.
    beyond: Literal["left", "right"] | None


@dataclass(frozen=True, kw_only=True)
class Chart:
    """A plot of ratios, which only the page can draw."""

    name: str
    page_heading: str
    caption: str
    points: tuple[ChartPoint, ...]
    # The positions of a ratio of 1, of the threshold's two ends, and of each tick with its label.
    unchanged: float
    band: tuple[float, float]
    ticks: tuple[tuple[float, str], ...]


@dataclass(frozen=True, kw_only=True)
class FlameGraph:
    title: str
    boxes: tuple[Box, ...]


@dataclass(frozen=True, kw_only=True)
class FlameGraphs:
    """Only the page can draw them."""

    page_heading: str
    graphs: tuple[FlameGraph, ...]


Section = (
    Cases | FoldedCases | ChangedWork | Advice | Notes | FoldedLists | Table | Chart | FlameGraphs
)


@dataclass(frozen=True, kw_only=True)
class Revision:
    label: str
    # Abbreviated. The working tree has none.
    commit: str


@dataclass(frozen=True, kw_only=True)
class RunDetails:
    base: Revision
    head: Revision
    # Such as "quick size, steady allocator", and "21 s".
    settings: str
    duration: str
    hardware: str


@dataclass(frozen=True)
class Term:
    term: str
    # Backticks mark code.
    definition: str


@dataclass(frozen=True, kw_only=True)
class Report:
    headline: Line
    # Such as "1 slower · 4 same".
    counts: str
    summary: tuple[Line, ...]
    sections: tuple[Section, ...]
    run: RunDetails
    # The page ends with these.
    terms: tuple[Term, ...]
