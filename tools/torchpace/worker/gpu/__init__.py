"""A simulated GPU, on which CUDA code runs unchanged under a CPU build of torch.

Its tensors are CPU tensors with a mark on their storage. `placing`, `cuda_api`, `autocast` and
`choices` make Python see a GPU; `dispatch` runs each operator, and `ledger` records what it would
cost. All but this module need torch to be imported, and rest on its private interfaces.
"""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Sequence

from ..protocol import GPU_VARIABLE, Work

# TorchScript and Dynamo know torch's own functions, which the simulation replaces. And what it
# really computes is too small for a pool of threads.
VARIABLES = {
    "PYTORCH_JIT": "0",
    "TORCHDYNAMO_DISABLE": "1",
    "CUDA_VISIBLE_DEVICES": "0",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
_installed: list[bool] = []


def is_simulated() -> bool:
    return bool(_installed)


def install_if_asked() -> None:
    """Before the suite or the script can import torch. It lasts as long as the process."""
    if GPU_VARIABLE not in os.environ or _installed:
        return
    _installed.append(True)
    # The shapes of results come from torch's compiler. It has to see torch as that really is.
    importlib.import_module("torch._dynamo")
    from . import autocast, choices, cuda_api, dispatch, machine, outside, placing

    machine.STATE.device = json.loads(os.environ[GPU_VARIABLE])
    for part in placing, cuda_api, autocast, choices, outside, dispatch:
        part.install()


def keep_no_large_values() -> None:
    """Tests check their answers, so at first even large tensors are computed. Scripts' are not."""
    if _installed:
        from .machine import STATE

        STATE.allowance = -(1 << 60)


def move_in_place(tensors: Sequence[object]) -> None:
    """Unless any of them is on the device, have all be there, as for a user who has one."""
    if _installed:
        from . import machine

        for tensor in () if any(map(machine.is_on_device, tensors)) else tensors:
            machine.place(tensor)


def with_highest_peak(work: Work) -> Work:
    """A script has to fit as it starts, too."""
    if _installed:
        from .machine import STATE

        if "profile" in work:
            roles = work["profile"]["forecast"]["bytes_by_role"]
            roles["more in an earlier step"] = STATE.highest - sum(roles.values())
        work["counts"]["gpu_bytes"] = STATE.highest
    return work
