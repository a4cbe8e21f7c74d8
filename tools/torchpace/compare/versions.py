"""Which versions of a suite judge a change. A change must not pass by editing its own test."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from torchpace import cases
from torchpace.basics import units
from torchpace.cases import Case
from torchpace.checkout import syntax
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare import edited, joining, verdict
from torchpace.compare.one_suite import SuiteComparison
from torchpace.compare.options import Options
from torchpace.errors import BrokenError, UsageError
from torchpace.measure import single
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Refused, Stopped
from torchpace.records import Build, CaseVerdict, Comparison
from torchpace.suites.base import Suite

# The head's version, the base's, and each side's own: each test has its part of the error rate.
_TESTS = 3
_REPLACED = (
    "the change deletes or renames {}, and what runs it now does not run on the base. Under its"
    " old name, each side would run its own version"
)


class SuiteVersions:
    """Without `commits`, there is only the checkout's. The commits' own are written to `folder`.

    With `base_judges`, the head's version is the head commit's, and is used only where it must be.
    """

    def __init__(
        self,
        workspace: Workspace,
        suite: Suite,
        commits: Sequence[str] = (),
        folder: Path = Path(),
        base_judges: bool = False,
    ) -> None:
        if base_judges and suite.folder and not suite.places:
            raise UsageError(f"--base-suite needs {suite.folder} to be in the measured repository")
        self._workspace, self._suite, self._folder = workspace, suite, folder
        self._commits = commits if suite.places else ()
        # An edited test is no change of the project, so the base's tests always judge.
        self._base_judges = bool(self._commits) and (base_judges or not suite.policy.must_run)
        self._edited = edited_files(workspace, suite, *self._commits) if self._commits else []
        self._sides: Sequence[Side] = ()
        self._since, self._stage = 0.0, ""
        self.tests: list[SuiteComparison] = []

    @functools.cached_property
    def of_base(self) -> Suite | None:
        return suite if self._commits and (suite := self._export(0)).exists else None

    @functools.cached_property
    def of_head(self) -> Suite:
        return self._export(1) if self._base_judges else self._suite

    def _export(self, side: int) -> Suite:
        if self._sides:
            return self._suite.of_copy(self._sides[side].contents.checkout)
        if not (folder := self._folder / str(side)).exists():
            self._workspace.source.export(self._commits[side], folder)
        return self._suite.of_copy(folder)

    @property
    def to_build(self) -> Suite:
        """The checkout may lack a suite that only one side has."""
        if self._suite.exists:
            return self._suite
        return self.of_head if self.of_head.exists else self.of_base or self._suite

    def so_far(self) -> Comparison | None:
        """What an interrupted comparison has found."""
        result = self.tests[0].so_far() if self.tests else None
        if result and self._edited:
            self._announce(result, "There was no time to compare both versions of them.")
            result.edits = [edit.left_unfinished() for edit in result.edits]
        return result

    def judge(self, sides: Sequence[Side], options: Options, stage: str) -> Comparison:
        self._sides, self._since, self._stage = sides, time.monotonic(), stage
        if self._base_judges and not self._suite.policy.must_run:
            return self._by_tests(options)
        if not self._edited or options.listing:
            suite = (self._base_judges and self.of_base) or self.of_head
            return self._test(suite, suite, options).run()
        options = dataclasses.replace(options, parts=options.parts * _TESTS)
        by_the_bases = self._base_judges and self.of_base and self._by_bases(self.of_base, options)
        return verdict.concluded(by_the_bases or self._by_both(options))

    def _test(self, base: Suite, head: Suite, options: Options, stage: str = "") -> SuiteComparison:
        sides = self._sides[0].running(base), self._sides[1].running(head)
        options = options.after(time.monotonic() - self._since)
        self.tests.append(SuiteComparison(self._workspace, *sides, options, self._stage + stage))
        return self.tests[-1]

    def _again(
        self, base: Suite, head: Suite, options: Options, wanted: Callable[[Case], bool], stage: str
    ) -> Comparison | None:
        """A further test, of the wanted cases. None if that suite does not import."""
        narrowed = dataclasses.replace(
            options,
            bench=(),
            param=None,
            shard=None,
            parts=options.rule().parts,
            only=lambda case: options.selection.matches(case) and wanted(case),
        )
        try:
            return self._test(base, head, narrowed, stage).run()
        except (BrokenError, Refused):
            return None

    def _announce(self, result: Comparison, then: str) -> None:
        paths = [os.path.normpath(f"{self._suite.places[0]}/{file}") for file in self._edited]
        what = "benchmarks" if self._suite.policy.must_run else "tests"
        result.notes.append(
            f"This change edits the {what}: {units.some(paths, 20)}. {then}".strip()
        )

    @property
    def _edited_modules(self) -> set[str]:
        return {name.removesuffix(".py").replace("/", ".") for name in self._edited}

    def _by_both(self, options: Options) -> Comparison:
        """The head's benchmarks judge. The base's then judge what those may have lost."""
        test = self._test(
            self.of_head, self.of_head, dataclasses.replace(options, edited=self._edited)
        )
        result = test.run()
        self._announce(
            result, "The base's version of each was compared too." if self.of_base else ""
        )
        if not self.of_base:
            return result
        rows = {row.label: row for row in result.cases}
        labels = {case.label for case in test.known}
        modules = tuple(f"{module}." for module in self._edited_modules)
        # Any benchmark may rest on a file that holds none.
        shared = any(not any(c.name.startswith(module) for c in test.known) for module in modules)
        shard = options.shard or cases.Shard(1, 1)

        def wanted(case: Case) -> bool:
            if case.label not in labels:
                return shard.owns(case.label)
            return case.label in rows and (shared or case.name.startswith(modules))

        stage = "the base's benchmarks: "
        if second := self._again(self.of_base, self.of_base, options, wanted, stage):
            for row in second.cases:
                if row.label in rows:
                    rows[row.label] = edited.sterner(rows[row.label], row)
                elif not row.on_base:
                    rows[row.label] = edited.deleted(row)
            self._take(result, second, {row.label for row in second.cases} - labels)
            self._each_its_own(result, self.of_base, options, rows, second.cases)
            result.cases = list(rows.values())
        return result

    def _by_bases(self, suite: Suite, options: Options) -> Comparison | None:
        """`--base-suite`. Only where the base's benchmark no longer runs does the head's judge."""
        try:
            result = self._test(suite, suite, options).run()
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
        if broken and (second := self._again(self.of_head, self.of_head, options, wanted, stage)):
            for label, row in broken.items():
                if row.on_base:
                    del rows[label]
                else:
                    rows[label] = edited.deleted(row.model_copy())
            for row in second.cases:
                rows[row.label] = edited.instead(row, broken.get(row.label))
            self._take(result, second, broken.keys() - {row.label for row in second.cases})
            self._each_its_own(result, suite, options, rows, broken.values())
        for case, stop in self._once(self._sides[1], options)[0].items():
            if stop and stop.status == "failed":
                failed = Stopped("failed", f"in the edited benchmarks: {stop.reason}")
                rows[f"edited {case.label}"] = verdict.unmeasured(case, None, failed)
        result.cases = list(rows.values())
        return result

    def _take(self, result: Comparison, other: Comparison, deleted: Collection[str] = ()) -> None:
        """All but its cases. That a deleted case no longer runs is no loss."""
        replaced = {str(edit) for edit in other.edits if edit.state == "new"}
        for edit in (*result.edits, *other.edits):
            if edit.state != "not judged" or not edit.cases or not set(edit.cases) <= set(deleted):
                continue
            if str(edit) in replaced:
                # Otherwise to rename a test would hide any slowdown of what it runs.
                edit.cause = _REPLACED.format(units.some(edit.cases, 3))
            else:
                edit.state, edit.cause = "not run", "but by cases that the change deletes"
                edit.firm = False
        joining.add(result, other, mending=True)
        result.work = edited.joined(result.work, other.work)

    def _each_its_own(
        self,
        result: Comparison,
        of_base: Suite,
        options: Options,
        rows: dict[str, CaseVerdict],
        by_the_bases: Iterable[CaseVerdict],
    ) -> None:
        """After a function is renamed, neither version of its benchmark runs on both sides."""
        stops = {
            row.label: row.reason
            for row in by_the_bases
            if row.verdict in ("broken", "removed") and not row.on_base
            if rows[row.label].verdict == "added"
        }
        closely, stage = dataclasses.replace(options, measure_all=True), "each side's own: "
        own = stops and self._again(
            of_base, self.of_head, closely, lambda c: c.label in stops, stage
        )
        if own:
            result.edits = joining.edits([result.edits, own.edits], mending=True)
            for row in (row for row in own.cases if row.label in stops):
                why = f"each side ran its own benchmark; the base's stops: {stops[row.label]}"
                row.reason = "; ".join(filter(None, [row.reason, why]))
                rows[row.label] = row

    def _by_tests(self, options: Options) -> Comparison:
        """The base's tests judge. Then the head's new ones, and its own of those that stopped."""
        of_base = self.of_base or self.of_head
        result = (first := self._test(of_base, of_base, options)).run()
        if options.listing or not first.triage.change.in_code:
            return result
        old = {case.label: case for case in first.known}
        modules = self._edited_modules & {case.module for case in old.values()}
        new_modules = {name for name in self._edited_modules - modules if _is_test_module(name)}
        # Any other file of the suite may be what all its tests rest on.
        helpers_edited = len(modules | new_modules) < len(self._edited)
        if not helpers_edited:
            first.triage.hand_on(self._sides[1].running(self.of_head), modules | new_modules)
        stopped = old.keys() & first.triage.stopped()
        stopped |= {label for edit in result.unjudged for label in edit.cases if label in old}
        modules |= new_modules | {old[label].module for label in stopped if helpers_edited}
        if of_base is not self.of_head and (modules := set(filter(options.has_module, modules))):
            self._by_edited_tests(result, of_base, options, modules, old, stopped)
        return verdict.concluded(result)

    def _by_edited_tests(
        self,
        result: Comparison,
        of_base: Suite,
        options: Options,
        modules: Collection[str],
        old: dict[str, Case],
        stopped: set[str],
    ) -> None:
        def wanted(case: Case) -> bool:
            return case.label not in old or case.label in stopped

        options = dataclasses.replace(options, modules=tuple(modules), parts=options.parts * _TESTS)
        second = self._again(self.of_head, self.of_head, options, wanted, "the head's tests: ")
        kept = {case.label for case in self.tests[-1].known}
        deleted = {label for label in stopped - kept if old[label].module in modules}
        self._take_tests(result, second, deleted)
        on_neither = stopped & (second.tests.left_out.keys() if second and second.tests else set())
        if on_neither:
            stage = "each side's own tests: "
            own = self._again(
                of_base, self.of_head, options, lambda c: c.label in on_neither, stage
            )
            for row in own.cases if own else ():
                row.reason = "; ".join(filter(None, [row.reason, "each side ran its own test"]))
            self._take_tests(result, own)

    def _take_tests(
        self, result: Comparison, other: Comparison | None, deleted: Collection[str] = ()
    ) -> None:
        other = other or result.model_copy(
            update={"cases": [], "work": [], "tests": None, "phases": {}}
        )
        self._take(result, other, deleted)
        result.cases += other.cases
        if result.tests and other.tests:
            ran = {
                case.label for case in self.tests[-1].triage.chosen
            } - other.tests.left_out.keys()
            result.tests = result.tests.with_later(other.tests, ran)

    def _once(self, head: Side, options: Options) -> tuple[dict[Case, Stopped | None], Build]:
        """How each of the head's own cases ends, when it is called once."""
        with Launcher([head.running(self.of_head)]) as launcher:
            inventory = launcher.inventory(0)
            stops: dict[Case, Stopped | None] = {
                Case(name or "suite", (), {}): Stopped("failed", reason)
                for name, reason in inventory.errors.items()
            }
            chosen = list(filter(options.selection.matches, inventory.cases))
            chosen = options.shard.take(chosen) if options.shard else chosen
            for done, case in enumerate(chosen):
                self._workspace.step("trying the head's benchmarks", done, len(chosen), case.label)
                outcome = single.run(launcher, case, once=True)
                stops[case] = (
                    None if outcome.status == "ok" else Stopped(outcome.status, str(outcome.reason))
                )
        return stops, inventory.build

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


def _is_test_module(module: str) -> bool:
    name = module.rpartition(".")[2]
    return name.startswith("test_") or name.endswith("_test")


def edited_files(workspace: Workspace, suite: Suite, base: str, head: str) -> list[str]:
    """The suite's files that differ in more than docstrings and comments, by paths from it."""
    source = workspace.source
    assert suite.folder

    def differs(path: Path) -> bool:
        old, new = (source.text(commit, path) for commit in (base, head))
        if path.suffix == ".py":
            return syntax.meaning((old or "!").encode()) != syntax.meaning((new or "!").encode())
        if path in suite.companions:
            return suite.meaning(path, old or "") != suite.meaning(path, new or "")
        return suite.meaning(path, "") is not None

    own = tuple(f"{place}/" for place in suite.places)
    names = (name for name in source.edited(base, head, source.path) if f"{name}/".startswith(own))
    paths = filter(differs, (source.path / name for name in names))
    return [os.path.relpath(path, suite.folder) for path in paths]
