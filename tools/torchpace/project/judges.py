"""Builds the sides, and has a project's benchmarks and its tests judge them, in one verdict."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

from torchpace.asvlib.environments import Environment
from torchpace.checkout import sides
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare import verdict
from torchpace.compare.options import Options
from torchpace.compare.suites import Suites
from torchpace.errors import BuildError, NoMatch, UsageError
from torchpace.records import Build, Comparison
from torchpace.testwork.judging import TestsJudge


class Judges:
    def __init__(
        self, workspace: Workspace, targets: Sequence[Target], folder: Path, base_judges: bool
    ) -> None:
        self._workspace, self._targets = workspace, targets
        # A change must not be left to the tests by deleting the benchmarks that judge it.
        index = workspace.suite / "__init__.py"
        deleted = base_judges and workspace.source.text(targets[0].commit, index) is not None
        benchmarks = (
            workspace.has_benchmarks or not workspace.tests or (workspace.config and deleted)
        )
        self._suites = Suites(workspace, targets, folder, base_judges) if benchmarks else None
        self._tests: TestsJudge | None = None
        self._found: list[Comparison] = []
        self._building = 0.0

    def judge(self, options: Options, seconds: float) -> Comparison:
        """`seconds` are those that are left before a deadline."""
        end = time.monotonic() + seconds
        if self._suites and self._workspace.tests:
            options = dataclasses.replace(options, parts=2)
        unmatched = None
        if self._suites:
            try:
                self._found.append(self._by_benchmarks(self._suites, options))
            except NoMatch as error:
                # `-b` may name only tests.
                unmatched = error
        if self._workspace.tests:
            workspace = self._workspace.of_tests()
            if not workspace.suite_places:
                raise UsageError(
                    f"--tests needs {workspace.suite} to be in the measured repository"
                )
            with sides.reserve_one(workspace) as environment:
                self._tests = TestsJudge(workspace, self._build(workspace, environment), options)
                self._found.append(self._tests.run(end - time.monotonic()))
        if unmatched:
            if not any(one.tests and one.tests.total for one in self._found):
                raise unmatched
            self._found[0].notes.append("No benchmark matches -b, so only tests judged.")
        return self._joined(self._found)

    def _build(
        self, workspace: Workspace, environment: Environment, first: int = 0
    ) -> list[sides.Side]:
        start, targets = time.perf_counter(), self._targets[first:]
        workspace.step("building " + " and ".join(target.label for target in targets), 0, 1, "")
        try:
            return sides.build(workspace, environment, *targets)
        finally:
            self._building += time.perf_counter() - start

    def _by_benchmarks(self, suites: Suites, options: Options) -> Comparison:
        workspace = suites.building
        with sides.reserve_one(workspace) as environment:
            try:
                built = self._build(workspace, environment)
            except BuildError:
                if not suites.base_judges:
                    raise
                # A change that mends the build must be able to pass. Or the network was at fault.
                (head,) = self._build(workspace, environment, 1)
                try:
                    built = self._build(workspace, environment)
                except BuildError as error:
                    return suites.without_base(
                        unbuilt(self._targets[0]), head, options, error.summary
                    )
            return suites.judge(built, options)

    def so_far(self) -> Comparison | None:
        """What an interrupted comparison has found."""
        if self._tests:
            return self._joined([*self._found, self._tests.result()])
        found = self._found or [one for one in [self._suites and self._suites.so_far()] if one]
        if found and self._workspace.tests:
            found[0].notes.append("There was no time for the tests, so they judged nothing.")
        return self._joined(found) if found else None

    def _joined(self, found: Sequence[Comparison]) -> Comparison:
        result = found[0]
        for other in found[1:]:
            result.cases += other.cases
            result.work += other.work
            result.notes += other.notes
            result.tests = other.tests
            result.not_benchmarked = [
                n for n in result.not_benchmarked if n in other.not_benchmarked
            ]
            result.phases = {
                n: result.phases.get(n, 0) + other.phases.get(n, 0)
                for n in result.phases | other.phases
            }
            result.verdict = verdict.overall(result.cases, result.tests)
        result.phases["building"] = self._building
        return result


def unbuilt(target: Target) -> Build:
    return Build(label=target.label, commit=target.commit, python="", packages={})
