"""How long a kernel takes: as long as its arithmetic and its memory traffic allow."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..protocol import Device

# For each kind of kernel, the shares of the device's peak FLOP/s and bandwidth that it reaches.
# `figures.forecasts` fits them.
EFFICIENCY = {
    "product": (0.96, 0.61),
    "odd product": (0.25, 0.51),
    "convolution": (1.0, 0.24),
    "pointwise convolution": (0.83, 1.0),
    "grouped convolution": (0.85, 0.31),
    "depthwise convolution": (0.06, 1.0),
    "attention": (0.76, 0.71),
    "elementwise": (1.0, 1.0),
    "strided": (1.0, 0.95),
    "transposing": (1.0, 0.6),
    "reduction": (1.0, 1.0),
    "batch norm": (1.0, 0.61),
    "layer norm": (1.0, 1.0),
    "softmax": (1.0, 0.77),
    "pooling": (1.0, 0.53),
    "scattering": (1.0, 0.3),
    "factorisation": (0.05, 0.3),
}
# The least seconds of any kernel. Then the host's for a launch, a view and a wait.
_LEAST = 2e-6
LAUNCH, VIEW, WAIT = 2e-5, 5e-6, 1e-5
# What the last kernel left in the L2 cache is read so many times as fast as memory.
_CACHE_SPEED = 4
# Memory that is not pinned is copied through a buffer that is.
_LINK_SHARE = {True: 0.8, False: 0.35}


class Kernel(NamedTuple):
    kind: str
    flops: int
    moved: int
    # The key in `Device.tflops` of the units that do its arithmetic.
    precision: str = "float32"


def seconds(kernel: Kernel, device: Device) -> float:
    arithmetic, traffic = ideal_seconds(kernel, device)
    of_flops, of_bandwidth = EFFICIENCY[kernel.kind]
    # The two overlap, but never wholly.
    return max(_LEAST, math.hypot(arithmetic / of_flops, traffic / of_bandwidth))


def ideal_seconds(kernel: Kernel, device: Device) -> tuple[float, float]:
    """Of its arithmetic and of its traffic, at the device's peak rates."""
    rate = device["tflops"][kernel.precision] * 1e12
    cached = min(kernel.moved, device["cache_mb"] * 1e6)
    traffic = kernel.moved - cached + cached / _CACHE_SPEED
    return kernel.flops / rate, traffic / (device["bandwidth_gb_s"] * 1e9)


def copy_seconds(size: int, pinned: bool, device: Device) -> float:
    return _LEAST + size / (_LINK_SHARE[pinned] * device["host_link_gb_s"] * 1e9)
