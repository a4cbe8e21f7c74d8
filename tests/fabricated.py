"""Results written straight into a project's store, and commands run in this process."""

import contextlib
import html
import io
import re

from torchpace import cases
from torchpace.asvlib.results import ResultFile, Row
from torchpace.checkout.project import Project, Where
from torchpace.commands import publish, report
from torchpace.history.merging import Stored
from torchpace.history.notes import CaseNote, Notes, Run
from torchpace.history.store import Store
from torchpace.records import Hardware

RUN = Run(hardware=Hardware(cpu="CPU", cores=2, memory_bytes=1, os="Linux"))


def counter(name, **attributes):
    """A benchmark as discovery describes it."""
    plain = {"type": "track", "unit": "n", "version": "1", "params": [], "param_names": []}
    return {"name": name, "code": "", "better": "lower", **plain, **attributes}


def stored(commit, values, date=0, environment="env", version="1"):
    result = ResultFile(commit, environment, date, {"machine": "box"}, "3", {})
    notes = Notes(commit=commit, runs=[RUN], finished=True)
    for name, value in values.items():
        result.rows[name] = Row([], version, {(): {"result": value}}, 1)
        status = "failed" if value is None else "ok"
        notes.cases[cases.key(name, ())] = CaseNote(status=status, version=version, run=0)
    return Stored(result, notes)


def store(project, *benchmarks):
    found = Store(project.results, print, repair=True)
    found.save_benchmarks("quick", benchmarks)
    return found


def opened(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return Project(Where(), print)


def printed(command, *arguments, status=None):
    """Not capsys: it closes the standard error that torchpace's console keeps."""
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        assert command(*arguments) == status
    return stream.getvalue()


def shown(project, monkeypatch, form, ref=None):
    return printed(report.report, opened(project, monkeypatch), ref, (), None, form, status=0)


def front_page(project, monkeypatch):
    """Publishes, and gives the front page's HTML."""
    publish.publish(opened(project, monkeypatch))
    return (project.path / "html/index.html").read_text(encoding="utf-8")


def changes(page):
    """The words of each listed change."""
    rows = "".join(re.findall(r"<tbody>(.*?)</tbody>", page, re.S)).split("<tr>")[1:]
    return [" ".join(html.unescape(re.sub(r"<[^>]*>", " ", row)).split()) for row in rows]
