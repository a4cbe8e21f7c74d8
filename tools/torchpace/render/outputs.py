"""A result as the text of a file: JSON, Markdown, CSV or one offline page."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from torchpace import files
from torchpace.errors import UsageError
from torchpace.keywords import StrPath
from torchpace.records import Comparison, Document, Ranking, Report
from torchpace.regressions import Regressions
from torchpace.render import comparison, ranking, regressions, stored, tables

_Document = TypeVar("_Document", bound=Document)


def ready(**wanted: StrPath | None) -> dict[str, Path]:
    """The files to write, by format. A bad path fails now, not after minutes of measuring."""
    paths = {form: Path(path) for form, path in wanted.items() if path}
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
        from torchpace.render import pages, ranking_page
    match result, form:
        case Comparison() as found, "markdown":
            return comparison.markdown(found)
        case Comparison() as found, "html":
            return pages.comparison(found)
        case Ranking() as ranked, "markdown":
            return tables.markdown(ranking.report(ranked))
        case Ranking() as ranked, "csv":
            return tables.spreadsheet(ranking.records(ranked))
        case Ranking() as ranked, "html":
            return ranking_page.page(ranked)
        case Report() as report, "markdown":
            return tables.markdown(stored.of_report(report))
        case Report() as report, "csv":
            return tables.spreadsheet(stored.records(report))
        case Regressions() as history, "markdown":
            return regressions.markdown(history)
    return result.to_json()
