"""From an sdist to a wheel to a new repository, with real environments and no torch outside."""

import os
import sys
from pathlib import Path

import pytest
from asv.results import iter_results

import wheels
from scratch import ROOT, Scratch, run
from torchpace.starter import template

pytestmark = pytest.mark.slow

KNN = r"knn.*\('eager', 'cpu'"
OPERATORS = r"knn.*operators\('eager', 'cpu'"
SEARCH = "torch.cdist(queries, neighbours, p)"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(["uv", "build", "--python", sys.executable, "--out-dir", folder, ROOT], folder)
    run([sys.executable, "-m", "venv", "--without-pip", "venv"], folder)
    run(["uv", "pip", "install", "--python", "venv/bin/python", *folder.glob("*.whl")], folder)
    return folder


@pytest.fixture(scope="module")
def new(installed):
    project = Scratch(installed / "new")
    wheels.linked(installed / "index", "torch")
    variables = {
        **os.environ,
        # Bare asv writes its machine file into the home folder.
        "HOME": str(installed),
        "PIP_FIND_LINKS": str(installed / "index"),
        "PYENV_ROOT": os.environ.get("PYENV_ROOT", str(Path.home() / ".pyenv")),
    }
    # Otherwise each command would compile all that it imports.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    run([installed / "venv/bin/torchpace", "init", "new"], installed, env=variables)

    def tool(name, *arguments, status=0):
        return run([installed / "venv/bin" / name, *arguments], project.path, status, env=variables)

    project.tool = tool
    project.source = (project.path / "workloads/torchpace_workloads/knn.py").read_text()
    project.edit = lambda subject, code: project.commit(
        subject, {"workloads/torchpace_workloads/knn.py": project.source.replace(SEARCH, code)}
    )
    tool("asv", "machine", "--yes", "--machine", "box")
    return project


def test_init_copies_this_repositorys_files_and_overwrites_nothing(installed, new):
    names = template.files(ROOT)
    assert ".github/workflows/benchmark-pr.yml" in names
    first = new.git("rev-list", "--max-parents=0", "HEAD")
    for name in names:
        assert new.git("show", f"{first}:{name}") == (ROOT / name).read_text().strip()
    Scratch(installed).write({"taken/asv.conf.json": "mine"})
    assert (
        "overwrites nothing" in new.tool("torchpace", "init", installed / "taken", status=2).stderr
    )
    assert [path.read_text() for path in (installed / "taken").iterdir()] == ["mine"]
    assert not list(installed.glob("venv/lib/*/site-packages/torch"))


def test_a_slower_commit_has_more_operators_under_bare_asv(new):
    before = new.edit("Plain", SEARCH)
    after = new.edit("Slower", SEARCH + ".clone().clone()")
    changed = new.tool("asv", "continuous", before, after, "-m", "box", "-b", OPERATORS, status=1)
    assert "PERFORMANCE DECREASED" in changed.stdout
    (torch_file,) = new.path.glob(".asv/env/*/lib/*/site-packages/torch.pth")
    installed_at = torch_file.stat().st_ctime_ns
    name = "knn.Knn.track_operators"
    counts = {
        result.commit_hash: result.get_result_value(name, [["'eager'"], ["'cpu'"], ["1"]])
        for result in iter_results(str(new.path / ".asv/results"))
    }
    assert (counts[before], counts[after]) == ([2], [4])
    assert "2.00" in new.tool("asv", "compare", before, after, "-m", "box").stdout
    new.tool("asv", "publish")
    new.tool("torchpace", "publish")
    assert "2.00× larger" in (new.path / ".asv/html/index.html").read_text()
    new.edit("Plain again", SEARCH)
    new.tool("asv", "check")
    assert torch_file.stat().st_ctime_ns == installed_at


@pytest.mark.parametrize("launch", ["forkserver", "spawn"])
def test_a_process_group_runs_and_cleans_up_under_bare_asv(new, launch):
    arguments = "--launch-method", launch, "--dry-run", "-m", "box"
    done = new.tool("asv", "run", *arguments, "-b", "Distributed.time.*'cpu', 'cpu'")
    assert "ms" in done.stdout
    assert "failed" not in done.stdout


def test_a_wrong_answer_is_status_3_and_never_a_number(new):
    new.edit("Right", SEARCH)
    new.edit("Wrong", f"({SEARCH} * 1.01)")
    assert "wrong answer" in new.tool("torchpace", "run", "-b", KNN, status=3).stderr
    assert [(row["status"], row["value"]) for row in new.stored().values()] == [
        ("failed", None)
    ] * 4
    verdict = new.tool("torchpace", "compare", "HEAD^", "HEAD", "-b", KNN, status=3)
    assert "4 broken" in verdict.stdout
    assert len(list(new.path.glob(".asv/env/torchpace/**/torch.pth"))) == 1


def test_the_ignite_subject_finds_only_the_metrics(new):
    code = """if True:
        from asv_runner.discovery import disc_benchmarks, os, update_sys_path
        update_sys_path(root := os.path.abspath("suite"))
        print(*{benchmark.name.rpartition(".")[0] for benchmark in disc_benchmarks(root)})
    """
    found = run([sys.executable, "-c", code], new.path / "subjects/ignite").stdout
    assert sorted(found.split()) == ["metrics.Distributed", "metrics.Metrics"]
