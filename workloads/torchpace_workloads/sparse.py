"""The sum of all elements of two sparse COO tensors."""

from collections.abc import Callable

import torch
from torch import Tensor


def total(x: Tensor, y: Tensor) -> Tensor:
    return torch.sparse.sum(x) + torch.sparse.sum(y)


def tuned(x: Tensor, y: Tensor) -> Tensor:
    """Duplicate entries add up anyway, so a sum has no need to coalesce them first."""
    if x.dtype is not y.dtype:
        return total(x, y)
    # A coalesced sum takes microseconds, so each call from Python and each new tensor counts.
    first = x.sum() if x.is_coalesced() else _uncoalesced_sum(x)
    return first.add_(y.sum() if y.is_coalesced() else _uncoalesced_sum(y))


def _uncoalesced_sum(x: Tensor) -> Tensor:
    # _values() carries no gradient, and duplicate booleans join by "or" instead of adding up.
    if x.requires_grad or x.dtype is torch.bool:
        return torch.sparse.sum(x)
    return x._values().sum()


VARIANTS: dict[str, Callable[[], Callable[[Tensor, Tensor], Tensor]]] = {
    "eager": lambda: total,
    "tuned": lambda: tuned,
}
