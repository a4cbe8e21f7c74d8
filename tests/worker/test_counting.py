"""The recorder of work: exact at any length, and never silent about what it could not count."""

import functools
import sys
import types

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from libraries import LAX, OPTIONS, library, states
from scratch import ROOT, as_side
from torchpace import kit
from torchpace.worker.probes import chunks, work
from torchpace.worker.probes.places import Places


def test_neither_counts_nor_lines_depend_on_where_the_profilers_chunks_end(monkeypatch, tmp_path):
    def recorded(seconds):
        def call():
            x = torch.ones(8, requires_grad=True)
            kept.append(x * 3)
            for _ in range(100):
                square = torch.ones(150, 150)
                (x * (square @ square)[0, 0]).sum().backward()
                on_host = x.grad.cpu()
                sum(range(10_000))
                on_host.numpy()

        kept = []
        monkeypatch.setattr(chunks, "_LONGEST_CHUNK", seconds)
        done = work.record(call, Places(str(ROOT / "tests")))
        profile = done["profile"]
        rows = [row | {"seconds": 0} for row in profile["operators"]]
        parts = ("kept", "at_peak", "peak_at", "synchronisations", "places")
        return done["counts"], rows, *(profile[part] for part in parts)

    as_side(monkeypatch, tmp_path)
    digested, digest = [], work._Recorder._digest
    monkeypatch.setattr(
        work._Recorder, "_digest", lambda *given: digested.append(1) or digest(*given)
    )
    whole = recorded(600)
    # The second has what the first held back.
    assert len(digested) == 2
    assert recorded(0.001) == whole
    assert len(digested) > 6
    assert whole[0]["synchronisations"] == 100
    assert "aten::mul" in [block["operator"] for block in whole[2]]


@pytest.mark.parametrize(("length", "passes", "is_counted"), [(300, 1, False), (100, 3, True)])
def test_a_backward_pass_too_large_to_hold_is_run_but_not_counted(
    monkeypatch, length, passes, is_counted
):
    def call():
        for _ in range(passes):
            functools.reduce(torch.add, [x] * length).backward()

    x = torch.ones((), requires_grad=True)
    monkeypatch.setattr(chunks, "_MOST_NODES", 200)
    done = work.record(call)
    assert (x.grad, "operators" in done["counts"]) == (300, is_counted)
    assert is_counted or done["problem"].endswith("a backward pass of over 200 nodes")


@torch.jit.ignore
def in_python(x):
    sum(range(20_000))
    return x.cos()


def calling_python(x):
    for _ in range(100):
        x = in_python(x).sin()
    return x


def with_hooks(x):
    with torch.autograd.graph.saved_tensors_hooks(in_python, torch.clone):
        for _ in range(100):
            x = x.sin()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("scripted", [False, True])
def test_no_chunk_ends_within_an_operator_that_calls_python(monkeypatch, scripted):
    function = torch.jit.script(calling_python) if scripted else with_hooks
    counts = []
    for seconds in (600, 600, 600, 0.001):
        monkeypatch.setattr(chunks, "_LONGEST_CHUNK", seconds)
        counts.append(work.record(lambda: function(torch.ones(8, requires_grad=True)))["counts"])
    assert counts[-1] == counts[-2]


# Before Python 3.11, a code object does not say which class it is of.
NAMED = sys.version_info >= (3, 11)


def long(x):
    for _ in range(60):
        x = torch.nn.functional.relu(x + sum(range(100_000)) * 0.0)
    return x.sum()


def in_scope(name):
    return lambda x: torch.autograd.profiler.record_function(name)(long)(x).item()


def in_closure(x):
    torch.optim.SGD([x]).step(lambda: long(x))


def in_loader(x):
    next(iter(torch.utils.data.DataLoader([0], collate_fn=lambda _: long(x).item())))


def in_package_named_torch(x):
    types.FunctionType(long.__code__.replace(co_filename="/lib/torch/cells/long.py"), globals())(x)


