"""A shell command as a benchmark, and sides that differ by a variable."""

import json
import os
import sys

import pytest

from scratch import Scratch
from torchpace.worker.adapters.commands import _within_python

TRAIN = """
    import os, sys, time, slow_to_import, model
    assert sys.argv[1:] == ["--name", "a b"] and __name__ == "__main__"
    model.step()
    open("weights.bin", "w").close()
    children = [os.fork() or model.hold() for _ in range(2)]
    [os.waitpid(child, 0) for child in children]
    sys.exit(0)
"""
MODEL = """
    import os, time
    def step():
        time.sleep({seconds})
    def hold():
        kept = b"x" * ({mebibytes} << 20)
        time.sleep(0.25)
        os._exit(0)
"""
COMMAND = "python train.py --name 'a b'"
SAME = "--python", sys.executable


def application(path, files):
    path.mkdir()
    project = Scratch(path)
    project.git("init", "--initial-branch=main")
    project.commit("Base", files)
    return project


@pytest.mark.slow
def test_a_command_gets_its_time_its_processes_memory_and_a_reason_with_no_config(tmp_path):
    files = {"train.py": TRAIN, "slow_to_import.py": "import time; time.sleep(0.1)"}
    app = application(
        tmp_path / "my app", files | {"model.py": MODEL.format(seconds=0, mebibytes=1)}
    )
    app.write({"model.py": MODEL.format(seconds=0.8, mebibytes=40)})
    data, found = app.compare("--command", COMMAND, *SAME, status=1)
    time, memory = found[f"time_run({COMMAND})"], found[f"peakmem_run({COMMAND})"]
    assert (time["verdict"], memory["verdict"]) == ("slower", "larger")
    assert "changed functions that it ran: step" in time["why"]
    # Neither child alone holds as much.
    assert memory["head"] > 80 << 20
    assert 0.1 < time["start_up"][1] < time["head"] - 0.9
    assert any("start-up and imports take" in note for note in data["notes"])
    assert app.git("status", "--short") == "M model.py"


@pytest.mark.slow
def test_a_python_commands_work_is_counted(tmp_path):
    text = "import torch\nx = torch.ones(9)\nfor _ in range(3):\n    x = x + 1{}\n"
    app = application(tmp_path / "app", {"src/run.py": text.format("")})
    app.write({"src/run.py": text.format("; x.sum().item()")})
    output = tmp_path / "out.json"
    app.torchpace("compare", "--command=python src/run.py", *SAME, "--budget=0", "--json", output)
    (time, _), rows = map(json.loads(output.read_text()).get, ("cases", "work"))
    assert time["counts"]["synchronisations"] == [0, 3]
    assert (rows[0]["counter"], rows[0]["place"]) == ("synchronisations", "src/run.py:4")


def test_a_command_that_fails_is_broken_with_its_last_output(tmp_path):
    app = application(tmp_path / "app", {"run.sh": "true"})
    app.write({"run.sh": "echo loading; echo no such model >&2; exit 4"})
    _, found = app.compare("--command", "sh run.sh", *SAME, status=3)
    assert [(one["verdict"], one["reason"]) for one in found.values()] == [
        ("broken", "it ended with status 4: loading | no such model")
    ]


@pytest.mark.slow
def test_commands_of_the_config_join_the_suite_and_the_history(project):
    project.configure(commands=["sh scripts/run.sh"])
    project.commit("Script", {"scripts/run.sh": "true"})
    project.torchpace("run", "HEAD")
    stored = project.stored()
    assert {"Work.time_it(a)", "time_run(sh scripts/run.sh)"} < stored.keys()
    assert stored["peakmem_run(sh scripts/run.sh)"]["value"] > 1 << 20

    project.commit("Wait", {"scripts/run.sh": "sleep 0.1"})
    _, found = project.compare("HEAD^", "HEAD", status=1)
    assert found["time_run(sh scripts/run.sh)"]["verdict"] == "slower"
    assert found["Work.time_it(a)"]["verdict"] == "same"


def test_sides_differ_by_a_variable_that_a_dependency_reads_on_import(project, tmp_path):
    Scratch(tmp_path).write({"site/dependency.py": "import os\nN = int(os.getenv('N', 1))"})
    suite = 'import dependency\ndef track_n(): return dependency.N\ntrack_n.better = "lower"'
    project.commit("Count", {"benchmarks/suite.py": suite})
    variables = {**os.environ, "ASV_PYTHONPATH": str(tmp_path / "site")}
    output = tmp_path / "out.json"
    project.torchpace("compare", "--head-env", "N=3", "--json", output, status=1, env=variables)
    data = json.loads(output.read_text())
    assert [(case["base"], case["ratio"]) for case in data["cases"]] == [(1, pytest.approx(3))]
    assert data["head"]["label"] == "working tree with N=3"
    assert "--head-env=N=3" in data["command"]
    done = project.torchpace("compare", "--base-env", "N", status=2)
    assert "--base-env takes NAME=VALUE" in done.stderr


@pytest.mark.parametrize(
    ("command", "looked_into"),
    [
        ("A='x y' python3 -u -X dev a.py > log", "A='x y' python3 -u -X dev US a.py > log"),
        ("python -m pkg.serve && ls", "python US -m pkg.serve && ls"),
        ("python -c 'print(1)'", "python US -c 'print(1)'"),
        ("python --version", None),
        ("python < a.py", None),
        ("sh a.sh", None),
    ],
)
def test_python_is_told_from_other_programs(command, looked_into):
    assert _within_python(command, "US") == looked_into
