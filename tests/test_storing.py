"""`run`, `report` and `merge`: nothing that was measured is lost."""

import io
import json
import os
import shutil
import signal

import pandas
import pytest
from asv.results import iter_results

from scratch import ROOT, SUITE, costs, wait_for

A, B = "Work.time_it(a)", "Work.time_it(b)"


def test_ranges_skip_what_is_stored_and_go_past_a_commit_that_fails(project):
    first = project.git("rev-parse", "HEAD")
    broken = project.commit("Broken", {"lib.py": "raise ImportError('gone')"})
    project.commit("Mended", costs(a=2))
    assert "gone" in project.torchpace("run", "ALL", status=3).stderr
    assert project.stored(broken)[A]["reason"] == "ImportError: gone"
    assert project.stored()[A]["value"] == pytest.approx(0.002, rel=0.05)
    value = project.stored(first)[A]["value"]
    project.torchpace("run", first)
    assert project.stored(first)[A]["value"] == value
    assert "No new commits" in project.torchpace("run", "NEW").stdout
    for number in range(4):
        project.commit(f"More {number}")
    project.torchpace("run", "NEW", "--steps", "2")
    assert len(list(iter_results(str(project.results)))) == 5


def test_a_commit_that_does_not_build_is_recorded_and_passed(project):
    project.configure(
        build_command=["python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} ."]
    )
    setup = "import setuptools; setuptools.setup(name='demo', py_modules=['lib', 'clock'])"
    broken = project.commit("Broken", {"setup.py": "exit('cannot compile')"})
    project.commit("Mended", {"setup.py": setup})
    assert "cannot compile" in project.torchpace("run", "HEAD~2..HEAD", status=3).stderr
    assert "does not build" in project.stored(broken)[A]["reason"]
    assert project.stored()[A]["status"] == "ok"


def test_a_killed_run_keeps_its_finished_cases_and_resumes(project):
    stall = project.path.parent / "stall"
    stall.touch()
    hanging = (
        f"\n            while kind == 'b' and __import__('os').path.exists({str(stall)!r}): pass\n"
    )
    project.write({"benchmarks/suite.py": SUITE + hanging})
    controller = project.start("run")
    wait_for(lambda: list(project.results.glob("box/*-*.json")))
    controller.send_signal(signal.SIGKILL)
    controller.wait()
    kept = project.stored()
    assert list(kept) == [A]
    stall.unlink()
    project.torchpace("run", "NEW")
    assert project.stored()[A] == kept[A]
    assert project.stored()[B]["status"] == "ok"


def test_concurrent_runs_on_one_commit_all_keep_their_results(project):
    project.write(
        {"benchmarks/suite.py": "def track_n(n): return n\ntrack_n.params = list(range(60))"}
    )
    runs = [project.start("run", "--shard", f"{number}/3") for number in (1, 2, 3)]
    assert [run.wait(120) for run in runs] == [0, 0, 0]
    assert [row["value"] for row in project.stored().values()] == list(range(60))


def test_a_failed_rerun_and_a_trial_leave_good_values_alone(project):
    assert "Nothing was stored" in project.torchpace("run", "--quick").stdout
    assert not project.results.exists()
    project.torchpace("run")
    before = project.stored()
    project.write({"benchmarks/suite.py": SUITE + "            1 / 0\n"})
    assert "stored value is kept" in project.torchpace("run", "--force", status=3).stderr
    assert project.stored() == before


def test_a_new_version_is_measured_and_the_old_values_are_kept(project):
    project.torchpace("run")
    old = project.stored()[A]["value"]
    project.write({"benchmarks/suite.py": SUITE.replace('"1"', '"2"')})
    assert "earlier version" in project.torchpace("run").stderr
    assert project.stored()[A]["value"] != old
    (record,) = project.results.glob("_torchpace/box/*.record")
    assert repr(old) in record.read_text()


@pytest.mark.parametrize(
    "pattern", ["box/*-*.json", "box/machine.json", "benchmarks.json", "_torchpace/box/*"]
)
def test_a_truncated_file_is_set_aside_and_reported(project, pattern):
    project.torchpace("run")
    (path,) = project.results.glob(pattern)
    remains = path.read_bytes()[:20]
    path.write_bytes(remains)
    assert "It is kept as" in project.torchpace("run", "--force").stderr
    assert [kept.read_bytes() for kept in project.results.glob("_torchpace/damaged/*")] == [remains]
    assert project.stored()[A]["status"] == "ok"
    assert "damaged" in project.torchpace("publish").stderr


