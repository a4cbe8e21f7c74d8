"""Fits the forecast's efficiencies to timm's published times, and gives its error on others.

Usage: python -m figures.forecasts TIMM_RESULTS_FOLDER CACHE_FILE. It needs timm and SciPy.

The times are from `results/` in huggingface/pytorch-image-models, by Ross Wightman (Apache 2.0).
Half of the model families are fitted, on the RTX 4090. The errors are those of the other half, with
the efficiencies that `roofline.py` has now. The fit is printed for copying there.
"""

import collections
import csv
import functools
import importlib
import itertools
import math
import random
import shelve
import statistics
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from figures import simulation
from torchpace.worker.gpu import roofline
from torchpace.worker.gpu.roofline import Kernel

TABLES = {
    "rtx4090": "benchmark-infer-amp-nchw-pt291-cu128-4090.csv",
    "rtx3090": "benchmark-infer-amp-nchw-pt240-cu124-rtx3090.csv",
}
_A_FAMILY, _PAIRS, _MOST_PARAMETERS = 3, 30, 100


class Row(NamedTuple):
    model: str
    image: int
    batch: int
    seconds: float
    gmacs: float


def rows(path: Path) -> dict[str, Row]:
    """Of each model that timm still has, at its smallest image."""
    known, by_model = set(importlib.import_module("timm").list_models()), {}
    with path.open() as stream:
        for row in sorted(csv.DictReader(stream), key=lambda row: -int(row["infer_img_size"])):
            if row["model"] in known and float(row["param_count"]) < _MOST_PARAMETERS:
                sizes = int(row["infer_img_size"]), int(row["infer_batch_size"])
                seconds, gmacs = float(row["infer_step_time"]) / 1e3, float(row["infer_gmacs"] or 0)
                by_model[row["model"]] = Row(row["model"], *sizes, seconds, gmacs)
    return by_model


def family(model: str) -> str:
    return str(importlib.import_module("timm").models.model_entrypoint(model).__module__)


def is_held_out(model: str) -> bool:
    return bool(zlib.crc32(family(model).encode()) % 2)


def sample(table: dict[str, Row]) -> Iterator[Row]:
    by_family = collections.defaultdict(list)
    for model in sorted(table):
        by_family[family(model)].append(table[model])
    for name, members in by_family.items():
        yield from random.Random(name).sample(members, min(_A_FAMILY, len(members)))


def twins(table: dict[str, Row]) -> list[tuple[Row, Row]]:
    """Of one family and size, with one word of their names changed, and within 10% in FLOPs."""
    pairs = [
        (first, second)
        for first, second in itertools.combinations(sorted(table.values()), 2)
        if first[1:3] == second[1:3] and abs(first.gmacs - second.gmacs) < first.gmacs / 10
        if len({*first.model.split("_")} ^ {*second.model.split("_")}) <= 2
        if family(first.model) == family(second.model) and is_held_out(first.model)
        # Many names stand for the very same layers.
        if abs(math.log(first.seconds / second.seconds)) > 0.02
    ]
    return random.Random(0).sample(pairs, min(_PAIRS, len(pairs)))


def kernels_of(row: Row) -> dict[Kernel, int]:
    """As timm's benchmark.py runs a model."""
    torch, timm = map(importlib.import_module, ("torch", "timm"))
    try:
        model = timm.create_model(row.model, global_pool="fast")
    except Exception:
        model = timm.create_model(row.model)
    model.cuda().eval()
    with torch.inference_mode(), torch.autocast("cuda"):
        images = torch.randn(row.batch, 3, row.image, row.image, device="cuda")
        return dict(simulation.ledger_of(lambda: model(images)).kernels)


