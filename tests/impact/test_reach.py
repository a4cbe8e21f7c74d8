"""Which cases a change reaches. The values never change here, so `basis` shows the guess itself."""

import json
import re

import pytest

import scratch
from scratch import CLOCK, Scratch, costs

SUITE = """
    import subprocess, sys, threading
    import apart, lib
    better = "lower"
    def track_work(): return lib.work()
    def track_apart(): return apart.work()
    def track_thread():
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        return 1
    def track_child(): return 1 + subprocess.call([sys.executable, "-c", ""])
"""
FILES = {
    "benchmarks/suite.py": SUITE,
    "lib.py": """
        import settings, table
        def wrap(function): return function
        @wrap
        def work(step=1):
            return inner() + 0 * settings.SIZE
        def inner(): return 1
        class Metric:
            def reset(self): return 0
    """,
    "settings.py": "SIZE = 1",
    "table.py": "ROWS = 1\ndef build(): return ROWS\nTABLE = build()",
    "apart.py": "def work(): return 1",
    "data.txt": "1",
    "README.md": "Read me",
}
UNTRACEABLE = {"track_thread", "track_child"}
EVERY = {"track_work", "track_apart", *UNTRACEABLE}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    project = Scratch.create(tmp_path_factory.mktemp("reach") / "demo")
    project.commit("Library", FILES)
    return project


def edit(project, *edits):
    project.git("checkout", "--", ".")
    for name, old, new in edits:
        text = (project.path / name).read_text()
        assert old in text
        project.write({name: text.replace(old, new)})


@pytest.mark.parametrize(
    ("change", "reached"),
    [
        (("lib.py", "def inner(): return 1", "def inner(): return 2 - 1"), {"track_work"}),
        (("lib.py", "step=1", "step=2"), {"track_work"}),
        (("lib.py", "@wrap", "@wrap\n@wrap"), {"track_work"}),
        (("settings.py", "1", "2"), {"track_work"}),
        (("table.py", "return ROWS", "return 2"), EVERY),
        (("table.py", "ROWS = 1", "ROWS = 2"), EVERY),
        (("table.py", "= build()", "= build()\nimport math\nmath.tau = 6"), EVERY),
        (("data.txt", "1", "2"), EVERY),
        (("benchmarks/suite.py", "apart.work()", "+apart.work()"), EVERY),
    ],
    ids=[
        "body",
        "default",
        "decorator",
        "constant",
        "import",
        "table",
        "patch",
        "data",
        "benchmark",
    ],
)
def test_what_a_change_may_reach_is_measured(library, change, reached):
    edit(library, change)
    found = library.compare()[1]
    assert {name for name in found if found[name]["basis"] == "measured"} >= reached | UNTRACEABLE
    assert reached == EVERY or found["track_apart"]["basis"] != "measured"


def test_a_thread_that_ends_is_traced_and_a_decorators_glance_is_no_run(project):
    suite = """
        import threading, lib
        def track_joined(name):
            thread = threading.Thread(target=getattr(lib, name))
            thread.start()
            thread.join()
            return 1
        track_joined.params = ["edited", "other"]
    """
    lib = """
        import inspect
        def no_grad(function):
            inspect.isgeneratorfunction(function)
            return function
        @no_grad
        def edited(): return 1
        def other(): return 0
    """
    project.commit("Threads", {"benchmarks/suite.py": suite, "lib.py": lib})
    project.write({"lib.py": lib.replace("return 1", "return 2")})
    found = project.compare()[1]
    assert found["track_joined(edited)"]["reach"] == "runs edited"
    assert found["track_joined(other)"]["basis"] == "identical"


def test_prose_is_not_timed_unless_all_is_asked_for(library):
    edit(
        library,
        ("README.md", "Read", "Do read"),
        ("lib.py", "def inner(): return 1", 'def inner():\n    "One."\n    return 1  # one'),
        ("benchmarks/suite.py", "import apart", "# A comment\nimport apart"),
    )
    output = library.path.parent / "prose.json"
    assert "Nothing was timed" in library.torchpace("compare", "--json", output).stdout
    found = json.loads(output.read_text())["cases"]
    assert [(c["verdict"], c["basis"], c["pairs"]) for c in found] == [
        ("same", "identical", [])
    ] * 4
    assert {case["basis"] for case in library.compare("--measure-all")[0]["cases"]} == {"measured"}


def test_the_report_names_the_changed_functions_that_ran_and_those_that_did_not(library):
    edit(
        library,
        ("lib.py", "def inner(): return 1", "def inner(): return 2"),
        ("lib.py", "return 0", "return None"),
    )
    report = library.torchpace("compare", status=1).stdout
    assert "3 measured · 1 identical" in report
    assert "changed functions that it ran: inner" in report
    assert "run by no case: Metric.reset (lib.py:9)." in report


