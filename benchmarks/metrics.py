"""One ignite metric on an `Engine` that slices prepared tensors.

These need only ignite and torch, so they also run over ignite's own history.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from . import _case, _metric_data, _needs, _probes, _ranks, _settings

HAS_IGNITE = importlib.util.find_spec("ignite") is not None
if HAS_IGNITE:
    import ignite.engine
    import ignite.metrics

BATCH = _settings.setting("batch_size", 50)
ITERATIONS = _settings.setting("iterations", 100 if _settings.FULL else 20)
EPOCHS = _settings.setting("epochs", 3 if _settings.FULL else 1)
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
    wait = _probes.device_timer("cuda" if "cuda" in (device, metric_device) else "cpu")

    def run() -> Any:
        state = engine.run(starts, max_epochs=EPOCHS)
        wait()
        value = state.metrics.get("value", state.iteration)
        return value.tolist() if isinstance(value, torch.Tensor) else value

    return run


@_case.memoised
def prepare(name: str, device: str, metric_device: str, world_size: int) -> _case.Case:
    if not HAS_IGNITE:
        raise _needs.Unmet("ignite is not installed")
    main_device = "cuda" if "cuda" in (device, metric_device) else "cpu"
    if main_device == "cuda":
        _needs.gpus(world_size)
    _needs.cores(world_size)
    _needs.machine("cpu", memory=BATCH * ITERATIONS * world_size * 16_000)
    make, value = _metric_data.METRICS["accuracy" if name == "engine" else name]
    data = make(BATCH * ITERATIONS * world_size)
    build = functools.partial(_runner, name, data, device, metric_device)

    def verify(found: Any) -> None:
        """Every rank must hold the value over all the data."""
        exact = torch.tensor(ITERATIONS * EPOCHS) if name == "engine" else value(*data)
        for one in found if world_size > 1 else [found]:
            result = torch.tensor(one, dtype=torch.float64)
            torch.testing.assert_close(result, exact.double(), rtol=1e-4, atol=0)

    call = _ranks.start(world_size, main_device, build) if world_size > 1 else build(0)
    return _case.Case(call, verify, main_device, (*data, BATCH, ITERATIONS, EPOCHS))


class Metrics(_case.Workload):
    """`engine.run` with one metric attached; "engine" has none."""

    version = "1"
    param_names = ("metric", "device", "metric_device", "world_size")
    params = (METRICS, _settings.DEVICES, _settings.DEVICES, (1,))
    baseline = "engine"
    releases_of = "pytorch-ignite"

    def setup(self, metric: str, device: str, metric_device: str, world_size: int) -> None:
        self.use(prepare(metric, device, metric_device, world_size))

    @_case.checked_first(prepare)
    def time_run(self, *_: object) -> None:
        self.case.call()

    def peakmem_run(self, *_: object) -> None:
        self.case.call()


class Distributed(Metrics):
    """The same in a process group, each rank on its own shard. Memory is rank 0's."""

    params = (
        METRICS if _settings.EVERY_CASE else ("accuracy",),
        _settings.DEVICES,
        _settings.DEVICES,
        (2,),
    )
