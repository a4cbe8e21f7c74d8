"""One ignite metric on an `Engine` that slices prepared tensors.

These need only ignite and torch, so they also run over ignite's own history.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from . import _metric_data, _ranks, _settings, kit
from ._workload import Workload, configure

HAS_IGNITE = importlib.util.find_spec("ignite") is not None
if HAS_IGNITE:
    import ignite.engine
    import ignite.metrics

BATCH = _settings.whole_number("batch_size", 50)
ITERATIONS = _settings.whole_number("iterations", 100 if _settings.FULL else 20)
EPOCHS = _settings.whole_number("epochs", 3 if _settings.FULL else 1)
METRICS = ("engine", *_metric_data.METRICS)


def _per_sample(kind: Any) -> bool | str:
    """For multilabel data, `average=True` means per sample until v0.4.10, and macro from there."""
    try:
        kind(average="no such average")
    except ValueError:
        return "samples"
    return True


def _metric(name: str, device: str) -> Any:
    family, _, mode = name.partition("_")
    if family in ("precision", "recall"):
        kind = getattr(ignite.metrics, family.title())
        if mode == "multilabel":
            return kind(average=_per_sample(kind), is_multilabel=True, device=device)
        return kind(average=mode == "averaged", device=device)
    if name == "loss":
        return ignite.metrics.Loss(torch.nn.NLLLoss(), device=device)
    if name == "top_k_accuracy":
        return ignite.metrics.TopKCategoricalAccuracy(k=_metric_data.TOP, device=device)
    return getattr(ignite.metrics, name.title().replace("_", ""))(device=device)


def _runner(
    name: str, data: _metric_data.Data, device: str, metric_device: str, rank: int
) -> Callable[[], Any]:
    rows = BATCH * ITERATIONS
    predicted, true = (tensor[rank * rows : (rank + 1) * rows].to(device) for tensor in data)
    engine = ignite.engine.Engine(lambda _, i: (predicted[i : i + BATCH], true[i : i + BATCH]))
    if name != "engine":
        _metric(name, metric_device).attach(engine, "value")
    starts = range(0, rows, BATCH)
    wait = kit.device_timer("cuda" if "cuda" in (device, metric_device) else "cpu")

    def run() -> Any:
        state = engine.run(starts, max_epochs=EPOCHS)
        wait()
        value = state.metrics.get("value", state.iteration)
        return value.tolist() if isinstance(value, torch.Tensor) else value

    return run


class Metrics(Workload):
    """`engine.run` with one metric attached; "engine" has none."""

    version = "1"
    param_names = ("metric", "device", "metric_device", "world_size")
    params = (METRICS, _settings.DEVICES, _settings.DEVICES, (1,))
    baseline = "engine"
    releases_of = "pytorch-ignite"
    # The metrics are different jobs, so none of them wins.
    race = False
    rank_params = {"device": "cpu", "metric_device": "device", "world_size": 1}
    rank_settings = ("seed", "batch_size", "iterations", "epochs")

    def setup(self, metric: str, device: str, metric_device: str, world_size: int) -> None:
        if not HAS_IGNITE:
            kit.skip("ignite is not installed")
        main_device = "cuda" if "cuda" in (device, metric_device) else "cpu"
        rows = BATCH * ITERATIONS * world_size
        kit.needs(main_device, gpus=world_size, cores=world_size)
        kit.needs(memory=rows * 16_000)
        configure()
        make, self.value = _metric_data.METRICS["accuracy" if metric == "engine" else metric]
        self.metric, self.world_size, self.data = metric, world_size, make(rows)
        build = functools.partial(_runner, metric, self.data, device, metric_device)
        self.run = _ranks.start(world_size, main_device, build) if world_size > 1 else build(0)

    def time_run(self, *_: object) -> Any:
        return self.run()

    def check_run(self, found: Any) -> None:
        """Every rank must hold the value over all the data."""
        bare = self.metric == "engine"
        exact = torch.tensor(ITERATIONS * EPOCHS) if bare else self.value(*self.data)
        for one in found if self.world_size > 1 else [found]:
            result = torch.tensor(one, dtype=torch.float64)
            torch.testing.assert_close(result, exact.double(), rtol=1e-4, atol=0)

    def peakmem_run(self, *_: object) -> None:
        self.time_run()

    track_peak_bytes = kit.track(kit.peak_bytes, time_run)
    track_operators = kit.track(kit.operator_count, time_run)


class Distributed(Metrics):
    """The same in a process group, each rank on its own shard. Memory is rank 0's."""

    params = (
        METRICS if _settings.EVERY_CASE else ("accuracy",),
        _settings.DEVICES,
        _settings.DEVICES,
        (2,),
    )
