"""`compare --tests`: a verdict from a library's ordinary tests, with no config and no benchmark."""

import json

import pytest

import libraries
from libraries import LAX, OPTIONS
from scratch import Scratch, strict_json
from torchpace.suites import needs_of_tests

LIB = """
    import time, torch
    def scale(x):
        y = x * 2
        return y{scale}
    def outer(x):
        if not len(x):
            return x * {untested}
        return scale(x) + 1
    def waits():
        time.sleep({wait})
    def steady(x):
        return x + 1
    def untested():
        return {untested}
"""
BASE = {"scale": "", "wait": 0.002, "untested": 1}
HEAD = {"scale": " * y.max().item()", "wait": 0.05, "untested": 2}
TESTS = """
    import lib, pytest, time, torch
    @pytest.mark.parametrize("size", [4, 400])
    def test_scale(size):
        assert lib.scale(torch.rand(size)).sum().item() > 0
    def test_outer():
        assert len(lib.outer(torch.rand(4))) == 4
    def test_waits():
        time.sleep(0.02)
        lib.waits()
    def test_steady():
        assert lib.steady(torch.zeros(1)).item() == 1
"""
UNRULY = """
    import lib, os, pytest, socket, subprocess, sys, time, torch
    x, state = torch.ones(2), []
    def test_fails():
        assert lib.scale(x) is None
    def test_fails_on_the_head():
        assert lib.scale(x)[0] == 2
    def test_skips():
        lib.scale(x), pytest.skip("no GPU")
    def test_hangs():
        lib.scale(x), time.sleep(600)
    def test_crashes():
        lib.scale(x), os._exit(3)
    def test_network():
        lib.scale(x), socket.getaddrinfo("192.0.2.1", 80)
    def test_process():
        lib.scale(x), subprocess.run([sys.executable, "-V"])
    def test_writes_beside_itself():
        lib.scale(x), open(os.path.join(os.path.dirname(__file__), "out.txt"), "w").close()
        open("here.txt", "w").close()
    def test_first():
        state.append(1)
    def test_second():
        lib.scale(x), state[0]
"""


def library(path, files):
    return libraries.library(path, {"lib.py": LIB.format(**BASE), **files})


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    files = {
        "tests/test_lib.py": TESTS,
        "tests/test_unruly.py": UNRULY,
        "tests/test_lacking.py": "import no_such_package",
        "pyproject.toml": "[tool.torchpace]\ndefault_benchmark_timeout = 3",
    }
    project = library(tmp_path_factory.mktemp("tests") / "my library", files)
    # An edited test is no change of the library's work.
    edited = TESTS.replace("torch.zeros(1))", "lib.steady(torch.ones(1) * -1))")
    project.write({"lib.py": LIB.format(**HEAD), "tests/test_lib.py": edited})
    before = project.git("status", "--short")
    reports = {form: project.path.parent / form for form in ("markdown", "html")}
    flags = (f"--{form}={path}" for form, path in reports.items())
    data, _ = project.compare(*OPTIONS, *flags, "--budget=5", status=1)
    assert project.git("status", "--short") == before
    return data, [path.read_text(encoding="utf-8") for path in reports.values()]


def test_a_functions_own_work_is_one_row_for_each_count(changed):
    data, reports = changed
    assert {row["function"] for row in data["work"]} == {"scale"}
    rows = {row["counter"]: (row["base"], row["head"], row["place"]) for row in data["work"]}
    assert rows["synchronisations"] == (0, 1, "lib.py:5")
    assert rows["operators"] == (1, 4, "lib.py:5")
    assert data["work"][0]["tests"] >= 3
    assert data["not_benchmarked"] == ["untested"]
    for report in reports:
        assert "0 → 1 host synchronisations at lib.py:5" in report
        assert "test_lib.test_outer" in report


def test_an_edited_line_that_no_test_runs_is_named(changed):
    data, reports = changed
    assert data["tests"]["lines_not_run"] == {"lib.py:8": "outer", "lib.py:15": "untested"}
    for report in reports:
        assert "No test ran these edited lines: lib.py:8." in report


