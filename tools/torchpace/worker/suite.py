"""What a worker asks of a suite, whichever kind it is.

A pytest test is ready to be measured only inside its call of `benchmark`, and the tests are
collected only inside pytest's session. So a suite is not asked for a case: it calls back with one.
"""

from __future__ import annotations

import abc
import collections
import importlib.machinery
import os
import platform
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import origins
from .failures import Absent
from .tracing import Tracer

Reply = dict[str, Any]


class Ready(NamedTuple):
    """A case that is set up."""

    # asv_runner's benchmark.
    benchmark: Any
    facts: Callable[[], Mapping[str, object]]
    # How many samples one process may take, warming up included, if the case limits that.
    samples: int | None = None
    before_turns: Callable[[], None] = lambda: None
    # Whether its answer is checked.
    checked: bool = False
    # An ordinary test's one call, and what counts that call in the place of a later one.
    once: Callable[[], object] = lambda: None
    counter: Callable[[], Reply] | None = None
    # A command's own profile, and what its timed run has shown beside the time.
    profile: Callable[[], Reply] | None = None
    observed: Mapping[str, float] = {}


class Suite(abc.ABC):
    def __init__(self, root: str) -> None:
        self.root = root
        # Whether one process runs several cases, which may then share what they can.
        self.shares_fixtures = False
        # What the import of the whole suite did.
        self._imported: Reply = {}

    @abc.abstractmethod
    def load(self, names: Sequence[str], trace: bool, then: Callable[[], None]) -> None:
        """Import what the named benchmarks need, or else all that can be, and call `then`."""

    @abc.abstractmethod
    def hold(
        self, name: str, values: list[str], places: list[int], measure: Callable[[Ready], object]
    ) -> None:
        """Set a case up, give it to `measure`, and tear it down.

        `places` find the values whose reprs differ from one process to the next.
        """

    @abc.abstractmethod
    def abandon(self) -> None:
        """Tear down the case in hand, since the process ends before `hold` can return."""

    @abc.abstractmethod
    def _contents(self) -> Reply:
        """The `benchmarks` as asv would describe them, and the modules' `errors`."""

    def within(self, names: Sequence[str], then: Callable[[], None]) -> None:
        """Call `then` where any of the named benchmarks can be held, one after another."""
        then()

    def setup_cache(self, name: str) -> object:
        raise NotImplementedError(f"{name} has no setup_cache")

    def verify(self, foresee: bool = False) -> None:
        origins.verify(foresee)

    def describe(self, trace: bool) -> Reply:
        """`trace` is for a spawned process, which imports the suite only now."""
        if not self._imported:
            self.load((), trace, lambda: None)
        self.verify(foresee=True)
        return {**self._imported, **self._contents(), "python": platform.python_version()}

    def _watch_import(self, trace: bool) -> Callable[[], None]:
        """Note what is imported, run and set, until the function that this gives is called."""
        settings, tracer = origins.Settings(), Tracer(self.root, calls=True) if trace else None
        sys.meta_path.insert(0, settings)

        def finish() -> None:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not settings]
            self._imported = {
                "trace": tracer and tracer.finish(),
                "dependencies": origins.dependencies(list(sys.modules), self.root),
                "variables": settings.changed(),
                "settings": settings,
            }

        return finish


def spelled(reprs: Iterable[str]) -> list[str]:
    """An axis as asv spells it, without the addresses that it leaves inside a repr.

    The side's folder is left out too. It has a new name in every round.
    """
    tree, repository = os.environ["TORCHPACE_TREE"], os.environ["TORCHPACE_REPOSITORY"]
    for old, new in (tree, repository), (os.environ["ASV_ENV_DIR"], "{env_dir}"):
        reprs = [text.replace(old, new).replace(os.path.realpath(old), new) for text in reprs]
    texts = [re.sub(r" at 0x[0-9a-fA-F]+", "", t) if t[:1] not in "'\"" else t for t in reprs]
    counts, seen = collections.Counter(texts), collections.Counter[str]()
    for place, text in enumerate(texts):
        if counts[text] > 1:
            texts[place] = f"{text} ({seen[text]})"
            seen[text] += 1
    return texts


def located(axes: Sequence[list[str]], values: list[str], places: list[int]) -> list[int]:
    """Where a case's values are on this process's axes."""
    found = []
    for axis, value, place in zip(axes, values, places):
        if value not in axis and place >= len(axis):
            raise Absent()
        found.append(axis.index(value) if value in axis else place)
    return found


def keep_bytecode_out(is_users: Callable[[str], bool]) -> None:
    """Write none for the user's own source files. A side's copy of them may have it."""
    loader = importlib.machinery.SourceFileLoader
    write = loader.set_data

    def set_data(self: Any, path: str, *arguments: Any, **options: Any) -> None:
        if not is_users(self.path) or origins.is_own(path):
            write(self, path, *arguments, **options)

    loader.set_data = set_data  # type: ignore[method-assign]
