"""`compare` on real processes and real git history."""

import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from scratch import SUITE, Scratch, alive, costs, run, strict_json, wait_for
from torchpace.render import terminal


def test_a_slowdown_in_the_working_tree_is_found_and_nothing_is_touched(project):
    project.write({**costs(a=1.05), "new file.txt": "x"})
    before = project.git("status", "--porcelain"), project.git("for-each-ref")
    data, found = project.compare(status=1)
    slower = found["Work.time_it(a)"]
    assert (data["schema"], data["verdict"]) == (1, "slower")
    assert (slower["verdict"], slower["metric"], slower["params"]) == (
        "slower",
        "time",
        {"kind": "a"},
    )
    assert slower["interval"][0] < slower["ratio"] == pytest.approx(1.05, abs=0.01)
    assert len(slower["pairs"]) >= 4
    assert slower["why"]
    assert found["Work.time_it(b)"]["verdict"] == "same"
    assert (project.git("status", "--porcelain"), project.git("for-each-ref")) == before
    assert not project.results.exists()


def test_three_dots_compare_from_the_merge_base(project):
    project.git("branch", "topic")
    project.commit("Faster on main", costs(a=0.5))
    assert project.compare("main...topic", "-b", "'a'")[0]["verdict"] == "same"
    assert project.compare("topic", "main", "-b", "'a'")[0]["verdict"] == "faster"


@pytest.mark.slow
def test_under_a_budget_a_suspect_leads_and_comes_with_the_command_that_settles_it(project):
    project.write(costs(a=1.01, b=1.2))
    report = project.torchpace("compare", "--budget", "0").stdout
    assert report.startswith("Passes, with 1 suspect left undecided, 1 case undecided")
    assert report.index("time_it(b)") < report.index("time_it(a)")
    settled = project.torchpace(*shlex.split(report.splitlines()[-1])[1:], status=1).stdout
    assert settled.startswith("Fails: 1 regression\n1 slower · 1 same")
    project.torchpace("compare", "--budget=0", "--fail-on=inconclusive", status=1)


def test_a_case_far_worse_is_confirmed_past_the_budget_and_a_part_of_the_suite_says_so(
    project, tmp_path
):
    project.write(costs(a=99))
    page, comment = tmp_path / "report.html", tmp_path / "report.md"
    arguments = "--budget=0", "-b", "'a'", "--html", page, "--markdown", comment
    report = project.torchpace("compare", *arguments, status=1).stdout
    for text in (report, page.read_text(), comment.read_text()):
        assert text.index("Fails: 1 regression") < text.index("Only part of the suite ran: 1 of 2")


def test_users_choose_what_fails(project):
    suite = """
        import lib
        better = "lower"
        def track_plain(): return lib.N
        def track_named(): return lib.N
        def track_own(): return lib.N
        track_own.regression_threshold = 0.01
    """
    project.configure(regressions_thresholds={".*named": 0.5})
    project.commit("Suite", {"lib.py": "N = 100", "benchmarks/suite.py": suite})
    project.write({"lib.py": "N = 104"})

    def failing(*arguments):
        found = project.compare(*arguments, status=1)[1]
        return {name for name, case in found.items() if case["regression"]}

    assert failing() == {"track_plain", "track_own"}
    assert failing("--floor", "5%") == {"track_own"}
    project.write({"benchmarks/suite.py": suite.replace("0.01", "'1%'")})
    assert "is a fraction" in project.torchpace("compare", status=2).stderr


def test_a_threshold_of_two_per_cent_finds_two_per_cent(project):
    project.write(costs(a=1.02))
    data, found = project.compare("--threshold", "2%", status=1)
    assert [case["verdict"] for case in found.values()] == ["slower", "same"]
    assert data["rule"]["floor"] == 0.01


def test_skipped_cases_take_no_share_of_the_error_rate_and_a_class_skips_once(project, tmp_path):
    skipping = f"""
    class Gpu:
        def setup(self):
            open({str(tmp_path / "tries")!r}, "a").write(".")
            raise NotImplementedError("no GPU")
        def time_one(self): pass
        def peakmem_one(self): pass
        def track_one(self): pass
    """
    project.commit("Suite", {"benchmarks/suite.py": SUITE + skipping})
    data, found = project.compare("--measure-all", "--budget=0")
    assert (data["rule"]["family"], found["Gpu.track_one"]["reason"]) == (2, "no GPU")
    assert (tmp_path / "tries").read_text() == ".."


