"""Each variant gives the reference's answer, on every kind of input that the baseline takes."""

import functools
import math
import statistics

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import knn as knn_suite
from benchmarks import matvec as matvec_suite
from benchmarks import pooling as pooling_suite
from benchmarks import sparse as sparse_suite
from torchpace import kit
from torchpace_workloads import knn, matvec, pooling, sparse

# On a machine that other tests share, two threads can be 50 times slower than one.
torch.set_num_threads(1)

SEEDS = st.integers(0, 2**16)
KINDS = st.sampled_from(["plain", "ties", "nan", "infinite", "strided"])


def tensor(kind, *shape):
    if kind == "ties":
        return torch.randint(3, shape).float()
    x = torch.rand(*shape[:-1], 2 * shape[-1])[..., ::2] if kind == "strided" else torch.rand(shape)
    if kind in ("nan", "infinite"):
        x[torch.rand(shape) < 0.02] = math.nan if kind == "nan" else -math.inf
    return x


@given(
    SEEDS,
    KINDS.filter(lambda kind: kind != "infinite"),
    st.sampled_from([((), ()), ((), (2,)), ((3, 1), (2,)), ((2,), None)]),
    st.sampled_from([1, 7, 33, 131, 515]),
    st.sampled_from([2.0, 2.0, 2.0, 1.0, 3.0]),
    st.booleans(),
    st.data(),
)
def test_knn(seed, kind, batches, columns, p, ordered, data):
    torch.manual_seed(seed)
    k = data.draw(st.integers(1, min(columns, 9)))
    alone = batches[1] is None
    queries = tensor(kind, *batches[0], columns if alone else 19, 5)
    neighbours = None if alone else tensor(kind, *batches[1], columns, 5)
    for search in (knn.search, knn.tuned):
        found = search(queries, k, neighbours, p, ordered)
        # Near zero, a distance by way of products is good only to the root of the precision.
        knn_suite.verify(found, queries, k, queries if alone else neighbours, p, ordered, atol=3e-3)


def test_knn_in_several_chunks_and_on_unusual_input():
    torch.manual_seed(0)
    queries, neighbours = torch.rand(301, 8), torch.rand(1003, 8)
    knn_suite.verify(knn.tuned(queries, 5, neighbours), queries, 5, neighbours)
    for q, k, p in (
        (queries[:0], 3, 2.0),
        (queries, 0, 2.0),
        (queries, 3, math.inf),
        (queries.clone().requires_grad_(), 3, 2.0),
    ):
        expected = knn.search(q, k, neighbours, p)
        torch.testing.assert_close(knn.tuned(q, k, neighbours, p), expected, equal_nan=True)
    # These distances overflow, so any neighbours are as near as any others.
    assert knn.tuned(queries * 1e30, 3, neighbours)[0].isposinf().all()
    far = tensor("infinite", 1003, 8)
    knn_suite.verify(knn.tuned(queries, 5, far), queries, 5, far)
    with torch.autocast("cpu"):
        found = knn.tuned(queries, 5, neighbours)
    knn_suite.verify(found, queries, 5, neighbours)
    for q, points in ((queries.double(), neighbours.double()), (queries[:1], neighbours)):
        knn_suite.verify(knn.tuned(q, 5, points), q, 5, points)


@given(
    SEEDS,
    st.sampled_from(["plain", "ties", "strided"]),
    st.sampled_from([40, 257, 600]),
    st.sampled_from([26, 64, 250, 1003]),
    st.sampled_from([1, 3, 16, 25, 40]),
    st.sampled_from([(), (3,)]),
)
def test_knn_with_many_queries(seed, kind, count, points, k, sets):
    torch.manual_seed(seed)
    k = min(k, points)
    queries, neighbours = tensor(kind, count, 4), tensor(kind, *sets, points, 4)
    found = knn.tuned(queries, k, neighbours)
    knn_suite.verify(found, queries, k, neighbours, atol=3e-3)


