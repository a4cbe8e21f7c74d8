"""Every honest change has a way to pass, and nothing else passes by it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scratch import counter
from torchpace import cases
from torchpace.checkout.git import Repository
from torchpace.compare import acceptance, trailers
from torchpace.records import Acceptance

PAIR = """
    import lib
    def track_a(): return lib.A
    def track_ab(): return lib.AB
    track_a.better = track_ab.better = "lower"
"""


@pytest.mark.slow
def test_the_line_that_a_report_gives_accepts_that_case_alone(project):
    project.configure(show_commit_url="https://example.invalid/c/")
    base = project.commit("Two", {"benchmarks/suite.py": PAIR, "lib.py": "A = AB = 10"})
    project.commit("Slower", {"lib.py": "A, AB = 20, 10"})
    (line,) = re.findall(
        "^Perf-Accept.*", project.torchpace("compare", base, status=1).stdout, re.M
    )
    # As GitHub's squash leaves it: in the middle, with CRLF.
    said = project.commit(f"Meant\r\n\r\n{line} -- <b>safer</b>\r\n\r\n* Another commit")
    written = "--markdown", "../out.md", "--html", "../out.html"
    report = project.torchpace("compare", base, "--accept", "zebra -- why", *written).stdout
    assert "accepted: <b>safer</b>" in report
    assert "`accepted: <b>safer</b>`" in (project.path / "../out.md").read_text()
    page = (project.path / "../out.html").read_text()
    assert "accepted: &lt;b&gt;safer" in page
    assert f'href="https://example.invalid/c/{said}"' in page
    assert "Passes, with 1 accepted regression" in report
    assert "--accept accepts nothing that fails here: zebra" in report

    project.write({"lib.py": "A = AB = 20"})
    _, found = project.compare(base, status=1)
    keys = "verdict", "regression", "accepted", "accepted_by"
    assert [found["track_a"][key] for key in keys] == ["larger", False, True, said]
    assert found["track_a"]["accepted_reason"] == "<b>safer</b>"
    assert [found["track_ab"][key] for key in keys] == ["larger", True, False, None]

    project.write({"lib.py": "A = 40"})
    _, found = project.compare(said, "--accept", "track_ab", status=3)
    assert found["track_a"]["regression"], "the trailer is outside the range"
    assert (found["track_ab"]["verdict"], found["track_ab"]["accepted"]) == ("broken", False)


@given(st.text(min_size=1), st.text())
def test_an_exact_pattern_is_one_line_that_finds_only_its_name(name, more):
    pattern = cases.exactly(name)
    assert pattern.splitlines() == [pattern]
    assert acceptance.covering([Acceptance(pattern=pattern)], name)
    assert not cases.finds([pattern], name + more + "x", "x" + more + name)


def test_a_pattern_that_finds_more_than_it_seems_to_accepts_nothing():
    def covers(pattern, name="suite.track_norm(cpu)"):
        return bool(acceptance.covering([acceptance.parse(pattern)], name))

    globs = "track_l*", "track_l?", "track_[ls]*", "track_l*|save", "*norm*"
    loose = "", "-- why", "load || save", "load|", "track_(load||save)", "[load, save]", "...", "^"
    assert not any(map(covers, (*globs, *loose)))
    assert all(map(covers, (".", ".*", "track_n.*", r"track_\w*", "load|norm", "norms?\\(")))
    assert covers("t.test[a*](1", "t.test[a*](1"), "a whole name need not be a pattern"


def counting(project):
    found = trailers.trailers(Repository(project.path), None, "HEAD")
    return [one.pattern for one in found if not one.ignored]


def test_an_example_is_no_trailer_but_a_squashed_one_is(project):
    examples = (
        "    Perf-Accept: a\n> Perf-Accept: b\n```\nPerf-Accept: c\n```\n\n* Perf-Accept: d\n"
    )
    project.git("switch", "-c", "topic")
    project.commit(f"Explain\n\n{examples}\nPerf-Accept: meant", {"a": ""})
    project.commit("Try\n\nPerf-Accept: undone", {"b": ""})
    project.git("revert", "--no-edit", "HEAD")
    assert counting(project) == ["meant"]
    project.git("switch", "main")
    project.git("merge", "--squash", "topic")
    project.git("commit", "--no-edit")
    project.commit('On GitHub\n\n* Try\n\nPerf-Accept: undone\n\n* Revert "Try"\n\n* More')
    assert counting(project) == ["meant"]


def test_a_trailer_goes_with_its_commit(project):
    project.git("switch", "-c", "topic")
    project.commit("Slower\n\nPerf-Accept: merged", {"a": ""})
    project.git("switch", "main")
    project.git("merge", "--no-ff", "topic")
    project.git("revert", "--no-edit", "--mainline=1", "HEAD")
    assert counting(project) == []
    project.git("revert", "--no-edit", "HEAD")
    project.commit("Try\n\nPerf-Accept: rebased")
    project.commit(f'Revert "Try"\n\nThis reverts commit {"0" * 40}.')
    assert counting(project) == ["merged"]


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


@pytest.mark.slow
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
