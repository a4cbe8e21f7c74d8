"""Chooses the calls by which tests reach the edits, and has them grown into cases of their own."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from torchpace.compare.screening import on_either_side
from torchpace.impact.change import Change
from torchpace.impact.diff import EditedCode
from torchpace.impact.footprint import Named
from torchpace.measure import growing
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement
from torchpace.measure.process import Stopped
from torchpace.records import CaseVerdict
from torchpace.worker.protocol import SeenCall


class Piece(NamedTuple):
    """One of an edited function's groups of lines, on one side."""

    function: Named
    side: int
    lines: range


_MOST_GROWN, _MOST_TESTS, _MOST_ATTEMPTS = 6, 12, 16
# Beyond those, the calls that are grown because their tests' counts have changed, and the tries.
_MOST_FOLLOWED, _ATTEMPTS_TO_FOLLOW = 3, 6
_MOST_A_FUNCTION, _ATTEMPTS_A_TEST = 3, 3
# A test's backward pass need not go through the edit, so only so many are searched for one.
_MOST_TRAINING = 2
# An edit may act after its own call, as a constructor's does. So where the calls that reach it
# take less than this share of the test's longest, that one is grown too.
_SLIGHT = 0.25
# Below this, a test that is slower passes if its calls are the same at size.
FAR_SLOWER = 2


@dataclasses.dataclass
class Grown:
    measurement: Measurement
    test: Measurement
    pieces: set[Piece]
    # Users' tensors are seldom float64, so such a call leaves room for another.
    doubles: bool
    # One with no backward pass leaves room for one that has.
    backward: bool

    @property
    def functions(self) -> set[Named]:
        return {piece.function for piece in self.pieces}


