"""The triage of ordinary tests, which are too many to give each its own workers.

The base's coverage says which tests the change may reach. Those are screened on both sides, and
the shortlist of them is counted and timed like any other case.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare import verdict, work
from torchpace.compare.by_function import WorkByFunction
from torchpace.compare.grown import Grown, GrownCalls
from torchpace.compare.options import Options
from torchpace.compare.screening import Candidate, Clocked, Screened, Screening, line_groups
from torchpace.compare.shortlist import Shortlist
from torchpace.compare.surveyed_account import SurveyedAccount
from torchpace.compare.triage import CUT_SHORT, Standing, Triage, beyond_forecast
from torchpace.impact.cache import CaseRecord
from torchpace.impact.change import Change
from torchpace.impact.coverage import Coverage
from torchpace.impact.diff import EditedCode
from torchpace.impact.footprint import Footprint
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, NextRound
from torchpace.measure.profiles import parse
from torchpace.measure.workers import SideCase, Workers
from torchpace.records import Comparison
from torchpace.records.comparison import LARGE_SHARE
from torchpace.worker.protocol import AT_IMPORT, PROJECT_CLOCK, SUITE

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
        self.coverage: Coverage | None = None
        self._as_screened: dict[Case, Case] = {}
        self._candidates: dict[Case, Candidate] = {}
        self._screening: Screening | None = None
        self._shortlist: Shortlist | None = None
        self._timed: set[Case] = set()
        self._work = WorkByFunction(sides, change)
        self._tests: Sequence[Measurement] = ()
        self._calls = GrownCalls(change)
        self._may_grow_more = False
        self._leading: set[Measurement] = set()
        # Until all that the change reaches has had its turn, no edit can be called not run.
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
            self.chosen = self._choose(self.cases) if self.cases else []
        self._candidates = {candidate.case: candidate for candidate in self._reached()}
        self._finished = not self._candidates or options.listing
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
        to_run = self.change.functions | self.change.readers_of_constants()
        # A test that is not chosen may have filled a cache, and so hidden what the others run.
        beside = {case.module for case in causes if causes[case] and case not in chosen}
        return [
            Candidate(
                case,
                record.seconds,
                record.footprint.functions & to_run,
                cause,
                record.compiles,
                record.backward,
                frozenset(f for f in record.footprint.functions if not f[0].startswith(SUITE)),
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
        options, clocked = self.options, Clocked(self.change, self.options.clocks)
        self.clocks = {name: function for function, name in clocked.names.items()}
        self.clocks[PROJECT_CLOCK] = None
        self.clocks |= {name + AT_IMPORT: function for name, function in self.clocks.items()}
        launcher.watchlists = {side: clocked.watchlist(side) for side in (0, 1)}
        if self._acts_at_import:
            launcher.clock_imports()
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
        self._screening.run(launcher, options.timed)
        self._shortlist = Shortlist(self.change, clocked, self._screened, options.timed)
        self._timed = {*self._shortlist.to_time(), *self._of_hidden_code()}
        wanted = {*self._timed, *self._shortlist.to_count(options.measure_all)}
        wanted |= {t.case for t in self._screened if t.passed} & self._screening.compiling
        if options.measure_all and len(wanted) <= _FEW:
            self._timed = wanted
        return self._picker(launcher, wanted)

    @property
    def _acts_at_import(self) -> bool:
        change = self.change
        is_imported = self.coverage and change.run_by([self.coverage.record.imports])
        return bool(is_imported or not change.only_edits_bodies or self.options.clocks)

    def _picker(
        self, launcher: Launcher, wanted: set[Case]
    ) -> Callable[[Sequence[Case]], list[Case]]:
        """A new import of the tests may spell their parameters otherwise than the record does."""
        modules = {case.module for case in wanted}
        if not modules <= {case.module for case in launcher.inventory(1).cases}:
            launcher.narrow(modules)
        own = {launcher.inventory(1).counterpart(case): case for case in wanted}
        self._as_screened = {case: screened for case, screened in own.items() if case}
        return lambda cases: [case for case in cases if case in self._as_screened]

    @property
    def _screened(self) -> list[Screened]:
        return list(self._screening.done.values()) if self._screening else []

    def _of_hidden_code(self) -> Iterator[Case]:
        """For each function with unseen edited lines, the tests likeliest to have run them."""
        change, passed = self.change, [test for test in self._screened if test.passed]
        for code in (code for code in change.edited_code() if code.function):
            groups = line_groups(change, code)
            if not all(any(test.runs(code.file, lines) for test in passed) for lines in groups):
                hiding = [t for t in passed if t.may_hide(change, code, self._footprint(t.case))]
                yield from (test.case for test in sorted(hiding, key=lambda t: -t.ratio)[:2])

    def _footprint(self, case: Case) -> Footprint:
        return self.coverage.of(case).footprint if self.coverage else Footprint()

    def _test(self, measurement: Measurement) -> Screened:
        assert self._screening
        return self._screening.done[self._as_screened[measurement.case]]

    def first_round(
        self, launcher: Launcher, measurements: Sequence[Measurement]
    ) -> dict[Measurement, NextRound]:
        self._tests, self.measurements, rounds = measurements, measurements, {}
        launcher.end_survey([side_case for case in measurements for side_case in case.side_cases])
        functions = [code for code in self.change.edited_code() if code.function]
        for measurement in measurements:
            test = self._test(measurement)
            ran = {
                (code.file, code.function)
                for code in functions
                if test.runs_edit(self.change, code)
            }
            recorded = self._footprint(test.case)
            self.footprints[measurement] = [recorded, Footprint(frozenset(ran))]
            self._work.ran[measurement] = ran
            self.causes[measurement] = self._candidates[test.case].cause
            timed = test.case in self._timed
            is_far_slower = test.hangs if measurement.untimed else test.is_far_slower
            rounds[measurement] = NextRound(
                first=True, reading=timed or is_far_slower, counting=not is_far_slower, urgent=timed
            )
        grown = self._grow(launcher)
        self.measurements = [*measurements, *grown]
        rounds |= dict.fromkeys(grown, NextRound(counting=True, urgent=True))
        return {case: need for case, need in rounds.items() if not case.stopped}

    def _grow(self, launcher: Launcher) -> list[Measurement]:
        if self.options.grown or self.options.clocks or self.options.question:
            return [
                Measurement([SideCase(0, case), SideCase(1, case)], untimed=not self.options.timed)
                for case in self.options.grown
            ]
        screened = {case: self._test(case) for case in self._tests if not case.stopped}
        usable = [case for case, test in screened.items() if not test.is_far_slower]
        # Each try at a size runs the test up to its call again.
        favoured = self._timed if self.options.timed else ()
        usable.sort(key=lambda test: test.case.label)
        usable.sort(key=lambda c: (screened[c].head.seconds > 1, screened[c].case not in favoured))
        self.workspace.step("growing the calls", 0, 1, "")
        self._may_grow_more = self.change.acts_elsewhere
        self._calls.grow(
            launcher,
            {
                c: self._calls.pieces_in(screened[c].base.lines, screened[c].head.lines)
                for c in usable
            },
            {case for case in usable if screened[case].recorded.backward},
        )
        return self._enter(self._calls.grown)

    def _enter(self, calls: Sequence[Grown]) -> list[Measurement]:
        for grown in calls:
            recorded, ran = self.footprints[grown.test]
            edited = grown.functions & self.change.functions
            own = Footprint(frozenset(edited), recorded.files)
            self.footprints[grown.measurement] = [own] if edited else [recorded, ran]
            self._work.ran[grown.measurement] = edited
            self.causes[grown.measurement] = self.causes[grown.test]
        return [grown.measurement for grown in calls]

    def more_cases(self, launcher: Launcher) -> dict[Measurement, NextRound]:
        """Where an edit may act anywhere, only the counts say which tests' calls to grow."""
        if not self._may_grow_more:
            return {}
        moved = [case for case in filter(_is_counted, self._tests) if _counts_differ(case)]
        moved.sort(key=lambda case: (bool(self._work.ran[case]), -_cost_ratio(case)))
        grown = self._enter(self._calls.follow(launcher, moved))
        self.measurements, self._may_grow_more = [*self.measurements, *grown], False
        return dict.fromkeys(grown, NextRound(counting=True, urgent=True, ignore_budget=True))

    def imported(self) -> list[Footprint]:
        if not self.coverage:
            return []
        return [self.coverage.record.imports, *map(self._footprint, self._candidates)]

    def after_counting(
        self, measurement: Measurement, workers: Workers, asked: NextRound
    ) -> NextRound:
        first = workers.counts
        if len(first) < 2 or self.options.device or not work.differ_in_rows(*first.values()):
            return asked
        # Only now are the lines worth their cost. Their run is one more count, too.
        for side_case, counted in workers.count(placed=True).items():
            if "profile" in counted:
                side = self.sides[side_case.side]
                measurement.profiles[side_case] = parse(counted["profile"], side)
                measurement.counts.setdefault(side_case, []).append(counted["counts"])
        return asked

    def after_round(self) -> Mapping[Measurement, NextRound]:
        """Time those whose work has grown most, and others in the place of any that has stopped."""
        assert self._shortlist
        self._screen_like_calls()
        alive = {self._test(case).case: case for case in self._tests if not case.stopped}
        counted = list(filter(_is_counted, self._tests))
        leading = self._work.leading(counted)
        # A grown call's counts are taken again only for a rise that would get a row.
        at_size = self._work.leading(self._counted_calls)
        self._leading = {move.test for move in leading}
        self._leading |= {move.test for move in at_size if move.growth >= 1 + LARGE_SHARE}
        grown = (move.test for move in sorted(leading, key=lambda move: -move.growth))
        wanted = {self._test(case).case for case in list(dict.fromkeys(grown))[:_MOST_GROWN]}
        wanted |= set(self._shortlist.to_time(lambda c: c in alive and not alive[c].uncounted))
        promoted = [case for case in wanted - self._timed if case in alive]
        self._timed |= wanted
        need = NextRound(urgent=True, ignore_budget=True)
        return {alive[case]: need for case in promoted if self.options.timed}

    @property
    def _counted_calls(self) -> list[Measurement]:
        return [case for case in self.measurements if case not in self._tests and _is_counted(case)]

    def _screen_like_calls(self) -> None:
        """A grown call whose counts are all the same is measured only at a sign of a change."""
        if self.options.measure_all or not self.options.timed:
            return
        for call in (grown.measurement for grown in self._calls.grown):
            if _is_counted(call) and not _counts_differ(call):
                self.bases.setdefault(call, "screened")

    def confirms(self, measurement: Measurement) -> bool:
        return measurement in self._leading

    def finish(self) -> None:
        self._finished = True

    # What became of the edits.

    def edited_code(self) -> list[EditedCode]:
        return self.change.edited_code(self._footprint(case) for case in self._candidates)

    @property
    def _account(self) -> SurveyedAccount:
        return SurveyedAccount(
            change=self.change,
            options=self.options,
            coverage=self.coverage,
            chosen=self.chosen,
            reached=self._candidates,
            screening=self._screening,
            measured={case: self._test(case) for case in self._tests},
            timed=self._timed,
            finished=self._finished,
        )

    def standing(self, code: EditedCode) -> Standing:
        standing = self._account.standing(code)
        calls = [call for call in self._calls.reaching(code) if not call.stopped]
        # Under a simulated GPU, a grown call's tensors are on it even where its test's are not.
        if standing.on_host and any(call.is_compared for call in calls):
            standing = Standing("judged")
        if standing.state != "judged" or self.options.listing:
            return standing
        is_owed = self._may_grow_more and not code.function
        if is_owed or not all(call.is_compared for call in calls):
            return CUT_SHORT
        size, not_grown = self._calls.size_of(code)
        return beyond_forecast(calls) or standing._replace(size=size, not_grown=not_grown)

    def at_size(self, measurement: Measurement) -> list[Measurement]:
        return self._calls.standing_for(measurement)

    def stopped(self) -> Collection[str]:
        return self._account.left_out_later().keys()

    def add_to(self, result: Comparison) -> None:
        counted = [case for case in self._tests if _is_counted(case)]
        calls = list(filter(work.has_moved, self._counted_calls))
        # Only a grown call shows what each call copies to a GPU, apart from what its test sets up.
        result.work = self._work.rows([*counted, *calls] if self.options.device else counted, calls)
        result.tests = self._account.tally(counted, self.sides[1].contents.source)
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

    def hand_on(self, head: Side, edited_modules: set[str]) -> None:
        """What the change leaves as it was is the head's record too, for when it is a base."""
        if self.coverage and self.change.only_edits_bodies:

            def holds(case: Case) -> bool:
                return case.module not in edited_modules and not self._cause(self._footprint(case))

            self.coverage.hand_on(head, holds, same_cases=not edited_modules)


def _is_counted(measurement: Measurement) -> bool:
    return bool(measurement.counts and not (measurement.stopped or measurement.uncounted))


def _counts_differ(measurement: Measurement) -> bool:
    return work.differ(*(own[0] for own in measurement.counts.values()))


def _cost_ratio(measurement: Measurement) -> float:
    base, head = work.counts(measurement).get("cost", (1, 1))
    return head / max(1, base)
