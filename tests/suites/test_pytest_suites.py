"""pytest-benchmark suites, collected and run by the real pytest."""

import importlib.metadata
import inspect
import random
import socket
import venv

import pytest
from packaging.requirements import Requirement

import wheels
from libraries import LAX, OPTIONS, library
from scratch import CLOCK, Scratch, strict_json

# A conftest at the top makes pytest put the working tree first on Python's path.
CONFTEST = """
    import clock, lib, pytest
    def pytest_addoption(parser):
        parser.addoption("--scale", type=int, default=1)
    def pytest_collection_modifyitems(items):
        for item in items:
            if not item.get_closest_marker("benchmark"):
                item.add_marker(pytest.mark.benchmark(timer=clock.read))
"""
LIB = """
    import clock
    def work(kind):
        return slow() if kind == "a" else clock.spend(0.001) or 42
    def slow():
        clock.spend({cost})
        return {answer}
"""
WORK = """
    import lib, pytest
    @pytest.mark.parametrize("kind", ["a", "b"])
    def test_work(benchmark, kind):
        assert benchmark.pedantic(lib.work, (kind,), rounds=4) == 42
"""


def lib(cost=0.001, answer=42):
    return {"lib.py": LIB.format(cost=cost, answer=answer)}


def create(path, files):
    path.mkdir()
    scratch = Scratch(path)
    scratch.git("init", "--initial-branch=main")
    scratch.commit("Start", {"clock.py": CLOCK, "conftest.py": CONFTEST, **lib(), **files})
    return scratch


