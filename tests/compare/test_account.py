"""Every edit is judged, run by no test, or not judged for a cause; only the first two pass."""

import time

import pytest

from libraries import LAX, OPTIONS, library, states
from scratch import costs, strict_json
from torchpace.basics import deadline

WORK = "def work({}):\n    return {}\n"
BASE, EDITED = WORK.format("", 1), WORK.format("spare=1", 1)
TEST = "import lib, pytest\ndef test_it():\n    {}"


def compare(project, *options, status=0):
    """The headline, the rest of the report, and the JSON."""
    output = project.path.parent / "result.json"
    done = project.torchpace("compare", *options, f"--json={output}", status=status)
    headline, _, rest = done.stdout.partition("\n")
    return headline, " ".join(rest.split()), strict_json(output.read_text(encoding="utf-8"))


def test_the_report_and_the_json_account_for_each_edit(tmp_path):
    functions = "def judged(): return {0}\ndef unused(): return {0}\ndef lost(): return {0}\n"
    tests = """
        import lib
        def test_judged():
            lib.judged()
        def test_lost():
            assert lib.lost() == 1
    """
    project = library(tmp_path / "lib", {"lib.py": functions.format(1), "tests/test_it.py": tests})
    project.write({"lib.py": functions.format(2)})
    headline, report, data = compare(project, *OPTIONS, *LAX, status=3)
    assert states(data) == {"judged": "judged", "unused": "not run", "lost": "not judged"}
    assert headline.startswith("No verdict: 1 edited function not judged")
    assert "3 edited functions: 1 judged, 1 run by no test, 1 not judged." in report
    assert "lost (lib.py:3): test_it.test_lost failed on the head" in report


@pytest.mark.parametrize(
    ("body", "who"),
    [
        ("pass", "no test runs"),
        ("pytest.skip('no GPU'), lib.work()", "only tests that skip here run"),
        ("lib.work(), pytest.skip('no GPU')", "only tests that skip here run"),
    ],
)
def test_code_that_no_test_runs_here_passes_and_the_headline_says_so(tmp_path, body, who):
    tests = {"tests/test_it.py": TEST.format(body), "tests/test_other.py": "def test_it(): pass"}
    project = library(tmp_path / "lib", {"lib.py": BASE, **tests})
    project.write({"lib.py": EDITED})
    assert compare(project, *OPTIONS)[0] == f"Passes, but {who} the change"


def test_new_code_with_new_tests_has_nothing_to_be_compared_with(tmp_path):
    project = library(tmp_path / "lib", {"lib.py": BASE, "tests/test_it.py": TEST.format("pass")})
    new_test = "from lib import fresh\ndef test_fresh():\n    fresh()"
    project.write({"lib.py": f"{BASE}def fresh():\n    return 2", "tests/test_new.py": new_test})
    headline, _, data = compare(project, *OPTIONS)
    assert states(data) == {"fresh": "new"}
    assert headline == "Passes, but the new code has nothing to be compared with"


@pytest.mark.slow
def test_where_no_version_of_a_test_runs_on_both_sides_each_runs_its_own(tmp_path):
    lib = "import time\ndef {}():\n    time.sleep({})"
    files = {"lib.py": lib.format("old", 0), "tests/test_it.py": TEST.format("lib.old()")}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format("new", 0.05), "tests/test_it.py": TEST.format("lib.new()")})
    _, report, data = compare(project, *OPTIONS, status=1)
    assert states(data)["new"] == "judged"
    assert "each side ran its own test" in report


def test_to_rename_a_test_hides_no_edit_and_an_unjudged_edit_can_be_accepted(tmp_path):
    project = library(
        tmp_path / "lib", {"lib.py": BASE, "tests/test_it.py": TEST.format("lib.work()")}
    )
    renamed = TEST.format("lib.work(1)").replace("test_it", "test_with_size")
    project.write({"lib.py": WORK.format("size", 1), "tests/test_it.py": renamed})
    _, report, data = compare(project, *OPTIONS, *LAX, status=3)
    assert states(data) == {"work": "not judged"}
    assert "the change deletes or renames test_it.test_it" in report
    assert "Perf-Accept: ^work$" in report
    headline, _, _ = compare(project, *OPTIONS, *LAX, "--accept=^work$")
    assert headline.startswith("Passes, with 1 edit accepted unjudged")


def test_a_command_does_not_judge_a_function_that_it_only_imports(tmp_path):
    lib = "def used(): return {0}\ndef unused(): return {0}"
    project = library(
        tmp_path / "lib", {"lib.py": lib.format(1), "go.py": "import lib\nlib.used()"}
    )
    project.write({"lib.py": lib.format(2)})
    _, _, data = compare(project, "--command=python go.py", *OPTIONS[2:], *LAX)
    assert states(data) == {"used": "judged", "unused": "not run"}


def test_a_test_that_hangs_only_on_the_head_fails_the_check(tmp_path):
    config = "[tool.torchpace]\ndefault_benchmark_timeout = 1"
    files = {
        "lib.py": BASE,
        "tests/test_it.py": TEST.format("lib.work()"),
        "pyproject.toml": config,
    }
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": "def work():\n    while True:\n        pass"})
    headline, report, data = compare(project, *OPTIONS, status=1)
    assert headline == "Fails: 1 regression"
    assert "it passes on the base, and on the head it timed out" in report
    assert states(data) == {"work": "judged"}


