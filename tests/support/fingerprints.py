"""Prints what importing the suite does, and a hash of each class's work, at TORCHPACE_SIZE."""

import hashlib
import itertools
import json
import os
import sys

import psutil
from asv_runner.discovery import disc_benchmarks

# The suite goes first, since it is what must keep torch's import from starting threads.
from benchmarks import _settings, knn, matvec, metrics, pooling, sparse

# isort: split
import torch

ASV_READS = "version timer params param_names setup teardown number repeat rounds timeout unit"


def imported():
    found = list(disc_benchmarks(os.path.abspath("benchmarks")))
    return {
        "threads": psutil.Process().num_threads() - 1,
        "cuda": torch.cuda.is_initialized(),
        "leaks": [n for b in found for n in ASV_READS.split() if hasattr(b._attr_sources[-1], n)],
        "units": {b.name: b.unit for b in found},
        "hashed": [b.name for b in found if not b.version.isdigit()],
        "kinds": sorted({type(v).__name__ for b in found for axis in b._params for v in axis}),
    }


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
    before = imported()
    work = {f"{owner.__name__} {owner.version}": fingerprint(owner) for owner in WORK}
    json.dump({"import": before, "work": work}, sys.stdout)
