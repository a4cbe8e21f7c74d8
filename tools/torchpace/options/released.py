"""What `rank` keeps of its first release, when it knew the five workloads by name."""

from collections.abc import Iterable, Mapping
from typing import Any

from torchpace.errors import UsageError

# Flags and keywords that each spell one `--param`.
PARAMS = ("device", "dtype", "threads", "metric_device", "world_size")
# Those that each spell one `--set`, with the least and the most that they take.
SETTINGS = {
    "seed": (0, 2**31),
    "count": (1, 1000),
    "batch_size": (1, 1_000_000),
    "iterations": (1, 1_000_000),
    "epochs": (1, 1_000_000),
}

_EVERY_CLASS: dict[str, Any] = {
    "rank_params": {
        "device": "cpu",
        "dtype": "float32",
        "threads": 1,
        "metric_device": "device",
        "world_size": 1,
    },
    "rank_settings": list(SETTINGS),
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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read(spelled: Mapping[str, object]) -> tuple[dict[str, list[str]], dict[str, int]]:
    """The parameters' values and the settings that these keywords stand for."""
    params, settings = {}, {}
    for name, value in spelled.items():
        if name not in (*PARAMS, *SETTINGS):
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name in PARAMS:
            words = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            params[name] = words.replace(",", " ").split()
            if not params[name]:
                raise UsageError(f"{flag(name)} takes values with commas between them, or all")
            continue
        least, most = SETTINGS[name]
        if not (isinstance(value, int) and least <= value <= most):
            raise UsageError(f"{flag(name)} takes a whole number from {least} to {most:,}")
        settings[name] = value
    return params, settings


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