def test_a_function_whose_benchmark_is_left_out_is_not_called_unbenchmarked(library):
    edit(library, ("lib.py", "def inner(): return 1", "def inner(): return 2 - 1"))
    assert library.compare("-b", "apart")[0]["not_benchmarked"] == []


def test_the_list_names_what_the_change_reaches_and_times_nothing(library):
    edit(library, ("lib.py", "def inner(): return 1", "def inner(): return 2"))
    listed = library.torchpace("compare", "--list").stdout
    assert re.search(r"suite.track_work +measure +runs inner\n", listed), listed
    assert re.search(r"suite.track_apart +leave *\n", listed), listed


def test_a_function_that_ran_out_of_the_traces_sight_is_not_called_unbenchmarked(project):
    suite = scratch.SUITE.replace("lib.COST[kind]", "lib.work()")
    project.commit("Work", {"lib.py": "def work(): return 0.001", "benchmarks/suite.py": suite})
    project.write({"lib.py": "def work(): return 0.002"})
    assert project.compare("-b", r"\(a\)", status=1)[0]["not_benchmarked"] == []


def test_a_wrong_guess_and_a_path_seldom_taken_hide_no_regression(project):
    suite = """
        import clock, lib, settings
        timer, number = clock.read, 1
        def time_hidden(): clock.spend(vars(settings)["CO" + "ST"])
        def time_seldom(): clock.spend(lib.work())
    """
    lib = """
        calls = 0
        def work():
            global calls
            calls += 1
            return flush() if calls % 50 == 0 else 1
        def flush(): return 1
    """
    files = {"clock.py": CLOCK, "benchmarks/suite.py": suite, "lib.py": lib}
    project.commit("Base", {**files, "settings.py": "COST = 1"})
    project.write(
        {
            "settings.py": "COST = 1.25",
            "lib.py": lib.replace("flush(): return 1", "flush(): return 16"),
        }
    )
    found = project.compare(status=1)[1]
    assert {(case["verdict"], case["basis"]) for case in found.values()} == {("slower", "measured")}
    assert found["time_seldom"]["why"][0].startswith("a few slow calls")


def test_a_fork_is_traced_and_a_program_that_it_starts_is_not(project):
    lib = "def in_fork(): return {}\ndef elsewhere(): return {}"
    suite = """
        import lib, multiprocessing, os
        def track_it(job):
            jobs = {"edited": lib.in_fork, "idle": int, "program": lambda: os.system("true")}
            (fork := multiprocessing.get_context("fork").Process(target=jobs[job])).start()
            return fork.join() or 1
        track_it.params = ["edited", "idle", "program"]
    """
    project.commit("Forks", {"lib.py": lib.format(1, 1), "benchmarks/suite.py": suite})
    project.write({"lib.py": lib.format(2, 1)})
    reach = {label: case["reach"] for label, case in project.compare()[1].items()}
    assert reach == {
        "track_it(edited)": "runs in_fork",
        "track_it(idle)": None,
        "track_it(program)": "starts a thread or a process",
    }


@pytest.mark.slow
def test_code_that_a_compiler_reads_counts_as_run(project):
    lib = "def leaf(x): return x + 1\ndef outer(x): return leaf(x)\ndef other(x): return x"
    suite = """
        import torch, lib
        x, better = torch.zeros(1), "lower"
        def track_script(): return len(torch.jit.script(lib.outer)(x))
        def track_compile(): return len(torch.compile(lib.outer, backend="eager")(x))
        def track_other(): return len(torch.jit.script(lib.other)(x))
    """
    project.commit("Base", {"lib.py": lib, "benchmarks/suite.py": suite})
    project.write({"lib.py": lib.replace("+ 1", "+ 2")})
    assert {name: case["basis"] for name, case in project.compare()[1].items()} == {
        "track_script": "measured",
        "track_compile": "measured",
        "track_other": "identical",
    }


@pytest.mark.slow
def test_bisect_passes_over_broken_and_identical_commits_and_names_the_culprit(project):
    start = project.git("rev-parse", "HEAD")
    prose = {"README.md": "Words"}
    edits = [{}, costs(b=2), {"lib.py": "syntax error"}, costs(), costs(a=1.2), prose]
    commits = [project.commit(f"Step {number}", one) for number, one in enumerate(edits)]
    found = project.torchpace("bisect", start, "HEAD", "-b", "'a'", status=1).stdout
    assert f"confirmed against its parent:\n{commits[4]} Step 4" in found
    assert f"{commits[2][:8]}  passed over" in found
    assert f"{commits[4][:8]}  bad   the same code as {commits[5][:8]}" in found
    assert "why:" in found
    assert "No regression" in project.torchpace("bisect", start, commits[3], "-b", "'a'").stdout
    cut_short = project.torchpace("bisect", start, "HEAD", "--budget=0").stdout
    assert ("Undecided" in cut_short, "No regression" in cut_short) == (True, False)
    assert "older commit goes first" in project.torchpace("bisect", "HEAD", start, status=2).stderr
