"""Prints each class's version and a hash of its work, at the size in TORCHPACE_SIZE."""

import hashlib
import itertools
import json
import sys

import torch

from benchmarks import _settings, knn, matvec, metrics, pooling, sparse


def digest(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    # A sample, rounded: log_softmax differs in its last bit between processors.
    sample = value.flatten()[:: 1 + value.numel() // 64].double()
    return f"{tuple(value.shape)} {value.dtype} {sample.mul(100).round().long().tolist()}"


# Everything that decides the amount of work, from a class that has been set up.
WORK = {
    knn.Knn: lambda it: it.args,
    matvec.Matvec: lambda it: (it.weight, it.x, it.group),
    metrics.Metrics: lambda it: (*it.data, metrics.BATCH, metrics.ITERATIONS, metrics.EPOCHS),
    pooling.Pooling: lambda it: (it.planes, it.x.shape, it.size),
    sparse.Sparse: lambda it: (
        *it.chosen,
        *(part for pair in it.pairs for x in pair for part in (x._indices(), x._values())),
    ),
}


def fingerprint(owner):
    parts = [owner.param_names]
    # The variants of a case share their inputs. The metrics are no variants of each other.
    first = owner.params[0] if owner is metrics.Metrics else owner.params[0][:1]
    for params in itertools.product(first, *owner.params[1:]):
        # These are other cases' inputs, moved or cast.
        if not {"cuda", "bfloat16"} & {*params} and not (owner is knn.Knn and params[-1] > 1):
            benchmark = owner()
            benchmark.setup(*params)
            parts.append([params, *map(digest, WORK[owner](benchmark))])
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def shape_only(planes, n):
    """The planes decide the values, and the full size's inputs would take a GiB each."""
    return planes[0].expand(n, pooling.CHANNELS, -1, -1)


if __name__ == "__main__":
    if _settings.FULL:
        pooling._repeat = shape_only
    json.dump({f"{o.__name__} {o.version}": fingerprint(o) for o in WORK}, sys.stdout)