class Forecasts:
    def __init__(self, cache: Any) -> None:
        self._cache = cache

    @functools.cache  # noqa: B019 - one lives as long as the program
    def kernels(self, row: Row) -> dict[Kernel, int]:
        key = repr(row[:3])
        if key not in self._cache:
            try:
                self._cache[key] = kernels_of(row)
            except Exception as error:
                print(f"{row.model} does not run: {error!r:.200}", flush=True)
                self._cache[key] = {}
        return dict(self._cache[key])

    def error(self, row: Row, gpu: str) -> float:
        """The logarithm of the forecast over the measured time. These batches keep a GPU busy."""
        device, kernels = simulation.device(gpu), self.kernels(row).items()
        return math.log(sum(n * roofline.seconds(k, device) for k, n in kernels) / row.seconds)

    def fit(self, fitted: Sequence[Row]) -> dict[str, tuple[float, float]]:
        numpy, optimize = map(importlib.import_module, ("numpy", "scipy.optimize"))
        kinds, device = list(roofline.EFFICIENCY), simulation.device("rtx4090")
        launches = [
            (number, kinds.index(kernel.kind), count, *roofline.ideal_seconds(kernel, device))
            for number, row in enumerate(fitted)
            for kernel, count in self.kernels(row).items()
        ]
        models, of_kind, counts, *ideal = map(numpy.array, zip(*launches, strict=True))
        start = numpy.log([_PRIOR.get(kind, (1, 0.6)) for kind in kinds]).ravel()

        # timm's unaligned products are all bound by memory, and so say nothing of their arithmetic.
        upper = numpy.full(len(start), 1e-6)
        upper[2 * kinds.index("odd product")] = numpy.log(0.25) + 1e-6

        def residuals(logs: Any) -> Any:
            shares = numpy.exp(logs).reshape(-1, 2)[of_kind]
            seconds = counts * numpy.hypot(ideal[0] / shares[:, 0], ideal[1] / shares[:, 1])
            errors = numpy.log(numpy.bincount(models, seconds) / [row.seconds for row in fitted])
            # What few models show stays near where it started.
            return numpy.concatenate([errors, 0.1 * (logs - start)])

        best = optimize.least_squares(
            residuals, start, bounds=(-5, upper), loss="soft_l1", f_scale=0.1
        )
        shares = numpy.exp(best.x).reshape(-1, 2).round(2).tolist()
        return dict(zip(kinds, map(tuple, shares), strict=True))


_PRIOR = {
    **dict.fromkeys(("product", "convolution", "pointwise convolution", "attention"), (0.7, 0.7)),
    **dict.fromkeys(("odd product", "grouped convolution", "depthwise convolution"), (0.25, 0.5)),
    "elementwise": (1, 0.9),
    "scattering": (1, 0.3),
    "factorisation": (0.05, 0.3),
}


def summary(what: str, errors: Sequence[float]) -> None:
    sizes = sorted(abs(math.expm1(error)) for error in errors)
    median, tenth = statistics.median(sizes), sizes[int(0.9 * len(sizes))]
    print(f"{what}: {len(sizes)}, median error {median:.1%}, nine in ten within {tenth:.0%}")


def main(results: str, cache: str) -> None:
    simulation.install("rtx4090")
    tables = {gpu: rows(Path(results, name)) for gpu, name in TABLES.items()}
    with shelve.open(cache) as shelf:
        forecasts = Forecasts(shelf)
        drawn = [row for row in sample(tables["rtx4090"]) if forecasts.kernels(row)]
        print(forecasts.fit([row for row in drawn if not is_held_out(row.model)]))
        for gpu, table in tables.items():
            held_out = (table.get(row.model) for row in drawn if is_held_out(row.model))
            usable = [row for row in held_out if row and forecasts.kernels(row)]
            summary(f"{gpu}, held-out models", [forecasts.error(row, gpu) for row in usable])
        pairs = [pair for pair in twins(tables["rtx4090"]) if all(map(forecasts.kernels, pair))]
        errors = [[forecasts.error(row, "rtx4090") for row in pair] for pair in pairs]
        summary("ratios of near twins", [first - second for first, second in errors])


if __name__ == "__main__":
    main(*sys.argv[1:])
