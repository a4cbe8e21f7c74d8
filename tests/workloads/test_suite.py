"""The benchmark suite itself, run through torchpace in this interpreter."""

import functools
import io
import json
import os
import sys

import pandas
import pytest
import torch

import torchpace
from benchmarks import _workload, kit, knn, matvec, pooling
from scratch import ROOT, Scratch, run
from torchpace.cases import label

pytestmark = pytest.mark.slow

# By class and version. If a hash changes, the work has: give the class a new version, and add a
# line for it. An old line's hash is never edited.
FINGERPRINTS = {
    "quick": {
        "Knn 1": "e1962be31a595603",
        "Matvec 1": "2a26291a2df07588",
        "Metrics 1": "2f6097bf2c124043",
        "Pooling 1": "5528cc93cd78db83",
        "Sparse 1": "0fc20f66e90b5fbc",
    },
    "full": {
        "Knn 1": "3f0e0b8a6e21a106",
        "Matvec 1": "04f7f2f1ecd526df",
        "Metrics 1": "6222b002dd51757c",
        "Pooling 1": "83544a8c557a120e",
        "Sparse 1": "9dc387492fe50d69",
    },
}


# Stored results are filed by these names and units.
TIMED = {
    "knn.Knn": "search",
    "matvec.Matvec": "multiply",
    "metrics.Distributed": "run",
    "metrics.Metrics": "run",
    "pooling.Pooling": "pool",
    "sparse.Sparse": "sum",
}
UNITS = {
    "pooling.ColdCompile.track_compile_time": "seconds",
    "pooling.Fallback.track_fallback": "fallbacks",
    **{f"{owner}.time_{name}": "seconds" for owner, name in TIMED.items()},
    **{f"{owner}.peakmem_{name}": "bytes" for owner, name in TIMED.items()},
    **{f"{owner}.track_peak_bytes": "bytes" for owner in TIMED},
    **{f"{owner}.track_operators": "operators" for owner in TIMED},
}


@functools.cache
def described(size):
    path = os.pathsep.join(map(str, [ROOT, ROOT / "workloads"]))
    variables = {**os.environ, "PYTHONPATH": path, "TORCHPACE_SIZE": size}
    return json.loads(
        run([sys.executable, "tests/support/fingerprints.py"], ROOT, env=variables).stdout
    )


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    Scratch(folder).torchpace("init", "benchmarks here")
    with pytest.MonkeyPatch.context() as patch:
        # Trying the processor's vector instructions takes most of a cold compile.
        patch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "0")
        yield Scratch(folder / "benchmarks here")


@pytest.mark.parametrize("size", FINGERPRINTS)
def test_work_changes_only_with_a_new_version(size):
    found = described(size)["work"]
    assert found == {key: FINGERPRINTS[size].get(key) for key in found}


@pytest.mark.parametrize("size", FINGERPRINTS)
def test_importing_gives_the_released_names_and_no_threads_or_stray_attributes(size):
    assert described(size)["import"] == {
        "threads": 0,
        "cuda": False,
        "leaks": [],
        "units": UNITS,
        "hashed": [],
        "kinds": ["int", "str"],
    }


@pytest.fixture(scope="module")
def rows(suite):
    """Every timed case, and each class's other methods, which are the same for all its variants."""
    preload = suite.path / "benchmarks/preload.py"
    # Each compiled case would take seconds to do this for itself.
    preload.write_text(
        "import torch._inductor.codegen.cpp, torch._inductor.compile_fx\n"
        "torch._inductor.codecache.torch_key()"
    )
    others = r"\((eager|linear|accuracy), (?!.*(hybrid|0\.15))", r"operators\(compile.*0\.1\)"
    try:
        summary = torchpace.Project(suite.path, python="same").run(
            bench=[r"\.time_", "Fallback", "ColdCompile", "Matvec.track_peak.*tuned", *others],
            quick=True,
        )
    finally:
        preload.unlink()
    assert not summary.problems
    return {label(row.name.partition(".")[2], row.params): row for row in summary.results[0].rows}


def test_every_quick_case_gives_a_value_or_a_reason(rows):
    assert {row.name for row in rows.values()} == set(UNITS)
    for name, row in rows.items():
        may_skip = "cuda" in name or "ColdCompile" in name
        assert row.status == "ok" or (may_skip and row.reason), name
        assert torch.cuda.is_available() or row.status == ("skipped" if may_skip else "ok")


