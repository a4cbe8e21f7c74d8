"""A profile's modules as a tree, and one name for several of them."""

import collections
from collections.abc import Collection, Iterable, Iterator, Sequence

from torchpace.records.profiles import Operator, Placed, Profile

_MOST_LISTED = 3


class ModuleTree:
    """Each module's parent is the module that first calls it."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        # A wrapper shares its path with the module that it wraps. The first of the two is kept.
        self.modules = {module.path: module for module in reversed(profile.modules)}

    def outwards(self, path: str) -> Iterator[str]:
        """A module's path, then its parent's, and so on up to the root."""
        visited = set()
        while path in self.modules and path not in visited:
            yield path
            visited.add(path)
            path = self.modules[path].within

    def calls(self, path: str) -> int:
        return self.modules[path].calls if path in self.modules else 0

    def operators(self, paths: Collection[str]) -> list[Operator]:
        """The operators of these modules, and of all that they call."""
        within = {
            path for path in self.modules if any(outer in paths for outer in self.outwards(path))
        }
        return [operator for operator in self.profile.operators if operator.module in within]

    def name(self, paths: Iterable[str]) -> str:
        """One name for these modules: a pattern such as `layer.*.mlp`, or their common ancestor.

        It is empty if they have neither, as when one path is that of no module.
        """
        paths = list(dict.fromkeys(paths))
        ancestor, common = self._common_ancestor(paths), pattern(paths)
        return ancestor if ancestor in paths or common in ("", f"{ancestor}.*") else common

    def _common_ancestor(self, paths: Sequence[str]) -> str:
        if not paths:
            return ""
        first, *others = (list(self.outwards(path)) for path in paths)
        return next((path for path in first if all(path in chain for chain in others)), "")


def pattern(paths: Sequence[str]) -> str:
    """The start that the paths share, with indexes that differ as `{0,1}` or `*`."""
    parts = []
    for column in zip(*(path.split(".") for path in paths), strict=False):
        names = sorted(set(column), key=lambda name: (len(name), name))
        if len(names) == 1:
            parts.append(names[0])
        elif not all(map(str.isdigit, names)):
            break
        elif len(names) > _MOST_LISTED:
            parts.append("*")
        else:
            parts.append("{" + ",".join(names) + "}")
    return ".".join(parts)


def grown(before: Sequence[Placed], head: Profile, after: Sequence[Placed]) -> str:
    """As `inside`, for the modules in which an amount has grown."""
    growth: collections.Counter[str] = collections.Counter()
    for row in before:
        growth[row.module] -= row.amount
    for row in after:
        growth[row.module] += row.amount
    return inside(head, (path for path, amount in growth.items() if amount > 0))


def inside(profile: Profile, paths: Iterable[str]) -> str:
    """Part of a reason, such as " in layer.*.mlp". It is empty if the modules have no one name."""
    name = ModuleTree(profile).name(paths)
    return f" in {name}" if name else ""