def test_a_slower_test_says_how_long_the_edited_function_takes(changed):
    (case,) = (case for case in changed[0]["cases"] if case["name"] == "test_lib.test_waits")
    assert case["verdict"] == "slower"
    assert case["why"][0].startswith("waits takes")


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("test_unruly.test_fails", "failed"),
        ("test_unruly.test_fails_on_the_head", "failed on the head"),
        ("test_unruly.test_skips", "no GPU"),
        ("test_unruly.test_hangs", "had not ended after 3 s"),
        ("test_unruly.test_crashes", "status 3"),
        ("test_unruly.test_network", "uses the network"),
        ("test_unruly.test_second", "IndexError"),
        ("test_lacking", "no_such_package"),
    ],
)
def test_a_test_that_cannot_be_counted_is_left_out_with_its_reason(changed, name, why):
    assert why in changed[0]["tests"]["left_out"][name]
    assert "broken" not in {case["verdict"] for case in changed[0]["cases"]}


@pytest.mark.parametrize("name", ["test_process", "test_writes_beside_itself"])
def test_a_test_that_writes_or_starts_a_process_is_an_ordinary_test(changed, name):
    assert f"test_unruly.{name}" not in changed[0]["tests"]["left_out"]


@pytest.mark.slow
def test_with_the_bases_record_only_tests_that_reach_the_change_run(tmp_path, monkeypatch):
    logging = """
        import os, pytest
        @pytest.fixture(autouse=True)
        def log(request):
            with open(os.environ["LOG"], "a") as stream:
                print(request.node.name, file=stream)
    """
    monkeypatch.setenv("LOG", str(log := tmp_path / "log"))
    project = library(tmp_path / "lib", {"tests/test_lib.py": TESTS, "conftest.py": logging})
    text = LIB.format(**BASE)
    project.write({"lib.py": text.replace("return x + 1", "return 1 + x", 1)})
    data, _ = project.compare(*OPTIONS, *LAX)
    assert (data["work"], data["tests"]["total"], data["tests"]["counted"]) == ([], 5, 1)
    assert "test_outer" in log.read_text()

    log.unlink()
    project.git("commit", "--allow-empty", "-m", "Another commit of the same files")
    project.write({"lib.py": text.replace("return x + 1", "return x + 0 + 1", 1)})
    data, _ = project.compare(*OPTIONS, *LAX, "--fail-on=work", status=1)
    assert {row["function"] for row in data["work"]} == {"steady"}
    assert set(log.read_text().split()) == {"test_steady"}


PLAIN = "def work({}):\n    return 1\n"


@pytest.mark.slow
def test_tests_that_cannot_be_forked_are_recorded_and_counted_all_the_same(tmp_path):
    threaded = """
        import threading, time
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    """
    tests = """
        import lib, os
        def test_other():
            lib.other()
        def test_crashes():
            os._exit(3)
        def test_other_again():
            lib.other()
        def test_work():
            lib.work()
    """
    other = "def other():\n    return 2\n"
    files = {f"tests/test_{name}.py": tests for name in "ab"}
    files |= {"lib.py": PLAIN.format("") + other, "conftest.py": threaded}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": PLAIN.format("spare=1") + other})
    data, _ = project.compare(*OPTIONS, *LAX)
    assert set(data["tests"]["left_out"]) == {"test_a.test_crashes", "test_b.test_crashes"}
    assert (data["tests"]["reached"], data["tests"]["counted"]) == (2, 2)
    assert any("starts threads" in note for note in data["notes"])


def test_what_runs_at_import_is_seen_where_each_process_imports_for_itself(tmp_path):
    lib = "def size():\n    return {}\nSIZE = size()\ndef work():\n    return [0] * SIZE"
    files = {
        "lib.py": lib.format(1),
        "tests/test_it.py": "import lib\ndef test_it():\n    lib.work()",
        "pyproject.toml": '[tool.torchpace]\nlaunch_method = "spawn"',
    }
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format(2)})
    (case,) = project.compare(*OPTIONS, "--list")[0]["cases"]
    assert case["reach"] == "size runs at import"


def test_the_heads_version_of_a_test_stands_in_if_only_it_runs_on_both(tmp_path):
    test = "import lib\ndef test_it():\n    assert lib.work() {}"
    files = {"lib.py": PLAIN.format(""), "tests/test_it.py": test.format("== 1")}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": "def work():\n    return 2", "tests/test_it.py": test.format("> 0")})
    data, _ = project.compare(*OPTIONS, *LAX)
    assert (data["tests"]["counted"], data["tests"]["left_out"]) == (1, {})