def interpreter(folder, *names):
    """The flag for a Python that has only these of our packages, and what they need."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    waiting = ["pip", "asv_runner", *names]
    while waiting:
        package = importlib.metadata.distribution(waiting.pop())
        needs = map(Requirement, package.requires or ())
        waiting += (n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""}))
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
    return f"--python={folder}/bin/python"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """It has pytest, and no pytest-benchmark."""
    return interpreter(tmp_path_factory.mktemp("python"), "pytest")


@pytest.fixture
def project(tmp_path):
    return create(tmp_path / "my café project", {"bench/test_speed.py": WORK})


@pytest.fixture
def compare(project, python):
    return lambda *more, status=0: project.compare(
        "HEAD", "--pytest=bench", python, *more, status=status
    )


@pytest.mark.slow
def test_a_regression_is_explained_though_the_last_rounds_were_of_another_file(project, compare):
    noisy = """
        import clock, lib, os, random
        def test_noisy(benchmark):
            bias = random.Random(os.getpid()).uniform(0.9, 1.1)
            benchmark.pedantic(lambda: lib.slow() and clock.spend(bias), rounds=4)
    """
    project.commit("Noisy", {"bench/test_noisy.py": noisy})
    project.write({"lib.py": lib()["lib.py"].replace("return 42", "return work('b')")})
    _, cases = compare(r"--bench=noisy|a\)", status=1)
    assert cases["test_work(a)"]["why"][0].startswith("Python calls")


FEATURES = """
    import asyncio, pathlib, random, pytest, pytest_codspeed, clock
    from pytest_benchmark.fixture import BenchmarkFixture
    AT_IMPORT = random.random()

    @pytest.fixture
    def log():
        calls = []
        yield calls
        calls.clear()

    @pytest.mark.benchmark(group="marked", timer=clock.read, min_rounds=7)
    def test_call(benchmark: BenchmarkFixture, log, request, tmp_path):
        log.append("fixture")
        result = benchmark(lambda a, b=0: clock.spend(0.002) or (a + b, len(log)), 1, b=2)
        assert result == (3, 1)
        benchmark.extra_info.update(
            scale=request.config.getoption("scale"), drawn=[AT_IMPORT, random.random()],
            data=pathlib.Path("data.txt").read_text(), nan=float("nan"),
        )
        open("left-behind.txt", "w").close()

    class TestRounds:
        def test_setup(self, benchmark, log):
            benchmark.group = "rounds"
            def setup():
                clock.spend(1)
                log.append("setup")
                return ([1, 2],), {"extra": 3}
            def target(items, extra):
                clock.spend(0.003)
                log.append("call")
                return items.pop() + extra
            after = lambda *_, **__: log.append("teardown")
            hooks = {"setup": setup, "teardown": after}
            assert benchmark.pedantic(target, **hooks, rounds=6, warmup_rounds=2) == 5
            assert log == ["setup", "call", "teardown"] * 8

        def test_once(self, benchmark):
            assert benchmark.pedantic(next, (iter("x"),)) == "x"

    @pytest.mark.parametrize("model", [object(), object()], ids=["small", "large"])
    @pytest.mark.parametrize("rows,shape", [(1, (2, 3)), (10, None)])
    def test_table(benchmark, rows, shape, model):
        benchmark(clock.spend, rows / 1000)

    def pytest_generate_tests(metafunc):
        if "size" in metafunc.fixturenames:
            metafunc.parametrize("size", [metafunc.config.getoption("scale")])
    def test_generated(benchmark, size):
        benchmark(clock.spend, size / 1000)

    @pytest.mark.skipif(True, reason="no GPU")
    def test_skipped(benchmark): 1 / 0
    @pytest.mark.xfail(reason="known")
    def test_xfail(benchmark): benchmark(lambda: 1 / 0)
    def test_unused(benchmark): pass
    def test_plain(): 1 / 0
    def test_assertion(benchmark):
        assert benchmark(int) == 1
    def test_caught(benchmark):
        with pytest.raises(KeyError):
            benchmark({}.pop, "key")
    def test_fixture(benchmark, missing): pass
    def test_weave(benchmark): benchmark.weave
    def test_import(benchmark): import absent_here
    def test_twice(benchmark): benchmark(int); benchmark(int)
    @pytest.mark.benchmark(cprofile=True)
    def test_cprofile(benchmark): benchmark(int)

    async def later(value):
        await asyncio.sleep(0)
        return clock.spend(0.004) or value
    def lazily():
        yield from (clock.spend(0.002) or item for item in (1, 2))
    def test_whole_async(benchmark):
        assert benchmark(later, 5) == 5
        benchmark.extra_info["mean"] = benchmark.stats["mean"]
        assert benchmark.stats.stats.min <= benchmark.stats.get("q1") <= benchmark.stats["max"]
    def test_whole_within_a_loop(benchmark):
        async def test(): assert await benchmark(later, 5) == 5
        asyncio.run(test())
    def test_whole_rounds(benchmark):
        async def setup(): return (5,), {}
        assert benchmark.pedantic(later, setup=setup, rounds=3) == 5
    def test_whole_generator(benchmark): assert list(benchmark.pedantic(lazily)) == [1, 2]
    def test_dropped(benchmark): benchmark(lambda: later(5) and None)

    @pytest.mark.codspeed_benchmark(timer=clock.read, max_rounds=3)
    async def test_whole_mark(log): await later(log)
    @pytest.mark.benchmark
    def test_bare_mark(): pass
    def test_whole_codspeed(codspeed_benchmark: pytest_codspeed.BenchmarkFixture):
        codspeed_benchmark.pedantic(clock.spend, (0.004,), setup=lambda seconds: None)
