"""Runs the tests that a change reaches once on each side, with the clocks on.

That is nearly as quick as pytest. It shows which tests run the edited lines, which look slower,
and which hang, so that only a few need processes of their own.
"""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from torchpace.basics.progress import Step
from torchpace.cases import Case
from torchpace.compare import verdict
from torchpace.impact.change import Change
from torchpace.impact.diff import EditedCode
from torchpace.impact.footprint import Footprint, Named
from torchpace.measure import survey
from torchpace.measure.launcher import Launcher
from torchpace.measure.survey import Outcome
from torchpace.measure.workers import SideCase
from torchpace.worker import protocol

# The seconds of tests that are run even after every edited line has been seen to run. That is for
# their clocks, so fewer will do where nothing is timed.
_FIRST_SECONDS, _UNTIMED_SECONDS = 4.0, 1.5
# What a test and a module cost beside their own time.
_SECONDS_A_TEST, _SECONDS_A_MODULE = 0.005, 0.3
# On the head, a test has its usual limit and so many times what it took on the base.
_SLOWING_ALLOWED = 5
# Of one wave's failures, so many are run again with nothing beside them.
_MOST_TRIED_ALONE = 6
# No noise makes a test so many times slower.
_CULPRIT = 50
# Added to each reading of a clock. A function's first call in a process pays for page faults, and
# the ratio of so little time would be all noise.
CLOCK_CUSHION = 5e-5
_TEST_CUSHION = 2e-3
# One run of a test that is so much slower on a clock is worth a closer look.
SUSPECT_CLOCK = 1.5


class Candidate(NamedTuple):
    """A test that the change may reach."""

    case: Case
    # On the base, as recorded.
    seconds: float
    # Those of the functions to run that it ran there. With none, it comes after all that ran some.
    functions: frozenset[Named]
    cause: str
    compiles: bool = False
    backward: bool = False
    # All the project's functions that it ran there.
    covers: frozenset[Named] = frozenset()


@dataclasses.dataclass
class Screened:
    case: Case
    base: Outcome
    head: Outcome
    recorded: Candidate

    @property
    def seconds(self) -> float:
        """On the base. A process's first test also pays for what torch imports late."""
        return min(self.base.seconds, self.recorded.seconds or self.base.seconds)

    @property
    def passed(self) -> bool:
        return self.base.status == self.head.status == "passed"

    @property
    def hangs(self) -> bool:
        return self.base.status == "passed" and self.head.status == "timed out"

    @property
    def is_far_slower(self) -> bool:
        """Then its time will fail the check, and to count its work would take long."""
        return self.hangs or verdict.is_beyond_noise(self.base.seconds, self.head.seconds)

    @property
    def ratio(self) -> float:
        return (self.head.seconds + _TEST_CUSHION) / (self.base.seconds + _TEST_CUSHION)

    def clock_ratio(self, clock: str) -> float:
        base, head = (side.clocks.get(clock, 0) + CLOCK_CUSHION for side in (self.base, self.head))
        return head / base

    def is_explained_by(self, clocks: Sequence[str]) -> bool:
        """Whether these clocks have gained most of what the whole test has."""
        gains = (self.head.clocks.get(name, 0) - self.base.clocks.get(name, 0) for name in clocks)
        slower = any(self.clock_ratio(clock) > SUSPECT_CLOCK for clock in clocks)
        return slower and sum(gains) > (self.head.seconds - self.base.seconds) / 2

    def runs(self, file: str, lines: Iterable[int], side: int = 1) -> bool:
        ran = (self.base, self.head)[side].lines
        return any((file, line) in ran for line in lines)

    def may_hide(self, change: Change, code: EditedCode, recorded: Footprint) -> bool:
        """Whether it may run the function where no clock does: compiled, or in another program."""
        function = code.file, code.function
        entered = self.runs(code.file, change.sources.span(1, function))
        return recorded.may_hide(code.file) or (function in recorded.functions and not entered)

    def runs_edit(self, change: Change, code: EditedCode) -> bool:
        return any(self.runs(code.file, lines) for lines in line_groups(change, code))


_Test = TypeVar("_Test", Candidate, Screened)


