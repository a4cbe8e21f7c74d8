"""The kit, under asv's own runner, and the manual's examples of it."""

import os
import re
import sys
import sysconfig
import tempfile
import types

import pytest
import torch
from asv_runner.discovery import _get_benchmark

from scratch import ROOT, Scratch, run
from torchpace import kit
from torchpace.worker.adapters.asv import _is_checked
from torchpace.worker.probes import work

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/benchmarks.md").read_text(), re.DOTALL)
KIT = {"benchmarks/kit.py": (ROOT / "tools/torchpace/kit.py").read_text(encoding="utf-8")}
# A cold compile by Inductor takes longer than all the rest together.
WITHOUT_INDUCTOR = "^(?!.*inductor)"


@pytest.fixture(autouse=True)
def _own_state(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name, value in {"_current": None, "_claims": {}}.items():
        monkeypatch.setattr(kit, name, value)


def found(owner, method):
    benchmark = _get_benchmark(method, types.ModuleType("suite.module"), owner, None)
    if benchmark.params:
        benchmark.set_param_idx(0)
    return benchmark


def asv_runs(owner, method):
    """The steps of asv_runner's `run`."""
    benchmark = found(owner, method)
    skipped = benchmark.do_setup()
    try:
        return "skipped" if skipped else benchmark.do_run()
    finally:
        benchmark.do_teardown()


def logging(log, answer=2, **attributes):
    class Double(kit.Benchmark):
        repeat, warmup_time = 3, 1e-9

        def setup(self):
            log.append("setup")

        def time_double(self):
            log.append("call")
            return answer

        def check_double(self, answer):
            log.append("check")
            assert answer == 2

        def peakmem_double(self):
            log.append("peakmem")

        track_bytes = kit.track(kit.peak_bytes, time_double)

    return type("Double", (Double,), attributes)


@pytest.mark.parametrize(
    ("method", "attributes", "order"),
    [
        ("time_double", {}, "setup call check call call call call"),
        ("time_double", {"warmup_time": 0}, "setup call call check call call"),
        ("peakmem_double", {}, "setup peakmem call check"),
    ],
)
def test_setup_and_the_check_run_once_and_spoil_no_measurement(method, attributes, order):
    log = []
    asv_runs(logging(log, **attributes), method)
    assert log == order.split()


@pytest.mark.parametrize("method", ["time_double", "peakmem_double", "track_bytes"])
def test_no_method_gives_a_number_for_a_wrong_answer(method):
    with pytest.raises(AssertionError, match="wrong answer: assert 3 == 2"):
        asv_runs(logging([], answer=3, __init__=lambda self: None), method)


@pytest.mark.parametrize("method", ["time_grow", "peakmem_grow", "track_bytes"])
def test_before_call_restores_the_inputs_for_every_call_and_teardown_runs_once(method):
    log = []

    class InPlace(kit.Benchmark):
        params, repeat, warmup_time = [2], 3, 1e-9

        def setup(self, factor):
            self.x = torch.empty(4)

        def before_call(self, factor):
            self.x.fill_(1)

        def time_grow(self, factor):
            log.append(self.x[0].item())
            return self.x.mul_(factor)

        def check_grow(self, answer):
            assert answer.tolist() == [2] * 4

        def peakmem_grow(self, factor):
            self.time_grow(factor)

        def teardown(self, factor):
            log.append("teardown")
            del self.x

        track_bytes = kit.track(kit.peak_bytes, time_grow)

    asv_runs(InPlace, method)
    assert log == [1] * max(2, len(log) - 1) + ["teardown"]


def test_setup_cache_reaches_setup():
    log = []

    def setup(self, cache):
        log.append(cache)

    owner = type("Cached", (kit.Benchmark,), {"setup": setup, "time_it": lambda self, cache: 0})
    owner.setup_cache = lambda self: "cached"
    benchmark = found(owner, "time_it")
    benchmark.set_cache(benchmark.do_setup_cache())
    benchmark.do_setup()
    assert log == ["cached"]


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"check_doubel": lambda self, answer: None}, "no time_doubel to check"),
        ({"check_double": lambda self, answer: answer == 3}, "must raise"),
    ],
)
def test_a_check_that_could_never_fail_is_refused(attributes, words):
    with pytest.raises(TypeError, match=words):
        asv_runs(logging([], **attributes), "time_double")


@pytest.mark.parametrize("where", ["setup", "time_double"])
def test_a_missing_kernel_is_a_failure_and_no_skip(where):
    missing = {where: lambda self: torch.eye(2).to_sparse().cumsum(0)}
    with pytest.raises(RuntimeError, match="not implemented"):
        asv_runs(logging([], **missing), "time_double")
    assert asv_runs(logging([], setup=lambda self: kit.skip("no")), "time_double") == "skipped"


def test_the_version_is_that_of_the_same_class_without_the_kit():
    class Bare:
        def time_it(self):
            return self.x

    class Prepared:
        def setup(self):
            self.x = 1

        def time_it(self):
            return self.x

    for plain in (Bare, Prepared):
        version = found(plain, "time_it").version
        assert found(type(plain.__name__, (plain, kit.Benchmark), {}), "time_it").version == version


def test_the_probes_see_inner_buffers_and_outer_operators_and_print_nothing(capfd):
    x = torch.rand(256, 256)
    assert kit.peak_bytes(lambda: (x + 1) * 2) == pytest.approx(2 * x.nbytes, abs=64)
    assert kit.peak_bytes(lambda: torch.cdist(x, x)) > 2 * x.nbytes
    assert kit.operator_count(lambda: torch.cdist(x, x).clone()) == 2
    assert capfd.readouterr() == ("", "")