def test_a_log_is_never_silent_for_long(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_LONGEST_SILENCE", 0.01)
    terminal._err.cache_clear()
    said = []
    with terminal.progress() as step:
        step("building", 0, 1, "")
        wait_for(
            lambda: said.append(capsys.readouterr().err) or "".join(said).count("building") > 2
        )
    terminal._err.cache_clear()
    assert "\x1b" not in "".join(said)


WITNESS = """
    import json, os, threading, time, clock
    def setup(kind):
        if threading.active_count() == 1:
            def work():
                while kind == "working": sum(range(999))
                time.sleep(600)
            threading.Thread(target=work, daemon=True).start()
    def time_it(kind):
        clock.spend(1)
        time.sleep(0.01)
        with open(os.environ["ASV_CONF_DIR"] + "/../seen", "a") as log:
            cores, folder = len(os.sched_getaffinity(0)), os.environ["ASV_ENV_DIR"]
            print(json.dumps([kind, (os.getppid(), folder), cores]), file=log)
    params, timer, number = ["idle", "working"], clock.read, 1
"""


@pytest.mark.slow
def test_each_round_has_new_parents_and_folders_and_only_a_working_thread_unpins_a_pair(project):
    project.commit("Witness", {"benchmarks/suite.py": WITNESS})
    rounds = max(len(case["pairs"]) for case in project.compare("--measure-all")[1].values())
    seen = list(map(json.loads, (project.path.parent / "seen").read_text().splitlines()))
    for part in (0, 1):
        assert len({parent[part] for _, parent, _ in seen}) >= 2 * rounds >= 8
    fewest = {k: min(cores for kind, _, cores in seen if kind == k) for k in ("idle", "working")}
    assert fewest == {"idle": 1, "working": len(os.sched_getaffinity(0))}


def test_only_a_noisy_pair_takes_further_turns(project):
    suite = """
        import os, random, time, clock
        def time_it(noise):
            clock.spend(random.lognormvariate(0, noise))
            time.sleep(0.002)
            with open(os.environ["ASV_CONF_DIR"] + f"/../calls {noise}", "a") as log:
                log.write(".")
        params, timer, number, warmup_time = [0, 1], clock.read, 1, 0
    """
    project.commit("Noisy", {"benchmarks/suite.py": suite})
    project.compare("--budget=0", "--measure-all", "--floor=1000%")
    calm, noisy = ((project.path.parent / f"calls {noise}").stat().st_size for noise in (0, 1))
    # The calls that make the record are the same for both.
    assert noisy > calm + 20


MISHAPS = {
    "crash": ("os.kill(os.getpid(), 11)", "crashed"),
    "leave": ("os._exit(0)", "exited with status 0"),
    "hang": ("time.sleep(600)", "timed out"),
    "flood": ("[print('x' * 9999) for _ in iter(int, 1)]", "printed more than"),
    "wrong": ("assert 1 == 2, 'wrong answer'", "wrong answer"),
}


@pytest.mark.slow
def test_mishaps_break_their_own_case_and_only_on_the_head(project):
    suite = (
        SUITE
        + f"""
    def time_mishap(name):
        getattr(lib, name)()
    time_mishap.params = {list(MISHAPS)}
    time_mishap.timeout = 2
    """
    )
    sound = costs()["lib.py"] + "".join(f"\ndef {name}(): pass" for name in MISHAPS)
    good = project.commit("Sound", {"benchmarks/suite.py": suite, "lib.py": sound})
    ill = "".join(f"\ndef {name}(): {code}" for name, (code, _) in MISHAPS.items())
    bad = project.commit("Ill", {"lib.py": "import os, time\n" + sound + ill})
    data, found = project.compare(good, bad, status=3)
    assert data["verdict"] == "broken"
    for name, (_, reason) in MISHAPS.items():
        assert found[f"time_mishap({name})"]["verdict"] == "broken"
        assert reason in found[f"time_mishap({name})"]["reason"]
    assert found["Work.time_it(a)"]["verdict"] == "same"
    mended = project.compare(bad, good, "-b", "crash")[1]["time_mishap(crash)"]
    assert mended["verdict"] == "added"
    assert "broken on the base" in mended["reason"]


def test_a_module_that_does_not_import_is_never_passed_over(project):
    project.write({"lib.py": "raise RuntimeError('no')"})
    assert project.compare(status=3)[1]["Work.time_it(a)"]["reason"] == "RuntimeError: no"
    project.write({**costs(), "benchmarks/other.py": "import nothing_here"})
    assert "nothing_here" in project.compare("--budget", "0", status=3)[1]["other"]["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "HEAD"], "unknown ref nowhere"),
        (["-b", "time_ti"], "Nearest: suite.Work.time_it"),
        (["-b", "("], "no regular expression"),
        (["--shard", "3/2"], "I/N"),
        (["--subject", "x"], "no subject x"),
        (["--fail-on", "removed,slow"], "not slow"),
    ],
)
def test_wrong_usage_is_status_2(project, arguments, message):
    assert message in project.torchpace("compare", *arguments, status=2).stderr


def test_a_failed_build_and_an_empty_measurement_are_status_3(project):
    project.write(
        {
            "benchmarks/suite.py": "def setup(): raise NotImplementedError('no GPU')\ndef"
            " time_x(): pass"
        }
    )
    assert "Nothing was measured" in project.torchpace("compare", status=3).stdout
    project.configure(build_command=["python -c \"exit('no compiler')\" {build_cache_dir}"])
    assert "no compiler" in project.compare(status=3)[1]["build"]["reason"]


