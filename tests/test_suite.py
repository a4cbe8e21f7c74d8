"""The benchmark suite itself, run through torchpace in this interpreter."""

import io
import json
import os
import re
import sys

import pandas
import pytest
import torch

from scratch import ROOT, Scratch, run, strict_json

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


def python(code, **variables):
    path = os.pathsep.join(map(str, [ROOT, ROOT / "workloads", ROOT / "tests"]))
    return run(
        [sys.executable, "-c", code], ROOT, env={**os.environ, "PYTHONPATH": path, **variables}
    ).stdout


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    Scratch(folder).torchpace("init", "benchmarks here")
    return Scratch(folder / "benchmarks here")


@pytest.mark.parametrize("size", FINGERPRINTS)
def test_work_changes_only_with_a_new_version(size):
    found = json.loads(
        python(
            "import runpy; runpy.run_module('fingerprints', run_name='__main__')",
            TORCHPACE_SIZE=size,
        )
    )
    assert found == {key: FINGERPRINTS[size].get(key) for key in found}


def test_importing_starts_no_threads_and_leaks_no_attributes():
    code = """if True:
        import json, psutil, sys
        from asv_runner.discovery import disc_benchmarks
        threads = psutil.Process().num_threads()
        found = list(disc_benchmarks(__import__("os").path.abspath("benchmarks")))
        read = "version timer params param_names setup teardown number repeat rounds timeout unit"
        print(json.dumps({
            "threads": psutil.Process().num_threads() - threads,
            "cuda": sys.modules["torch"].cuda.is_initialized(),
            "leaks": [n for b in found for n in read.split() if hasattr(b._attr_sources[-1], n)],
            "classes": sorted({b.name.rpartition(".")[0] for b in found}),
            "hashed": [b.name for b in found if not b.version.isdigit()],
            "kinds": sorted({type(v).__name__ for b in found for axis in b._params for v in axis}),
        }))
    """
    assert json.loads(python(code)) == {
        "threads": 0,
        "cuda": False,
        "leaks": [],
        "classes": [
            "knn.Knn", "matvec.Matvec", "metrics.Distributed", "metrics.Metrics",
            "pooling.ColdCompile", "pooling.Fallback", "pooling.Pooling", "sparse.Sparse",
        ],
        "hashed": [],
        "kinds": ["int", "str"],
    }  # fmt: skip


def test_every_quick_case_gives_a_value_or_a_reason(suite):
    table = suite.torchpace("run", "--python=same").stdout
    rows = suite.stored()
    assert max(map(len, table.splitlines()[:-1])) <= 100
    for label, row in rows.items():
        needs_gpu = "cuda" in label or "ColdCompile" in label
        assert row["status"] == "ok" or (needs_gpu and row["reason"]), label
        assert torch.cuda.is_available() or row["status"] == ("skipped" if needs_gpu else "ok")
    assert rows["Knn.track_peak_bytes(eager, cpu, 1)"]["value"] > 2 * 256 * 256 * 4
    assert rows["Pooling.track_operators(compile, cpu, 64x100x100@0.1)"]["value"] == 0
    assert [
        rows[f"Fallback.track_fallback(cpu, 64x100x100@{s})"]["value"] for s in (0.1, 0.15)
    ] == [0, 1]
    ranks = [
        rows[f"{name}.track_operators(accuracy, cpu, cpu, {n})"]["value"]
        for name, n in (("Metrics", 1), ("Distributed", 2))
    ]
    assert ranks[1] > ranks[0]


def test_a_compiled_variant_that_runs_eagerly_fails(suite):
    variables = {**os.environ, "TORCHDYNAMO_DISABLE": "1"}
    done = suite.torchpace(
        "run",
        "-q",
        "--python=same",
        "-b",
        r"time.*'compile', 'cpu'.*0\.1'",
        status=3,
        env=variables,
    )
    assert "ran eagerly" in done.stderr


def test_what_does_not_fit_skips_before_it_allocates():
    code = """if True:
        import os
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        from benchmarks import knn, matvec, pooling
        matvec.ROWS = 10**12
        for call in (
            lambda: matvec.prepare("bmm", "cpu", "float32"),
            lambda: knn.prepare("eager", "cpu", 2),
            lambda: pooling.prepare("compile", "cpu", pooling.SHAPES[0]),
            lambda: knn.prepare("later", "cpu", 1),
        ):
            try: call()
            except NotImplementedError as reason: print(str(reason).partition(":")[0])
    """
    assert python(code, CXX="no-such-compiler").splitlines() == [
        "too little memory",
        "too few cores",
        "no C++ compiler",
        "this commit has no knn variant later",
    ]


def test_rank_gives_speed_ups_and_never_crowns_the_lower_bound(suite, tmp_path):
    arguments = "--python=same", "--repeats", "2", "--json", tmp_path / "rank.json"
    table = suite.torchpace("rank", "matvec", "-b", "shared|tuned", *arguments).stdout
    rows = {
        row["variant"]: row for row in strict_json((tmp_path / "rank.json").read_text())["rows"]
    }
    assert list(rows) == ["linear", "tuned", "shared"]
    assert (rows["linear"]["speedup"], rows["shared"]["standing"]) == (1, "lower bound")
    assert rows["tuned"]["speedup"] == pytest.approx(
        rows["linear"]["seconds"] / rows["tuned"]["seconds"]
    )
    assert rows["tuned"]["peak_bytes"] < 0.4 * rows["linear"]["peak_bytes"]
    assert "time / bound" in table
    assert "Nearest: matvec" in suite.torchpace("rank", "matvce", "--python=same", status=2).stderr


def test_rank_takes_the_metrics_settings_and_writes_csv(suite):
    settings = (
        "--batch-size",
        "7",
        "--iterations",
        "3",
        "--epochs",
        "2",
        "--seed",
        "5",
        "--repeats",
        "2",
    )
    arguments = (
        "-b",
        "recall_multilabel",
        "--world-size",
        "1,2",
        "--name",
        "=run",
        "--format",
        "csv",
    )
    table = pandas.read_csv(
        io.StringIO(
            suite.torchpace("rank", "metrics", "--python=same", *settings, *arguments).stdout
        )
    )
    assert sorted(table["world_size"]) == [1, 1, 2, 2]
    assert set(table["run"]) == {"'=run"}
    assert (table[["mean_seconds", "margin_seconds"]] > 0).all(axis=None)
    assert table["peak_bytes"].max() < 150_000


def test_rank_lists_and_plots_sparse_configurations(suite, tmp_path):
    arguments = "--python=same", "--count", "3", "--budget", "0", "--html", tmp_path / "sparse.html"
    table = suite.torchpace("rank", "sparse", *arguments).stdout
    assert all(words in table for words in ("worst 3", "ns/element", "attempts per valid"))
    assert max(map(len, table.splitlines())) <= 100
    assert 'data-chart="costs"></div>' in (tmp_path / "sparse.html").read_text()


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


def test_the_documented_new_workload_runs(tmp_path):
    blocks = re.findall(
        r"```python\n(.*?) *```", (ROOT / "docs/workloads.md").read_text(), re.DOTALL
    )
    Scratch(tmp_path).torchpace("init", "new")
    new = Scratch(tmp_path / "new")
    paths = "workloads/torchpace_workloads/softmax.py", "benchmarks/softmax.py"
    new.commit("Add softmax", dict(zip(paths, blocks, strict=True)))
    new.torchpace("run", "--python=same", "-b", "softmax.*cpu")
    assert [row["status"] for row in new.stored().values()] == ["ok"] * 4