@pytest.mark.parametrize(("count", "points", "kib"), [(256, 256, 620), (1024, 512, 1433)])
def test_tuned_knn_keeps_within_its_memory(count, points, kib):
    queries, neighbours = torch.rand(count, 256), torch.rand(2, points, 256)
    assert knn.tuned(queries, 16, neighbours)[1].dtype is torch.long
    assert kit.peak_bytes(lambda: knn.tuned(queries, 16, neighbours)) <= kib * 1024


def test_the_knn_check_takes_unordered_results_as_sets_and_refuses_wrong_ones():
    torch.manual_seed(0)
    points = torch.rand(9, 4)
    distances, indices = knn.search(points, 3)
    knn_suite.verify((distances.flip(-1), indices.flip(-1)), points, 3, points, ordered=False)
    for wrong in ((distances.flip(-1), indices.flip(-1)), (distances, indices.roll(1, 0))):
        with pytest.raises(AssertionError):
            knn_suite.verify(wrong, points, 3, points)


@pytest.mark.parametrize("variant", sorted(set(matvec.VARIANTS) - {"shared"}))
@given(
    SEEDS,
    KINDS,
    st.sampled_from([1, 5, 129, 400]),
    st.sampled_from([torch.float32, torch.float16]),
    st.data(),
)
def test_matvec_with_empty_and_long_groups(variant, seed, kind, rows, dtype, data):
    torch.manual_seed(seed)
    sizes = st.sampled_from([8, 16] if variant == "grouped_mm" else [1, 3, 8])
    inputs, outputs = data.draw(sizes), data.draw(sizes)
    weight, x = torch.rand(6, outputs, inputs).to(dtype), tensor(kind, rows, inputs).to(dtype)
    group = torch.tensor([1, 1, 1, 3, 4])[torch.randint(5, (rows,))]
    matvec_suite.verify(matvec.VARIANTS[variant](weight)(x, group), weight, x, group)


@pytest.mark.parametrize("variant", ["tuned", "embedding_bag"])
@pytest.mark.parametrize(("outputs", "inputs"), [(32, 32), (5, 64), (64, 1), (67, 70), (3, 1600)])
def test_matvec_with_many_rows_and_under_autocast(variant, outputs, inputs):
    torch.manual_seed(0)
    weight, x, group = (
        torch.rand(7, outputs, inputs),
        torch.rand(700, inputs),
        torch.arange(700) % 6,
    )
    multiply = matvec.VARIANTS[variant](weight)
    found = multiply(x, group)
    matvec_suite.verify(found, weight, x, group)
    with torch.autocast("cpu"):
        torch.testing.assert_close(multiply(x, group), found, rtol=2e-2, atol=0)


@pytest.mark.parametrize("variant", ["tuned", "embedding_bag"])
def test_matvec_carries_the_baselines_gradient(variant):
    torch.manual_seed(0)
    weight, x = torch.rand(3, 4, 4, requires_grad=True), torch.rand(9, 4, requires_grad=True)
    group, multiply = torch.arange(9) % 3, matvec.VARIANTS[variant](weight)
    (gradient,) = torch.autograd.grad(multiply(x, group).sum(), x)
    torch.testing.assert_close(gradient, weight[group].sum(1))
    matvec_suite.verify(multiply(x.detach(), group), weight.detach(), x.detach(), group)


@pytest.mark.parametrize("variant", ["tuned", "embedding_bag"])
def test_matvec_takes_no_rows(variant):
    weight, x, group = torch.rand(2, 4, 4), torch.rand(0, 4), torch.zeros(0, dtype=torch.long)
    assert matvec.VARIANTS[variant](weight)(x, group).shape == (0, 4)


@pytest.mark.parametrize(
    "mistake", ["unique's inverse", "unsorted blocks", "padding kept", "empty group dropped"]
)
def test_the_matvec_check_catches_the_common_mistakes(mistake):
    torch.manual_seed(0)
    weight, x, group = torch.rand(4, 3, 3), torch.rand(12, 3), torch.tensor([3, 0, 2] * 4)
    right = matvec.gathered_bmm(weight, x, group)
    inverse = group.unique(return_inverse=True)[1]
    wrong = {
        "unique's inverse": right[inverse],
        "unsorted blocks": matvec.gathered_bmm(weight, x, group.sort().values),
        "padding kept": torch.cat([right, torch.zeros(116, 3)]),
        "empty group dropped": matvec.gathered_bmm(weight, x, inverse),
    }[mistake]
    with pytest.raises(AssertionError):
        matvec_suite.verify(wrong, weight, x, group)


