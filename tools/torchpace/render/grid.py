"""A class's cases as a grid: a row for each set of parameters, a column for each benchmark."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from torchpace.cases import Plain

Item = TypeVar("Item")
_MOST_COLUMNS = 6


@dataclasses.dataclass(frozen=True)
class Grid(Generic[Item]):
    # The class or module, and the names of its parameters.
    owner: str
    axes: list[str]
    # The benchmarks, timed ones first.
    names: list[str]
    # By the parameters' values, then by benchmark. Variants, the first axis, lie together.
    rows: dict[tuple[str, ...], dict[str, Item]]

    def headings(self, pretty_names: Mapping[str, str]) -> list[str]:
        return [pretty_names.get(name) or _heading(name, self.names) for name in self.names]

    @property
    def is_wide(self) -> bool:
        """Whether it reads better with a row for each benchmark."""
        return not self.axes or len(self.names) > _MOST_COLUMNS


def grids(items: Iterable[tuple[str, Mapping[str, Plain], Item]]) -> list[Grid[Item]]:
    """From each item's benchmark and parameters, one grid for each class and set of axes."""
    families: dict[tuple[str, ...], dict[tuple[str, ...], dict[str, Item]]]
    families = collections.defaultdict(lambda: collections.defaultdict(dict))
    for name, params, item in items:
        owner = name.rpartition(".")[0]
        family = families[(owner, *params)]
        family[tuple(map(str, params.values()))][name] = item
    return [
        Grid(
            owner=owner,
            axes=axes,
            names=sorted(set().union(*rows.values()), key=lambda name: (".time" not in name, name)),
            rows=dict(
                sorted(rows.items(), key=lambda row: [_natural(value) for value in row[0][1:]])
            ),
        )
        for (owner, *axes), rows in families.items()
    ]


def _natural(value: str) -> list[tuple[int, str]]:
    """Orders 2 before 16, and 512x100 before 1024x100."""
    parts = re.split(r"((?<![.\d])\d+)", value)
    return [(len(part) if part.isdigit() else 0, part) for part in parts]


def _heading(name: str, siblings: Sequence[str]) -> str:
    """Such as "time" for a class's only `time_` method, or "peak bytes" for `track_peak_bytes`."""
    method = name.rpartition(".")[2]
    kind, _, subject = method.partition("_")
    if kind == "track":
        return subject.replace("_", " ")
    alike = [other for other in siblings if other.rpartition(".")[2].startswith(kind + "_")]
    return kind if len(alike) == 1 and kind in ("time", "timeraw", "peakmem", "mem") else method