"""


@pytest.fixture(scope="module")
def featured(tmp_path_factory, python):
    files = {
        "pyproject.toml": '[tool.torchpace]\npytest = "bench"\npytest_args = "--scale 3"',
        "pytest.ini": "[pytest]\naddopts = --benchmark-skip --strict-markers --codspeed"
        "\nfilterwarnings = error\n  ignore::pytest_benchmark.logger.PytestBenchmarkWarning"
        "\nrequired_plugins = pytest-benchmark",
        "bench/conftest.py": "def pytest_benchmark_update_json(config): pass",
        "bench/deep/test_all.py": FEATURES,
        "bench/test_broken.py": "import nothing_such",
        "bench/test_optional.py": "import pytest\npytest.importorskip('nothing_such')",
        "data.txt": "read from the top",
    }
    project = create(tmp_path_factory.mktemp("features") / "demo", files)
    done = project.torchpace("run", python, status=3)
    rows = {name.removeprefix("test_all."): row for name, row in project.stored().items()}
    return project, rows, " ".join((done.stdout + done.stderr).split())


def test_the_fixture_times_the_call_alone_and_returns_its_result(featured):
    _, rows, _ = featured
    assert rows["test_call"]["value"] == pytest.approx(0.002, rel=0.02)
    assert rows["TestRounds.test_setup"]["value"] == pytest.approx(0.003, rel=0.02)
    assert rows["TestRounds.test_setup"]["facts"] == {"group": "rounds"}
    assert rows["TestRounds.test_once"]["status"] == "ok"
    assert rows["test_generated(3)"]["value"] == pytest.approx(0.003, rel=0.02)
    seeded = random.Random(0).random()
    assert rows["test_call"]["facts"] == {
        "group": "marked",
        "scale": 3,
        "drawn": [seeded, seeded],
        "data": "read from the top",
        "nan": "NaN",
    }


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("skipped", "skipped", "no GPU"),
        ("xfail", "skipped", "expected to fail: known"),
        ("unused", "skipped", "never calls benchmark"),
        ("assertion", "failed", "AssertionError: assert 0 == 1"),
        ("caught", "failed", "KeyError"),
        ("fixture", "failed", "fixture 'missing' not found"),
        ("weave", "failed", "does not support benchmark.weave"),
        ("import", "failed", '(bench/deep/test_all.py:66). Add its package to "requirements"'),
        ("dropped", "failed", "the coroutine later is never run"),
        ("twice", "failed", "a second use of benchmark"),
        ("cprofile", "failed", "does not support cprofile in the benchmark mark"),
    ],
)
def test_a_test_that_gives_no_value_says_why(featured, name, status, reason):
    row = featured[1][f"test_{name}"]
    assert row["status"] == status
    assert reason in row["reason"]


def test_async_and_lazy_calls_and_codspeeds_forms_are_timed_whole(featured):
    _, rows, _ = featured
    times = {name: row["value"] for name, row in rows.items() if "whole" in name}
    assert list(times.values()) == pytest.approx([0.004] * 6, rel=0.02), times
    assert rows["test_whole_async"]["facts"]["mean"] == pytest.approx(0.004, rel=0.02)
    assert rows["test_bare_mark"]["status"] == "ok"


def test_what_is_left_out_is_named(featured):
    project, rows, output = featured
    assert "test_plain" not in rows
    assert "were not run: bench/deep/test_all.py::test_plain." in output
    assert "test_broken does not import: ModuleNotFoundError" in output
    assert "'nothing_such' (bench/test_broken.py:1). Add its package" in output
    assert "pytest skips these files: bench/test_optional.py" in output
    assert "--benchmark-skip, pytest_benchmark_update_json, the mark's max_rounds," in output
    assert project.git("status", "--porcelain", "--ignored") == "!! .asv/"


def test_parameters_are_stored_as_asv_parameters(featured):
    project, rows, _ = featured
    assert {name for name in rows if "table" in name} == {
        f"test_table({values}, {model})"
        for values in ("1, (2, 3)", "10, None")
        for model in ("small", "large")
    }
    stored = strict_json((project.path / ".asv/results/benchmarks.json").read_text())
    table = stored["deep.test_all.test_table"]
    assert table["param_names"] == ["rows", "shape", "model"]
    assert table["params"] == [["1", "10"], ["(2, 3)", "None"], ["'small'", "'large'"]]
    assert stored["deep.test_all.test_call"]["group"] == "marked"


def test_a_narrower_run_keeps_the_rest_of_the_history(featured, python):
    project, rows, _ = featured
    project.torchpace("run", python, "--pytest=bench/deep/test_all.py", "--pytest-args=-k once")
    assert len(project.stored()) == len(rows)
    project.torchpace("publish")
    assert (project.path / ".asv/html/index.html").is_file()


def test_a_slowdown_is_found_with_its_reason_though_pytest_puts_the_tree_first(project, compare):
    project.write(lib(cost=0.002))
    _, cases = compare(status=1)
    slow, other = cases["test_work(a)"], cases["test_work(b)"]
    assert (slow["verdict"], slow["ratio"]) == ("slower", pytest.approx(2, rel=0.02))
    assert "changed functions that it ran: slow" in slow["why"]
    assert (other["verdict"], other["basis"]) == ("same", "identical")


def test_an_assertion_that_fails_after_the_call_breaks_the_case(project, compare):
    project.write(lib(answer=41))
    _, cases = compare("-b", r"\(a\)", status=3)
    assert cases["test_work(a)"]["verdict"] == "broken"
    assert cases["test_work(a)"]["reason"].startswith("AssertionError: assert 41 == 42")
    assert cases["test_work(a)"]["reason"].endswith("(test_speed.py:5)")


@pytest.mark.parametrize(
    "edit",
    [
        {"bench/test_speed.py": WORK.replace('"a", ', "")},
        {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = \"-k 'not [a]'\""},
    ],
    ids=["in the test", "in the settings above it"],
)
def test_a_change_cannot_drop_the_benchmark_that_it_breaks(project, compare, edit):
    project.write({**lib(answer=41), **edit})
    data, cases = compare("--fail-on=removed", status=1)
    assert cases["test_work(a)"]["verdict"] == "removed"
    assert any(f"edits the benchmarks: {next(iter(edit))}." in note for note in data["notes"])


def test_the_bases_suite_judges_a_change_that_blunts_its_test(project, compare):
    project.write({**lib(answer=41), "bench/test_speed.py": WORK.replace("== 42", "")})
    project.commit("Blunt the test")
    project.git("checkout", "--quiet", "HEAD^")
    _, cases = compare("main", "--base-suite", "-b", r"\(a\)")
    assert "the base's stops: AssertionError: assert 41 == 42" in cases["test_work(a)"]["reason"]


def test_sides_that_want_one_port_take_it_in_turn(project, compare):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    test = f"""
        import lib, socket
        def test_port(benchmark):
            with socket.create_server(("127.0.0.1", {port})):
                benchmark.pedantic(lib.work, ("b",), rounds=2)
    """
    project.commit("Bind a port", {"bench/test_speed.py": test})
    data, cases = compare("--measure-all")
    assert cases["test_port"]["verdict"] == "same"
    assert "one after the other" in " ".join(data["notes"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--pytest=bench", "--pytest-args=--scal3"], 2, "unrecognized arguments: --scal3"),
        (["--pytest=bench", "--pytest-args=--benchmark-json=x"], 2, "support --benchmark-json"),
        (["--pytest=bench", "--pytest-args=-k nothing"], 3, "selects no test"),
        (["--pytest=missing"], 2, "missing for pytest to collect"),
        (["--pytest=."], 2, "holds the whole project"),
    ],
)
def test_wrong_usage_is_named(project, python, arguments, status, message):
    done = project.torchpace("compare", "HEAD", python, *arguments, status=status)
    assert message in " ".join((done.stdout + done.stderr).split())


PACKAGED = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"'
    '\nbackend-path = ["."]',
    "backend.py": f"""import pathlib, zipfile
{inspect.getsource(wheels.wheel)}
def build_wheel(folder, *_, **__):
    files = {{str(path): path.read_text() for path in pathlib.Path("pkg").rglob("*.py")}}
    return wheel(folder, "pkg", 1, files)
