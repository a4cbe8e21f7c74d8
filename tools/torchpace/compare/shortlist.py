"""Picks, from the tests that have been screened, those that get processes of their own."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from torchpace.cases import Case
from torchpace.compare.screening import SUSPECT_CLOCK, Clocked, Screened, on_either_side, varied
from torchpace.impact.change import Change
from torchpace.impact.diff import EditedCode
from torchpace.worker.protocol import AT_IMPORT, PROJECT_CLOCK

# One run of a test that is so much slower in all is worth a closer look.
_SUSPECT_TEST, _MOST_SUSPECTS = 1.25, 2
_BEYOND_NOISE = 5
# A longer test is timed only if no shorter one will do.
_BRIEF_SECONDS = 0.3
# The seconds that go to counting further tests. A count costs so much, and so many times the test.
_COUNTING_SECONDS, _SECONDS_A_COUNT, _SLOWING = 2.0, 0.1, 20
# For an edit that may act anywhere, so many more tests are counted, of up to so many seconds.
_MOST_COVERING, _COVERING_SECONDS = 20, 1.0


class Shortlist:
    def __init__(
        self, change: Change, clocked: Clocked, tests: Sequence[Screened], timed: bool
    ) -> None:
        self._change, self._clocked = change, clocked
        self._brief = _BRIEF_SECONDS if timed else _BRIEF_SECONDS / _SLOWING
        self._hanging = [test for test in tests if test.hangs][:2]
        self._tests = [test for test in tests if test.passed]
        self._code = change.functions_to_run()

    def to_time(self, usable: Callable[[Case], bool] = lambda _: True) -> list[Case]:
        """Tests that run every edited line between them, and those that look slower."""
        tests = [test for test in self._tests if usable(test.case)]
        chosen = [*self._hanging, *self._suspects(tests)]
        for code in self._code:
            self._cover(code, tests, chosen)
        for runners in self._of_deleted_functions(tests):
            chosen += [] if any(test in chosen for test in runners) else runners[:1]
        if self._change.acts_elsewhere:
            clocks = [*self._clocked.names.values(), PROJECT_CLOCK]
            chosen += (test for clock in clocks for test in self._by_share(tests, clock)[:1])
            chosen += [] if chosen else tests[:1]
        return list(dict.fromkeys(test.case for test in chosen))

    def _cover(self, code: EditedCode, tests: Sequence[Screened], chosen: list[Screened]) -> None:
        """Add to `chosen`, until its tests run all that any runs of an edited function."""
        runners, clock = self._runners(code, tests), self._clock(code)
        # A milder suspect may be noise, and must not displace the test that shows most.
        if not any(test.clock_ratio(clock) > _BEYOND_NOISE for test in chosen):
            chosen += runners[:1]
        for side, lines in on_either_side(self._change, code):
            if not any(test.passed and test.runs(code.file, lines, side) for test in chosen):
                covering = (test for test in tests if test.runs(code.file, lines, side))
                chosen += sorted(covering, key=lambda test: self._merit(test, clock))[:1]

    def _of_deleted_functions(self, tests: Sequence[Screened]) -> list[list[Screened]]:
        """For each, the tests that ran it, and so now run whatever has taken its place."""
        change = self._change
        deleted = (named for named in sorted(change.functions) if not change.on_head([named]))
        by_merit = sorted(tests, key=lambda test: self._merit(test, PROJECT_CLOCK))
        return [[t for t in by_merit if named in t.recorded.functions] for named in deleted]

    def _clock(self, code: EditedCode) -> str:
        return self._clocked.names.get((code.file, code.function), PROJECT_CLOCK)

    def _suspects(self, tests: Sequence[Screened]) -> Iterator[Screened]:
        """For each clock the test that shows it most for its time, and what no clock explains."""
        own_clocks = list(self._clocked.names.values())
        at_import = [clock + AT_IMPORT for clock in (*own_clocks, PROJECT_CLOCK)]
        for clock in (*own_clocks, *at_import):
            slower = [test for test in tests if test.clock_ratio(clock) > SUSPECT_CLOCK]
            yield from sorted(
                slower, key=lambda test: _cost_to_prove(test, test.clock_ratio(clock))
            )[:1]
        unexplained = [test for test in tests if not test.is_explained_by(own_clocks)]
        slower = [test for test in unexplained if test.clock_ratio(PROJECT_CLOCK) > SUSPECT_CLOCK]
        yield from sorted(slower, key=lambda t: -t.clock_ratio(PROJECT_CLOCK))[:_MOST_SUSPECTS]
        slower = [test for test in unexplained if test.ratio > _SUSPECT_TEST]
        yield from sorted(slower, key=lambda test: -test.ratio)[:_MOST_SUSPECTS]

    def _runners(self, code: EditedCode, tests: Sequence[Screened]) -> list[Screened]:
        """The tests that run an edited function, those that show most of it first."""
        runners = (test for test in tests if test.runs_edit(self._change, code))
        return sorted(runners, key=lambda test: self._merit(test, self._clock(code)))

    def to_count(self, everything: bool) -> list[Case]:
        """One test of each edited function, and then in turns as many as can be counted soon.

        Only a test with a backward pass shows what an edit does to that, so there is one such too.
        """
        if everything:
            return [test.case for test in self._tests]
        runners = [varied(self._runners(c, self._tests)) for c in self._code]
        runners += filter(None, self._of_deleted_functions(self._tests))
        if self._change.has_unknown_reach or not runners:
            runners.append(varied(self._by_share(self._tests, PROJECT_CLOCK)))
        turns = [
            [test for test in turn if test and not test.is_far_slower]
            for turn in itertools.zip_longest(*runners)
        ]
        chosen = dict.fromkeys((test.case for turn in turns[:1] for test in turn), 0.0)
        for test in itertools.chain.from_iterable(turns[1:]):
            # Load only ever adds to a reading, but not so much.
            trusted = max if test.ratio > _BEYOND_NOISE else min
            seconds = _SECONDS_A_COUNT + _SLOWING * trusted(test.base.seconds, test.head.seconds)
            if sum(chosen.values()) + seconds < _COUNTING_SECONDS:
                chosen.setdefault(test.case, seconds)
        for tests in runners:
            training = [t.case for t in tests if t.recorded.backward and not t.is_far_slower]
            if training and chosen.keys().isdisjoint(training):
                chosen[training[0]] = 0.0
        covering = self._covering(chosen) if self._change.acts_elsewhere else ()
        return [*chosen, *itertools.islice(covering, _MOST_COVERING)]

    def _covering(self, chosen: Collection[Case]) -> Iterator[Case]:
        """Tests that each run a function which those before do not, the likeliest first."""
        files = {code.file for code in self._change.edited_code()}
        seen = {f for test in self._tests if test.case in chosen for f in test.recorded.covers}
        brief = [t for t in self._tests if t.seconds < _COVERING_SECONDS and not t.is_far_slower]
        brief.sort(key=lambda t: (t.seconds > _BRIEF_SECONDS, -t.clock_ratio(PROJECT_CLOCK)))
        for only_edited_files, test in itertools.product((True, False), brief):
            unseen = test.recorded.covers - seen
            if any(file in files or not only_edited_files for file, _ in unseen):
                seen |= unseen
                yield test.case

    def _merit(self, test: Screened, clock: str) -> tuple[float, float]:
        """Least for a brief test that spends most on the clock, and least beside it."""
        spent, whole = test.head.clocks.get(clock, 0), max(test.head.seconds, 1e-6)
        return max(test.seconds, self._brief), -spent * spent / whole

    def _by_share(self, tests: Iterable[Screened], clock: str) -> list[Screened]:
        on_clock = (test for test in tests if clock in test.head.clocks)
        return sorted(on_clock, key=lambda test: self._merit(test, clock))


def _cost_to_prove(test: Screened, ratio: float) -> tuple[float, float, float]:
    """Least for a brief test with a ratio that no noise gives."""
    return -min(ratio, _BEYOND_NOISE), max(test.head.seconds, _BRIEF_SECONDS), -ratio
