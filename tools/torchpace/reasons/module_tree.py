"""A profile's modules as a tree, and one name for several of them."""

import collections
from collections.abc import Collection, Iterable, Iterator, Sequence

from torchpace.records.profiles import Operator, Placed, Profile

_LISTED = 3


class Tree:
    """By who calls whom."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        # A wrapper has the path of the module within it.
        self.modules = {one.path: one for one in reversed(profile.modules)}

    def outwards(self, path: str) -> Iterator[str]:
        """A module, and then those around it."""
        passed = set()
        while path in self.modules and path not in passed:
            yield path
            passed.add(path)
            path = self.modules[path].within

    def operators(self, paths: Collection[str]) -> list[Operator]:
        """Those of these modules, and of all that they call."""
        within = {path for path in self.modules if any(p in paths for p in self.outwards(path))}
        return [one for one in self.profile.operators if one.module in within]

    def name(self, paths: Iterable[str]) -> str:
        """What they have in common, as in `layer.*.mlp`. Empty if one is in no module."""
        paths = list(dict.fromkeys(paths))
        chains = [list(self.outwards(path)) for path in paths]
        around = (path for path in (chains or [[]])[0] if all(path in chain for chain in chains))
        outer = next(around, "")
        common = pattern(paths)
        return outer if outer in paths or common in ("", f"{outer}.*") else common


def pattern(paths: Sequence[str]) -> str:
    parts = []
    for column in zip(*(path.split(".") for path in paths), strict=False):
        names = sorted(set(column), key=lambda name: (len(name), name))
        if names[1:] and not all(map(str.isdigit, names)):
            break
        listed = "*" if len(names) > _LISTED else f"{{{','.join(names)}}}"
        parts.append(listed if names[1:] else names[0])
    return ".".join(parts)


def grown(before: Sequence[Placed], head: Profile, after: Sequence[Placed]) -> str:
    """Part of a reason: the modules in which an amount has grown, if it all has in modules."""
    growth: collections.Counter[str] = collections.Counter()
    for sign, rows in ((-1, before), (1, after)):
        for row in rows:
            growth[row.module] += sign * row.amount
    return inside(head, +growth)


def inside(profile: Profile, paths: Iterable[str]) -> str:
    name = Tree(profile).name(paths)
    return f" in {name}" if name else ""