""",
}
# The side's code must reach the test, and the processes that it starts.
ANSWERS = """
    import multiprocessing, subprocess, sys, pkg, helper
    def test_answer(benchmark):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            spawned = pool.apply(pkg.answer)
        script = "import sys; sys.path.insert(1, 'code'); import pkg; print(pkg.answer())"
        started = int(subprocess.check_output([sys.executable, "-c", script]))
        assert [pkg.answer(), spawned, started, helper.N] == []
"""


@pytest.mark.parametrize(
    ("package", "suite", "files"),
    [
        ("pkg", "pkg/bench", {**PACKAGED, "pkg/bench/__init__.py": "", "pkg/conftest.py": ""}),
        ("code/pkg", "bench", {"pytest.ini": "[pytest]\npythonpath = code"}),
    ],
    ids=["built, with the suite inside it", "not built, on pytest's pythonpath"],
)
def test_no_side_imports_the_working_trees_package(tmp_path, python, package, suite, files):
    code = f"{package}/__init__.py"
    files = {**files, "conftest.py": "import pkg", code: "def answer(): return 1"}
    files["helper.py"] = "N = 1"
    project = create(tmp_path / "demo", {**files, f"{suite}/test_it.py": ANSWERS})
    project.write({code: "def answer(): return 2", "helper.py": "N = 2"})
    done = project.torchpace("run", "--quick", f"--pytest={suite}", python, status=3)
    output = " ".join((done.stdout + done.stderr).split())
    assert "assert [1, 1, 1, 1] == []" in output


def test_a_new_version_number_in_the_file_that_pytest_reads_reaches_no_case(tmp_path, python):
    test = "import pkg\ndef test_it(benchmark): benchmark(pkg.answer)"
    files = {"conftest.py": "", "pkg/__init__.py": "def answer(): pass", "bench/test_it.py": test}
    project = create(tmp_path / "demo", PACKAGED | files)
    project.write({"pyproject.toml": PACKAGED["pyproject.toml"] + "\n[tool.own]\nversion = 2"})
    _, cases = project.compare("--pytest=bench", python)
    assert [case["basis"] for case in cases.values()] == ["identical"]


DISTURBED = """
    import coverage, freezegun, lib, pytest, signal, sys, tracemalloc
    @pytest.fixture
    def watched():
        sys.settrace(lambda *_: None)
        sys.setprofile(lambda *_: None)
        tracemalloc.start()
        with freezegun.freeze_time("2020-01-01"):
            yield
    @pytest.mark.timeout(50)
    @pytest.mark.benchmark(group="on the real clock")
    def test_it(benchmark, watched):
        seen = []
        benchmark(lambda: seen.append([sys.gettrace(), sys.getprofile(), tracemalloc.is_tracing()]))
        assert seen[0] == [None, None, False] and all(seen[-1])
        assert not coverage.Coverage.current() and not signal.alarm(0)
