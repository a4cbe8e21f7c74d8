"""The paired test of two built sides by all their suites, in one verdict.

`compare`, `bisect`, `calibrate`, anchors and the confirming of regressions all come through here.
"""

import dataclasses
import time
from collections.abc import Sequence

from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare import joining
from torchpace.compare.options import Options
from torchpace.compare.versions import SuiteVersions
from torchpace.errors import NoMatch
from torchpace.impact.footprint import Named
from torchpace.records import Comparison
from torchpace.stats.estimate import Round


class PairedComparison:
    """Without `versions`, each suite is run as the checkout has it.

    If `run` is interrupted, ask for `so_far`.
    """

    def __init__(
        self,
        workspace: Workspace,
        base: Side,
        head: Side,
        options: Options,
        stage: str = "",
        versions: Sequence[SuiteVersions] = (),
    ) -> None:
        self._sides, self._stage = (base, head), stage
        self._versions = versions or [SuiteVersions(workspace, suite) for suite in head.suites]
        # Each suite has its part of the error rate.
        self._options = dataclasses.replace(
            options, parts=options.parts * len(self._versions), device=workspace.gpu
        )
        self._finished: dict[SuiteVersions, Comparison | None] = {}

    @property
    def known(self) -> list[Case]:
        """Every case of every suite."""
        return [case for suite in self._versions for test in suite.tests for case in test.known]

    @property
    def rounds(self) -> dict[str, list[Round]]:
        """Of each row, by its label."""
        tests = (test for suite in self._versions for test in suite.tests)
        return {label: rounds for test in tests for label, rounds in test.rounds.items()}

    @property
    def clocks(self) -> dict[str, Named | None]:
        """The function of each clock, by the clock's name."""
        tests = (test for suite in self._versions for test in suite.tests)
        return {name: function for test in tests for name, function in test.triage.clocks.items()}

    @property
    def grown(self) -> dict[str, Case]:
        """The grown calls, by their labels."""
        tests = (test for suite in self._versions for test in suite.tests)
        measured = (whole.case for test in tests for whole in test.triage.measurements)
        return {case.label: case for case in measured if "grown" in case.benchmark}

    def run(self) -> Comparison:
        start, unmatched = time.monotonic(), None
        for suite in self._versions:
            options = self._options.after(time.monotonic() - start)
            try:
                self._finished[suite] = suite.judge(self._sides, options, self._stage)
            except NoMatch as error:
                # `-b` may name the cases of only one suite.
                self._finished[suite], unmatched = None, unmatched or error
        results = list(filter(None, self._finished.values()))
        if unmatched and not any(result.cases or result.tests_run for result in results):
            raise unmatched
        return joining.of_suites(results)

    def so_far(self) -> Comparison | None:
        waiting = [suite for suite in self._versions if suite not in self._finished]
        begun = [result for suite in waiting if (result := suite.so_far())]
        results = [*filter(None, self._finished.values()), *begun]
        if not results:
            return None
        result = joining.of_suites(results)
        if len(begun) < len(waiting):
            result.notes.append("There was no time for one of the suites, so it judged nothing.")
            result.edits = [edit.left_unfinished() for edit in result.edits]
        return result