@pytest.mark.parametrize(
    ("call", "is_split"),
    [
        (lambda x: torch.autograd.gradcheck(long, x), True),
        (torch.func.vmap(torch.func.grad(long)), True),
        (lambda x: torch.utils.checkpoint.checkpoint(long, x, use_reentrant=False), NAMED),
        (in_scope("training"), True),
        (in_scope("mine::fused"), False),
        (in_closure, True),
        (in_loader, True),
        (in_package_named_torch, True),
    ],
)
def test_chunks_end_within_torchs_helpers_and_scopes_and_change_no_count(
    monkeypatch, call, is_split
):
    def counted(seconds):
        x = torch.ones(1, dtype=torch.float64, requires_grad=True)
        monkeypatch.setattr(chunks, "_LONGEST_CHUNK", seconds)
        sizes.clear()
        return work.of_fresh(lambda: lambda: call(x))["counts"]

    sizes, digest = [], work._Recorder._digest
    monkeypatch.setattr(
        work._Recorder, "_digest", lambda *given: sizes.append(digest(*given)) or sizes[-1]
    )
    counted(600)
    whole, longest = counted(600), max(sizes)
    assert counted(0.001) == whole
    assert (max(sizes) < 0.8 * longest) == is_split


def test_autograd_is_on_for_the_forward_of_a_custom_function(monkeypatch, tmp_path):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.sin()

    as_side(monkeypatch, tmp_path)
    x = torch.ones(3, requires_grad=True)
    done = work.record(lambda: Sine.apply(x).detach().cos(), Places(str(ROOT / "tests")))
    recorded = {row["name"]: row["recorded"] for row in done["profile"]["operators"]}
    assert (recorded["aten::sin"], recorded["aten::cos"]) == (True, False)


def test_a_node_with_a_hook_keeps_the_line_that_made_it(monkeypatch, tmp_path):
    def call():
        y = torch.ones(3, requires_grad=True).sin()
        y.register_hook(torch.neg)
        y.sum().backward()

    as_side(monkeypatch, tmp_path)
    profile = work.record(call, Places(str(ROOT / "tests")))["profile"]
    (row,) = (row for row in profile["operators"] if row["name"] == "aten::cos")
    assert profile["places"][row["stack"][0]]["text"].endswith(".sin()")


def test_a_backward_pass_written_in_python_has_its_own_lines(monkeypatch, tmp_path):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * 2

        @staticmethod
        def backward(_, gradient):
            return gradient * gradient.sum().item()

    def call():
        y = Scale.apply(torch.ones(3, requires_grad=True))
        total = y.sin().sum()
        total.backward()

    as_side(monkeypatch, tmp_path)
    profile = work.record(call, Places(str(ROOT / "tests")))["profile"]
    (wait,) = profile["synchronisations"]
    (cosine,) = (row for row in profile["operators"] if row["name"] == "aten::cos")
    lines = [profile["places"][row["stack"][0]]["line"] for row in (wait, cosine)]
    first = Scale.backward.__code__.co_firstlineno, call.__code__.co_firstlineno
    assert lines == [first[0] + 2, first[1] + 2]


@pytest.mark.slow
def test_nothing_passes_for_want_of_one_of_torchs_private_interfaces(tmp_path):
    lib = "import torch\ndef work():\n    return torch.ones({})"
    files = {
        "lib.py": lib.format(1),
        "tests/test_it.py": "import lib\ndef test_it():\n    lib.work()",
        "conftest.py": "import torch\ndel torch.autograd.profiler._enable_profiler",
    }
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format(2)})
    data, _ = project.compare(*OPTIONS, *LAX, status=3)
    assert states(data) == {"work": "not judged"}
    assert "_enable_profiler" in data["edits"][0]["cause"]


X, INDEX, ONE = torch.ones(3), torch.tensor([0, 1, 2]), torch.ones(())
MASK, LAYER = INDEX > 0, torch.nn.Linear(3, 3)


