"""A comparison's report in each format: what the rest of torchpace calls."""

from torchpace.records import Comparison
from torchpace.report import builder, html, listing, markdown, terminal


def show(comparison: Comparison, everything: bool = False, timings: bool = False) -> None:
    if comparison.ended_by == "list":
        terminal.show_sections(listing.sections(comparison))
    else:
        terminal.show(builder.build(comparison, everything, timings))


def as_markdown(comparison: Comparison) -> str:
    return markdown.write(builder.build(comparison))


def as_html(comparison: Comparison) -> str:
    return html.write(builder.build(comparison))