def test_a_record_from_a_later_release_is_refused_and_left_alone(project):
    project.torchpace("run")
    (record,) = project.results.glob("_torchpace/box/*.record")
    record.write_text('{"schema": 2}')
    assert "Upgrade torchpace" in project.torchpace("run", status=2).stderr
    assert record.read_text() == '{"schema": 2}'


def test_sizes_have_files_of_their_own(project):
    sized = """
        import os
        def track_size(size): return len(size)
        track_size.params = [os.environ["TORCHPACE_SIZE"]]
    """
    project.write({"benchmarks/suite.py": sized})
    project.torchpace("run", "--size", "full")
    project.torchpace("run")
    assert project.stored("--size", "full")["track_size(full)"]["value"] == 4
    assert project.stored()["track_size(quick)"]["value"] == 5
    project.torchpace("publish")
    index = json.loads((project.path / "html/asv/index.json").read_text())
    assert sorted(index["benchmarks"]["suite.track_size"]["params"][0]) == ["'full'", "'quick'"]


def test_ci_has_a_stable_name_and_records_the_real_hardware(project):
    variables = {name: value for name, value in os.environ.items() if name != "TORCHPACE_MACHINE"}
    project.torchpace("run", env={**variables, "CI": "true"})
    (results,) = json.loads(project.torchpace("report", "--format", "json").stdout)["results"]
    assert results["machine"].startswith("ci-")
    assert results["hardware"][0]["cores"] == os.cpu_count()
    assert "cpu" not in next(iter_results(str(project.results))).params
    assert "names a folder" in project.torchpace("run", "-m", "../up", status=2).stderr


def test_merge_joins_shards_and_names_a_missing_one(project, tmp_path):
    for number in (1, 2):
        project.torchpace("run", "--shard", f"{number}/2")
        shutil.move(project.results, tmp_path / f"shard{number}")
    assert (
        "shard 2/2 is missing" in project.torchpace("merge", tmp_path / "shard1", status=3).stderr
    )
    project.torchpace("merge", tmp_path / "shard1", tmp_path / "shard2")
    assert [row["status"] for row in project.stored().values()] == ["ok", "ok"]
    assert "No new commits" in project.torchpace("run", "NEW").stdout


def test_csv_opens_in_pandas_and_holds_no_formula(project):
    project.write(
        {"benchmarks/suite.py": "def track_x(p): return -1\ntrack_x.params = ['=1+1', 'é,\"']"}
    )
    project.torchpace("run")
    table = pandas.read_csv(io.StringIO(project.torchpace("report", "--format", "csv").stdout))
    assert table["param_param1"].tolist() == ["'=1+1", 'é,"']
    assert table["value"].tolist() == [-1, -1]
    assert "\x1b" not in project.torchpace("report").stdout


def test_results_of_schema_1_open_whole(project):
    """The folder holds what the first release wrote. It must never be made again."""
    shutil.copytree(ROOT / "tests/stored/schema-1", project.results)
    rows = project.stored("93cacdc5")
    assert rows[A]["value"] == pytest.approx(0.0011, rel=0.02)
    assert rows[A]["anchored_ratio"] == pytest.approx(1.1, rel=0.02)
    assert (rows["time_gpu"]["reason"], rows["time_bad"]["status"]) == ("no GPU", "failed")
    assert project.stored("--size", "full")[A]["status"] == "ok"
    assert "left out:" not in project.torchpace("publish").stderr.replace("pages are left out:", "")


def test_one_commit_at_a_time_starts_an_anchored_series(project):
    first = project.git("rev-parse", "HEAD")
    project.torchpace("run", "NEW", "--anchor", "auto", "-b", "'a'")
    project.commit("Second")
    project.torchpace("run", "NEW", "--anchor", "auto", "-b", "'a'")
    assert project.stored()[A]["anchor"] == first
    assert "No new commits" in project.torchpace("run", "NEW", "-n", "-b", "'a'").stdout
    project.torchpace("run", "NEW")
    assert project.stored(first)[B]["status"] == "ok"


def test_a_lone_commit_whose_suite_does_not_import_is_recorded(project):
    project.torchpace("run")
    project.commit("Broken", {"lib.py": "raise ImportError('gone')"})
    project.torchpace("run", status=3)
    assert project.stored()[A]["reason"] == "ImportError: gone"
