"""An asv suite means what it means under asv, in `run` and `compare` alike."""

import json
import os
import re
import sys

import pytest

from scratch import CONFIG, ROOT, costs
from torchpace.asvlib import config
from torchpace.asvlib.matrix import choose_environments


@pytest.mark.slow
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
        timeraw_sleep.repeat, timeraw_sleep.warmup_time = 1, 0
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


def test_what_a_call_leaves_to_its_caller_is_timed_and_no_stray_tracer_is(project):
    suite = """
        import asyncio, sys, tracemalloc, clock, lib
        sys.settrace(lambda *_: None)
        timer, repeat, number, warmup_time = clock.read, 2, 1, 0

        class Async:
            async def setup_cache(self):
                return 2
            async def setup(self, cost):
                self.loop = asyncio.get_running_loop()
            async def teardown(self, cost):
                open(lib.LOG, "w").close()
            async def time_call(self, cost):
                assert asyncio.get_running_loop() is self.loop
                clock.spend(cost)
            async def time_items(self, cost):
                yield await self.time_call(cost)
            def time_returned(self, cost):
                return asyncio.gather(self.time_call(1), self.time_call(1))
            async def track_value(self, cost):
                return cost

        def time_generator():
            return (clock.spend(1) for _ in "ab")
        def time_map():
            return map(clock.spend, [1, 1])
        def track_tracers():
            return 2 * tracemalloc.is_tracing() + bool(sys.gettrace())
    """
    log = project.path.parent / "torn down"
    lib = f"import tracemalloc\ntracemalloc.start()\nLOG = {str(log)!r}"
    project.commit("Suite", {"benchmarks/suite.py": suite, "lib.py": lib})
    project.torchpace("run")
    values = {name: row["value"] for name, row in project.stored().items()}
    assert list(values.values()) == pytest.approx([2] * 7, rel=0.02), values
    assert log.exists()


def test_a_suite_that_asks_for_spawn_is_not_forked_after_import(project):
    project.configure(launch_method="spawn")
    project.commit(
        "Suite",
        {
            "benchmarks/suite.py": "import os\nPID = os.getpid()\ndef track_own(): return"
            " int(PID == os.getpid())"
        },
    )
    assert project.compare("--measure-all")[1]["track_own"]["head"] == 1


def test_a_suite_whose_import_starts_a_thread_is_not_forked_either(project):
    suite = """
        import threading, time
        thread = threading.Thread(target=time.sleep, args=[600], daemon=True)
        thread.start()
        def track_alive(): return int(thread.is_alive())
    """
    project.commit("Suite", {"benchmarks/suite.py": suite})
    data, found = project.compare("--measure-all")
    assert (found["track_alive"]["head"], "starts threads" in " ".join(data["notes"])) == (1, True)


@pytest.mark.slow
def test_attributes_and_hooks_mean_the_same_in_run_and_compare(project, tmp_path):
    suite = f"""
        import os, sys, time, clock, lib
        from importlib.metadata import version
        from asv_runner.benchmarks.mark import SkipNotImplemented

        class First:
            number, repeat, warmup_time, timer = 1, 1, 0, staticmethod(clock.read)
            calls, sample_time = 0, 0.5
            def time_call(self):
                self.calls += 1
                clock.spend(lib.COST["a"] if self.calls == 1 else 1e-4)

        class _Sized:
            def setup_cache(self): return self.size
            def track_size(self, size): return size
        class Small(_Sized): size = 1
        class Large(_Sized): size = 2

        class Tidy:
            def setup(self):
                self.path = {str(tmp_path)!r} + f"/held {{os.getpid()}}"
                os.mkdir(self.path)
            def teardown(self): os.rmdir(self.path)
            def track_skips(self): raise SkipNotImplemented("not here")
            def track_fails(self): 1 / 0

        def track_samples(): return {{"samples": [1.0, 2.0, 9.0], "number": 1}}
        def track_threads(): return int(os.environ.get("OMP_NUM_THREADS", 0))
        def time_hangs(): print("the cause", flush=True); time.sleep(600)
        time_hangs.timeout = 0.5
    """
    project.configure(environment_type="existing:same")
    project.commit("Suite", {"benchmarks/suite.py": suite})
    project.write(costs(a=10))
    compared = project.compare(status=3)[1]
    assert (
        "uses sample_time"
        in project.torchpace("compare", "-b", "First", "--budget=0", status=1).stderr
    )
    project.torchpace("run", status=3)
    stored = project.stored()
    assert compared["First.time_call"]["verdict"] == "slower"
    threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    values = {
        "Small.track_size": 1,
        "Large.track_size": 2,
        "track_samples": 2,
        "track_threads": threads,
    }
    for name, value in values.items():
        assert compared[name]["head"] == stored[name]["value"] == value
    assert all("the cause" in found["time_hangs"]["reason"] for found in (compared, stored))
    assert not list(tmp_path.glob("held *"))
    index = json.loads((project.results / "benchmarks.json").read_text())
    assert index["suite.track_samples"]["version"].isalnum()


def test_each_environment_of_include_has_the_size_and_none_sees_the_users_packages(tmp_path):
    python = "{}.{}".format(*sys.version_info)
    include = [{"python": python, "env_nobuild": {"MODE": "x"}}, {"python": python, "six": ""}]
    path = tmp_path / "asv.conf.json"
    path.write_text(json.dumps({**CONFIG, "environment_type": "virtualenv", "include": include}))
    found = choose_environments(config.load(path, print), tmp_path, None, "full", print)
    assert ["TORCHPACE_SIZEfull" in environment.name for environment in found] == [True] * 3
    assert all(environment.variables(False)["PYTHONNOUSERSITE"] for environment in found)


def test_the_manual_accounts_for_every_key_of_the_config():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/config.md").read_text()))
    assert set(config._Keys.model_fields) - named == set()


def test_a_mem_case_is_compared_and_explained(project, monkeypatch):
    monkeypatch.delenv("ASV_PYTHONPATH")
    suite = "import lib\ndef mem_kept(): return bytearray(lib.N)"
    project.commit("Kept", {"benchmarks/suite.py": suite, "lib.py": "N = 100_000"})
    project.write({"lib.py": "N = 200_000"})
    case = project.compare(status=1)[1]["mem_kept"]
    assert (case["verdict"], case["ratio"]) == ("larger", pytest.approx(2, rel=0.01))
    assert "bytearray objects in the result" in case["why"][0]


@pytest.mark.slow
def test_run_lends_the_compiler_only_where_that_cannot_change_a_value(project, tmp_path):
    suite = f"""
        import clock, sys
        def note(name):
            with open({str(tmp_path / "log")!r}, "a") as log:
                print(name, "torch._inductor.compile_fx" in sys.modules, file=log)
        class Compiled:
            timer, number, repeat, rounds = staticmethod(clock.read), 1, 1, 2
            warmup_time = 1e-9
            def time_a_steady(self):
                if not clock.now:
                    note("steady")
                import torch._inductor.compile_fx
                clock.spend(1)
            def time_first(self):
                note("first")
                clock.spend(1)
            time_first.warmup_time, time_first.rounds = 0, 1
            def peakmem_it(self): note("peakmem")
            def track_any(self): return note("any") or 1
            def track_count(self): return note("count") or 1
            track_count.warm_compiler = True
    """
    project.commit("Compiles", {"benchmarks/suite.py": suite})
    project.torchpace("run")
    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert lines[0] == ["steady", "False"]
    assert sorted(name for name, loaded in lines if loaded == "True") == ["count", "steady"]
    assert {name for name, _ in lines} == {"steady", "first", "peakmem", "any", "count"}
