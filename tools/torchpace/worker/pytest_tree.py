"""Keeps the working tree's copy of the project from the tests.

pytest puts the folders of conftest files and test packages first on Python's path, as do its
`pythonpath` setting and many a conftest. Both sides would then import one code, and read `same`.
"""

from __future__ import annotations

import importlib.machinery
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import origins

_find = importlib.machinery.PathFinder.find_spec


class Tree:
    """The files around the suite. As a finder, gives the side's modules in place of the tree's.

    With `is_checkout` the side installs nothing, and its checkout mirrors the tree's folder `code`.
    """

    def __init__(self, suite: Path, start: Path, code: Path, is_checkout: bool) -> None:
        self.suite, self._start, self._code = suite, start, code
        self._side = Path(os.environ["TORCHPACE_ROOT"])
        self._is_checkout = is_checkout
        own, others = json.loads(os.environ["TORCHPACE_MODULES"])
        self._modules = {*own, *others}
        self._environments = tuple(
            os.path.join(os.path.realpath(folder), "")
            for folder in (os.environ["ASV_ENV_DIR"], sys.prefix, sys.base_prefix)
        )
        self._places: dict[str, Path | None] = {}
        self._inner = dict(self._within_packages())
        # What no side installs, so that both import it from the tree.
        self.shared: list[str] = []

    def holds(self, file: str) -> bool:
        return self._place(file) is not None or self.of_suite(file)

    def of_suite(self, file: str) -> bool:
        path = Path(os.path.realpath(file))
        above = path.name == "conftest.py" and path.parent in self.suite.parents
        return above or path.is_relative_to(self.suite)

    def _within_packages(self) -> Iterator[tuple[str, str]]:
        """The suite's modules that lie inside a package of the side's, each with its folder."""
        for path in (self.suite, *(up / "conftest.py" for up in self.suite.parents)):
            names, folder = [path.stem], path.parent
            while (folder / "__init__.py").exists() and folder != self._code:
                names.insert(0, folder.name)
                folder = folder.parent
            if names[1:] and path.exists():
                yield ".".join(names), str(path.parent)

    def _place(self, path: str) -> Path | None:
        """Where it is in the tree, if it is there. Environments often lie in the tree too."""
        path = os.path.abspath(path)
        if path not in self._places:
            real = Path(os.path.realpath(path))
            ours = real.is_relative_to(self._code) and not f"{real}/".startswith(self._environments)
            place = real.relative_to(self._code) if ours else None
            self._places[path] = None if place and "site-packages" in place.parts else place
        return self._places[path]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name in self._inner:
            return _find(name, [self._inner[name]])
        folders = [one for one in (sys.path if path is None else path) if isinstance(one, str)]
        if not any(map(self._place, folders)):
            return None
        found = _find(name, folders)
        place = self._place(found.origin) if found and found.origin else None
        if place is None or self.of_suite(str(self._code / place)):
            return None
        own = _find(name, self._on_side(folders))
        if own and own.origin and origins.is_own(own.origin):
            return own
        if self._is_checkout or name in self._modules:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        # The package that holds the suite is no part of the project if no side installs it.
        holds_suite = (
            place.name == "__init__.py" and self._code / place.parent in self.suite.parents
        )
        if not holds_suite:
            self.shared.append(str(place))
        return None

    def _on_side(self, folders: Sequence[str]) -> list[str]:
        places = [(folder, self._place(folder)) for folder in folders]
        mirrored = [str(self._side / place) for _, place in places if place and self._is_checkout]
        return [*mirrored, *(folder for folder, place in places if place is None)]

    def find_first(self) -> None:
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def put_side_first(self) -> None:
        """multiprocessing gives the processes that it spawns our path, but not our finders."""
        own = [folder for folder in self._on_side(sys.path) if origins.is_own(folder)]
        inner = [folder for folder in sys.path if self.of_suite(folder)]
        sys.path[:] = dict.fromkeys([*inner, *own, *sys.path])

    def furnish(self, folder: Path) -> None:
        """Make a worker's own folder look like the one where pytest starts, for relative paths.

        A Python that starts there imports from it, so the project's modules are not the tree's.
        """
        tops = {name.partition(".")[0] for name in self._modules}
        for entry in self._start.iterdir():
            link, place = folder / entry.name, self._place(str(entry))
            if entry.name.removesuffix(".py") not in tops or entry == self.suite:
                link.symlink_to(entry)
            elif entry in self.suite.parents:
                # Without its modules it is no package, and Python goes on to the side's.
                link.mkdir()
                for inner in entry.iterdir():
                    if inner.suffix != ".py":
                        (link / inner.name).symlink_to(inner)
            elif place and self._is_checkout:
                link.symlink_to(self._side / place)
