"""The record of work: what changed in it, what varies or leaks, and keeping the base's."""

import json
import shlex
import signal

import pytest

from scratch import Scratch, wait_for

LIB = """
    import collections, random, torch
    kept, cache = [], collections.deque(maxlen={maxlen})
    def sync(x):
        y = x + 1
        return y{sync}
    def leak(x):
        kept.append((x + 1){leak})
    def caching(x):
        cache.append(x + {caching})
    def varying(x):
        return [x[:1] + 1 for _ in range(random.SystemRandom().randrange({varying}, 80, 2))]
    def steady(x):
        return x + 1
    def model():
        return torch.compile(lambda x: x + 1, backend="eager", dynamic={dynamic})
"""
BASE = {"maxlen": 0, "sync": "", "leak": ".ndim", "caching": 1, "varying": 1, "dynamic": True}
HEAD = {"maxlen": 200, "sync": ".sum().item()", "leak": "", "caching": 2, "varying": 2}
SUITE = """
    import clock, lib, torch
    torch.set_num_threads(1)
    timer, number, x = clock.read, 1, torch.ones(1000)
    def time_call(name):
        clock.now += 0.001
        getattr(lib, name)(x)
    time_call.params = ["sync", "leak", "caching", "varying", "steady"]
    class Compiled:
        model = None
        def time_shapes(self):
            clock.now += 0.001
            self.model = self.model or lib.model()
            return [self.model(x[:size]) for size in (2, 3, 4)]
"""


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    project = Scratch.create(tmp_path_factory.mktemp("work") / "demo")
    project.commit("Base", {"lib.py": LIB.format(**BASE), "benchmarks/suite.py": SUITE})
    project.write({"lib.py": LIB.format(**HEAD, dynamic=False)})
    reports = {form: project.path.parent / form for form in ("markdown", "html")}
    flags = (f"--{form}={path}" for form, path in reports.items())
    data, found = project.compare(*flags, status=1)
    return project, data, found, [path.read_text(encoding="utf-8") for path in reports.values()]


def rows(data, case):
    return {row["counter"]: row for row in data["work"] if case in row["case"]}


def test_a_synchronisation_that_costs_no_time_is_named_with_its_line(changed):
    _, data, found, reports = changed
    row = rows(data, "(sync)")["synchronisations"]
    assert (row["base"], row["head"], row["function"], row["place"]) == (0, 1, "sync", "lib.py:6")
    assert found["time_call(sync)"]["verdict"] == "same"
    assert found["time_call(sync)"]["counts"]["operators"] == [1, 3]
    for report in reports:
        assert "0 → 1 host synchronisations at lib.py:6" in report
        assert "more work in 2 cases" in report


