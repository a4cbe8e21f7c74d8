"""What became of each edit, and of each test, in a comparison by ordinary tests."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence

from torchpace.cases import Case
from torchpace.compare import verdict, work
from torchpace.compare.options import Options
from torchpace.compare.screening import Screened, Screening, line_groups
from torchpace.compare.triage import CUT_SHORT, HIDDEN, Standing, standing_of
from torchpace.impact.change import Change
from torchpace.impact.coverage import Coverage
from torchpace.impact.diff import EditedCode
from torchpace.measure.measurement import Measurement
from torchpace.records import TestsRun
from torchpace.records.comparison import CHOSEN_ONLY, EDITED_LINES

_FAILED = "failed", "timed out"


@dataclasses.dataclass
class SurveyedAccount:
    """The tests narrow from `chosen` through `reached` and `screening` to `measured`."""

    change: Change
    options: Options
    # None for the head's new tests, which the base has no record of.
    coverage: Coverage | None
    chosen: Sequence[Case]
    reached: Collection[Case]
    screening: Screening | None
    measured: Mapping[Measurement, Screened]
    timed: Collection[Case]
    # Whether the measuring has ended, however it went, or there was none to do.
    finished: bool

    @property
    def _screened(self) -> list[Screened]:
        return list(self.screening.done.values()) if self.screening else []

    @property
    def _unrecorded(self) -> int:
        records = self.coverage.record.cases if self.coverage else None
        return 0 if records is None else sum(case.key not in records for case in self.chosen)

    def standing(self, code: EditedCode) -> Standing:
        if self._unrecorded or not self.finished:
            return CUT_SHORT
        if self.options.listing:
            is_run = self._ran_on_base(code) if code.function else self.reached
            return Standing("judged" if is_run else "not run")
        if self._hangs_in(code):
            return Standing("judged")
        standing = self._of_function(code) if code.function else self._of_file(code.file)
        needs_all = standing.state != "judged" or not code.function
        if needs_all and self.screening and not self.screening.complete:
            return Standing("not judged", "the tests were stopped at one that is far slower")
        return standing

    def _hangs_in(self, code: EditedCode) -> bool:
        hanging = (test for case, test in self.measured.items() if verdict.hangs(case))
        return any(not code.function or test.runs_edit(self.change, code) for test in hanging)

    def _ran_on_base(self, code: EditedCode) -> set[Case]:
        if not (coverage := self.coverage):
            return set()
        function = code.file, code.function
        return {case for case in self.chosen if function in coverage.of(case).footprint.functions}

    def _of_file(self, file: str) -> Standing:
        """An edited constant acts through the functions that read it."""
        for reader in sorted(f for f in self.change.readers_of_constants() if f[0] == file):
            ran_on_base = self._ran_on_base(EditedCode(file, 0, reader[1]))
            runners = [test for test in self._screened if test.case in ran_on_base]
            if not any(test.passed for test in runners) and (lost := self._lost(runners)):
                return lost
        standing = _in_fresh_processes([case for case in self.measured if case.is_compared])
        return standing or self._lost(self._screened) or self._lost_on_base() or Standing("not run")

    def _of_function(self, code: EditedCode) -> Standing:
        standings = []
        for lines in line_groups(self.change, code):
            runners = [test for test in self._screened if test.runs(code.file, lines)]
            timed = [
                case
                for case, test in self.measured.items()
                if test.case in self.timed and test.runs(code.file, lines)
            ]
            standings.append(_in_fresh_processes(timed) or self._lost(runners))
        by_state = {standing.state: standing for standing in reversed(standings) if standing}
        sternest = by_state.get("not judged") or by_state.get("judged") or by_state.get("new")
        return sternest or self._of_unseen_function(code)

    def _of_unseen_function(self, code: EditedCode) -> Standing:
        """No test was seen to come to its edited lines on the head."""
        ran_on_base = self._ran_on_base(code)
        lost = self._lost([test for test in self._screened if test.case in ran_on_base])
        if standing := lost or self._lost_on_base(code) or self._judged_unseen(code):
            return standing
        if self._skipping(code, ran_on_base):
            return Standing("not run", "but by tests that skip here")
        if self.options.selection.words:
            return Standing("not run", CHOSEN_ONLY)
        return Standing("not run", EDITED_LINES if ran_on_base else None)

    def _hiding(self, code: EditedCode) -> list[Measurement]:
        """The timed tests that may run it where no clock does."""
        return [
            case
            for case, test in self.measured.items()
            if self.coverage and case.is_compared
            if test.may_hide(self.change, code, self.coverage.of(test.case).footprint)
        ]

    def _judged_unseen(self, code: EditedCode) -> Standing | None:
        hidden = standing_of(self._hiding(code))
        return hidden and hidden._replace(cause=hidden.cause or HIDDEN)

    def _skipping(self, code: EditedCode, ran_on_base: Collection[Case]) -> bool:
        """A test may skip before it comes to the function that its module names."""
        if not (coverage := self.coverage):
            return False
        return any(
            case in ran_on_base or _first_word(code) in coverage.words_in(case.module)
            for case in self.chosen
            if coverage.of(case).status == "skipped"
        )

    def _lost(self, tests: Sequence[Screened]) -> Standing | None:
        """Of code that only these tests come to, if some of them do not pass on both sides."""
        stopped = [test for test in tests if test.base.status == "passed" != test.head.status]
        if stopped:
            label, head = stopped[0].case.label, stopped[0].head
            cause = f"{label} {head.status} on the head: {head.reason}"
            return Standing("not judged", cause, [test.case.label for test in stopped], firm=True)
        if not self.coverage:
            new = any(test.head.status == "passed" != test.base.status for test in tests)
            return (
                Standing("new", "only tests that the base cannot run come to it") if new else None
            )
        for test in (test for test in tests if test.base.status in _FAILED):
            cause = f"{test.case.label} {test.base.status} on the base: {test.base.reason}"
            return Standing("not judged", cause)
        return None

    def _lost_on_base(self, code: EditedCode | None = None) -> Standing | None:
        """A test that fails there may have run the code, or have failed before it came to it."""
        if not (coverage := self.coverage) or (code and code.is_new):
            return None
        for case in self.chosen:
            record = coverage.of(case)
            if record.status in _FAILED and self._may_reach(coverage, case, code):
                cause = f"{case.label} {record.status} on the base: {record.reason}"
                return Standing("not judged", cause, [case.label])
        for module, error in coverage.record.errors.items():
            if not module or (code and _first_word(code) in coverage.words_in(module)):
                return Standing("not judged", f"{module or 'the suite'} does not import: {error}")
        return None

    def _may_reach(self, coverage: Coverage, case: Case, code: EditedCode | None) -> bool:
        footprint = coverage.of(case).footprint
        if code is None:
            return bool(self.change.cause([footprint]) or self.change.doubt(footprint))
        ran = (code.file, code.function) in footprint.functions
        return ran or _first_word(code) in coverage.words_in(case.module)

    def tally(self, counted: Sequence[Measurement], source: Callable[[str], str]) -> TestsRun:
        """`source` gives a file's path in the repository."""
        records = self.coverage.record.cases if self.coverage else {}
        recorded = [records[case.key] for case in self.chosen if case.key in records]
        return TestsRun(
            total=len(self.chosen),
            usable=sum(record.status == "passed" for record in recorded),
            not_run=self._unrecorded,
            reached=len(self.reached),
            screened=len(self._screened),
            counted=len(counted),
            counted_tests=[case.case.label for case in counted],
            passed_over=self.screening.passed_over if self.screening else 0,
            left_out=self._left_out_on_base() | self.left_out_later(),
            varying=[
                f"{case.case.label} ({', '.join(counters)})"
                for case in counted
                if (counters := work.varying(case))
            ],
            lines_not_run={
                f"{source(code.file)}:{lines.start}": code.function
                for code in self.change.edited_code()
                if code.function and not self._hiding(code)
                for lines in code.statements
                if not any(test.runs(code.file, lines) for test in self._screened)
            },
        )

    def _left_out_on_base(self) -> dict[str, str]:
        if not (coverage := self.coverage):
            return {}
        reasons = {module: f"failed: {error}" for module, error in coverage.record.errors.items()}
        for case in self.chosen:
            if (record := coverage.of(case)).status != "passed":
                reasons[case.label] = f"{record.status}: {record.reason}"
        return reasons

    def left_out_later(self) -> dict[str, str]:
        reasons = {}
        for test in (test for test in self._screened if not test.hangs):
            for side, outcome in ("base", test.base), ("head", test.head):
                if outcome.status != "passed":
                    reasons[test.case.label] = f"{outcome.status} on the {side}: {outcome.reason}"
        for measured in (case for case in self.measured if not verdict.hangs(case)):
            for side_case, stop in measured.stopped.items():
                side = ("base", "head")[side_case.side]
                reasons[measured.case.label] = f"{stop.status} on the {side}: {stop.reason}"
        return reasons


def _first_word(code: EditedCode) -> str:
    """What a test would name to use it: the function, or a method's class."""
    return code.function.partition(".")[0]


def _in_fresh_processes(timed: Sequence[Measurement]) -> Standing | None:
    """These passed on both sides when they were screened, so one that stops now is a loss."""
    standing = standing_of(timed)
    if standing and standing.state == "new":
        stop = next(iter(timed[0].stopped.values()))
        cause = f"{timed[0].case.label} {stop.status} in a process of its own: {stop.reason}"
        return Standing("not judged", cause)
    return standing
