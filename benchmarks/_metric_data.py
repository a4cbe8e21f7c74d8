"""Each ignite metric's data, and its value worked out without ignite."""

from collections.abc import Callable

import torch

from ._workload import uniform

CLASSES, TOP = 10, 5
Data = tuple[torch.Tensor, torch.Tensor]


def _multiclass(n: int) -> Data:
    return uniform(0, n, CLASSES), (uniform(1, n) * CLASSES).long()


def _log_probabilities(n: int) -> Data:
    scores, labels = _multiclass(n)
    return scores.log_softmax(1), labels


def _multilabel(n: int) -> Data:
    predicted, true = ((uniform(seed, n, CLASSES, 6, 8) < 0.5).long() for seed in (0, 1))
    return predicted, true


def _points(n: int) -> Data:
    return uniform(0, n, 10), uniform(1, n, 10)


def _errors(n: int) -> Data:
    return torch.arange(n, dtype=torch.float32), torch.ones(n)


def _within_top(k: int, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    better = scores > scores.gather(1, labels[:, None])
    return (better.sum(1) < k).double().mean()


def _share(hits: torch.Tensor, among: torch.Tensor, dim: int) -> torch.Tensor:
    return hits.sum(dim).double() / among.sum(dim).clamp(min=1)


def _by_class(scores: torch.Tensor, labels: torch.Tensor, recall: bool) -> torch.Tensor:
    classes = torch.arange(CLASSES)
    predicted, true = scores.argmax(1)[:, None] == classes, labels[:, None] == classes
    return _share(predicted & true, true if recall else predicted, dim=0)


# A metric's name, to its data and its value.
METRICS: dict[str, tuple[Callable[[int], Data], Callable[..., torch.Tensor]]] = {
    "accuracy": (_multiclass, lambda p, y: _within_top(1, p, y)),
    "loss": (_log_probabilities, lambda p, y: -p.double().gather(1, y[:, None]).mean()),
    "mean_absolute_error": (_errors, lambda p, y: (p - y).double().abs().mean()),
    "mean_pairwise_distance": (_points, lambda p, y: ((p - y).double() ** 2).sum(1).sqrt().mean()),
    "mean_squared_error": (_errors, lambda p, y: ((p - y).double() ** 2).mean()),
    "precision_averaged": (_multiclass, lambda p, y: _by_class(p, y, recall=False).mean()),
    "precision_per_class": (_multiclass, lambda p, y: _by_class(p, y, recall=False)),
    "precision_multilabel": (_multilabel, lambda p, y: _share(p & y, p, dim=1).mean()),
    "recall_averaged": (_multiclass, lambda p, y: _by_class(p, y, recall=True).mean()),
    "recall_per_class": (_multiclass, lambda p, y: _by_class(p, y, recall=True)),
    "recall_multilabel": (_multilabel, lambda p, y: _share(p & y, y, dim=1).mean()),
    "top_k_accuracy": (_multiclass, lambda p, y: _within_top(TOP, p, y)),
}
