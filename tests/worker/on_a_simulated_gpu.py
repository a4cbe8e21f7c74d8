"""`test_simulation.py` runs these in a process of their own, which the simulation never leaves."""

import copy
import importlib

import pytest

from figures import simulation

simulation.install("a100")
torch = importlib.import_module("torch")
nn, functional = torch.nn, torch.nn.functional


def counts(call):
    return simulation.ledger_of(call).counts()


def test_tensors_are_where_cuda_would_put_them():
    x = torch.ones(3, device="cuda")
    with torch.device("cuda"):
        made = [nn.Linear(2, 2).weight, torch.tensor([1])]
    made += [x + 1, x.new_zeros(2), torch.ones(2).type_as(x), copy.deepcopy(x), x.to_sparse()]
    made.append(torch.randn(2, device="cuda", generator=torch.Generator("cuda")))
    assert {tensor.device for tensor in made} == {torch.device("cuda:0")}
    assert not any(t.is_cuda for t in (x.cpu(), torch.ones(2), torch.ones_like(x, device="cpu")))
    assert (2 * x).tolist() == [2, 2, 2]


X, INDEX = torch.ones(3, device="cuda"), torch.tensor([0, 1, 2], device="cuda")
ON_HOST, ONE = torch.tensor([0, 1]), torch.ones((), device="cuda")


@pytest.mark.parametrize(
    ("call", "waits", "copies"),
    [
        (lambda: X.clone().__setitem__(INDEX > 0, 1.0), 0, 0),
        (lambda: X.clone().__setitem__(INDEX > 0, ONE), 1, 0),
        (lambda: X[INDEX], 0, 0),
        (lambda: X[ON_HOST], 1, 1),
        (lambda: X[INDEX > 0], 1, 0),
        (lambda: ON_HOST[0].item(), 0, 0),
        (lambda: ONE.item(), 1, 0),
        (lambda: functional.one_hot(INDEX, 3), 0, 0),
        (lambda: X.repeat_interleave(INDEX), 1, 0),
        (lambda: X.repeat_interleave(INDEX, output_size=3), 0, 0),
        (lambda: torch.tensor([1.0], device="cuda"), 1, 1),
        (lambda: ON_HOST.pin_memory().to("cuda", non_blocking=True), 0, 1),
        (lambda: X.cpu().numpy(), 1, 1),
    ],
)
def test_waits_and_copies_are_exact(call, waits, copies):
    seen = counts(call)
    assert (seen["synchronisations"], seen["host_copies"]) == (waits, copies)


def test_autocast_has_cudas_lists():
    x, layer = torch.ones(2, 8, device="cuda"), nn.Linear(8, 8).cuda()
    with torch.autocast("cuda"):
        low = layer(x)
        high = low.softmax(-1), functional.layer_norm(low, [8]), low.sum(), low.exp()
    assert low.dtype == torch.float16
    assert {tensor.dtype for tensor in high} == {torch.float32}


@pytest.mark.parametrize(
    ("dtype", "kv_heads", "masked", "fused"),
    [
        ("half", 4, True, True),
        ("half", 2, False, True),
        ("half", 2, True, False),
        ("double", 4, False, False),
    ],
)
def test_attention_gets_the_kernel_that_cuda_would_choose(dtype, kv_heads, masked, fused):
    torch.manual_seed(0)
    on_host = [
        torch.randn(1, heads, 5, 8).to(getattr(torch, dtype)) for heads in (4, kv_heads, kv_heads)
    ]
    mask = torch.ones(5, 5, dtype=torch.bool).tril() if masked else None
    inputs, results = [t if t is None else t.cuda() for t in (*on_host, mask)], []
    attend = functional.scaled_dot_product_attention
    seen = counts(lambda: results.append(attend(*inputs, enable_gqa=True)))
    assert seen["slow_calls"] == (not fused)
    expected = attend(*on_host, mask, enable_gqa=True)
    torch.testing.assert_close(results[0].cpu(), expected, atol=5e-3, rtol=0)


def test_a_tensor_larger_than_the_machine_has_a_size_and_no_values():
    def call():
        weights = torch.ones(1 << 18, 1 << 18, device="cuda", requires_grad=True)
        (torch.ones(8, 1 << 18, device="cuda") @ weights).square().mean().backward()
        assert weights.grad.is_cuda

    assert counts(call)["peak_bytes"] == pytest.approx(2 * 4 << 36, rel=1e-3)


def test_a_scaled_step_with_clipping_waits_only_for_the_scaler():
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1)).cuda()
    optimiser, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()

    def step():
        with torch.autocast("cuda"):
            loss = model(torch.ones(4, 8, device="cuda")).sum()
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimiser)
        scaler.update()

    step()
    assert counts(step)["synchronisations"] == 1


def test_a_cuda_graph_has_the_same_kernels_and_saves_their_launches():
    def call():
        return [X + number for number in range(50)]

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    eager, replayed = counts(call), counts(graph.replay)
    assert replayed["moved_bytes"] == eager["moved_bytes"]
    assert 0 < replayed["gpu_nanoseconds"] < eager["gpu_nanoseconds"] / 4


def test_saving_copies_to_the_host_and_data_parallel_to_the_device(tmp_path):
    model = nn.DataParallel(nn.Linear(2, 2))
    assert counts(lambda: model(torch.ones(3, 2)))["host_copies"] == 1
    assert counts(lambda: torch.save(model.state_dict(), tmp_path / "a"))["synchronisations"] == 2
    with torch.cuda.stream(stream=torch.cuda.Stream()):
        assert torch.cuda.memory_allocated(device=0) > 0
