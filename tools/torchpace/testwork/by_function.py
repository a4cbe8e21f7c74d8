"""From the counts of tests to rows of work for each function, and the tests worth timing."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torchpace.checkout import syntax
from torchpace.checkout.sides import Side
from torchpace.compare import work
from torchpace.compare.reach import Change
from torchpace.measure.measurement import Measurement, Need
from torchpace.measure.workers import Workers
from torchpace.reasons import growth, profiling
from torchpace.records import WorkChange
from torchpace.records.profiles import Place, Placed, Profile

_TIMED_A_FUNCTION, _MOST_TIMED = 2, 4
# In seconds under the profiler. A longer test gives too few turns.
_TOO_LONG_TO_TIME = 2.0


class Move(NamedTuple):
    """One counter's change in one test."""

    test: Measurement
    counter: str
    # "@FILE:NAME" of the changed function that it lies under, or "" if it lies under none.
    owner: str
    base: int
    head: int
    sure: bool

    @property
    def size(self) -> float:
        return abs(math.log((self.head + 1) / (self.base + 1)))


@dataclasses.dataclass
class Functions:
    """As a `Recorder`, it takes each test's profiles, and the seconds under each function."""

    sides: Sequence[Side]
    change: Change
    spent: dict[Measurement, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    # The files and lines that each test ran on the head.
    ran: dict[Measurement, set[tuple[str, int]]] = dataclasses.field(default_factory=dict)

    def direct(self, measurement: Measurement, workers: Workers) -> Need:
        for one, reply in workers.counted.items():
            measurement.profiles[one] = profiling.parse(reply["profile"], self.sides[one.side])
            if one.side == 1:
                self.spent[measurement] = reply["spent"]
                self.ran[measurement] = {(file, line) for file, line in reply["lines"]}
        return Need(reading=False)

    def follow(self, measurement: Measurement, workers: Workers) -> None:
        """A test's one call has given all."""

    def leading(self, tests: Sequence[Measurement]) -> list[tuple[Move, int]]:
        """For each function, counter and direction: the largest move, and how many there are."""
        groups = collections.defaultdict(list)
        for move in (move for test in tests for move in _moves(test)):
            owner = move.owner or (place.function if (place := self._place(move)) else "")
            groups[owner, move.counter, move.head > move.base].append(move)
        return [
            # Of equal moves the quickest test's, since it is counted again.
            (max(moves, key=lambda m: (m.size, -self.spent[m.test].get("", 0))), len(moves))
            for moves in groups.values()
        ]

    def doubtful(self, tests: Sequence[Measurement]) -> list[Measurement]:
        """Those to count again: a row rests on them, or they are to be timed."""
        wanted = [*(move.test for move, _ in self.leading(tests)), *self.to_time(tests)]
        return [test for test in dict.fromkeys(wanted) if work.unconfirmed(test)]

    def rows(self, tests: Sequence[Measurement]) -> list[WorkChange]:
        found = []
        for move, count in self.leading(tests):
            place = self._place(move)
            name = move.owner.rpartition(":")[2] or (place.function if place else None)
            row = WorkChange(
                case=move.test.side_cases[1].case.label,
                function=name,
                counter=move.counter,
                base=move.base,
                head=move.head,
                place=str(place) if place else None,
                tests=count,
            )
            found += [row] * move.sure
        return sorted(found, key=lambda row: list(work.PLACED).index(row.counter))

    def _place(self, move: Move) -> Place | None:
        """The head's line that does more. Where work was saved, the line that the change edited."""
        base, head = (move.test.profiles[one] for one in move.test.side_cases)
        if not move.owner:
            more = move.head > move.base
            return work.where(move.counter, *((base, head) if more else (head, base)))
        file, _, name = move.owner[1:].rpartition(":")
        path, edited = self.sides[1].contents.source(file), self.change.edited_lines(file, name)
        amounts = [self._within(n, one, move, file, name) for n, one in enumerate((base, head))]
        grown = growth.grown(base, amounts[0], head, amounts[1]) if move.head > move.base else []
        lines = [one.place.line for one in grown]
        line = next(iter([n for n in lines if n in edited] or lines or edited), None)
        return Place(path=path, line=line, function=name, text="") if line else None

    def _within(
        self, side: int, profile: Profile, move: Move, file: str, name: str
    ) -> list[Placed]:
        """A counter's amounts, each laid to the function's own line that led to it."""
        path, span = self.sides[side].contents.source(file), self.change.spans(side)[file][name]
        own = {
            n
            for n, one in enumerate(profile.places)
            if one.path == path and one.line in range(*span)
        }
        return [
            Placed(stack=stack[:1], amount=one.amount)
            for one in work.PLACED[move.counter](profile)
            if (stack := [number for number in one.stack if number in own])
        ]

    def lines_not_run(self, tests: Sequence[Measurement]) -> dict[str, str]:
        """The edited statements that none of these tests ran, by place, with their functions."""
        head, ran = self.sides[1].contents, set().union(*(self.ran[test] for test in tests))
        found = {}
        for file, functions in itertools.groupby(sorted(self.change.functions), lambda one: one[0]):
            edited = {
                n: name for _, name in functions for n in self.change.edited_lines(file, name)
            }
            for lines in sorted(syntax.working_lines(head.read(file) or b""), key=min):
                name = next((edited[line] for line in lines if line in edited), None)
                if name and not any((file, line) in ran for line in lines):
                    found[f"{head.source(file)}:{lines.start}"] = name
        return found

    def to_time(self, tests: Sequence[Measurement]) -> list[Measurement]:
        """For each changed function, the tests that spend most in it and least beside it."""
        brief = [test for test in tests if 0 < self.spent[test].get("", 0) < _TOO_LONG_TO_TIME]
        moves = [move for move, _ in self.leading(tests)]
        owners = {key for test in brief for key in self.spent[test] if key}
        owners |= {move.owner for move in moves} or ({""} if not owners else set())

        def best(owner: str) -> list[Measurement]:
            own = {test: self.spent[test].get(owner, 0) for test in brief}
            ranked = sorted(filter(own.get, own), key=lambda t: -(own[t] ** 2) / self.spent[t][""])
            # Of each test function only one case, for their inputs to differ.
            names = [test.side_cases[1].case.name for test in ranked]
            return [test for n, test in enumerate(ranked) if names[n] not in names[:n]]

        moved = {move.owner for move in moves}
        choices = [best(owner) for owner in sorted(owners, key=lambda one: (one not in moved, one))]
        ranks = (own[rank] for rank in range(_TIMED_A_FUNCTION) for own in choices if own[rank:])
        return list(dict.fromkeys(ranks))[:_MOST_TIMED]


def _moves(test: Measurement) -> Iterator[Move]:
    """Work that has only gone from one function to another is no change."""
    found = [
        Move(test, counter, key.removeprefix(counter), base, head, sure)
        for key, base, head, sure in work.moved(test)
        for counter in key.split("@")[:1]
    ]
    for total in (move for move in found if not move.owner):
        yield from [m for m in found if m.owner and m.counter == total.counter] or [total]