def test_the_page_shows_changed_work_and_its_command_explains_the_leak(changed, page, tmp_path):
    project, *_, reports = changed
    (tmp_path / "page.html").write_text(reports[1], encoding="utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    sync = page.locator(".work tr", has_text="time_call(sync)")
    assert sync.locator("td").first.inner_text() == "more work"
    assert "0 → 1 host synchronisations at lib.py:6" in sync.locator("+ tr").inner_text()
    assert "a leak: each call keeps" in page.locator("[data-section=failing]").inner_text()
    command = shlex.split(page.locator(".command").first.inner_text())
    assert project.torchpace(*command[1:]).stdout.startswith("suite.time_call(leak)  ")


def test_a_leak_fails_and_a_cache_that_fills_does_not(changed):
    _, data, found, _ = changed
    assert [label for label in found if found[label]["regression"]] == [
        "time_call:retained_bytes(leak)"
    ]
    row = rows(data, "(leak)")["retained_bytes"]
    assert (row["base"], row["head"], row["place"]) == (0, pytest.approx(4400, rel=0.2), "lib.py:8")


def test_a_compile_for_each_shape_is_named(changed):
    row = rows(changed[1], "Compiled")["graphs"]
    assert (row["base"], row["head"]) == (1, 3)


def test_unchanged_work_has_no_row_and_a_count_that_varies_is_not_judged(changed):
    _, data, found, reports = changed
    assert not any(rows(data, name) for name in ("(varying)", "(steady)", "(caching)"))
    assert "operators" in found["time_call(varying)"]["varies"]
    assert "vary between identical runs" in reports[0]


def test_more_work_fails_only_when_asked_and_can_be_accepted(changed):
    project, data, _, _ = changed
    shard = project.path.parent / "shard.json"
    passing = [case for case in data["cases"] if not case["regression"]]
    shard.write_text(json.dumps({**data, "cases": passing}))
    project.torchpace("merge", shard)
    report = project.torchpace("merge", shard, "--fail-on=work", status=1).stdout
    assert "Fails: more work in 2 cases" in report
    lines = [line for line in report.splitlines() if line.startswith("Perf-Accept: ")]
    accept = [{"pattern": line.partition(" ")[2]} for line in lines]
    shard.write_text(json.dumps({**data, "cases": passing, "accept": accept}))
    assert "accepted" in project.torchpace("merge", shard, "--fail-on=work").stdout


LOGGED = """
    import os, pathlib, subprocess, lib
    better, root = "lower", pathlib.Path(__file__).parents[1]
    def setup(*_):
        with open({log!r}, "a") as log: log.write("x")
    def track_first(): return lib.first()
    def track_second(): return lib.second()
    def track_prompt(): return len((root / "prompt.md").read_text())
    def track_listed(): return len(os.listdir(root / "docs"))
"""
FUNCTIONS = """
    import os
    def first(): return 1
    def second(): return 1 + (rare() if os.environ.get("RARE") else 0)
    def rare(): return 0
"""


@pytest.fixture
def recorded(project, tmp_path):
    """A project whose base's record is kept, and a function that gives the cases that are run."""
    log = tmp_path / "log"
    files = {"lib.py": FUNCTIONS, "prompt.md": "Hi", "docs/a.md": "", "README.md": ""}
    project.commit("Base", {**files, "benchmarks/suite.py": LOGGED.format(log=str(log))})
    project.write({"README.md": "Words"})
    assert {case["basis"] for case in project.compare()[0]["cases"]} == {"identical"}
    log.unlink()
    return log


def verdicts(found):
    return {label: case["verdict"] for label, case in found.items() if case["basis"] != "identical"}


def test_the_kept_record_spares_the_cases_that_a_change_cannot_reach(project, recorded):
    project.write({"README.md": "Other words", "lib.py": FUNCTIONS.replace("return 0", "return 5")})
    data, found = project.compare()
    assert (verdicts(found), data["not_benchmarked"], recorded.exists()) == ({}, ["rare"], False)


@pytest.mark.parametrize(
    ("edit", "variables", "larger"),
    [
        ({"prompt.md": "Hello there"}, {}, "track_prompt"),
        ({"docs/b.md": ""}, {}, "track_listed"),
        ({"lib.py": FUNCTIONS.replace("return 0", "return 5")}, {"RARE": "1"}, "track_second"),
    ],
    ids=["prose that is read", "a new file", "a variable"],
)
def test_the_kept_record_hides_nothing(project, recorded, monkeypatch, edit, variables, larger):
    project.write(edit)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert verdicts(project.compare(status=1)[1]) == {larger: "larger"}


SLOW = """
    import os, time, lib
    better = "lower"
    def track_a(): return lib.N
    def track_b():
        open({flag!r}, "w").close()
        time.sleep(50)
"""


def test_a_deadline_and_a_signal_report_what_is_known(project, tmp_path):
    flag, output = tmp_path / "flag", tmp_path / "out.json"
    project.commit("Slow", {"lib.py": "N = 1", "benchmarks/suite.py": SLOW.format(flag=str(flag))})
    project.write({"lib.py": "N = 2"})
    with project.start("compare", "--json", output) as process:
        wait_for(flag.exists)
        process.send_signal(signal.SIGTERM)
    data = json.loads(output.read_text())
    assert (process.returncode, data["ended_by"]) == (130, "interrupt")
    assert [(case["verdict"], case["head"]) for case in data["cases"]] == [
        ("inconclusive", 2),
        ("inconclusive", None),
    ]
    assert "Not reached before it ended, and so not judged: suite.track_b." in (
        project.torchpace("merge", output, status=130).stdout
    )
    nothing, _ = project.compare("--deadline=4", "-b", "track_b", status=3)
    assert (nothing["ended_by"], nothing["verdict"]) == ("deadline", "broken")


def test_the_config_sets_the_threads(project):
    suite = "import os\ndef track_threads(): return int(os.environ['OMP_NUM_THREADS'])"
    project.configure(threads=3)
    project.commit("Threads", {"benchmarks/suite.py": suite})
    project.torchpace("run")
    assert project.stored()["track_threads"]["value"] == 3


@pytest.mark.parametrize(("bound", "leaks"), [(7600, False), (None, True)])
def test_a_larger_buffer_is_no_leak_and_an_unbounded_one_is(project, bound, leaks):
    lib = "import collections\nitems = collections.deque(maxlen={})\n"
    lib += "def add():\n    items.append(bytearray(2048))"
    suite = "import lib\ndef time_add(): lib.add()"
    project.commit("A buffer", {"lib.py": lib.format(4000), "benchmarks/suite.py": suite})
    project.write({"lib.py": lib.format(bound)})
    _, found = project.compare("--floor=1000%", status=int(leaks))
    assert ("time_add:retained_bytes" in found) == leaks
