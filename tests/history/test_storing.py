"""`run`, `report` and `merge`: nothing that was measured is lost."""

import io
import json
import os
import shutil
import signal

import pandas
import pytest
from asv.results import iter_results

from fabricated import front_page, shown
from scratch import ROOT, SUITE, Scratch, costs, strict_json, wait_for
from torchpace import cases

A, B = "Work.time_it(a)", "Work.time_it(b)"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Scratch.create(tmp_path_factory.mktemp("measured") / "demo")
    project.torchpace("run")
    return project


@pytest.fixture
def rows(tmp_path):
    """As `Scratch.stored`, without starting a process."""

    def call(ref=None):
        report = strict_json(shown(Scratch(tmp_path / "my café project"), "json", ref))
        return {
            cases.label(row["name"].partition(".")[2], row["params"]): row
            for results in report["results"]
            for row in results["rows"]
        }

    return call


@pytest.fixture
def measured(original, tmp_path):
    """A project whose one commit has results."""
    leave_out = shutil.ignore_patterns("env")
    return Scratch(shutil.copytree(original.path, tmp_path / "my café project", ignore=leave_out))


def test_ranges_skip_what_is_stored_and_go_past_a_commit_that_fails(project, rows):
    first = project.git("rev-parse", "HEAD")
    broken = project.commit("Broken", {"lib.py": "raise ImportError('gone')"})
    project.commit("Mended", costs(a=2))
    assert "gone" in project.torchpace("run", "ALL", status=3).stderr
    assert rows(broken)[A]["reason"] == "ImportError: gone"
    assert rows()[A]["value"] == pytest.approx(0.002, rel=0.05)
    value = rows(first)[A]["value"]
    project.torchpace("run", first)
    assert rows(first)[A]["value"] == value
    assert "No new commits" in project.torchpace("run", "NEW").stdout
    for number in range(4):
        project.commit(f"More {number}")
    project.torchpace("run", "NEW", "--steps", "2")
    assert len(list(iter_results(str(project.results)))) == 5


def test_a_commit_that_does_not_build_shows_what_the_build_said(project):
    project.configure(
        build_command=["python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} ."]
    )
    project.commit("Broken", {"setup.py": "exit('cannot compile')"})
    assert "cannot compile" in project.torchpace("run", status=3).stderr


def test_a_killed_run_keeps_its_finished_cases_and_resumes(project, rows):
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
    kept = rows()
    assert list(kept) == [A]
    stall.unlink()
    project.torchpace("run", "NEW")
    assert rows()[A] == kept[A]
    assert rows()[B]["status"] == "ok"


def test_concurrent_runs_on_one_commit_all_keep_their_results(project, rows):
    project.write(
        {"benchmarks/suite.py": "def track_n(n): return n\ntrack_n.params = list(range(60))"}
    )
    runs = [project.start("run", "--shard", f"{number}/3") for number in (1, 2, 3)]
    assert [run.wait(120) for run in runs] == [0, 0, 0]
    assert [row["value"] for row in rows().values()] == list(range(60))


def test_a_failed_rerun_and_a_trial_leave_good_values_alone(project, rows):
    assert "Nothing was stored" in project.torchpace("run", "--quick").stdout
    assert not project.results.exists()
    project.torchpace("run")
    before = rows()
    project.write({"benchmarks/suite.py": SUITE + "            1 / 0\n"})
    assert "stored value is kept" in project.torchpace("run", "--force", status=3).stderr
    assert rows() == before


def test_a_new_version_is_measured_and_the_old_values_are_kept(measured, rows):
    project = measured
    old = rows()[A]["value"]
    project.write({"benchmarks/suite.py": SUITE.replace('"1"', '"2"')})
    assert "earlier version" in project.torchpace("run").stderr
    assert rows()[A]["value"] != old
    (record,) = project.results.glob("_torchpace/box/*.record")
    assert repr(old) in record.read_text()


