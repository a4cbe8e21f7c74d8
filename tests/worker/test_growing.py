"""A grown call's arguments are the test's, tiled, and no call can spoil them for the next."""

import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scratch import as_side
from torchpace.worker.growing import sizes
from torchpace.worker.growing.arguments import Arguments


def growth(size, factor, numbers=False):
    dimension = {"size": size, "axes": None, "only": None, "numbers": numbers}
    return {"dimensions": [dimension], "factor": factor}


@given(st.lists(st.integers(1, 4), max_size=4), st.integers(2, 4), st.sampled_from([1, 2, 8]))
def test_a_tensor_gets_the_shape_that_its_name_says(shape, size, factor):
    tensor = torch.arange(torch.Size(shape).numel()).view(shape) * 1j
    grown = Arguments({"x": tensor}, "").at(growth(size, factor))["x"]
    assert list(grown.shape) == sizes.shape_at(shape, growth(size, factor))
    assert grown[tuple(map(slice, shape))].equal(tensor)


def test_a_sorted_index_stays_sorted():
    grown = Arguments({"groups": torch.tensor([0, 0, 1])}, "").at(growth(3, 2))["groups"]
    assert grown.tolist() == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_grid_gets_more_points_between_its_ends(sign):
    times = sign * torch.tensor([[0.0, 1, 5], [2, 4.5, 7]])
    grown = Arguments({"t": times}, "").at(growth(3, 2))["t"]
    expected = torch.tensor([[0, 0.4, 0.8, 1.8, 3.4, 5], [2, 3, 4, 5, 6, 7]])
    assert grown.allclose(sign * expected)


def test_values_in_no_order_are_repeated():
    grown = Arguments({"x": torch.tensor([0.0, 2, 1])}, "").at(growth(3, 2))["x"]
    assert grown.tolist() == [0, 2, 1] * 2


def test_weights_stay_data_grows_and_each_copy_starts_afresh(monkeypatch, tmp_path):
    as_side(monkeypatch, tmp_path)
    layer, lock, x = torch.nn.Linear(3, 3), threading.Lock(), torch.ones(3, 2)
    values = {"self": layer, "batch": {"x": x, "seen": []}, "lock": lock, "shape": (3, 2)}
    arguments = Arguments(values, "")
    first = arguments.at(growth(3, 4, numbers=True))
    assert first["self"].weight is layer.weight
    assert (first["lock"], first["shape"]) == (lock, (12, 2))
    first["batch"]["x"].zero_()
    first["batch"]["seen"].append(1)
    second = arguments.at(growth(3, 4, numbers=True))["batch"]
    assert (second["x"].sum(), second["seen"], x.sum()) == (24, [], 6)


def test_a_positive_definite_matrix_stays_so():
    matrix = torch.tensor([[2.0, 1], [1, 2]])
    grown = Arguments({"a": matrix}, "").at(growth(2, 8))["a"]
    assert torch.linalg.eigvalsh(grown).min() > 0.99


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.mT,
        lambda x: x.permute(1, 2, 0),
        lambda x: x[..., :2],
        lambda x: x[..., ::2],
        lambda x: x[:1].expand(3, -1, -1),
    ],
)
def test_a_view_that_a_copy_would_cost_stays_one(view):
    tensor = view(torch.rand(3, 4, 5))
    grown = Arguments({"x": tensor}, "").at(growth(3, 4))["x"]
    assert grown.equal(tensor.repeat(sizes.repeats(tensor.shape, growth(3, 4))))
    assert not grown.is_contiguous()
    order = [sorted(range(3), key=each.stride) for each in (grown, tensor)]
    assert (order[0], 0 in grown.stride()) == (order[1], 0 in tensor.stride())
