"""`run` over a range: what is carried over, and what is tried again."""

import json

import pytest

import torchpace
from fabricated import changes, counter, front_page, shown, store
from scratch import SUITE, costs
from torchpace.history.recording import BUILD_TRIES

WHEEL = "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} ."
SETUP = "import setuptools; setuptools.setup(name='demo', py_modules=['lib', 'clock'])"


@pytest.fixture
def torchpace_run(project):
    def call(spec, status=0, **options):
        summary = torchpace.Project(project.path).run(spec, **options)
        assert summary.exit_status == status
        return "\n".join(summary.carried) if summary.results else "No new commits"

    return call


@pytest.fixture
def row(project):
    def call(commit):
        return json.loads(shown(project, "json", commit))["results"][0]["rows"][0]

    return call


@pytest.mark.slow
def test_a_commit_with_the_same_code_is_carried_over(project, torchpace_run, row):
    imports = project.path.parent / "imports"
    suite = SUITE.replace('["a", "b"]', '["a"]') + f"\n    open({str(imports)!r}, 'a').write('.')"
    project.write({"benchmarks/suite.py": suite})
    first, same = project.git("rev-parse", "HEAD"), project.commit("Same", {"README": "1"})
    slower = project.commit("Slower", costs(a=1.2))
    assert f"carried over from {first[:8]}" in torchpace_run("ALL", anchor="auto")
    assert row(same) == row(first) | {
        "carried_from": first, "anchor": first, "anchored_ratio": 1, "anchored_interval": [1, 1]
    }  # fmt: skip

    imports.unlink()
    docs = project.commit("Docs", {"README": "2"})
    assert "1 case carried over" in torchpace_run("NEW", anchor="auto")
    assert not imports.exists()
    assert row(docs) == row(slower) | {"carried_from": slower}
    page = front_page(project)
    (change,) = changes(page)
    assert f"{slower[:8]} Slower · previous {same[:8]}" in change
    assert "carried over from" in page

    torchpace_run("HEAD^..", force=True)
    lone = project.commit("Lone", {"README": "3"})
    torchpace_run(lone)
    edited = project.commit("Version", {"benchmarks/suite.py": suite.replace('"1"', '"2"')})
    torchpace_run("NEW")
    assert [row(commit)["carried_from"] for commit in (docs, lone, edited)] == [None] * 3


def test_nothing_is_carried_across_an_edit_of_the_suite(project, torchpace_run):
    suite = "from . import sizes\ndef track_n(): return sizes.N\ntrack_n.better = 'lower'"
    project.commit("Small", {"benchmarks/suite.py": suite, "benchmarks/sizes.py": "N = 1"})
    torchpace_run("HEAD")
    project.commit("Comment", {"benchmarks/sizes.py": "N = 1  # One"})
    assert "carried over" in torchpace_run("NEW")
    larger = project.commit("Larger", {"benchmarks/sizes.py": "N = 3"})
    assert not torchpace_run("NEW")
    (one,) = torchpace.Project(project.path).regressions().regressions
    assert (one.commit, "suite's files were edited" in one.cases[0].remark) == (larger, True)


@pytest.mark.slow
def test_nothing_is_carried_across_an_edit_of_a_file_that_the_suite_reads(
    project, torchpace_run, row
):
    project.configure(build_command=[WHEEL])
    suite = """
        from pathlib import Path
        def track_n():
            return int((Path(__file__).parents[1] / "data" / "n.txt").read_text())
    """
    project.commit("One", {"benchmarks/suite.py": suite, "data/n.txt": "1", "setup.py": SETUP})
    torchpace_run("HEAD")
    project.commit("A script", {"scripts/release.sh": "true"})
    assert "carried over" in torchpace_run("NEW")
    project.commit("Two", {"data/n.txt": "2"})
    assert not torchpace_run("NEW")
    assert row("HEAD")["value"] == 2


@pytest.mark.slow
def test_new_tries_a_failed_build_again(project, torchpace_run, row):
    offline = project.path.parent / "offline"
    offline.touch()
    project.configure(build_command=[WHEEL])
    failing = f"import os; assert not os.path.exists({str(offline)!r}), 'no network'\n"
    flaky = project.commit("Flaky", {"setup.py": failing + SETUP})
    project.commit("Next", {"setup.py": SETUP})
    torchpace_run("HEAD~2..HEAD", status=3)
    assert "does not build" in row(flaky)["reason"]
    assert row("HEAD")["status"] == "ok"
    offline.unlink()
    torchpace_run("NEW")
    assert row(flaky)["status"] == "ok"
    assert "No new commits" in torchpace_run("NEW")


def test_new_gives_up_a_commit_that_never_builds(project, torchpace_run):
    project.configure(build_command=["python -c 1/0 {build_cache_dir}"])
    store(project, counter("suite.track_n"))
    for _ in range(BUILD_TRIES):
        torchpace_run("NEW", status=3)
    assert "No new commits" in torchpace_run("NEW")


def test_the_shards_of_a_selection_finish_only_that_selection(project, torchpace_run):
    for number in (1, 2):
        torchpace_run("NEW", bench=["'a'"], shard=f"{number}/2")
    assert "No new commits" in torchpace_run("NEW", bench=["'a'"])
    (whole,) = torchpace.Project(project.path).run("NEW").results
    assert [(row.params["kind"], row.status) for row in whole.rows] == [("a", "ok"), ("b", "ok")]
