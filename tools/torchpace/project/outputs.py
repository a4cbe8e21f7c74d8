"""A result as the text of a file: JSON, Markdown, CSV or one offline page."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from torchpace.basics import files
from torchpace.errors import UsageError
from torchpace.options.flags import Request
from torchpace.options.shared import FORMATS
from torchpace.ranking import ranking_tables
from torchpace.records import Comparison, Document, Ranking, Report
from torchpace.records.findings import Audit
from torchpace.records.regressions import Regressions
from torchpace.regressions import regression_report
from torchpace.render import tables
from torchpace.report import formats, sarif
from torchpace.store import stored_tables

_Document = TypeVar("_Document", bound=Document)


def ready(request: Request) -> dict[str, Path]:
    """The files to write, by format. A bad path fails now, not after minutes of measuring."""
    paths = {form: Path(path) for form in FORMATS if (path := getattr(request, form, None))}
    for form, path in paths.items():
        if path.is_dir():
            raise UsageError(f"--{form} names a file to write, and {path} is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
    return paths


def write(result: _Document, paths: Mapping[str, Path]) -> _Document:
    for form, path in paths.items():
        files.write(path, text(result, form))
    return result


def text(result: Document, form: str) -> str:
    if form == "html":
        from torchpace.ranking import ranking_page
    match result, form:
        case Comparison() | Audit() as judged, "sarif":
            return sarif.text(judged.findings)
        case Comparison() as comparison, "markdown":
            return formats.as_markdown(comparison)
        case Comparison() as comparison, "html":
            return formats.as_html(comparison)
        case Ranking() as ranked, "markdown":
            return tables.markdown(ranking_tables.report(ranked))
        case Ranking() as ranked, "csv":
            return tables.spreadsheet(ranking_tables.records(ranked))
        case Ranking() as ranked, "html":
            return ranking_page.page(ranked)
        case Report() as stored, "markdown":
            return tables.markdown(stored_tables.of_report(stored))
        case Report() as stored, "csv":
            return tables.spreadsheet(stored_tables.records(stored))
        case Regressions() as history, "markdown":
            return regression_report.markdown(history)
    return result.to_json()
