"""`compare` on real processes and real git history."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from scratch import SUITE, Scratch, alive, costs, run, strict_json, wait_for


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


def test_no_budget_is_inconclusive_and_says_so(project):
    assert "could be shown neither" in project.torchpace("compare", "--budget", "0").stdout


def test_any_asv_suite_works(project):
    suite = """
        import os, clock, lib
        from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params

        class Cached:
            def setup_cache(self):
                open("data", "w").write("7")
                return lib.COST["a"]
            def track_cached(self, cost):
                return cost * int(open("data").read())

        class Fresh:
            timer = staticmethod(clock.read)
            def setup(self):
                self.items = [1]
            def time_pop(self):
                clock.spend(self.items.pop())
            def teardown(self):
                open(os.environ["ASV_CONF_DIR"] + "/../torn down", "w")

        def timeraw_sleep():
            return f"time.sleep({lib.COST['a'] * 20})", "import time"
        def peakmem_grow():
            b"x" * int(lib.COST["a"] * 2e10)
        def track_score():
            return 1 / lib.COST["a"]
        track_score.better = "higher"
        def track_late_skip():
            raise SkipNotImplemented("not today")
        @skip_for_params([(2,)])
        def track_some(n):
            return n
        track_some.params = [1, 2]
    """
    project.commit("Suite", {"benchmarks/suite.py": suite})
    project.write(costs(a=5))
    _, found = project.compare(status=1)
    assert {name: (case["verdict"], case["regression"]) for name, case in found.items()} == {
        "Cached.track_cached": ("larger", False),
        "Fresh.time_pop": ("same", False),
        "timeraw_sleep": ("slower", True),
        "peakmem_grow": ("larger", True),
        "track_score": ("smaller", True),
        "track_late_skip": ("skipped", False),
        "track_some(1)": ("same", False),
        "track_some(2)": ("skipped", False),
    }
    assert found["track_late_skip"]["reason"] == "not today"
    assert (project.path.parent / "torn down").exists()
    assert project.compare("-b", "cached")[0]["verdict"] == "same"


def test_a_suite_that_asks_for_spawn_is_not_forked_after_import(project):
    project.configure(launch_method="spawn")
    project.write(
        {
            "benchmarks/suite.py": "import os\nPID = os.getpid()\ndef track_own(): return"
            " int(PID == os.getpid())"
        }
    )
    assert project.compare()[1]["track_own"]["head"] == 1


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
            print(json.dumps([kind, os.getppid(), len(os.sched_getaffinity(0))]), file=log)
    params, timer, number = ["idle", "working"], clock.read, 1
"""


def test_each_round_has_new_parents_and_only_a_working_thread_unpins_a_pair(project):
    project.write({"benchmarks/suite.py": WITNESS})
    rounds = max(len(case["pairs"]) for case in project.compare()[1].values())
    seen = list(map(json.loads, (project.path.parent / "seen").read_text().splitlines()))
    assert len({parent for _, parent, _ in seen}) == 2 * rounds >= 8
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
    project.write({"benchmarks/suite.py": suite})
    project.compare("--budget", "0")
    calm, noisy = ((project.path.parent / f"calls {noise}").stat().st_size for noise in (0, 1))
    assert noisy > 1.5 * calm


MISHAPS = {
    "crash": ("os.kill(os.getpid(), 11)", "crashed"),
    "leave": ("os._exit(0)", "exited with status 0"),
    "hang": ("time.sleep(600)", "timed out"),
    "flood": ("[print('x' * 9999) for _ in iter(int, 1)]", "printed more than"),
    "wrong": ("assert 1 == 2, 'wrong answer'", "wrong answer"),
}


def test_mishaps_break_their_own_case_and_only_on_the_head(project):
    suite = (
        SUITE
        + f"""
    def time_mishap(name):
        getattr(lib, name)()
    time_mishap.params = {list(MISHAPS)}
    time_mishap.timeout = 3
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


def test_calibrate_puts_asv_continuous_to_the_same_trials(project, tmp_path):
    project.configure(environment_type="virtualenv", install_command=[], uninstall_command=[])
    suite = """
        import time
        def time_nap(kind): time.sleep(0.004)
        params, number, repeat, warmup_time = ["it's (a)"], 1, 8, 0
    """
    project.write({"benchmarks/suite.py": suite})
    output = tmp_path / "rates.json"
    arguments = "--trials", "1", "--slowdown", "900", "--threshold", "50%", "--json", output
    project.torchpace("calibrate", "--against-asv", *arguments)
    rows = strict_json(output.read_text())["rows"]
    found = {
        row["method"]: row["found"]["hits"]
        for row in rows
        if row["median_seconds"] and row["found"]
    }
    assert found == {"torchpace": 1, "asv continuous": 1, "asv, forkserver": 1}
    assert not project.results.exists()


def test_bisect_passes_over_broken_commits_and_names_the_culprit(project):
    start = project.git("rev-parse", "HEAD")
    files = [costs(), {"lib.py": "syntax error"}, costs(), costs(a=1.2), costs(a=1.2)]
    commits = [project.commit(f"Step {number}", edit) for number, edit in enumerate([{}, *files])]
    found = project.torchpace("bisect", start, "HEAD", "-b", "time_it", status=1).stdout
    assert f"confirmed against its parent:\n{commits[4]} Step 4" in found
    assert f"{commits[2][:8]}  passed over" in found
    assert "why:" in found
    assert "No regression" in project.torchpace("bisect", start, commits[3], "-b", "'a'").stdout
    assert "older commit goes first" in project.torchpace("bisect", "HEAD", start, status=2).stderr


def test_a_shallow_clone_compares_its_working_tree(project, tmp_path):
    project.commit("Second")
    run(["git", "clone", "--depth=1", project.path.as_uri(), "clone"], tmp_path)
    clone = Scratch(tmp_path / "clone")
    clone.write(costs(a=2))
    assert clone.compare("--budget", "0")[1]["Work.time_it(a)"]["ratio"] == pytest.approx(2, 0.05)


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
