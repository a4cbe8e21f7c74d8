"""The sum of all elements of two sparse COO tensors."""

from collections.abc import Callable

import torch
from torch import Tensor


def total(x: Tensor, y: Tensor) -> Tensor:
    return torch.sparse.sum(x) + torch.sparse.sum(y)


def tuned(x: Tensor, y: Tensor) -> Tensor:
    """Duplicate entries add up anyway, so a sum has no need to coalesce them first."""
    # _values() carries no gradient, and duplicate booleans join by "or" instead of adding up.
    if x.requires_grad or y.requires_grad or torch.bool in (x.dtype, y.dtype):
        return total(x, y)
    return x._values().sum() + y._values().sum()


VARIANTS: dict[str, Callable[[], Callable[[Tensor, Tensor], Tensor]]] = {
    "eager": lambda: total,
    "tuned": lambda: tuned,
}