"""


def test_no_tracer_alarm_or_frozen_clock_reaches_the_timing(tmp_path):
    python = interpreter(tmp_path / "python", "pytest-cov", "pytest-timeout", "freezegun")
    files = {"pytest.ini": "[pytest]\naddopts = --cov=lib", "bench/test_it.py": DISTURBED}
    project = create(tmp_path / "demo", files)
    project.torchpace("run", "--pytest=bench", python)
    assert project.stored()["test_it"]["value"] > 0
    assert project.git("status", "--porcelain", "--ignored") == "!! .asv/"


TENSORS = """
    import torch, lib, clock
    from pytest_benchmark.fixture import BenchmarkFixture
    DATA = torch.rand(3)
    def test_call(benchmark):
        assert BenchmarkFixture.__module__ == "pytest_benchmark.fixture"
        assert torch.equal(DATA, torch.rand(3))
        benchmark(lambda: clock.spend(0.001) or torch.empty(lib.SIZE))
    def test_once(benchmark):
        calls = []
        benchmark.pedantic(lambda: calls.append(clock.spend(0.001)) or torch.empty(lib.SIZE))
        assert len(calls) == 1
"""


@pytest.mark.slow
def test_beside_pytest_benchmark_and_xdist_a_test_has_its_peak_tensor_bytes(tmp_path):
    python = interpreter(tmp_path / "python", "pytest-benchmark", "pytest-xdist", "torch", "numpy")
    files = {"lib.py": "SIZE = 4096", "pytest.ini": "[pytest]\naddopts = -n 2 --benchmark-only"}
    project = create(tmp_path / "demo", {**files, "bench/test_it.py": TENSORS})
    project.write({"lib.py": "SIZE = 8192"})
    _, cases = project.compare("HEAD", "--pytest=bench", python, "--budget=0", status=1)
    for name in ("test_call", "test_once"):
        assert cases[name]["ratio"] == pytest.approx(1, abs=0.02)
        assert [cases[f"{name}:peak_bytes"][side] for side in ("base", "head")] == [16384, 32768]


@pytest.mark.slow
def test_a_folder_of_tests_may_be_named_after_its_package(tmp_path):
    lib = "import torch\ndef work():\n    return [torch.ones(1) for _ in range({})]"
    files = {
        **PACKAGED,
        **dict.fromkeys(("pkg/__init__.py", "tests/__init__.py", "tests/pkg/__init__.py"), ""),
        "pkg/core.py": lib.format(1),
        "tests/pkg/test_core.py": "import pkg.core\ndef test_work():\n    pkg.core.work()",
    }
    project = library(tmp_path / "lib", files)
    project.write({"pkg/core.py": lib.format(2)})
    data, _ = project.compare(*OPTIONS, *LAX)
    assert [(edit["path"], edit["state"]) for edit in data["edits"]] == [("pkg/core.py", "judged")]
    refused = project.torchpace("compare", "--tests=pkg", *OPTIONS[2:], status=2)
    assert "holds the package pkg" in " ".join(refused.stderr.split())
