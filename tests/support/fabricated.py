"""Results written straight into a project's store, and commands run in this process."""

import html
import math
import random
import re

import torchpace
from scratch import run
from torchpace import cases
from torchpace.asvlib.results import ResultFile, Row, machine_json
from torchpace.records import Hardware
from torchpace.store import checks, sidecar
from torchpace.store.merging import Stored
from torchpace.store.sidecar import CaseRecord, RunSetup, Sidecar
from torchpace.store.store import Store

RUN = RunSetup(hardware=Hardware(cpu="CPU", cores=2, memory_bytes=1, os="Linux"))


def counter(name, **attributes):
    """A benchmark as discovery describes it."""
    plain = {"type": "track", "unit": "n", "version": "1", "params": [], "param_names": []}
    return {"name": name, "code": "", "better": "lower", **plain, **attributes}


def stored(commit, values, date=0, environment="env", version="1"):
    result = ResultFile(commit, environment, date, {"machine": "box"}, "3", {})
    record = Sidecar(commit=commit, runs=[RUN], finished=True)
    for name, value in values.items():
        result.rows[name] = Row([], version, {(): {"result": value}}, 1)
        status = "failed" if value is None else "ok"
        record.cases[cases.key(name, ())] = CaseRecord(status=status, version=version, run=0)
    return Stored(result, record)


def store(project, *benchmarks):
    found = Store(project.results, print, repair=True)
    found.save_benchmarks("quick", benchmarks)
    return found


def shown(project, form, ref=None):
    return project.torchpace("report", *filter(None, [ref]), "--format", form).stdout


def front_page(project):
    """Publishes, and gives the front page's HTML."""
    torchpace.Project(project.path).publish(asv_pages="never")
    return (project.path / "html/index.html").read_text(encoding="utf-8")


def changes(page):
    """The words of each listed change."""
    rows = "".join(re.findall(r'changes">.*?<tbody>(.*?)</tbody>', page, re.S)).split("<tr>")[1:]
    return [" ".join(html.unescape(re.sub(r"<[^>]*>", " ", row)).split()) for row in rows]


def commit_many(project, messages):
    """Empty commits on main, a day apart. Gives their hashes."""
    stream = "reset refs/heads/main\nfrom refs/heads/main^0\n" + "".join(
        f"commit refs/heads/main\ncommitter a <> {1_700_000_000 + 86400 * n} +0000\n"
        f"data <<END\n{message}\nEND\n"
        for n, message in enumerate(messages)
    )
    run(["git", "fast-import", "--quiet"], project.path, input=stream)
    return project.git("rev-list", "--reverse", f"-{len(messages)}", "main").split()


def timed(name, *variants):
    axes = {"params": [list(map(repr, variants))], "param_names": ["variant"]} if variants else {}
    return counter(name, type="time", unit="seconds", **axes)


def measure(project, commits, suite, truth, machine="box", anchored=True, noise=0.15):
    """Stores `truth(case, number)` with a shared runner's noise. None is a failure."""
    chance, folder = random.Random(machine), project.results
    store(project, *suite)
    for path in (folder / machine, folder / sidecar.FOLDER / machine):
        path.mkdir(parents=True, exist_ok=True)
    (folder / machine / "machine.json").write_text(machine_json({"machine": machine}))
    for number, commit in enumerate(commits):
        result = ResultFile(commit, "env", 0, {"machine": machine}, "3", {})
        record = Sidecar(commit=commit, runs=[RUN], finished=True)
        for case in cases.expand(suite):
            value, is_timed = truth(case, number), case.metric == "time"
            row = result.rows.setdefault(case.name, Row(case.benchmark["params"], "1", {}, 1))
            error = chance.lognormvariate(0, noise) if is_timed else 1
            row.cells[case.values] = {"result": value and value * error}
            status, reason = (
                ("failed", "ValueError: wrong answer") if value is None else ("ok", None)
            )
            record.cases[case.key] = CaseRecord(status=status, version="1", run=0, reason=reason)
            if anchored and number and value and is_timed:
                ratio = value / truth(case, 0) * chance.lognormvariate(0, 0.005)
                record.anchors.setdefault(commits[0], {})[case.key] = sidecar.Anchored(
                    ratio=ratio, interval=(ratio / 1.013, ratio * 1.013), version="1", measured_at=1
                )
        (folder / result.place).write_text(result.to_json())
        sidecar.path(folder, result.place).write_text(record.to_json())


def confirm(project, key, since, commit, ratio, why):
    """What `regressions --confirm` stores of a step that it has borne out."""
    ends, interval = {"since": since, "commit": commit}, (ratio / 1.01, ratio * 1.01)
    cause = checks.Cause(**ends, shift=math.log(ratio), ratio=ratio, interval=interval, why=why)
    case = checks.CaseCheck(outcome="confirmed", compared=(since, commit), causes=[cause])
    where = {"machine": "box", "environment": "env", "size": "quick"}
    checks.save(project.results, checks.Check(**where, **ends, at=1, cases={key: case}))
