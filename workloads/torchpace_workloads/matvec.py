"""Grouped mat-vec, `out[i] = weight[group[i]] @ x[i]`, with rows returned in their own order."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

Multiply = Callable[[Tensor, Tensor], Tensor]

_BLOCK = 128
_BAGS_PER_CHUNK = 256
# In bytes. While all stays in the cache, a row times so small a matrix costs less than sorting it.
_SMALL_MATRIX, _CACHE = 16 << 10, 4 << 20


def _layer(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return layer


def _sort(group: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """The permutation that sorts rows by group, and each group's size, empty groups included."""
    return group.argsort(stable=True), group.bincount(minlength=groups)


def _unsort(rows: Tensor, order: Tensor) -> Tensor:
    return torch.empty_like(rows).index_copy_(0, order, rows)


def _columns(weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """All the matrices' columns as the rows of one table, and each group's places in it."""
    columns = weight.mT.flatten(0, 1).contiguous()
    places = torch.arange(len(columns), dtype=dtype, device=weight.device)
    return columns, places.view(len(weight), weight.shape[2])


def linear(weight: Tensor) -> Multiply:
    """One `nn.Linear` a group, on sorted and split rows."""
    layers = [_layer(matrix) for matrix in weight]

    def multiply(x: Tensor, group: Tensor) -> Tensor:
        order, sizes = _sort(group, len(layers))
        parts = x[order].split(sizes.tolist())
        rows = torch.cat([layer(part) for layer, part in zip(layers, parts, strict=True)])
        return _unsort(rows, order)

    return multiply


def shared(weight: Tensor) -> Multiply:
    """The first group's weights for every row: the same arithmetic with no grouping to do."""
    layer = _layer(weight[0])
    return lambda x, group: layer(x)


def gathered_bmm(weight: Tensor, x: Tensor, group: Tensor) -> Tensor:
    return torch.bmm(weight[group], x.unsqueeze(2)).squeeze(2)


def gathered_vmap(weight: Tensor, x: Tensor, group: Tensor) -> Tensor:
    rows: Tensor = torch.vmap(torch.mv)(weight[group], x)
    return rows


def padded(weight: Tensor, x: Tensor, group: Tensor) -> Tensor:
    """Each group padded to whole blocks of rows, then one `bmm` over the blocks."""
    order, sizes = _sort(group, len(weight))
    blocks = (sizes + _BLOCK - 1) // _BLOCK
    padding = blocks * _BLOCK - sizes
    padding_before = padding.cumsum(0) - padding
    slots = _unsort(torch.arange(len(x), device=x.device), order) + padding_before[group]
    owners = torch.repeat_interleave(blocks)
    rows = x.new_zeros(len(owners) * _BLOCK, x.shape[1]).index_copy_(0, slots, x)
    products = torch.bmm(rows.view(len(owners), _BLOCK, x.shape[1]), weight[owners].mT)
    return products.flatten(0, 1)[slots]


def nested(weight: Tensor, x: Tensor, group: Tensor) -> Tensor:
    order, sizes = _sort(group, len(weight))
    offsets = nn.functional.pad(sizes.cumsum(0), (1, 0))
    # Without the longest length, torch pads every group to the length of all rows together.
    jagged = torch.nested.nested_tensor_from_jagged(x[order], offsets, max_seqlen=int(sizes.max()))
    return _unsort(torch.matmul(jagged, weight.mT).values(), order)


def grouped_mm(weight: Tensor, x: Tensor, group: Tensor) -> Tensor:
    """Needs rows of a multiple of 16 bytes."""
    order, sizes = _sort(group, len(weight))
    ends = sizes.cumsum(0, dtype=torch.int32)
    return _unsort(nn.functional.grouped_mm(x[order], weight.mT, offs=ends), order)


def tuned(weight: Tensor, x: Tensor, group: Tensor) -> Tensor:
    """Small matrices need no sort. Larger ones go a group at a time, with no sorted copy."""
    if weight[0].nbytes <= _SMALL_MATRIX and weight.nbytes + x.nbytes <= _CACHE:
        columns, columns_of = _columns(weight, torch.int32)
        bags = columns_of.index_select(0, group)
        return nn.functional.embedding_bag(bags, columns, mode="sum", per_sample_weights=x)
    order, sizes = group.argsort(), group.bincount(minlength=len(weight)).tolist()
    out = x.new_empty(len(x), weight.shape[1])
    for rows, matrix in zip(order.split_with_sizes(sizes), weight.mT, strict=True):
        out.index_copy_(0, rows, (x.index_select(0, rows) @ matrix).to(x.dtype))
    return out


def embedding_bag(weight: Tensor) -> Multiply:
    """Each row as a weighted sum of its matrix's columns: nothing is sorted.

    It keeps a transposed copy of the weights, so build it again after changing them.
    """
    columns, columns_of = _columns(weight.detach(), torch.long)

    def multiply(x: Tensor, group: Tensor) -> Tensor:
        out = x.new_empty(len(x), weight.shape[1])
        # The indices of all rows at once would take more memory than `x`.
        for start in range(0, len(x), _BAGS_PER_CHUNK):
            rows = slice(start, start + _BAGS_PER_CHUNK)
            bags = columns_of.index_select(0, group[rows])
            out[rows] = nn.functional.embedding_bag(
                bags, columns, mode="sum", per_sample_weights=x[rows]
            )
        return out

    return multiply


VARIANTS: dict[str, Callable[[Tensor], Multiply]] = {
    "linear": linear,
    "bmm": lambda weight: partial(gathered_bmm, weight),
    "vmap": lambda weight: partial(gathered_vmap, weight),
    "padded": lambda weight: partial(padded, weight),
    "nested": lambda weight: partial(nested, weight),
    "grouped_mm": lambda weight: partial(grouped_mm, weight),
    "embedding_bag": embedding_bag,
    "tuned": lambda weight: partial(tuned, weight),
    "shared": shared,
}