class GrownCalls:
    def __init__(self, change: Change) -> None:
        self._change = change
        # Those that each of the calls in hand runs.
        self._within: dict[int, set[Piece]] = {}
        self.grown: list[Grown] = []
        # Why no call that reaches a function was grown.
        self._causes: dict[Named, str] = {}
        # The same for the edits outside functions.
        self._unfollowed: str | None = None
        self._tried: set[tuple[tuple[str, str], frozenset[Piece], bool, bool]] = set()
        self._attempts, self._most_grown = 0, _MOST_GROWN
        self._tests: dict[Measurement, set[Piece]] = {}

    @functools.cached_property
    def _pieces(self) -> dict[tuple[object, ...], list[Piece]]:
        """By side, file and line. A constant's readers are known only once the record is."""
        pieces = collections.defaultdict[tuple[object, ...], list[Piece]](list)
        for code in self._change.functions_to_run():
            for side, lines in on_either_side(self._change, code):
                piece = Piece((code.file, code.function), side, lines)
                for line in lines:
                    pieces[side, code.file, line].append(piece)
        return pieces

    def pieces_in(self, *sides: Iterable[Sequence[object]]) -> set[Piece]:
        """Those that these files and lines, of the base and of the head, are a part of."""
        keys = ((side, *place) for side, lines in enumerate(sides) for place in lines)
        return {piece for key in keys for piece in self._pieces.get(key, ())}

    def grow(
        self,
        launcher: Launcher,
        tests: dict[Measurement, set[Piece]],
        training: Collection[Measurement],
    ) -> None:
        """`tests` have the pieces that each runs, and come in the order in which to try them.

        Those in `training` run a backward pass.
        """
        self._tests, looked_at = tests, 0
        searched = collections.Counter[Piece]()
        for test, pieces in tests.items():
            wanted = self._wanted(pieces)
            if test in training:
                unsearched = {piece for piece in pieces if searched[piece] < _MOST_TRAINING}
                wanted |= self._wanted(unsearched, backward=True)
                searched.update(pieces)
            acts_elsewhere = self._change.has_unknown_reach or not pieces
            if not (wanted or (acts_elsewhere and looked_at < 2)):
                continue
            looked_at += 1
            if looked_at > _MOST_TESTS or self._is_full:
                self._note(wanted, "the change has had all its tries at growing calls")
            else:
                self._grow_within(launcher, test, wanted)

    def follow(self, launcher: Launcher, tests: Sequence[Measurement]) -> list[Grown]:
        """Grow the longest call of each of these tests that has no grown call yet."""
        before, done = len(self.grown), {grown.test for grown in self.grown}
        self._most_grown = before + _MOST_FOLLOWED
        self._attempts = _MOST_ATTEMPTS - _ATTEMPTS_TO_FOLLOW
        for test in [test for test in tests if test not in done][:_MOST_TESTS]:
            if not self._is_full:
                self._grow_within(launcher, test, set())
        if tests and not any(grown.test in tests for grown in self.grown):
            self._unfollowed = f"no call of {tests[0].case.label}, whose work changed, could grow"
        return self.grown[before:]

    @property
    def _is_full(self) -> bool:
        return len(self.grown) >= self._most_grown or self._attempts >= _MOST_ATTEMPTS

    def _wanted(
        self, pieces: set[Piece], doubles: bool = False, backward: bool = False
    ) -> set[Piece]:
        """Those for which a call of this kind would show what the grown ones do not."""

        def calls(function: Named) -> int:
            return sum(function in grown.functions for grown in self.grown)

        missing = pieces.difference(*(g.pieces for g in self.grown if doubles or not g.doubles))
        if backward:
            missing |= pieces.difference(*(grown.pieces for grown in self.grown if grown.backward))
        return {piece for piece in missing if calls(piece.function) < _MOST_A_FUNCTION}

    def _note(self, pieces: Iterable[Piece], cause: str) -> None:
        for piece in pieces:
            self._causes.setdefault(piece.function, cause)

    def _grow_within(self, launcher: Launcher, test: Measurement, wanted: set[Piece]) -> None:
        try:
            on_base, on_head = growing.calls_of(launcher, test.side_cases)
        except Stopped as stop:
            self._note(wanted, f"its test {stop.status} while its calls were listed: {stop.reason}")
            return
        pairs = [(old, new) for new in on_head for old in on_base if old["id"] in new["ids"]]
        self._within = {id(new): self.pieces_in(old["lines"], new["lines"]) for old, new in pairs}
        calls = [new for _, new in pairs]
        seconds, attempted = 0.0, []
        for call in self._in_order(calls, wanted):
            attempted.append(call)
            if self._attempt(launcher, test, call):
                seconds += call["seconds"]
        self._note(self._wanted(wanted), "no call that reaches it could be captured on both sides")
        outermost = (
            call for call in calls if call["id"]["outermost"] and not growing.constructs(call)
        )
        longest = max(outermost, key=lambda call: call["seconds"], default=None)
        if longest and longest not in attempted and seconds < _SLIGHT * longest["seconds"]:
            self._attempt(launcher, test, longest)

    def _in_order(self, calls: Sequence[SeenCall], wanted: set[Piece]) -> Iterator[SeenCall]:
        """An outermost call is what users make, so an inner one is only a second choice."""

        def is_lost_in_caller(call: SeenCall) -> bool:
            """Users call a public function too. With no other edit, no work has moved into it."""
            is_public = not call["id"]["function"].rpartition(".")[2].startswith("_")
            return is_public and all(
                self._within[id(outer)] == self._within[id(call)]
                and call["seconds"] < _SLIGHT * outer["seconds"]
                for outer in calls
                if outer["id"]["outermost"] and self._within[id(outer)] & self._within[id(call)]
            )

        def merit(call: SeenCall) -> tuple[int, int, bool, int]:
            rank = 1 if call["id"]["outermost"] else 2 if is_lost_in_caller(call) else 0
            pieces = self._within[id(call)] & wanted
            return rank, len(pieces), call["backward"], -call["id"]["number"]

        last = self._attempts + _ATTEMPTS_A_TEST + len({piece.function for piece in wanted})
        for call in sorted(calls, key=merit, reverse=True):
            if self._attempts >= last:
                return
            if self._wanted(self._within[id(call)] & wanted, call["doubles"], call["backward"]):
                yield call

    def _attempt(self, launcher: Launcher, test: Measurement, call: SeenCall) -> bool:
        pieces = self._within[id(call)]
        # Many classes may share one method, and an edit outside it may act in only one of them.
        function = call["id"]["function"], "" if pieces else call["owner"]
        key = function, frozenset(pieces), call["doubles"], call["backward"]
        if self._is_full or key in self._tried:
            return False
        self._attempts += 1
        try:
            side_cases = growing.grow(launcher, test.side_cases, call)
        except growing.NotGrown as cause:
            self._note(pieces, str(cause))
            return False
        self._tried.add(key)
        if any(grown.measurement.case == side_cases[1].case for grown in self.grown):
            return False
        measurement = Measurement(side_cases, untimed=test.untimed)
        self.grown.append(Grown(measurement, test, pieces, call["doubles"], call["backward"]))
        return True

    def reaching(self, code: EditedCode) -> list[Measurement]:
        """Any of them may rest on an edit outside the functions."""
        function = code.file, code.function
        return [g.measurement for g in self.grown if function in g.functions or not code.function]

    def size_of(self, code: EditedCode) -> tuple[str | None, str | None]:
        """The size at which a function was judged, or else why only at the tests' own."""
        if not code.function:
            return None, self._unfollowed
        function, own = (code.file, code.function), self.reaching(code)
        for measurement in (case for case in own if case.is_compared and not case.stopped):
            return measurement.case.benchmark["grown"]["size"], None
        stops = (stop.reason for case in own for stop in case.stopped.values())
        return None, next((f"at size, {stop}" for stop in stops), self._causes.get(function))

    def standing_for(self, test: Measurement) -> list[Measurement]:
        """The grown calls that run the test's edited lines, if they run all of them."""
        pieces = self._tests.get(test, set())
        calls = [g for g in self.grown if g.pieces & pieces and not g.measurement.stopped]
        is_whole = not pieces.difference(*(grown.pieces for grown in calls))
        return [grown.measurement for grown in calls] if is_whole else []


def excuse(row: CaseVerdict, at_size: Sequence[CaseVerdict], acts_elsewhere: bool) -> str | None:
    """Why a test that is slower passes all the same, given its grown calls' verdicts on speed.

    With `acts_elsewhere`, the change may also have slowed what none of those calls runs.
    """
    if not at_size or any(call.verdict not in ("same", "faster", "smaller") for call in at_size):
        return None
    faster = [call for call in at_size if call.changed]
    is_slight = not row.clock and (row.ratio or FAR_SLOWER) < FAR_SLOWER
    if faster and (is_slight or row.clock or len(faster) == len(at_size)):
        return f"a trade-off: it is {faster[0].verdict} at {faster[0].size}"
    return f"it is the same at {at_size[0].size}" if is_slight and not acts_elsewhere else None