@pytest.mark.parametrize("command", ["compare", "run"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_controller(project, command, how):
    suite = """
        import os, subprocess
        def time_forever():
            child = subprocess.Popen(["sleep", "600"])
            open(os.environ["ASV_CONF_DIR"] + "/../running", "w")
            child.wait()
    """
    project.write({"benchmarks/suite.py": suite})
    controller = project.start(command)
    wait_for((project.path.parent / "running").exists)
    descendants = psutil.Process(controller.pid).children(recursive=True)
    assert len(descendants) >= 3
    controller.send_signal(how)
    assert controller.wait(30) not in (0, 1)
    wait_for(lambda: not alive(descendants), 10)


def test_the_bases_benchmarks_judge_and_edited_ones_are_tried(project):
    base = project.git("rev-parse", "HEAD")
    shrunk = (
        SUITE.replace("lib.COST[kind]", "lib.COST[kind] * 0 + 1") + "\n    def time_new(): 1 / 0\n"
    )
    head = project.commit("Hide it", {**costs(a=2), "benchmarks/suite.py": shrunk})
    data, found = project.compare(base, head, "--base-suite", status=3)
    assert found["Work.time_it(a)"]["verdict"] == "slower"
    assert "ZeroDivisionError" in found["time_new"]["reason"]
    assert "benchmarks/suite.py" in data["notes"][0]


def test_shards_merge_into_one_comparison_and_a_missing_one_is_named(project, tmp_path):
    project.write(costs(a=1.5))
    for number, status in ((1, 1), (2, 0), (3, 0)):
        output = tmp_path / f"shards/{number}/shard.json"
        project.torchpace("compare", "--shard", f"{number}/3", "--json", output, status=status)
    project.torchpace("merge", tmp_path / "shards", "--json", tmp_path / "all.json", status=1)
    merged = strict_json((tmp_path / "all.json").read_text())
    assert [case["verdict"] for case in merged["cases"]] == ["slower", "same"]
    assert merged["rule"]["family"] == 2
    assert (
        "Shard 1/3 is missing"
        in project.torchpace("merge", *tmp_path.glob("shards/[23]"), status=3).stdout
    )
    twice = project.torchpace("merge", tmp_path / "shards", tmp_path / "shards/1", status=2)
    assert "given twice" in twice.stderr


@pytest.mark.slow
def test_calibrate_plants_real_slowdowns_for_torchpace(project, tmp_path):
    project.write({"benchmarks/suite.py": "import time\ndef time_nap(): time.sleep(0.004)"})
    output = tmp_path / "rates.json"
    done = project.torchpace(
        "calibrate", "--trials", "1", "--slowdown", "300", "--threshold", "50%", "--json", output
    )
    identical, planted = strict_json(output.read_text())["rows"][:2]
    assert identical["false_alarms"]["hits"] == 0
    assert planted["found"]["hits"] == 1
    assert "1/1 [2.5, 100]" in done.stdout


def test_an_interrupted_calibration_keeps_its_finished_trials(project, tmp_path):
    suite = """
        import os, time
        def time_nap():
            if "TORCHPACE_PLANT" in os.environ:
                open(os.environ["ASV_CONF_DIR"] + "/../second", "w")
            time.sleep(0.004)
    """
    project.write({"benchmarks/suite.py": suite})
    output = tmp_path / "rates.json"
    controller = project.start("calibrate", "--threshold", "50%", "--json", output)
    wait_for((tmp_path / "second").exists, 120)
    controller.terminate()
    assert controller.wait(30) == 130
    assert strict_json(output.read_text())["rows"][0]["false_alarms"]["total"] == 1


def test_a_shallow_clone_compares_its_working_tree(project, tmp_path):
    project.commit("Second")
    run(["git", "clone", "--depth=1", project.path.as_uri(), "clone"], tmp_path)
    clone = Scratch(tmp_path / "clone")
    clone.write(costs(a=2))
    assert clone.compare("--budget", "0", status=1)[1]["Work.time_it(a)"]["ratio"] == pytest.approx(
        2, 0.05
    )


def test_a_reader_that_leaves_changes_neither_the_status_nor_the_files(project, tmp_path):
    command = [sys.executable, "-m", "torchpace", "compare", "--budget=0", "--json", tmp_path / "f"]
    with subprocess.Popen(command, cwd=project.path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert strict_json((tmp_path / "f").read_text())["cases"]


def test_bisect_does_not_call_a_case_that_its_start_cannot_run_unchanged(project):
    start = project.commit("Broken", {"lib.py": "syntax error"})
    project.commit("Mended", costs())
    assert "cannot be compared" in project.torchpace("bisect", start, "HEAD", status=3).stderr
