"""Lays a report out as one offline page. The template has a macro for each kind of section."""

from torchpace.render.templating import templates
from torchpace.report.document import Report, Section


def write(report: Report) -> str:
    return templates().get_template("comparison.html").render(report=report, kind=_kind)


def _kind(section: Section) -> str:
    return type(section).__name__