@given(
    SEEDS,
    KINDS,
    st.sampled_from([(3,), (2, 5)]),
    *[st.integers(1, 23)] * 4,
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
)
def test_pooling_is_exact_in_values_and_indices(
    seed, kind, batch, height, width, rows, columns, dtype
):
    torch.manual_seed(seed)
    x, size = tensor(kind, *batch, height, width).to(dtype), (rows, columns)
    # Among several NaNs ATen gives the last, which the reference does not model.
    expected = pooling.pool(x, size) if kind == "nan" else pooling_suite.reference(x, size)
    for pool in (pooling.pool, pooling.tuned):
        torch.testing.assert_close(pool(x, size), expected, rtol=0, atol=0, equal_nan=True)


@given(
    SEEDS,
    KINDS,
    st.sampled_from([(17, 90, 100), (3, 40, 37, 41), (130, 60, 20), (17, 301, 150), (600, 9, 31)]),
    *[st.sampled_from([1, 4, 10, 15, 30, 47])] * 2,
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
)
def test_pooling_is_exact_on_many_and_large_planes(seed, kind, shape, rows, columns, dtype):
    torch.manual_seed(seed)
    x, size = tensor(kind, *shape).to(dtype), (rows, columns)
    found, expected = pooling.tuned(x, size), pooling.pool(x, size)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("n", "side", "outputs"), [(64, 100, 10), (64, 100, 15), (32, 300, 30)])
def test_tuned_pooling_holds_only_one_chunk_beside_its_result(n, side, outputs):
    x, size = torch.rand(n, 3, side, side), (outputs, outputs)
    eager, tuned = (
        kit.peak_bytes(functools.partial(pool, x, size)) for pool in (pooling.pool, pooling.tuned)
    )
    assert tuned - eager <= 2.5 * 2**20


def test_tuned_pooling_on_unusual_input():
    x = torch.rand(2, 3, 9, 9)
    for unusual in (x[:0], x.to(memory_format=torch.channels_last), x.clone().requires_grad_()):
        found, expected = pooling.tuned(unusual, (4, 2)), pooling.pool(unusual, (4, 2))
        torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)
        assert found[0].requires_grad == unusual.requires_grad


@given(
    SEEDS,
    st.integers(0, 40),
    st.sampled_from([(), (3,)]),
    st.sampled_from([torch.float32, torch.int32]),
    st.booleans(),
)
def test_sparse_sum_with_duplicates(seed, entries, dense, dtype, nan):
    torch.manual_seed(seed)
    values = torch.randint(-9, 9, (entries, *dense)).to(dtype)
    if nan and dtype.is_floating_point:
        values[:1] = math.nan
    x = torch.sparse_coo_tensor(
        torch.randint(4, (2, entries)), values, (4, 4, *dense), check_invariants=True
    )
    for total in (sparse.total, sparse.tuned):
        torch.testing.assert_close(total(x, x.coalesce()), 2 * x.to_dense().sum(), equal_nan=True)


def test_sparse_configurations_follow_their_weights_and_density_means_density():
    state = torch.get_rng_state()
    drawn = sparse_suite.configurations(0, 2000)
    assert all(65_536 <= math.prod(c.shape) <= 131_072 and min(c.shape) >= 16 for c in drawn)
    assert statistics.fmean(len(c.shape) == 2 for c in drawn) == pytest.approx(0.6, abs=0.04)
    assert statistics.fmean(c.coalesced for c in drawn) == pytest.approx(0.7, abs=0.04)
    assert drawn[:100] == sparse_suite.configurations(0, 100) != sparse_suite.configurations(1, 100)
    for configuration in drawn[:100]:
        x = sparse_suite.tensor(configuration, torch.Generator())
        positions = math.prod(configuration.shape[: configuration.sparse_dims])
        assert x.is_coalesced() == configuration.coalesced
        assert abs(x.coalesce()._nnz() - configuration.density * positions) < 1
    assert torch.equal(torch.get_rng_state(), state)