def test_checked_says_whether_this_method_has_a_check():
    owner = logging([], time_other=lambda self: None)
    checked = (_is_checked(owner(), f"suite.{name}") for name in ("time_double", "time_other"))
    assert list(checked) == [True, False]


def test_a_case_that_runs_the_profiler_has_no_peak_bytes():
    def profiling():
        with torch.autograd.profiler.profile(use_kineto=True) as own:
            torch.ones(8)
        assert own.function_events

    assert work.of_warm_call(lambda: lambda: torch.ones(8), None)["counts"]["peak_bytes"] == 32
    assert "peak_bytes" not in work.of_warm_call(lambda: profiling, None)["counts"]
    with torch.autograd.profiler.profile():
        assert "peak_bytes" not in work.of_warm_call(lambda: lambda: torch.ones(8), None)["counts"]


def test_without_a_compiler_or_python_h_compiling_skips(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(kit.Skip, match=r"no C\+\+ compiler"):
        kit.needs(compiler=True)
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(kit.Skip, match=r"no Python\.h"):
        kit.needs(compiler=True)


def test_memory_that_another_has_claimed_is_counted_once_and_until_it_ends(monkeypatch):
    def claim(size, free):
        monkeypatch.setattr(kit, "_free_bytes", lambda device: free)
        kit.needs(memory=size)
        # Each claim stands for a process of its own.
        return kit._claims.pop("cpu")

    with claim(60, free=100):
        with pytest.raises(kit.Skip, match="for other cases"):
            claim(60, free=100)
        # The first has now allocated its part.
        claim(40, free=40).close()
    claim(100, free=100).close()


@pytest.mark.slow
def test_sides_that_fit_only_one_at_a_time_are_still_compared(project, tmp_path):
    suite = """
        import clock, lib
        from . import kit
        kit._free_bytes = lambda device: 100
        class Large(kit.Benchmark):
            timer, number, warmup_time, repeat = staticmethod(clock.read), 1, 0, 1
            def setup(self): kit.needs(memory=60)
            def time_it(self): clock.spend(lib.COST["a"])
    """
    project.commit("Large", {**KIT, "benchmarks/suite.py": suite})
    project.write({"lib.py": "COST = {'a': 0.002}"})
    variables = {**os.environ, "TMPDIR": str(tmp_path)}
    assert "slower" in project.torchpace("compare", status=1, env=variables).stdout


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "demo"
    project = Scratch.create(folder, branches=["main"], launch_method="forkserver")
    files = {f"benchmarks/example{n}.py": code for n, code in enumerate(EXAMPLES)}
    # Six cases would each take seconds to import it.
    project.commit("Examples", {**KIT, **files, "benchmarks/suite.py": "import torch._dynamo"})
    return project


@pytest.mark.slow
def test_the_manuals_examples_run(manual):
    assert len(EXAMPLES[0].splitlines()) <= 20
    manual.torchpace("run", "-b", WITHOUT_INDUCTOR)
    rows = manual.stored()
    assert {label.partition(".")[0] for label in rows} == {"Softmax", "Sort", "Training", "Compile"}
    for label, row in rows.items():
        lacking = "cuda" in label and not torch.cuda.is_available()
        assert row["reason"] == "no GPU" if lacking else row["status"] == "ok", label
    size = 512 * 2048 * 4
    assert rows["Softmax.track_peak_bytes(torch)"]["value"] == size
    assert rows["Softmax.track_peak_bytes(by_hand)"]["value"] >= 2 * size
    assert rows["Sort.track_operators(cpu, 16)"]["value"] == 1
    assert rows["Compile.track_graph_breaks(aot_eager)"]["value"] == 0


@pytest.mark.slow
def test_the_manuals_examples_run_under_bare_asv(manual, tmp_path):
    variables = {**os.environ, "HOME": str(tmp_path)}
    asv = [sys.executable, "-m", "asv"]
    run([*asv, "machine", "--yes"], manual.path, env=variables)
    options = "--python=same", "--quick", "--show-stderr", "--bench", WITHOUT_INDUCTOR
    output = run([*asv, "run", *options], manual.path, env=variables).stdout
    assert "failed" not in output
    assert re.search(r"torch +4\.19M", output), output
    assert sorted(set(re.findall(r"\w+\.\w+\.(?:time|track)_\w+", output))) == [
        "example0.Softmax.time_softmax",
        "example0.Softmax.track_peak_bytes",
        "example1.Sort.time_sort",
        "example1.Sort.track_operators",
        "example2.Training.time_step",
        "example3.Compile.track_compile_time",
        "example3.Compile.track_graph_breaks",
    ]


@pytest.mark.parametrize("answer", [2, 3])
def test_async_methods_are_set_up_checked_and_probed(answer):
    class Later(kit.Benchmark):
        async def setup(self):
            self.x = torch.ones(4)

        async def time_double(self):
            return self.x * answer

        async def check_double(self, doubled):
            assert doubled.sum() == 8

        track_operators = kit.track(kit.operator_count, time_double)

    if answer == 2:
        assert asv_runs(Later, "track_operators") == 1
    else:
        with pytest.raises(AssertionError, match="wrong answer"):
            asv_runs(Later, "track_operators")
