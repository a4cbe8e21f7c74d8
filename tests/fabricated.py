"""Results written straight into a project's store, and commands run in this process."""

import html
import re

import torchpace
from torchpace import cases
from torchpace.asvlib.results import ResultFile, Row
from torchpace.history.merging import Stored
from torchpace.history.sidecar import CaseRecord, Run, Sidecar
from torchpace.history.store import Store
from torchpace.records import Hardware

RUN = Run(hardware=Hardware(cpu="CPU", cores=2, memory_bytes=1, os="Linux"))


def counter(name, **attributes):
    """A benchmark as discovery describes it."""
    plain = {"type": "track", "unit": "n", "version": "1", "params": [], "param_names": []}
    return {"name": name, "code": "", "better": "lower", **plain, **attributes}


def stored(commit, values, date=0, environment="env", version="1"):
    result = ResultFile(commit, environment, date, {"machine": "box"}, "3", {})
    sidecar = Sidecar(commit=commit, runs=[RUN], finished=True)
    for name, value in values.items():
        result.rows[name] = Row([], version, {(): {"result": value}}, 1)
        status = "failed" if value is None else "ok"
        sidecar.cases[cases.key(name, ())] = CaseRecord(status=status, version=version, run=0)
    return Stored(result, sidecar)


def store(project, *benchmarks):
    found = Store(project.results, print, repair=True)
    found.save_benchmarks("quick", benchmarks)
    return found


def shown(project, form, ref=None):
    return project.torchpace("report", *filter(None, [ref]), "--format", form).stdout


def front_page(project):
    """Publishes, and gives the front page's HTML."""
    torchpace.Project(project.path).publish()
    return (project.path / "html/index.html").read_text(encoding="utf-8")


def changes(page):
    """The words of each listed change."""
    rows = "".join(re.findall(r"<tbody>(.*?)</tbody>", page, re.S)).split("<tr>")[1:]
    return [" ".join(html.unescape(re.sub(r"<[^>]*>", " ", row)).split()) for row in rows]
