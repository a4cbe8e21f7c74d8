"""`torch.sparse.sum(x) + torch.sparse.sum(y)` over random COO configurations."""

import math
import random
from typing import Any, NamedTuple

import torch

from . import _settings, kit
from ._workload import Workload, builder, configure

COUNT = _settings.whole_number("count", 100, most=1000)
KINDS = ("coalesced", "coalesced_hybrid", "uncoalesced", "uncoalesced_hybrid")
# The quick suite times each kind's configurations together.
SELECTIONS = tuple(f"{number:03}" for number in range(COUNT)) if _settings.EVERY_CASE else KINDS


class Configuration(NamedTuple):
    number: int
    shape: tuple[int, ...]
    sparse_dims: int
    density: float
    coalesced: bool
    attempts: int

    @property
    def hybrid(self) -> bool:
        return self.sparse_dims < len(self.shape)

    @property
    def kind(self) -> str:
        return ("coalesced" if self.coalesced else "uncoalesced") + "_hybrid" * self.hybrid


def configurations(seed: int, count: int) -> list[Configuration]:
    """Drawn without torch, so that every torch under test gets the same cases."""
    draw = random.Random(seed)
    drawn = []
    for number in range(count):
        # Only the sizes are drawn again, or rejection would bend the other weights.
        (dims,) = draw.choices((2, 3), (0.6, 0.4))
        (sparse_dims,) = draw.choices((1, 2, 3), (0.3, 0.4, 0.3))
        (density,) = draw.choices((0.1, 0.05, 0.01), (0.4, 0.3, 0.3))
        coalesced = draw.random() < 0.7
        shape: tuple[int, ...] = ()
        attempts = 0
        while not 65_536 <= math.prod(shape) <= 131_072:
            shape = tuple(round(2 ** draw.uniform(4, 14)) for _ in range(dims))
            attempts += 1
        sparse_dims = min(sparse_dims, dims)
        drawn.append(Configuration(number, shape, sparse_dims, density, coalesced, attempts))
    return drawn


def tensor(configuration: Configuration, generator: torch.Generator) -> torch.Tensor:
    """`density` of the sparse positions hold an entry, to the nearest entry and at least one."""
    shape, sparse_dims = configuration.shape, configuration.sparse_dims
    positions = math.prod(shape[:sparse_dims])
    entries = max(1, round(positions * configuration.density))
    chosen = torch.randperm(positions, generator=generator)[:entries]
    strides = [math.prod(shape[dim + 1 : sparse_dims]) for dim in range(sparse_dims)]
    indices = torch.stack([chosen // stride % shape[dim] for dim, stride in enumerate(strides)])
    values = torch.rand(entries, *shape[sparse_dims:], generator=generator)
    x = torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)
    # torch marks a tensor of one entry as coalesced by itself.
    return x.coalesce() if configuration.coalesced else x._coalesced_(False)


def _operands(configuration: Configuration, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator().manual_seed(_settings.SEED * 100_003 + configuration.number)
    x, y = (tensor(configuration, generator).to(device) for _ in range(2))
    return x, y


class Sparse(Workload):
    """The sum of two sparse tensors that share a configuration."""

    version = "1"
    param_names = ("variant", "device", "configuration")
    params = (("eager", "tuned"), _settings.DEVICES, SELECTIONS)
    baseline = "eager"
    rank_params = {"device": "cpu"}
    rank_settings = ("seed", "count")
    rank_per = "stored_elements"
    rank_columns = {
        "no.": "{number}",
        "shape": "{shape}",
        "sparsity": "{sparsity:.0%}",
        "dims": "{sparse_dims}+{dense_dims}",
        "coalesced": "{coalesced}",
        "hybrid": "{hybrid}",
    }
    rank_note = "dims: sparse+dense. It took {attempts:.1f} attempts to draw each valid shape."

    def setup(self, variant: str, device: str, selection: str) -> None:
        kit.needs(device)
        configure()
        self.total, self.selection = builder("sparse", variant)(), selection
        drawn = configurations(_settings.SEED, COUNT)
        self.chosen = [c for c in drawn if selection in (c.kind, f"{c.number:03}")]
        self.pairs = [_operands(configuration, device) for configuration in self.chosen]

    def time_sum(self, *_: object) -> list[torch.Tensor]:
        total = self.total
        return [total(x, y) for x, y in self.pairs]

    def check_sum(self, found: list[torch.Tensor]) -> None:
        exact = [(x.to_dense().double() + y.to_dense().double()).sum() for x, y in self.pairs]
        torch.testing.assert_close([one.double() for one in found], exact, rtol=1e-5, atol=0)

    def peakmem_sum(self, *_: object) -> None:
        self.time_sum()

    track_peak_bytes = kit.track(kit.peak_bytes, time_sum)
    track_operators = kit.track(kit.operator_count, time_sum)

    def facts(self) -> dict[str, Any]:
        """What `torchpace rank` shows beside the time."""
        stored = {"stored_elements": sum(x._values().numel() for pair in self.pairs for x in pair)}
        if self.selection in KINDS:
            return stored
        (only,) = self.chosen
        return {
            **only._asdict(),
            **stored,
            "dense_dims": len(only.shape) - only.sparse_dims,
            "hybrid": only.hybrid,
            "sparsity": 1 - only.density,
        }
