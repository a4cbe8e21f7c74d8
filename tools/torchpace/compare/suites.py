"""Where a change edits the benchmarks, the base's judge it too: it cannot edit its own test."""

import copy
import dataclasses
import functools
import os
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from torchpace import cases
from torchpace.basics import units
from torchpace.cases import Case
from torchpace.checkout import syntax
from torchpace.checkout.pytest_setup import settings_in
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare import edited, verdict
from torchpace.compare.options import Options
from torchpace.compare.pairing import Pairing
from torchpace.errors import BrokenError, UsageError
from torchpace.measure import single
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Refused, Stopped
from torchpace.records import Build, CaseVerdict, Comparison

# The head's benchmarks, the base's, and each side's own: each test has its part of the error rate.
_TESTS = 3


class Suites:
    """The versions of the suite that judge a change. Those of commits are written to `folder`."""

    def __init__(
        self, workspace: Workspace, targets: Sequence[Target], folder: Path, base_judges: bool
    ) -> None:
        if base_judges and workspace.repository.path not in workspace.suite.parents:
            raise UsageError(
                f"--base-suite needs {workspace.suite} to be in the measured repository"
            )
        self._workspace, self._folder, self.base_judges = workspace, folder, base_judges
        self._commits = [target.commit for target in targets]
        self._edited = edited_files(workspace, *self._commits)
        self._pairings: list[Pairing] = []
        self._since = 0.0

    @functools.cached_property
    def _of_base(self) -> Path | None:
        suite = self._export(0)
        return suite if self._workspace.is_suite(suite) else None

    @functools.cached_property
    def _of_head(self) -> Path:
        return self._export(1) if self.base_judges else self._workspace.suite

    def _export(self, side: int) -> Path:
        workspace, folder = self._workspace, self._folder / str(side)
        workspace.source.export(self._commits[side], folder)
        return folder / workspace.suite.relative_to(workspace.repository.path)

    @property
    def building(self) -> Workspace:
        """The workspace to build in. The checkout may lack a suite that only one side has."""
        workspace = copy.copy(self._workspace)
        workspace.suite_places = self._workspace.suite_places
        if not workspace.is_suite(workspace.suite):
            suite = self._of_head if workspace.is_suite(self._of_head) else self._of_base
            workspace.suite = suite = suite or workspace.suite
            workspace.pytest = workspace.pytest and workspace.pytest.moved(suite)
        return workspace

    def so_far(self) -> Comparison | None:
        """What an interrupted comparison has found."""
        result = next((one.account.result() for one in self._pairings if one.account), None)
        if result and self._edited:
            self._announce(result, "There was no time to compare both versions of them.")
        return result

    def judge(self, sides: Sequence[Side], options: Options) -> Comparison:
        self._since = time.monotonic()
        if not self._edited or options.listing:
            suite = (self.base_judges and self._of_base) or self._of_head
            return self._pairing(sides, (suite, suite), options).run()
        options = dataclasses.replace(options, parts=options.parts * _TESTS)
        result = None
        if self.base_judges and self._of_base:
            result = self._by_the_bases(sides, self._of_base, options)
        result = result or self._by_both(sides, options)
        result.verdict = verdict.overall(result.cases)
        return result

    def _pairing(
        self, sides: Sequence[Side], suites: Sequence[Path], options: Options, stage: str = ""
    ) -> Pairing:
        base, head = (
            dataclasses.replace(side, suite=suite)
            for side, suite in zip(sides, suites, strict=True)
        )
        if options.budget is not None:
            left = max(0, options.budget + self._since - time.monotonic())
            options = dataclasses.replace(options, budget=left)
        self._pairings.append(Pairing(self._workspace, base, head, options, stage))
        return self._pairings[-1]

    def _again(
        self,
        sides: Sequence[Side],
        suites: Sequence[Path],
        options: Options,
        wanted: Callable[[Case], bool],
        stage: str,
    ) -> Comparison | None:
        """A further test, of the wanted cases. None if that suite does not import."""
        narrowed = dataclasses.replace(
            options, bench=(), param=None, shard=None, parts=options.rule().parts,
            only=lambda case: options.selection.matches(case) and wanted(case),
        )  # fmt: skip
        try:
            return self._pairing(sides, suites, narrowed, stage).run()
        except (BrokenError, Refused):
            return None

    def _announce(self, result: Comparison, then: str) -> None:
        folder = self._workspace.suite.relative_to(self._workspace.repository.path)
        named = units.some([os.path.normpath(folder / file) for file in self._edited], 20)
        result.notes.append(f"This change edits the benchmarks: {named}. {then}".strip())

    def _by_both(self, sides: Sequence[Side], options: Options) -> Comparison:
        """The head's benchmarks judge. The base's then judge what those may have lost."""
        on_edits = dataclasses.replace(options, edited=self._edited)
        pairing = self._pairing(sides, [self._of_head] * 2, on_edits)
        result, known = pairing.run(), pairing.known
        self._announce(result, "The base's version of each was compared too." * bool(self._of_base))
        if not self._of_base:
            return result
        rows = {row.label: row for row in result.cases}
        labels = {case.label for case in known}
        modules = {name.removesuffix(".py").replace("/", ".") + "." for name in self._edited}
        # Any benchmark may rest on a file that holds none.
        shared = any(not any(case.name.startswith(module) for case in known) for module in modules)
        shard = options.shard or cases.Shard(1, 1)

        def wanted(case: Case) -> bool:
            if case.label not in labels:
                return zlib.crc32(case.label.encode()) % shard.total == shard.number - 1
            return case.label in rows and (shared or case.name.startswith(tuple(modules)))

        second = self._again(sides, [self._of_base] * 2, options, wanted, "the base's benchmarks: ")
        if second is None:
            return result
        for row in second.cases:
            if row.label in rows:
                rows[row.label] = edited.sterner(rows[row.label], row)
            elif not row.on_base:
                rows[row.label] = edited.deleted(row)
        self._each_its_own(sides, self._of_base, options, rows, second.cases)
        result.cases = list(rows.values())
        result.notes = list(dict.fromkeys(result.notes + second.notes))
        result.work = edited.joined(result.work, second.work)
        result.not_benchmarked = [
            name for name in result.not_benchmarked if name in second.not_benchmarked
        ]
        return result

    def _by_the_bases(
        self, sides: Sequence[Side], suite: Path, options: Options
    ) -> Comparison | None:
        """`--base-suite`. Only where the base's benchmark no longer runs does the head's judge."""
        try:
            result = self._pairing(sides, [suite] * 2, options).run()
        except (BrokenError, Refused):
            return None
        self._announce(
            result,
            "The base's benchmarks gave the verdicts, and the edited ones were run once, to see"
            " that they work.",
        )
        rows = {row.label: row for row in result.cases}
        broken = {label: row for label, row in rows.items() if row.verdict == "broken"}

        def wanted(case: Case) -> bool:
            # A module that imports on neither side has one row for all its cases.
            return case.label in broken or any(case.name.startswith(f"{m}.") for m in broken)

        stage = "the edited benchmarks: "
        if broken and (second := self._again(sides, [self._of_head] * 2, options, wanted, stage)):
            for label, row in broken.items():
                if not row.on_base:
                    rows[label] = edited.deleted(row.model_copy())
                else:
                    del rows[label]
            for row in second.cases:
                rows[row.label] = edited.instead(row, broken.get(row.label))
            result.work = edited.joined(result.work, second.work)
            self._each_its_own(sides, suite, options, rows, broken.values())
        for case, stop in self._once(sides[1], options)[0].items():
            if stop and stop.status == "failed":
                failed = Stopped("failed", f"in the edited benchmarks: {stop.reason}")
                rows[f"edited {case.label}"] = verdict.unmeasured(case, None, failed)
        result.cases = list(rows.values())
        return result

    def _each_its_own(
        self,
        sides: Sequence[Side],
        of_base: Path,
        options: Options,
        rows: dict[str, CaseVerdict],
        by_the_bases: Iterable[CaseVerdict],
    ) -> None:
        """After a function is renamed, neither version of its benchmark runs on both sides."""
        stops = {
            row.label: row.reason
            for row in by_the_bases
            if row.verdict in ("broken", "removed")
            and not row.on_base
            and rows[row.label].verdict == "added"
        }
        closely = dataclasses.replace(options, measure_all=True)
        suites, stage = (of_base, self._of_head), "each side's own benchmarks: "
        if stops and (
            own := self._again(sides, suites, closely, lambda c: c.label in stops, stage)
        ):
            for row in own.cases:
                if row.label in stops:
                    why = f"each side ran its own benchmark; the base's stops: {stops[row.label]}"
                    row.reason = "; ".join(filter(None, [row.reason, why]))
                    rows[row.label] = row

    def _once(self, head: Side, options: Options) -> tuple[dict[Case, Stopped | None], Build]:
        """How each of the head's own cases ends, when it is called once."""
        with Launcher([dataclasses.replace(head, suite=self._of_head)]) as launcher:
            inventory = launcher.inventory(0)
            found: dict[Case, Stopped | None] = {
                Case(name or "suite", (), {}): Stopped("failed", reason)
                for name, reason in inventory.errors.items()
            }
            chosen = list(filter(options.selection.matches, inventory.cases))
            chosen = options.shard.take(chosen) if options.shard else chosen
            for done, case in enumerate(chosen):
                self._workspace.step("trying the head's benchmarks", done, len(chosen), case.label)
                outcome = single.run(launcher, case, once=True)
                found[case] = (
                    None if outcome.status == "ok" else Stopped(outcome.status, str(outcome.reason))
                )
        return found, inventory.build

    def without_base(self, base: Build, head: Side, options: Options, cause: str) -> Comparison:
        """The base does not build, so all that can be shown is that the head's cases run."""
        stops, build = self._once(head, options)
        rows = [
            verdict.unmeasured(case, Stopped("skipped", cause), stop)
            for case, stop in stops.items()
        ]
        result = options.result(base, build, self._workspace.settings.size, rows)
        result.notes.append(f"The base does not build, so nothing was compared. {cause}")
        return result


def edited_files(workspace: Workspace, base: str, head: str) -> list[str]:
    """The suite's files that differ in more than docstrings and comments, by their paths from it.

    The files above a pytest suite that steer it are part of it.
    """
    source, suite = workspace.source, workspace.suite
    above = workspace.pytest.above if workspace.pytest else []

    def differs(name: str) -> bool:
        old, new = (source.text(commit, source.path / name) for commit in (base, head))
        if name.endswith(".py"):
            return syntax.meaning((old or "!").encode()) != syntax.meaning((new or "!").encode())
        if source.path / name in above:
            return settings_in(name, old or "") != settings_in(name, new or "")
        return not name.endswith((".md", ".rst"))

    if source.path not in suite.parents:
        return []
    names = source.edited(base, head, source.path if above else suite)
    return [
        os.path.relpath(path, suite)
        for name in names
        if ((path := source.path / name).is_relative_to(suite) or path in above) and differs(name)
    ]