@pytest.mark.slow
def test_hypothesis_draws_alike_on_both_sides_although_a_change_adds_numbers(tmp_path):
    lib = "def check(text):\n    {}"
    test = """
        import lib
        from hypothesis import given, settings, strategies
        @settings(max_examples=300)
        @given(strategies.integers(1, 1_000_000))
        def test_check(n):
            lib.check(str(n))
            assert n != 987_654
    """
    # With plugins, since Hypothesis's own gathers the numbers.
    files = {"lib.py": lib.format("pass"), "tests/test_it.py": test, "pytest.ini": "[pytest]"}
    project = libraries.library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format("unused = 987_654")})
    data, _ = project.compare(*OPTIONS, *LAX)
    assert data["tests"]["left_out"] == {}


def test_if_nothing_could_be_counted_that_is_no_pass(tmp_path):
    test = "import lib\ndef test_it():\n    assert lib.work() == 1"
    project = library(tmp_path / "lib", {"lib.py": PLAIN.format(""), "tests/test_it.py": test})
    project.write({"lib.py": PLAIN.format("needed")})
    done = project.torchpace("compare", *OPTIONS, status=3)
    assert "1 test left out" in done.stdout


@pytest.mark.parametrize(
    ("start", "calls", "status"),
    [("import no_such_package", "work", 3), ("data = None", "work", 3), ("data = None", "rest", 0)],
)
def test_a_change_whose_tests_fail_before_they_come_to_it_is_no_pass(
    tmp_path, start, calls, status
):
    files = {
        "lib.py": PLAIN.format(""),
        "tests/test_it.py": f"import lib\n{start}\ndef test_it():\n    data[0], lib.{calls}()",
        "tests/test_other.py": "def test_other():\n    pass",
    }
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": PLAIN.format("spare=1")})
    assert "1 test left out" in project.torchpace("compare", *OPTIONS, status=status).stdout


def test_a_commit_of_no_code_passes_though_the_bases_record_has_gaps(tmp_path):
    test = "import lib\ndef test_it():\n    lib.work()"
    project = library(tmp_path / "lib", {"lib.py": PLAIN.format(""), "tests/test_it.py": test})
    project.commit("Code", {"lib.py": PLAIN.format("spare=1")})
    project.compare("HEAD^", "HEAD", *OPTIONS, *LAX)
    project.commit("Prose", {"README.md": "Read me"})
    assert "No test was run" in project.torchpace("compare", "HEAD^", "HEAD", *OPTIONS).stdout


@pytest.mark.slow
def test_shards_share_the_modules_and_benchmarks_join_the_verdict(project):
    tests = {
        f"tests/test_{name}.py": "import more\ndef test_it():\n    more.work()" for name in "abcd"
    }
    project.configure(tests="tests")
    project.commit("Tests", {"more.py": PLAIN.format(""), **tests})
    project.write({"more.py": PLAIN.format("spare=1")})
    parts = [project.path.parent / f"{number}.json" for number in (1, 2)]
    for number, path in enumerate(parts, 1):
        project.torchpace("compare", f"--shard={number}/2", *LAX, f"--json={path}")
    counted = [json.loads(path.read_text())["tests"]["counted"] for path in parts]
    project.torchpace("merge", *parts, f"--json={parts[0]}")
    merged = strict_json(parts[0].read_text())
    assert 0 not in counted
    assert merged["tests"]["counted"] == merged["tests"]["total"] == 4
    assert {case["name"] for case in merged["cases"]} > {"suite.Work.time_it"}
    # As in the command that a report gives for an undecided test.
    alone, _ = project.compare("-b", "test_a", *LAX)
    assert (alone["tests"]["counted"], alone["suite_cases"]) == (1, None)


@pytest.mark.parametrize(
    ("files", "where", "needed"),
    [
        (
            {
                "pyproject.toml": """
                    [project]
                    name = "My_Lib"
                    [project.optional-dependencies]
                    dev = ["ruff"]
                    plots = ["pillow"]
                    test = ["hypothesis", "my-lib[plots]"]
                """
            },
            "the extra test",
            ["hypothesis", "pillow"],
        ),
        (
            {"pyproject.toml": '[dependency-groups]\ndev = [{include-group = "a"}]\na = ["six"]'},
            "the dependency group dev",
            ["six"],
        ),
        ({"requirements/test.txt": "six"}, "requirements/test.txt", ["requirements/test.txt"]),
    ],
)
def test_what_the_tests_need_is_found(tmp_path, files, where, needed):
    Scratch(tmp_path).write(files)
    found = needs_of_tests.find(tmp_path, [])
    assert (found[0], [str(one).removeprefix(f"{tmp_path}/") for one in found[1]]) == (
        where,
        needed,
    )
