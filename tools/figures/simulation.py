"""The simulated GPU in this very process, for the figures that check its forecasts."""

import functools
import os
from collections.abc import Callable
from typing import Any, cast

from torchpace.asvlib import gpus
from torchpace.worker import gpu
from torchpace.worker.protocol import GPU_VARIABLE, Device


@functools.cache
def device(name: str) -> Device:
    return cast(Device, gpus.named(name, {}).model_dump())


def install(name: str) -> None:
    """Before torch is imported."""
    os.environ.update(gpu.VARIABLES, **{GPU_VARIABLE: gpus.named(name, {}).model_dump_json()})
    gpu.install_if_asked()
    gpu.keep_no_large_values()


def ledger_of(call: Callable[[], object]) -> Any:
    from torchpace.worker.gpu import ledger, machine

    machine.STATE.ledger = recorded = ledger.Ledger(None)
    try:
        call()
    finally:
        machine.STATE.ledger = None
    return recorded