@pytest.mark.parametrize(
    ("call", "waits"),
    [
        (lambda: X.clone().__setitem__(MASK, 1.0), 0),
        (lambda: X.clone().__setitem__(MASK, ONE), 1),
        (lambda: X[INDEX], 0),
        (lambda: X[MASK], 1),
        (lambda: bool(ONE), 1),
        (lambda: torch.nn.functional.one_hot(INDEX, 3), 0),
        (lambda: torch.nn.functional.one_hot(INDEX), 1),
        (lambda: X.repeat_interleave(2), 0),
        (lambda: X.repeat_interleave(INDEX, output_size=3), 0),
        (lambda: X.repeat_interleave(INDEX), 1),
        (lambda: torch.linalg.inv_ex(torch.eye(2)), 0),
        (lambda: torch.linalg.inv(torch.eye(2)), 1),
        (lambda: INDEX.bincount(), 1),
        (lambda: X.cpu().numpy(), 1),
        (lambda: repr(X), 1),
        (lambda: torch.cuda.empty_cache(), 1),
        (lambda: list(torch.utils.data.DataLoader(X, shuffle=True)), 0),
        (lambda: [LAYER(X).sum().backward(), torch.optim.Adam(LAYER.parameters()).step()], 0),
    ],
)
def test_the_waits_are_those_of_a_gpu(call, waits):
    assert work.record(call)["counts"]["synchronisations"] == waits


def test_flops_are_torchs_own_and_a_view_or_an_idle_cast_is_no_operator():
    layer, images = torch.nn.Conv2d(4, 6, 3, stride=2, groups=2, bias=False), torch.ones(2, 4, 9, 9)
    left, right = torch.ones(2, 5, 7), torch.ones(7, 3)
    for call in lambda: layer(images), lambda: left.float().flatten(0, 1).contiguous() @ right:
        with FlopCounterMode(display=False) as theirs:
            call()
        counts = work.record(call)["counts"]
        assert (counts["flops"], counts["operators"]) == (theirs.get_total_flops(), 1)
    assert counts["moved_bytes"] == 4 * (70 + 21 + 30)


def test_what_outlives_a_call_is_counted_and_what_only_awaits_the_collector_is_not():
    kept = []

    def call():
        cycle = [torch.ones(1000)]
        cycle.append(cycle)
        kept.append(torch.ones(100))

    assert work.record(call)["counts"]["kept_bytes"] == 400


def halved(x):
    for _ in range(10):
        x = x * 0.5


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "call",
    [
        torch.func.vmap(lambda x: halved(x) or x),
        torch.func.grad(lambda x: halved(x.detach()) or x.sum()),
        torch.func.functionalize(halved),
        lambda x: halved(x.to_sparse_csr()),
    ],
)
def test_tensors_that_the_profiler_holds_back_are_neither_kept_nor_in_the_peak(call):
    call = functools.partial(call, torch.ones(4, 1000))
    call()
    counts = work.of_fresh(lambda: call)["counts"]
    assert counts["kept_bytes"] == 0
    assert counts["peak_bytes"] == kit.peak_bytes(call) < counts["allocated_bytes"] / 2


MAPPED = """
    import torch
    def steps(row):
        seen = []
        for _ in range(10):
            row = row.sin()
            seen = [row]
        return seen[-1]
    def work(x):
        return torch.vmap(steps)(x)
"""
USERS = {
    "tests/test_it.py": "import lib, torch\ndef test_it():\n    lib.work(torch.ones(8, 8192))",
    "train.py": """
        import lib, torch
        weight = torch.ones(1, requires_grad=True)
        optimiser = torch.optim.SGD([weight])
        for _ in range(3):
            lib.work(torch.ones(8, 8192))
            optimiser.step()
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("suite", [["--tests=tests"], ["--command=python train.py", "--steps=3"]])
def test_tensors_that_are_held_under_vmap_fail_the_check(tmp_path, suite):
    project = library(tmp_path / "lib", {"lib.py": MAPPED, **USERS})
    project.write({"lib.py": MAPPED.replace("seen = [row]", "seen += [row]")})
    data, _ = project.compare(*suite, "--python", sys.executable, "--no-timing", status=1)
    peaks = {(row["base"], row["head"]) for row in data["work"] if row["counter"] == "peak_bytes"}
    assert (3 << 18, 11 << 18) in peaks
