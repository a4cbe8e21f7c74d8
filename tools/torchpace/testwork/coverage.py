"""The base's record of its tests: which there are, and what each runs."""

import contextlib
import functools
import os
import re
import time
import zlib
from collections.abc import Callable, Sequence

from torchpace.basics import units
from torchpace.basics.progress import Outlook
from torchpace.cases import Case, Shard
from torchpace.checkout.sides import USUAL_TIMEOUT, Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare.kept import Entry, Kept
from torchpace.compare.reach import Change, Footprint
from torchpace.errors import BrokenError
from torchpace.measure.launcher import Launcher
from torchpace.measure.traces import SUITE, Trace
from torchpace.testwork import mapping

# The entry for what collecting the tests runs. With it, a record lists every test.
IMPORTS = ""
# A test's limit in seconds, where the config sets none.
_TEST_TIMEOUT = 20


def timeout(side: Side, case: Case) -> float:
    usual = _TEST_TIMEOUT if side.default_timeout == USUAL_TIMEOUT else side.default_timeout
    return float(case.benchmark.get("timeout", usual))


def in_shard(module: str, shard: Shard | None) -> bool:
    return not shard or zlib.crc32(module.encode()) % shard.total == shard.number - 1


class Coverage:
    """`entries` has each test's by its key. One that has not been run yet is not `whole`."""

    def __init__(self, workspace: Workspace, base: Side, change: Change) -> None:
        self._workspace, self._base, self._change = workspace, base, change
        self._kept = Kept(base, Footprint())
        self.entries = self._kept.load()
        self.notes: list[str] = []

    def complete(self, wanted: Callable[[str, Entry], bool], seconds: float) -> None:
        """Run the wanted tests that the record lacks, the likeliest first, for so long at most."""
        missing = (one for key, one in self.entries.items() if not one.whole and wanted(key, one))
        if IMPORTS in self.entries and not any(missing):
            return
        end = time.monotonic() + seconds
        self._workspace.step("collecting the tests", 0, 1, "")
        with Launcher([self._base], trace=True) as launcher:
            cases, self.notes = self._list(launcher), launcher.notes
            cases = [
                c for c in cases if not (one := self.entries[c.key]).whole and wanted(c.key, one)
            ]
            if cases:
                self._workspace.note(
                    f"{units.count(len(cases), 'test')} must be run once on the base, to learn what"
                    " each runs. That takes up to twice as long as pytest, and is kept. Later"
                    " comparisons run only the tests that reach a change"
                )
            try:
                self._run(launcher, sorted(cases, key=self._unlikely), end)
            finally:
                # A record that cannot be kept costs only time.
                with contextlib.suppress(OSError):
                    self._kept.save(self.entries)

    def _list(self, launcher: Launcher) -> list[Case]:
        inventory = launcher.inventory(0)
        if not inventory.benchmarks:
            causes = "; ".join(dict.fromkeys(inventory.errors.values()))
            raise BrokenError(
                f"pytest collects no test in {self._workspace.suite}: {causes[:1000]}"
            )
        cases, old = inventory.cases, self.entries
        self.entries = {
            case.key: old.get(case.key)
            or Entry(label=case.label, module=case.benchmark["module"], whole=False)
            for case in cases
        }
        for module, reason in inventory.errors.items():
            self.entries[module] = Entry(label=module, module=module, skipped=f"failed: {reason}")
        self.entries[IMPORTS] = Entry(footprint=self._footprint(inventory.trace))
        return cases

    def _run(self, launcher: Launcher, cases: Sequence[Case], end: float) -> None:
        outlook = Outlook()
        limit = functools.partial(timeout, self._base)
        with contextlib.closing(mapping.run(launcher, cases, limit)) as tests:
            for done, ran in enumerate(tests, 1):
                entry = self.entries[ran.case.key]
                entry.footprint, entry.whole = self._footprint(ran.trace), True
                entry.skipped, entry.seconds = ran.left_out, round(ran.seconds, 3)
                left = outlook.now(done, len(cases))
                self._workspace.step(
                    "running the base's tests", done, len(cases), entry.label, left
                )
                if time.monotonic() > end:
                    return

    def _footprint(self, trace: Trace) -> Footprint:
        """Only the project's part. A test's threads are no reason to count it for every change."""
        own = frozenset(one for one in trace.ran if not one[0].startswith(SUITE))
        imported = frozenset(name for name in trace.imported if not name.startswith(SUITE))
        return self._change.footprint(0, Trace(own, imported, trace.read, trace.outside))

    def _unlikely(self, case: Case) -> tuple[int, str]:
        return -self._mentions(case.benchmark["module"]), case.benchmark["module"]

    def fell_short(self, entry: Entry) -> bool:
        """Whether it fails on the base, in a module that names a changed function or its class."""
        return (entry.skipped or "").startswith("failed") and self._names_change(entry.module)

    @functools.cache  # noqa: B019 - one lives as long as a command
    def _names_change(self, module: str) -> bool:
        words = set(re.findall(r"\w+", self._text(module)))
        return any(name.partition(".")[0] in words for _, name in self._change.functions)

    def _text(self, module: str) -> str:
        path = self._base.suite.joinpath(*module.split(".")).with_suffix(".py")
        return path.read_text("utf-8", "replace") if path.is_file() else ""

    @functools.cache  # noqa: B019
    def _mentions(self, module: str) -> int:
        """How many of the changed functions, their classes and their files a module names."""
        text = module + self._text(module)
        words = {word for _, name in self._change.functions for word in name.split(".")}
        words |= {os.path.basename(file).removesuffix(".py") for file, _ in self._change.functions}
        return sum(word in text for word in words if not word.startswith("__"))

    def carry(self, head: Side, stale: Callable[[str, Entry], bool], listed: bool) -> None:
        """Give the head's record what holds for it too. `listed`: it has the very same tests."""
        kept = Kept(head, Footprint())
        entries = {
            key: Entry(label=one.label, module=one.module, whole=False) if stale(key, one) else one
            for key, one in self.entries.items()
            if listed or key != IMPORTS
        }
        with contextlib.suppress(OSError):
            kept.save(entries | {key: one for key, one in kept.load().items() if one.whole})