class Clocked:
    """The functions that get a clock: those that are edited, or read an edited constant."""

    def __init__(self, change: Change, also: Iterable[Named] = ()) -> None:
        self._change, sources = change, change.sources
        wanted = {*change.functions, *change.readers_of_constants(), *also}
        functions = sorted(filter(sources.on_both_sides, wanted))
        uses = collections.Counter([protocol.PROJECT_CLOCK, *(name for _, name in functions)])
        self.names = {
            (f, name): name if uses[name] == 1 else f"{f}:{name}" for f, name in functions
        }
        # What has no clock of its own shows on the project's.
        self._project = change.has_unknown_reach or not change.functions <= set(functions)
        self._project |= not functions

    def watchlist(self, side: int) -> protocol.Watchlist:
        sources = self._change.sources
        watched = {*self.names, *(f for f in self._change.functions if sources.functions(side, *f))}
        functions = [
            protocol.WatchedFunction(
                file=function[0],
                first_line=(span := sources.span(side, function)).start,
                end_line=span.stop,
                clock=self.names.get(function),
            )
            for function in sorted(watched)
        ]
        return {"functions": functions, "project_clock": self._project, "generators": False}


def line_groups(change: Change, code: EditedCode) -> Sequence[range]:
    """What tests have to run of an edited function: a line of each group."""
    return code.statements or [change.sources.span(1, (code.file, code.function))]


def on_either_side(change: Change, code: EditedCode) -> list[tuple[int, range]]:
    """The same with their sides, and with the lines that only the base has."""
    own = [(1, lines) for lines in line_groups(change, code)]
    return [*own, *((0, lines) for lines in code.removed)]


