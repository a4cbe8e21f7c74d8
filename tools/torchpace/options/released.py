"""What `rank` keeps of its first release, when it knew the five workloads by name."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from torchpace.cases import Plain
from torchpace.errors import UsageError
from torchpace.options import flags
from torchpace.options.flags import Flag, Request

_Values = Annotated[
    Plain | Sequence[Plain],
    Flag("--param with this name, for each value; or all.", "LIST", typed=str),
]
_SET = "--set with this name.", "N", None
_Amount = Annotated[int | None, Flag(*_SET, 1, 1_000_000)]


@dataclasses.dataclass(kw_only=True)
class Spellings(Request):
    """The flags and keywords that each spell one `--param` or `--set`."""

    device: _Values = None
    dtype: _Values = None
    threads: _Values = None
    metric_device: _Values = None
    world_size: _Values = None
    seed: Annotated[int | None, Flag(*_SET, 0, 2**31)] = None
    count: Annotated[int | None, Flag(*_SET, 1, 1000)] = None
    batch_size: _Amount = None
    iterations: _Amount = None
    epochs: _Amount = None

    def spelled(self) -> tuple[dict[str, list[str]], dict[str, int]]:
        """The parameters' values and the settings that they stand for."""
        given = {k: v for k, v in self.keywords(Spellings).items() if v is not None}
        params = {}
        for name in (name for name in given if name not in _SETTINGS):
            values = given[name] if isinstance(given[name], list | tuple) else [given[name]]
            params[name] = " ".join(map(str, values)).replace(",", " ").split()
            if not params[name]:
                flag = flags.spelled(name)
                raise UsageError(f"{flag} takes values with commas between them, or all")
        return params, {name: given[name] for name in _SETTINGS if name in given}


_SETTINGS = [option.name for option in flags.options(Spellings) if option.flag.least is not None]
_EVERY_CLASS: dict[str, Any] = {
    "rank_params": {
        "device": "cpu",
        "dtype": "float32",
        "threads": 1,
        "metric_device": "device",
        "world_size": 1,
    },
    "rank_settings": _SETTINGS,
}
_BY_WORKLOAD: dict[str, dict[str, Any]] = {
    "matvec": {"rank_table": "listed"},
    "pooling": {
        "rank_table": "abreast",
        "rank_star": {"fallback": "Inductor falls back to the ATen kernel"},
    },
    "sparse": {
        "rank_per": "stored_elements",
        "rank_columns": {
            "no.": "{number}",
            "shape": "{shape}",
            "density": "{density:.0%}",
            "dims": "{sparse_dims}+{dense_dims}",
            "coalesced": "{coalesced}",
            "hybrid": "{hybrid}",
        },
        "rank_note": "dims: sparse+dense. It took {attempts:.1f} attempts per valid configuration.",
    },
}


def declarations(benchmarks: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """By class, what those in a repository from that release's `init DIR` would declare today.

    They are known by a method that they inherit from that template's `Workload`.
    """
    found = {}
    for benchmark in benchmarks:
        owner, _, method = benchmark["name"].rpartition(".")
        if method == "track_operators" and "_probes.operators(" in benchmark.get("code", ""):
            axes = benchmark["param_names"]
            narrowed = {a: v for a, v in _EVERY_CLASS["rank_params"].items() if a in axes[1:]}
            found[owner] = {
                **_EVERY_CLASS,
                **_BY_WORKLOAD.get(owner.partition(".")[0], {}),
                "rank_params": narrowed,
                "race": axes[:1] != ["metric"],
            }
    return found