def test_the_counters_see_buffers_generated_kernels_and_reductions(rows):
    assert rows["Knn.track_peak_bytes(eager, cpu, 1)"].value > 2 * 256 * 256 * 4
    tuned, linear = (
        rows[f"Matvec.track_peak_bytes({v}, cpu, float32)"] for v in ("tuned", "linear")
    )
    assert tuned.value < linear.value
    assert rows["Pooling.track_operators(compile, cpu, 64x100x100@0.1)"].value == 0
    assert rows["Fallback.track_fallback(cpu, 64x100x100@0.1)"].value == 0
    assert rows["Fallback.track_fallback(cpu, 64x100x100@0.15)"].value == 1
    assert (
        rows["Distributed.track_operators(accuracy, cpu, cpu, 2)"].value
        > rows["Metrics.track_operators(accuracy, cpu, cpu, 1)"].value
    )


def test_the_cuda_cases_run_on_a_simulated_gpu_unless_they_compile_or_need_two(suite):
    options = "--gpu=a100", "--python=same", "--measure-all", "--param=device=cuda", "-b", "time_"
    data, _ = suite.compare(*options)
    skipped = [case for case in data["cases"] if case["verdict"] != "same"]
    for case in skipped:
        assert case["params"].get("variant") in ("compile", "script") or "2 GPUs" in case["reason"]
    forecast = {c["name"].partition(".")[0] for c in data["cases"] if "gpu_seconds" in c["name"]}
    assert forecast == {"knn", "matvec", "metrics", "pooling", "sparse"}


def test_a_compiled_variant_that_runs_eagerly_fails():
    with pytest.raises(AssertionError, match="ran eagerly"):
        _workload.compiled(lambda: torch.compiler.disable(torch.sin), torch.ones(2))


def test_what_does_not_fit_skips_before_it_allocates(monkeypatch):
    monkeypatch.setattr(matvec, "ROWS", 10**12)
    monkeypatch.setenv("CXX", "no-such-compiler")
    for reason, call in {
        "too little memory": lambda: matvec.Matvec().setup("bmm", "cpu", "float32"),
        "too few cores": lambda: knn.Knn().setup("eager", "cpu", 10**6),
        "no C\\+\\+ compiler": lambda: pooling.Pooling().setup("compile", "cpu", "1000000x99x99@1"),
        "this commit has no knn variant later": lambda: _workload.builder("knn", "later"),
    }.items():
        with pytest.raises(kit.Skip, match=reason):
            call()


def test_the_lower_bounds_are_declared_so_that_none_is_crowned():
    bounds = [owner.lower_bound for owner in (knn.Knn, matvec.Matvec, pooling.Pooling)]
    assert bounds == ["floor", "shared", "floor"]


def test_rank_takes_the_metrics_settings_and_writes_csv(suite):
    settings = "--batch-size 7 --iterations 3 --epochs 2 --seed 5 --repeats 2 --world-size 1,2"
    arguments = f"--python=same -b recall_multilabel --name =run --format csv {settings}".split()
    table = pandas.read_csv(io.StringIO(suite.torchpace("rank", "metrics", *arguments).stdout))
    assert sorted(table["world_size"]) == [1, 1, 2, 2]
    assert set(table["run"]) == {"'=run"}
    assert (table[["mean_seconds", "margin_seconds"]] > 0).all(axis=None)
    assert table["peak_bytes"].max() < 150_000


@pytest.mark.parametrize(("flag", "value"), [("--batch-size", "0"), ("--seed", "x")])
def test_rank_refuses_a_setting_that_the_workloads_cannot_use(suite, flag, value):
    done = suite.torchpace("rank", "metrics", "--python=same", flag, value, status=2)
    assert f"with {flag} {value}: " in done.stderr
    assert "takes a whole number from" in done.stderr


def test_rank_lists_and_plots_sparse_configurations(suite, tmp_path):
    arguments = "--python=same", "--count", "3", "--budget", "0", "--html", tmp_path / "sparse.html"
    table = suite.torchpace("rank", "sparse", *arguments).stdout
    assert all(words in table for words in ("worst 3", "ns/element", "attempts"))
    assert max(map(len, table.splitlines())) <= 100
    assert 'data-plot="costs"' in (tmp_path / "sparse.html").read_text()


@pytest.mark.parametrize(
    ("case", "file", "words"),
    [
        ("knn.*script", "torchscript.txt", "aten::cdist"),
        (r"pool.*compile.*0\.15", "inductor_0.py", "adaptive_max_pool2d"),
    ],
)
def test_explain_writes_the_generated_code(suite, tmp_path, case, file, words):
    suite.torchpace("explain", case, "--python=same", "-o", tmp_path)
    assert words in (tmp_path / file).read_text()