class Screening:
    """With `exhaustive`, every candidate is run. Otherwise, enough to run every edited line."""

    def __init__(
        self, change: Change, candidates: Sequence[Candidate], exhaustive: bool, step: Step
    ) -> None:
        self._exhaustive, self._step, self._total = exhaustive, step, len(candidates)
        self._waiting = {candidate.case: candidate for candidate in _in_turns(candidates)}
        # Only some tests can show graph breaks, or a heavier backward pass. One of each must run.
        self.compiling = _quickest(test for test in candidates if test.compiles)
        self._training = _quickest(test for test in candidates if test.backward)
        self._unseen = [
            (code, side, lines)
            for code in change.functions_to_run()
            for side, lines in on_either_side(change, code)
        ]
        self._outcomes: dict[Case, dict[int, Outcome]] = collections.defaultdict(dict)
        self.done: dict[Case, Screened] = {}
        # Then the check is about to fail, and running on would only take long.
        self._has_culprit = False
        # The seconds that the tests have taken more on the head.
        self._added = 0.0

    @property
    def passed_over(self) -> int:
        return len(self._waiting)

    @property
    def complete(self) -> bool:
        """Whether no test that is left could show more than those that have run."""
        if not self._waiting:
            return True
        if self._exhaustive:
            return False
        # New code is reached through an edited function, or else by a test that is only in doubt.
        unseen = {(code.file, code.function) for code, *_ in self._unseen}
        has_new = any(code.is_new for code, *_ in self._unseen)
        return not any(
            test.functions & unseen or (has_new and not test.functions)
            for test in self._waiting.values()
        )

    def run(self, launcher: Launcher, timed: bool) -> None:
        seconds = first = _FIRST_SECONDS if timed else _UNTIMED_SECONDS
        while self._waiting and not (self.done and self._has_seen_enough):
            wave = self._next_wave(seconds)
            launcher.narrow(candidate.case.module for candidate in wave)
            side_cases = self._on_both_sides(launcher, wave)
            with launcher.phase("running the tests that reach the change"):
                self._run_wave(launcher, side_cases, is_first=seconds == first)
            # Counts alone seldom need the suite to be imported again.
            if timed or not self._has_seen_enough:
                launcher.share_imports()
            seconds *= 4

    @property
    def _has_seen_enough(self) -> bool:
        return self._has_culprit or self.complete

    def _next_wave(self, seconds: float) -> list[Candidate]:
        wave: list[Candidate] = []
        modules = set()
        for candidate in (c for c in self._waiting.values() if c.case not in self.compiling):
            cost = candidate.seconds + _SECONDS_A_TEST
            cost += 0 if candidate.case.module in modules else _SECONDS_A_MODULE
            if cost < seconds or not wave or candidate.case in self._training:
                seconds -= cost
                modules.add(candidate.case.module)
                wave.append(candidate)
        return [*wave, *(c for c in self._waiting.values() if c.case in self.compiling)]

    def _on_both_sides(self, launcher: Launcher, wave: Sequence[Candidate]) -> dict[SideCase, Case]:
        """Each side's own case for each candidate. A side that lacks one is settled here."""
        side_cases: dict[SideCase, Case] = {}
        for case, side in itertools.product((candidate.case for candidate in wave), (0, 1)):
            inventory = launcher.inventory(side)
            if own := inventory.counterpart(case):
                side_cases[SideCase(side, own)] = case
            elif error := inventory.import_error(case):
                self._enter(case, Outcome(SideCase(side, case), "failed", error))
            else:
                absent = "this version has no such test"
                self._enter(case, Outcome(SideCase(side, case), "skipped", absent))
        return side_cases

    def _run_wave(
        self, launcher: Launcher, side_cases: Mapping[SideCase, Case], is_first: bool
    ) -> None:
        def timeout(side_case: SideCase) -> float:
            recorded = self._waiting[side_cases[side_case]].seconds
            return launcher.timeout(side_case) + _SLOWING_ALLOWED * recorded

        failed: list[SideCase] = []
        with contextlib.closing(survey.run(launcher, list(side_cases), timeout)) as outcomes:
            for outcome in outcomes:
                case = side_cases[outcome.side_case]
                launcher.timeouts[case.key] = timeout(outcome.side_case)
                if outcome.status == "failed" and len(failed) < _MOST_TRIED_ALONE:
                    failed.append(outcome.side_case)
                    continue
                self._enter(case, outcome)
                self._step("running the tests", len(self.done), self._total, case.label)
                # The first wave is run to its end, unless the head makes that take long.
                if (not is_first or self._added > _FIRST_SECONDS) and self._has_seen_enough:
                    break
        # The other side may have held its port or its lock.
        for side_case in failed:
            for outcome in survey.run(launcher, [side_case], timeout):
                self._enter(side_cases[side_case], outcome)

    def _enter(self, case: Case, outcome: Outcome) -> None:
        sides = self._outcomes[case]
        sides[outcome.side_case.side] = outcome
        if len(sides) < 2:
            return
        test = self.done[case] = Screened(case, sides[0], sides[1], self._waiting.pop(case))
        self._added += test.head.seconds - test.base.seconds
        self._has_culprit |= test.hangs or (test.passed and test.ratio > _CULPRIT)
        if test.passed and test.head.lines:
            self._unseen = [
                (code, side, lines)
                for code, side, lines in self._unseen
                if not test.runs(code.file, lines, side)
            ]


def _quickest(candidates: Iterable[Candidate]) -> set[Case]:
    """For each edited function, the quickest of these tests that runs it."""
    quickest: dict[Named, Case] = {}
    for candidate in sorted(candidates, key=lambda candidate: -candidate.seconds):
        quickest |= dict.fromkeys(candidate.functions, candidate.case)
    return set(quickest.values())


def _in_turns(candidates: Sequence[Candidate]) -> list[Candidate]:
    """For each edited function in turn, its next quickest test. Then the others, by module."""
    by_function = collections.defaultdict(list)
    for candidate in sorted(candidates, key=lambda candidate: candidate.seconds):
        for function in candidate.functions:
            by_function[function].append(candidate)
    turns = itertools.zip_longest(*map(varied, by_function.values()))
    others = (candidate for candidate in candidates if not candidate.functions)
    # Those that use an edited file are likelier than those that only import one.
    rest = sorted(others, key=lambda candidate: not candidate.cause.startswith("uses"))
    return [*filter(None, itertools.chain.from_iterable(turns)), *rest]


def varied(tests: Sequence[_Test]) -> list[_Test]:
    """One case of each test function, before a second of any."""
    seen: collections.Counter[str] = collections.Counter()

    def turn(test: _Test) -> int:
        seen[test.case.name] += 1
        return seen[test.case.name]

    return sorted(tests, key=turn)
