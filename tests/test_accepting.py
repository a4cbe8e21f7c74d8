"""Every honest change has a way to pass, and nothing else passes by it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scratch import counter
from torchpace import cases

PAIR = """
    import lib
    def track_a(): return lib.A
    def track_ab(): return lib.AB
    track_a.better = track_ab.better = "lower"
"""


def test_the_line_that_a_report_gives_accepts_that_case_alone(project):
    base = project.commit("Two", {"benchmarks/suite.py": PAIR, "lib.py": "A = AB = 10"})
    project.commit("Slower", {"lib.py": "A, AB = 20, 10"})
    (line,) = re.findall(
        "^Perf-Accept.*", project.torchpace("compare", base, status=1).stdout, re.M
    )
    # As GitHub's squash leaves it: in the middle, with CRLF.
    said = project.commit(f"Meant\r\n\r\n{line}\r\n\r\n* Another commit")
    report = project.torchpace("compare", base, "--accept", "zebra").stdout
    assert "Passes, with 1 accepted regression" in report
    assert "--accept accepts nothing that fails here: zebra" in report

    project.write({"lib.py": "A = AB = 20"})
    _, found = project.compare(base, status=1)
    keys = "verdict", "regression", "accepted", "accepted_by"
    assert [found["track_a"][key] for key in keys] == ["larger", False, True, said]
    assert [found["track_ab"][key] for key in keys] == ["larger", True, False, None]

    project.write({"lib.py": "A = 40"})
    _, found = project.compare(said, "--accept", "track_ab", status=3)
    assert found["track_a"]["regression"], "the trailer is outside the range"
    assert (found["track_ab"]["verdict"], found["track_ab"]["accepted"]) == ("broken", False)


@given(st.text(min_size=1), st.text())
def test_an_exact_pattern_is_one_line_that_finds_only_its_name(name, more):
    pattern = cases.exactly(name)
    assert pattern.splitlines() == [pattern]
    assert cases.finds([pattern], name)
    assert not cases.finds([pattern], name + more + "x", "x" + more + name)


@pytest.mark.parametrize("flags", [[], ["--base-suite"]])
def test_a_renamed_function_is_still_compared(project, flags):
    suite = PAIR + "    def track_gone(): return lib.GONE"
    base = project.commit("Old", {"benchmarks/suite.py": suite, "lib.py": "A = AB = GONE = 10"})
    renamed = {"benchmarks/suite.py": PAIR.replace("lib.", "lib.NEW_")}
    head = project.commit("New", {**renamed, "lib.py": "NEW_A, NEW_AB = 10, 20"})
    _, found = project.compare(base, head, *flags, status=1)
    verdicts = {label: case["verdict"] for label, case in found.items()}
    assert verdicts == {"track_a": "same", "track_ab": "larger", "track_gone": "removed"}
    assert "each side ran its own" in found["track_a"]["reason"]


def test_the_change_that_adds_the_suite_is_judged_by_it(project):
    project.git("rm", "-r", "benchmarks")
    base = project.commit("No suite", {"lib.py": "N = 5"})
    head = project.commit("Suite", {**counter(5), "benchmarks/__init__.py": "", "more.py": ""})
    project.git("checkout", "--detach", base)
    assert project.compare(base, head, "--base-suite")[1]["track_n"]["verdict"] == "same"


def test_a_change_that_mends_the_build_passes_if_its_cases_run(project):
    project.configure(
        environment_type="virtualenv", build_command=["python -c 'import lib'"], install_command=[]
    )
    base = project.commit("Broken", {**counter(1), "lib.py": "raise SystemExit(1)"})
    head = project.commit("Mended", counter(1))
    data, found = project.compare(base, head, "--base-suite")
    assert (found["track_n"]["verdict"], "does not build" in data["notes"][0]) == ("added", True)
    project.compare(head, base, "--base-suite", status=3)
    project.compare(base, project.commit("Builds", {"lib.py": ""}), "--base-suite", status=3)