@pytest.mark.slow
def test_a_far_slower_test_fails_the_check_in_two_rounds(tmp_path):
    project = library(
        tmp_path / "lib", {"lib.py": BASE, "tests/test_it.py": TEST.format("lib.work()")}
    )
    project.write({"lib.py": "import time\ndef work():\n    time.sleep(0.8)"})
    (case,) = compare(project, *OPTIONS, status=1)[2]["cases"]
    assert (case["verdict"], len(case["pairs"])) == ("slower", 2)
    assert case["why"][0].startswith("work takes")


@pytest.mark.slow
def test_a_long_test_that_reads_slower_does_not_pass_for_want_of_time(tmp_path):
    lib = "import time\ndef work():\n    time.sleep({})"
    files = {"lib.py": lib.format(3), "tests/test_it.py": TEST.format("lib.work()")}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format(3.8)})
    assert compare(project, *OPTIONS, status=1)[0] == "Fails: 1 regression"


def test_a_deadline_that_comes_before_the_tests_have_run_is_no_pass(tmp_path):
    test = TEST.format("__import__('time').sleep(15), lib.work()")
    project = library(tmp_path / "lib", {"lib.py": BASE, "tests/test_it.py": test})
    project.write({"lib.py": EDITED})
    headline, _, _ = compare(project, *OPTIONS, "--deadline=3", status=3)
    assert not headline.startswith("Passes")


def test_a_deadline_that_comes_before_the_suite_is_imported_is_no_failure_either(project):
    suite = "import time\ntime.sleep(30)\ndef time_it(): pass"
    project.commit("Slow to import", {"benchmarks/suite.py": suite})
    project.write({"lib.py": "A = 1"})
    headline, _, _ = compare(project, "--deadline=4", status=3)
    assert headline.startswith("No verdict: the deadline")


def test_a_deadline_that_falls_within_a_finaliser_still_ends_the_work():
    class Slow:
        def __del__(self):
            time.sleep(5)

    def work():
        Slow()
        time.sleep(5)

    with pytest.raises(deadline.OutOfTime), deadline.within(2.2):
        work()


def test_benchmarks_give_the_same_account(project):
    lib = costs()["lib.py"] + "\ndef used(): return {0}\ndef unused(): return {0}"
    suite = "import lib\ndef track_it(): return lib.used() * 0"
    project.commit("Functions", {"lib.py": lib.replace("{0}", "1"), "benchmarks/suite.py": suite})
    project.write({"lib.py": lib.replace("{0}", "2")})
    headline, _, data = compare(project)
    assert states(data) == {"used": "judged", "unused": "not run"}
    assert headline == "Passes, with 1 edited function run by no case"


@pytest.mark.parametrize("command", ["bash go.sh", "python go.py"])
def test_what_can_only_be_timed_gets_no_verdict_from_counts(tmp_path, command):
    files = {"lib.py": BASE, "go.py": "import lib\nlib.work()", "go.sh": "python go.py"}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": EDITED})
    options = f"--command={command}", *OPTIONS[2:], "--no-timing"
    _, report, data = compare(project, *options, status=3)
    assert states(data) == {"work": "not judged"}
    assert "it can only be timed" in report
    assert "not reached" not in report


def test_an_unrelated_test_does_not_judge_a_constant_whose_own_test_fails(tmp_path):
    lib = "ROUNDS = {}\ndef work():\n    return ROUNDS\ndef other():\n    pass"
    tests = TEST.format("assert lib.work() == 1") + "\ndef test_other():\n    lib.other()"
    project = library(tmp_path / "lib", {"lib.py": lib.format(1), "tests/test_it.py": tests})
    project.write({"lib.py": lib.format(1000)})
    assert states(compare(project, *OPTIONS, *LAX, status=3)[2]) == {"lib.py": "not judged"}


@pytest.mark.slow
def test_a_test_that_fails_in_a_later_round_has_judged_nothing(tmp_path):
    lib = """
        import os, time
        def work():
            with open(os.path.join(os.environ["TORCHPACE_TREE"], "runs"), "a") as runs:
                assert runs.write(".") and runs.tell() < 7
            time.sleep(0.003)
    """
    base = "import time\ndef work():\n    time.sleep(0.002)"
    files = {"lib.py": base, "tests/test_it.py": TEST.format("lib.work()")}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib})
    assert states(compare(project, *OPTIONS, status=3)[2])["work"] == "not judged"


@pytest.mark.slow
def test_one_shard_does_not_make_up_for_a_branch_that_another_has_lost(tmp_path):
    lib = "def work(rare):\n    if rare:\n        return {0}\n    return 2 * {0}"
    tests = {f"tests/test_{name}.py": TEST.format("lib.work(False)") for name in "abcd"}
    tests["tests/test_rare.py"] = TEST.format("assert lib.work(True) == 1")
    project = library(tmp_path / "lib", {"lib.py": lib.format(1), **tests})
    project.write({"lib.py": lib.format(2)})
    parts = [tmp_path / f"{number}.json" for number in (1, 2)]
    for number, path in enumerate(parts, 1):
        options = f"--shard={number}/2", f"--json={path}"
        project.torchpace("compare", *OPTIONS, *LAX, *options, status=None)
    assert (
        "test_rare.test_it failed on the head"
        in project.torchpace("merge", *parts, status=3).stdout
    )


def test_a_word_of_fail_on_that_cannot_fail_is_named(tmp_path):
    project = library(tmp_path / "lib", {"lib.py": BASE, "tests/test_it.py": TEST.format("pass")})
    project.write({"lib.py": EDITED})
    _, report, _ = compare(project, *OPTIONS, "--fail-on=removed,slow_calls:5%,flops")
    assert "--fail-on removed has no effect" in report
    assert "--fail-on slow_calls has no effect" in report
    assert "flops has no effect" not in report