@pytest.mark.parametrize(
    "pattern", ["box/*-*.json", "box/machine.json", "benchmarks.json", "_torchpace/box/*"]
)
def test_a_truncated_file_is_set_aside_and_reported(measured, rows, pattern):
    project = measured
    (path,) = project.results.glob(pattern)
    remains = path.read_bytes()[:20]
    path.write_bytes(remains)
    assert "It is kept as" in project.torchpace("run", "--force").stderr
    assert [kept.read_bytes() for kept in project.results.glob("_torchpace/damaged/*")] == [remains]
    assert rows()[A]["status"] == "ok"
    assert "damaged" in front_page(project)


def test_a_record_from_a_later_release_is_refused_and_left_alone(measured):
    project = measured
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


@pytest.mark.parametrize("size", ["quick", "full"])
def test_a_stale_folder_does_not_bring_back_an_older_suite(project, tmp_path, size):
    def measure(version, *arguments):
        suite = f"""
            import os
            def track_n(n): return 1
            track_n.params, track_n.version = [os.environ["TORCHPACE_SIZE"]], "{version}"
            if os.environ["TORCHPACE_SIZE"] == "full":
                def track_only_full(): return 1
        """
        project.commit(f"Version {version}", {"benchmarks/suite.py": suite})
        project.torchpace("run", *arguments)

    def described():
        index = json.loads((project.results / "benchmarks.json").read_text())
        del index["version"]
        return {name: (one["version"], one["params"]) for name, one in index.items()}

    # A runner that keeps its folder from week to week.
    measure(1, "--size", size, "-m", "weekly")
    measure(2, "--size", "full", "-m", "weekly")
    assert described()["suite.track_n"][0] == {"quick": "1", "full": "2"}[size]
    shutil.move(project.results, tmp_path / "stale")
    measure(3)
    shutil.copytree(project.results, tmp_path / "fresh")
    project.torchpace("merge", tmp_path / "stale")
    assert described() == {"suite.track_n": ("3", [["'quick'"]])}
    shutil.rmtree(project.results)
    project.torchpace("merge", tmp_path / "stale", tmp_path / "fresh")
    assert described() == {"suite.track_n": ("3", [["'quick'"]])}


def test_ci_has_a_stable_name_and_records_the_real_hardware(project):
    variables = {name: value for name, value in os.environ.items() if name != "TORCHPACE_MACHINE"}
    project.torchpace("run", env={**variables, "CI": "true"})
    (results,) = json.loads(project.torchpace("report", "--format", "json").stdout)["results"]
    assert results["machine"].startswith("ci-")
    assert results["hardware"][0]["cores"] == os.cpu_count()
    assert "cpu" not in next(iter_results(str(project.results))).params
    assert "names a folder" in project.torchpace("run", "-m", "../up", status=2).stderr


def test_merge_joins_shards_and_names_a_missing_one(project, rows, tmp_path):
    for number in (1, 2):
        project.torchpace("run", "--shard", f"{number}/2")
        shutil.move(project.results, tmp_path / f"shard{number}")
    assert (
        "shard 2/2 is missing" in project.torchpace("merge", tmp_path / "shard1", status=3).stderr
    )
    project.torchpace("merge", tmp_path / "shard1", tmp_path / "shard2")
    assert [row["status"] for row in rows().values()] == ["ok", "ok"]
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


def test_one_commit_at_a_time_starts_an_anchored_series(project, rows):
    first = project.git("rev-parse", "HEAD")
    project.torchpace("run", "NEW", "--anchor", "auto", "-b", "'a'")
    project.commit("Second", costs(a=2))
    project.torchpace("run", "NEW", "--anchor", "auto", "-b", "'a'")
    assert rows()[A]["anchor"] == first
    assert "No new commits" in project.torchpace("run", "NEW", "-n", "-b", "'a'").stdout
    project.torchpace("run", "NEW")
    assert rows(first)[B]["status"] == "ok"


def test_a_lone_commit_whose_suite_does_not_import_is_recorded(measured, rows):
    project = measured
    project.commit("Broken", {"lib.py": "raise ImportError('gone')"})
    project.torchpace("run", status=3)
    assert rows()[A]["reason"] == "ImportError: gone"
