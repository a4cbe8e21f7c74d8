"""`explain`, `bisect` and `run` take ordinary tests and commands, as `compare` does."""

import subprocess
import sys

import pytest

from libraries import LAX, OPTIONS, library
from scratch import strict_json

LIB = "import torch\ndef work(x):\n    return x{}\ndef other():\n    return {}"
TESTS = """
    import lib, torch
    def test_work():
        assert lib.work(torch.ones(1)).item()
    def test_other():
        lib.other()
"""


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    files = {"lib.py": LIB.format(" + 1", 1), "tests/test_lib.py": TESTS}
    project = library(tmp_path_factory.mktemp("kinds") / "lib", files)
    project.commit("More", {"lib.py": LIB.format(" + 1 + 1 + 1", 1)})
    return project


@pytest.mark.slow
def test_run_stores_each_modules_counts_and_the_record_that_a_comparison_needs(grown):
    grown.torchpace("run", "ALL", *OPTIONS)
    counts = [grown.stored(commit, *OPTIONS[:2]) for commit in ("HEAD^", "HEAD")]
    assert [stored["track_operators"]["value"] for stored in counts] == [3, 5]
    assert counts[1]["track_synchronisations"]["value"] == 1
    grown.torchpace("publish", *OPTIONS[:2], "--asv-pages=never")
    assert "test_lib" in (grown.path / ".asv/html/index.html").read_text(encoding="utf-8")

    grown.write({"lib.py": LIB.format(" + 1 + 1 + 1", 2)})
    done = grown.torchpace("compare", *OPTIONS, "--list")
    grown.git("checkout", ".")
    assert "reaches 1 of 2" in done.stdout
    assert "must be run once on the base" not in done.stderr


def test_explain_takes_a_test_and_hides_only_its_own_files_from_git(grown):
    grown.write({"explain/saliency.txt": "The user's own"})
    done = grown.torchpace("explain", "test_work", "HEAD^", *OPTIONS)
    assert grown.git("status", "--short", "-uall") == "?? explain/saliency.txt"
    assert "aten::add: 1 → 3 calls, +16 B at lib.py:3" in " ".join(done.stdout.split())
    assert (grown.path / "explain/test_lib.test_work/flame.html").exists()


def test_a_second_path_of_tests_is_not_dropped_in_silence(grown):
    done = grown.torchpace("compare", "--tests=a.py", "--tests=b.py", status=2)
    assert "--tests takes one path" in done.stderr


@pytest.mark.slow
def test_explain_takes_a_command(grown, tmp_path):
    command = "--command=python -c 'import lib, torch; lib.work(torch.ones(1))'"
    done = grown.torchpace("explain", "time_run", "HEAD^", command, *OPTIONS[2:], "-o", tmp_path)
    assert "aten::add: 1 → 3 calls, +16 B at lib.py:3" in " ".join(done.stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "row"),
    [("lib.work()", "test_it.test_it"), ("time.sleep(0.1), lib.work()", "test_it.test_it:work")],
    ids=["test", "function"],
)
def test_bisect_follows_a_test_or_a_function_within_one(tmp_path, body, row):
    lib = "import time\ndef work():\n    time.sleep({})\n    return {}"
    test = f"import lib, time\ndef test_it():\n    {body}"
    project = library(tmp_path / "lib", {"lib.py": lib.format(0, 0), "tests/test_it.py": test})
    project.commit("Harmless", {"lib.py": lib.format(0, 1)})
    culprit = project.commit("Slower", {"lib.py": lib.format(0.005, 1)})
    project.commit("Harmless too", {"lib.py": lib.format(0.005, 2)})
    output = tmp_path / "bisection.json"
    project.torchpace("bisect", "HEAD~3", "HEAD", *OPTIONS, f"--json={output}", status=1)
    data = strict_json(output.read_text(encoding="utf-8"))
    assert (data["verdict"], data["commits"]) == ("found", [culprit])
    assert data["regressions"][0]["name"] == row


def test_an_interpreter_with_nothing_installed_can_build_and_run_a_suite(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    project.write({"lib.py": "COST = {'a': 0.001, 'b': 0.001}\nEDITED = True"})
    _, cases = project.compare("--python", tmp_path / "bare/bin/python", "--measure-all", *LAX)
    assert cases["Work.time_it(a)"]["ratio"] == pytest.approx(1, abs=0.05)
    assert not list((tmp_path / "bare").glob("lib/*/site-packages/*"))
