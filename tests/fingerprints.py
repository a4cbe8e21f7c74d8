"""Prints each class's version and a hash of its work, at the size in TORCHPACE_SIZE."""

import hashlib
import inspect
import itertools
import json
import sys

import torch

from benchmarks import knn, matvec, metrics, pooling, sparse


def digest(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    # A sample, rounded: log_softmax differs in its last bit between processors.
    sample = value.flatten()[:: 1 + value.numel() // 64].double()
    return f"{tuple(value.shape)} {value.dtype} {sample.mul(100).round().long().tolist()}"


def fingerprint(owner):
    parts = [owner.param_names]
    # The variants of a case share their inputs. The metrics are no variants of each other.
    first = owner.params[0] if owner is metrics.Metrics else owner.params[0][:1]
    for params in itertools.product(first, *owner.params[1:]):
        if "cuda" not in params and not (owner is knn.Knn and params[-1] > 1):
            prepare = inspect.getmodule(owner).prepare.__wrapped__
            parts.append([params, *map(digest, prepare(*params).work)])
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


if __name__ == "__main__":
    owners = knn.Knn, matvec.Matvec, metrics.Metrics, pooling.Pooling, sparse.Sparse
    json.dump({f"{o.__name__} {o.version}": fingerprint(o) for o in owners}, sys.stdout)
