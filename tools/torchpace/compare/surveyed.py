"""The triage of ordinary tests, which are too many to give each its own workers.

The base's coverage says which tests the change may reach. Those are screened on both sides, and
the shortlist of them is counted and timed like any other case.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare import verdict, work
from torchpace.compare.by_function import WorkByFunction
from torchpace.compare.options import Options
from torchpace.compare.screening import Candidate, Clocked, Screened, Screening, line_groups
from torchpace.compare.shortlist import Shortlist
from torchpace.compare.triage import CUT_SHORT, HIDDEN, Standing, Triage, standing_of
from torchpace.impact.cache import CaseRecord
from torchpace.impact.change import Change
from torchpace.impact.coverage import Coverage
from torchpace.impact.diff import EditedCode
from torchpace.impact.footprint import Footprint
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, NextRound
from torchpace.measure.workers import Workers
from torchpace.reasons import profiling
from torchpace.records import Comparison, TestsRun
from torchpace.records.comparison import CHOSEN_ONLY, EDITED_LINES
from torchpace.worker.protocol import PROJECT_CLOCK

# Of the time before a deadline, so much may go to the base's record.
_SHARE_FOR_RECORD = 0.6
# With `--measure-all`, up to so many tests are all timed.
_FEW = 20
# Of the tests whose work has changed, so many are timed.
_MOST_GROWN = 2


class SurveyedTriage(Triage):
    def __init__(
        self, workspace: Workspace, sides: Sequence[Side], change: Change, options: Options
    ) -> None:
        super().__init__(workspace, sides, change, options)
        self.clocked = Clocked(change, options.clocks)
        self.coverage: Coverage | None = None
        self.clocks = {name: function for function, name in self.clocked.names.items()}
        self.clocks[PROJECT_CLOCK] = None
        self._as_screened: dict[Case, Case] = {}
        self._candidates: dict[Case, Candidate] = {}
        self._screening: Screening | None = None
        self._shortlist = Shortlist(change, self.clocked, [])
        self._timed: set[Case] = set()
        self._work = WorkByFunction(sides, change)
        self._leading: set[Measurement] = set()
        self._finished = False

    # Which tests the change may reach.

    def _choose(self, cases: Sequence[Case]) -> list[Case]:
        return [case for case in self.options.take(cases) if self.options.has_module(case.module)]

    @property
    def _records(self) -> Mapping[str, CaseRecord]:
        return self.coverage.record.cases if self.coverage else {}

    def prepare(self) -> bool:
        change, options = self.change, self.options
        if change.empty and not options.measure_all:
            return False
        if options.modules:
            return True
        words = {name.partition(".")[0] for _, name in change.functions}
        coverage = self.coverage = Coverage(self.workspace, self.sides[0], change.sources, words)
        try:
            coverage.complete(self._choose, self._seconds_for_record())
            change.take_imports([coverage.record.imports] * 2)
            # A skip or a failure is trusted only where the test could hardly change the verdict.
            ran = change.run_by(r.footprint for r in self._records.values() if r.status == "passed")
            unseen = any(map(change.sources.on_both_sides, change.functions - ran))
            doubted = (lambda _: True) if unseen else (lambda name: bool(coverage.words_in(name)))
            coverage.try_again(self._choose, doubted, self._seconds_for_record())
        finally:
            self.cases = coverage.cases
        self.chosen = self._choose(self.cases)
        self._candidates = {candidate.case: candidate for candidate in self._reached()}
        return bool(self._candidates) and not options.listing

    def _seconds_for_record(self) -> float:
        end = self.options.ends_at
        return math.inf if end is None else _SHARE_FOR_RECORD * (end - time.monotonic())

    def _reached(self) -> list[Candidate]:
        passed = {
            case: record
            for case in self.cases
            if (record := self._records.get(case.key)) and record.status == "passed"
        }
        causes = {case: self._cause(record.footprint) for case, record in passed.items()}
        chosen = set(self.chosen)
        # A test that is not chosen may have filled a cache, and so hidden what the others run.
        beside = {case.module for case in causes if causes[case] and case not in chosen}
        return [
            Candidate(
                case, record.seconds, frozenset(self.change.run_by([record.footprint])), cause
            )
            for case, record in passed.items()
            if case in chosen
            if (cause := causes[case] or (case.module in beside and "its module runs the change"))
        ]

    def _cause(self, footprint: Footprint) -> str | None:
        cause = self.change.cause([footprint]) or self.change.doubt(footprint)
        return cause or ("--measure-all" if self.options.measure_all else None)

    # Which of them are measured.

    def choose(self, launcher: Launcher) -> Callable[[Sequence[Case]], list[Case]]:
        options = self.options
        launcher.watchlists = {side: self.clocked.watchlist(side) for side in (0, 1)}
        if options.modules:
            launcher.narrow(options.modules)
            self.cases = launcher.inventory(1).cases
            self.chosen = self._choose(self.cases)
            self._candidates = {
                case: Candidate(case, 0, frozenset(), "it is new or edited") for case in self.chosen
            }
        exhaustive = bool(options.measure_all or options.modules or self.change.has_unknown_reach)
        candidates = list(self._candidates.values())
        self._screening = Screening(self.change, candidates, exhaustive, self.workspace.step)
        self._screening.run(launcher)
        self._shortlist = Shortlist(self.change, self.clocked, self._screened)
        self._timed = {*self._shortlist.to_time(), *self._of_hidden_code()}
        wanted = {*self._timed, *self._shortlist.to_count(options.measure_all)}
        if options.measure_all and len(wanted) <= _FEW:
            self._timed = wanted
        modules = {case.module for case in wanted}
        if not modules <= {case.module for case in launcher.inventory(1).cases}:
            launcher.narrow(modules)
        own = {launcher.inventory(1).counterpart(case): case for case in wanted}
        self._as_screened = {case: screened for case, screened in own.items() if case}
        return lambda cases: [case for case in cases if case in self._as_screened]

    @property
    def _screened(self) -> list[Screened]:
        return list(self._screening.done.values()) if self._screening else []

    def _of_hidden_code(self) -> list[Case]:
        """Where no clock has seen an edited function, the tests whose processes may have run it."""
        passed = [test for test in self._screened if test.passed]
        functions = (code for code in self.change.edited_code() if code.function)
        files = {code.file for code in functions if not self._running(code, passed)}
        escaping = [t for t in passed if any(map(self._footprint(t.case).may_hide, files))]
        return [test.case for test in sorted(escaping, key=lambda test: -test.ratio)[:2]]

    def _footprint(self, case: Case) -> Footprint:
        return self._records.get(case.key, CaseRecord()).footprint

    def _status(self, case: Case) -> str:
        return self._records.get(case.key, CaseRecord()).status

    def _running(self, code: EditedCode, tests: Sequence[Screened]) -> list[Screened]:
        groups = line_groups(self.change, code)
        return [test for test in tests if any(test.runs(code.file, lines) for lines in groups)]

    def _test(self, measurement: Measurement) -> Screened:
        assert self._screening
        return self._screening.done[self._as_screened[measurement.case]]

    def first_round(
        self, launcher: Launcher, measurements: Sequence[Measurement]
    ) -> dict[Measurement, NextRound]:
        self.measurements, rounds = measurements, {}
        functions = [code for code in self.change.edited_code() if code.function]
        for measurement in measurements:
            test = self._test(measurement)
            ran = {(code.file, code.function) for code in functions if self._running(code, [test])}
            recorded = self._footprint(test.case)
            self.footprints[measurement] = [recorded, Footprint(frozenset(ran))]
            self._work.ran[measurement] = ran
            self.causes[measurement] = self._candidates[test.case].cause
            timed = test.case in self._timed
            rounds[measurement] = NextRound(
                first=True, reading=timed, counting=not test.hangs, urgent=timed
            )
        return {case: need for case, need in rounds.items() if not case.stopped}

    def after_counting(
        self, measurement: Measurement, workers: Workers, asked: NextRound
    ) -> NextRound:
        first = workers.counts
        if len(first) < 2 or not work.differ_in_rows(*first.values()):
            return asked
        # Only now are the lines worth their cost. Their run is one more count, too.
        for side_case, counted in workers.count(placed=True).items():
            if "profile" in counted:
                side = self.sides[side_case.side]
                measurement.profiles[side_case] = profiling.parse(counted["profile"], side)
                measurement.counts.setdefault(side_case, []).append(counted["counts"])
        return asked

    def after_round(self) -> Mapping[Measurement, NextRound]:
        """Time those whose work has grown most, and others in the place of any that has stopped."""
        alive = {self._test(case).case: case for case in self.measurements if not case.stopped}
        counted = [case for case in alive.values() if case.counts and not case.uncounted]
        leading = self._work.leading(counted)
        self._leading = {move.test for move in leading}
        grown = (move.test for move in sorted(leading, key=lambda move: -move.growth))
        wanted = {self._test(case).case for case in list(dict.fromkeys(grown))[:_MOST_GROWN]}
        wanted |= set(self._shortlist.to_time(lambda c: c in alive and not alive[c].uncounted))
        promoted = [case for case in wanted - self._timed if case in alive]
        self._timed |= wanted
        return {alive[case]: NextRound(urgent=True, ignore_budget=True) for case in promoted}

    def confirms(self, measurement: Measurement) -> bool:
        return measurement in self._leading

    def finish(self) -> None:
        self._finished = True

    # What became of the edits.

    def edited_code(self) -> list[EditedCode]:
        return self.change.edited_code(self._footprint(case) for case in self._candidates)

    def standing(self, code: EditedCode) -> Standing:
        unrecorded = self.coverage and any(case.key not in self._records for case in self.chosen)
        unscreened = self._candidates and not self.options.listing and not self._finished
        if unrecorded or unscreened or (self.coverage and not self.cases):
            return CUT_SHORT
        if self.options.listing:
            return Standing("judged") if self._recorded_running(code) else Standing("not run")
        hanging = [self._test(case) for case in self.measurements if verdict.hangs(case)]
        if hanging and (not code.function or self._running(code, hanging)):
            return Standing("judged")
        standing = self._of_function(code) if code.function else self._of_file()
        needs_all = standing.state != "judged" or not code.function
        if needs_all and self._screening and not self._screening.complete:
            return Standing("not judged", "the tests were stopped at one that is far slower")
        return standing

    def _recorded_running(self, code: EditedCode) -> list[Case]:
        function = code.file, code.function
        return [
            case
            for case in self.chosen
            if function in self._footprint(case).functions
            or (not code.function and self._candidates)
        ]

    def _of_file(self) -> Standing:
        if standing := standing_of([case for case in self.measurements if case.rounds]):
            return standing
        return self._lost(self._screened) or self._left_out_on_base(None) or Standing("not run")

    def _of_function(self, code: EditedCode) -> Standing:
        standings = []
        for lines in line_groups(self.change, code):
            runners = [test for test in self._screened if test.runs(code.file, lines)]
            timed = [
                case
                for case in self.measurements
                if self._test(case) in runners and self._test(case).case in self._timed
            ]
            standings.append(_in_fresh_processes(timed) or self._lost(runners))
        for state in ("not judged", "judged", "new"):
            for standing in filter(None, standings):
                if standing.state == state:
                    return standing
        return self._of_unseen_function(code)

    def _of_unseen_function(self, code: EditedCode) -> Standing:
        """No test has come to its edited lines on the head."""
        ran_on_base = set(self._recorded_running(code))
        lost = self._lost([test for test in self._screened if test.case in ran_on_base])
        if standing := lost or self._left_out_on_base(code):
            return standing
        imports = self.coverage.record.imports if self.coverage else Footprint()
        if (code.file, code.function) in imports.functions:
            standing = self._of_file()
            return standing._replace(cause=standing.cause or "by its effects: it runs at import")
        hiding = [c for c in self.measurements if self.footprints[c][0].may_hide(code.file)]
        if (standing := standing_of([case for case in hiding if case.rounds])) is not None:
            return standing._replace(cause=standing.cause or HIDDEN)
        word = code.function.partition(".")[0]
        skipping = [case for case in self.chosen if self._status(case) == "skipped"]
        # A test may skip before it comes to the function that its module names.
        if self.coverage and any(
            case in ran_on_base or word in self.coverage.words_in(case.module) for case in skipping
        ):
            return Standing("not run", "but by tests that skip here")
        if self.options.selection.words:
            return Standing("not run", CHOSEN_ONLY)
        return Standing("not run", EDITED_LINES if ran_on_base else None)

    def _lost(self, tests: Sequence[Screened]) -> Standing | None:
        """Of code that only these tests come to, if some of them do not pass on both sides."""
        stopped = [test for test in tests if test.base.status == "passed" != test.head.status]
        if stopped:
            label, head = stopped[0].case.label, stopped[0].head
            cause = f"{label} {head.status} on the head: {head.reason}"
            return Standing("not judged", cause, [test.case.label for test in stopped])
        new = [test for test in tests if test.head.status == "passed" != test.base.status]
        if new and self.options.modules:
            return Standing("new", "only tests that the base cannot run come to it")
        for test in (test for test in tests if test.base.status in ("failed", "timed out")):
            cause = f"{test.case.label} {test.base.status} on the base: {test.base.reason}"
            return None if self.options.modules else Standing("not judged", cause)
        return None

    def _left_out_on_base(self, code: EditedCode | None) -> Standing | None:
        """A test that fails there may have run the code, or have failed before it came to it."""
        if not self.coverage or (code and code.is_new):
            return None
        word = code and code.function.partition(".")[0]
        for case in self.chosen:
            record = self._records[case.key]
            if code:
                ran = (code.file, code.function) in record.footprint.functions
                reaches = ran or word in self.coverage.words_in(case.module)
            else:
                reaches = bool(self._cause(record.footprint))
            if reaches and record.status in ("failed", "timed out"):
                cause = f"{case.label} {record.status} on the base: {record.reason}"
                return Standing("not judged", cause, [case.label])
        for module, error in self.coverage.record.errors.items():
            if not module or word in self.coverage.words_in(module):
                return Standing("not judged", f"{module or 'the suite'} does not import: {error}")
        return None

    def add_to(self, result: Comparison) -> None:
        counted = [case for case in self.measurements if case.counts and not case.stopped]
        counted = [case for case in counted if not case.uncounted]
        result.work = self._work.rows(counted)
        records = [self._records[case.key] for case in self.chosen if case.key in self._records]
        result.tests = TestsRun(
            total=len(self.chosen),
            usable=sum(record.status == "passed" for record in records),
            not_run=len(self.chosen) - len(records) if self.coverage else 0,
            reached=len(self._candidates),
            screened=len(self._screened),
            counted=len(counted),
            passed_over=self._screening.passed_over if self._screening else 0,
            left_out=self._left_out(),
            varying=[case.case.label for case in counted if work.varying(case)],
            lines_not_run=self._lines_not_run(),
        )
        if self.coverage:
            result.notes += self.coverage.notes
            result.phases["recording the base's tests"] = self.coverage.seconds
        if self.options.listing:
            for case, candidate in self._candidates.items():
                result.cases.append(verdict.unmeasured(case, None, None))
                result.cases[-1].reach = candidate.cause
        if uncounted := [case for case in self.measurements if case.uncounted]:
            labels = units.some([case.case.label for case in uncounted], 3)
            result.notes.append(f"The work of {labels} was not counted: {uncounted[0].uncounted}")

    def _left_out(self) -> dict[str, str]:
        errors = self.coverage.record.errors if self.coverage else {}
        reasons = {module: f"failed: {error}" for module, error in errors.items()}
        for case in self.chosen:
            if (record := self._records.get(case.key)) and record.status != "passed":
                reasons[case.label] = f"{record.status}: {record.reason}"
        for test in (test for test in self._screened if not test.hangs):
            for side, outcome in ("base", test.base), ("head", test.head):
                if outcome.status != "passed":
                    reasons[test.case.label] = f"{outcome.status} on the {side}: {outcome.reason}"
        for measured in (case for case in self.measurements if not verdict.hangs(case)):
            for side_case, stop in measured.stopped.items():
                side = ("base", "head")[side_case.side]
                reasons[measured.case.label] = f"{stop.status} on the {side}: {stop.reason}"
        return reasons

    def _lines_not_run(self) -> dict[str, str]:
        source = self.sides[1].contents.source
        return {
            f"{source(code.file)}:{lines.start}": code.function
            for code in self.change.edited_code()
            for lines in code.statements
            if not any(test.runs(code.file, lines) for test in self._screened)
        }

    def hand_on(self, head: Side, edited_modules: set[str]) -> None:
        """What the change leaves as it was is the head's record too, for when it is a base."""
        if self.coverage and self.change.only_edits_bodies:

            def holds(case: Case) -> bool:
                return case.module not in edited_modules and not self._cause(self._footprint(case))

            self.coverage.hand_on(head, holds, same_cases=not edited_modules)


def _in_fresh_processes(timed: Sequence[Measurement]) -> Standing | None:
    """These passed on both sides when they were screened, so one that stops now is a loss."""
    standing = standing_of(timed)
    if standing and standing.state == "new":
        stop = next(iter(timed[0].stopped.values()))
        cause = f"{timed[0].case.label} {stop.status} in a process of its own: {stop.reason}"
        return Standing("not judged", cause)
    return standing
