"""asv's own site, built from a copy of the results in which users' text cannot be markup."""

import copy
import html
import json
import re
from pathlib import Path
from typing import Any

from asv.commands.publish import Publish

from torchpace.asvlib import environments, results
from torchpace.asvlib.results import ResultFile
from torchpace.cases import Benchmark

# asv's pages put the same names into HTML in one place and into text in another. Entities would
# show in the second, so these characters become ones that look like them.
_LOOKALIKES = str.maketrans('<>"', "\u2039\u203a\u2033")
_MARKUP = re.compile(rb'[<>]|\\"|\\u00(3c|3e|22)', re.IGNORECASE)


def _without_markup(value: Any) -> Any:
    if isinstance(value, str):
        return value.translate(_LOOKALIKES)
    if isinstance(value, dict):
        return {_without_markup(key): _without_markup(item) for key, item in value.items()}
    return list(map(_without_markup, value)) if isinstance(value, list) else value


def web_address(url: str) -> str:
    """The address, if it is one that a link may have."""
    return url if url.lower().startswith(("https://", "http://")) else ""


def mark_as_older(site: Path, built: str) -> None:
    """Say on asv's pages that they are from an earlier publishing."""
    page = site / "index.html"
    style = "position:fixed;bottom:0;right:0;z-index:9999;padding:4px 12px;background:#fff3c4"
    note = (
        f'<div style="{style}">These pages are as of {built}.'
        ' <a href="../index.html">The newest results</a></div></body>'
    )
    page.write_text(page.read_text(encoding="utf-8").replace("</body>", note), encoding="utf-8")


class StagedResults:
    """The copy of the results folder that `asv publish` reads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def link(self, source: Path) -> bool:
        """Give asv a whole result file as it is, if that is safe. It is far the quicker way."""
        # asv's key for a build's duration looks like markup, but no user wrote it.
        content = source.read_bytes().replace(b'"<build>":', b'"build":')
        if content[:1] != b"{" or b'"result_columns"' not in content or _MARKUP.search(content):
            return False
        data = json.loads(content)
        place = results.place(str(data["params"]["machine"]), data["commit_hash"], data["env_name"])
        self._prepare_path(place, data["params"]).symlink_to(source)
        return True

    def _prepare_path(self, place: Path, params: dict[str, Any]) -> Path:
        """Where a result file goes, with its machine's folder made and any earlier file removed."""
        path = self._folder / str(place).translate(_LOOKALIKES)
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            machine = results.machine_json(_without_markup(params))
            (path.parent / "machine.json").write_text(machine, encoding="utf-8")
        path.unlink(missing_ok=True)
        return path

    def add(self, result: ResultFile) -> None:
        path = self._prepare_path(result.place, result.params)
        result = copy.copy(result)
        for field in ("params", "env_vars", "requirements", "env_name"):
            setattr(result, field, _without_markup(getattr(result, field)))
        rows, result.rows = result.rows, {}
        for name, row in rows.items():
            # asv's pages use no samples, and it reads every file three times.
            cells = {
                tuple(map(_without_markup, values)): {
                    column: value for column, value in cell.items() if column != "samples"
                }
                for values, cell in row.cells.items()
            }
            result.rows[_without_markup(name)] = results.Row(
                _without_markup(row.params), row.version, cells, row.started_at
            )
        path.write_text(result.to_json(), encoding="utf-8")

    def publish(
        self,
        conf: Any,
        repository: Path,
        branches: list[str],
        benchmarks: dict[str, Benchmark],
        site: Path,
    ) -> None:
        safe_benchmarks = {
            _without_markup(name): {
                **_without_markup(benchmark),
                "version": benchmark.get("version"),
                "code": html.escape(benchmark.get("code") or ""),
            }
            for name, benchmark in benchmarks.items()
        }
        (self._folder / "benchmarks.json").write_text(
            results.benchmarks_json(safe_benchmarks), "utf-8"
        )
        conf = copy.copy(conf)
        conf.repo, conf.dvcs = str(repository), "git"
        conf.branches = [branch for branch in branches if branch == _without_markup(branch)] or [
            "HEAD"
        ]
        conf.results_dir, conf.html_dir = str(self._folder), str(site)
        conf.project = _without_markup(conf.project)
        conf.project_url = _without_markup(web_address(conf.project_url)) or "#"
        conf.show_commit_url = _without_markup(web_address(conf.show_commit_url)) or "#"
        with environments.quiet():
            Publish.run(conf, pull=False)
        index = json.loads((site / "index.json").read_text(encoding="utf-8"))
        index["tags"] = _without_markup(index["tags"])
        (site / "index.json").write_text(json.dumps(index), encoding="utf-8")
