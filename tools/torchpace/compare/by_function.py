"""From the counts of many tests to rows of work for each edited function."""

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchpace.checkout.sides import Side
from torchpace.compare import work
from torchpace.impact.change import Change
from torchpace.impact.footprint import Named
from torchpace.measure.measurement import Measurement
from torchpace.reasons import growth
from torchpace.records import WorkChange
from torchpace.records.profiles import Place, Placed, Profile


class Move(NamedTuple):
    """One counter's change in one test."""

    test: Measurement
    counter: str
    # The edited function that it lies under, if any.
    function: Named | None
    base: int
    head: int
    # Whether enough processes have given the same counts.
    sure: bool
    # How many tests saw such a move.
    tests: int = 1

    @property
    def growth(self) -> float:
        return (self.head + 1) / (self.base + 1)


class WorkByFunction:
    def __init__(self, sides: Sequence[Side], change: Change) -> None:
        self._sides, self._sources = sides, change.sources
        self._edited = sorted(change.functions)
        self._functions = list(filter(change.sources.on_both_sides, self._edited))
        # The edited functions that each test runs on the head.
        self.ran: dict[Measurement, set[Named]] = {}
        self._amounts = functools.cache(self._amounts_of)

    def leading(self, tests: Sequence[Measurement]) -> list[Move]:
        """For each function, counter and direction, the largest move."""
        groups = collections.defaultdict(list)
        for move in (move for test in tests for move in self._moves(test)):
            subject = move.function or (place.function if (place := self._place(move)) else "")
            groups[subject, move.counter, move.head > move.base].append(move)
        # Of equal moves the first test's, so that it stays the one to be counted again.
        largest = (max(moves, key=lambda m: abs(math.log(m.growth))) for moves in groups.values())
        return [
            move._replace(tests=len(moves))
            for move, moves in zip(largest, groups.values(), strict=True)
        ]

    def rows(self, tests: Sequence[Measurement], grown: Sequence[Measurement]) -> list[WorkChange]:
        """A grown call gives a row where a change is large only at its size."""

        def topic(row: WorkChange) -> tuple[str | None, str]:
            return row.function, row.counter

        rows = self._rows(tests)
        told = {topic(row) for row in rows if row.extent == "large"}
        at_size = {
            topic(row): row
            for row in self._rows(grown)
            if row.extent == "large" and topic(row) not in told
        }
        rows = [*(row for row in rows if topic(row) not in at_size), *at_size.values()]
        return sorted(rows, key=lambda row: list(work.PLACED).index(row.counter))

    def _rows(self, tests: Sequence[Measurement]) -> list[WorkChange]:
        return [
            WorkChange(
                case=move.test.case.label,
                function=move.function[1] if move.function else place.function if place else None,
                counter=move.counter,
                base=move.base,
                head=move.head,
                place=str(place) if place else None,
                tests=move.tests,
            )
            for move in self.leading(tests)
            if move.sure
            for place in [self._place(move)]
        ]

    def _moves(self, test: Measurement) -> Iterator[Move]:
        """Work that has only gone from one function to another is no change."""
        for counter, base, head, sure in work.moved(test):
            if counter in work.PLACED:
                total = Move(test, counter, None, base, head, sure)
                before, after = (self._amounts(test, side, counter) for side in (0, 1))
                parts = [
                    total._replace(function=function, base=before[function], head=after[function])
                    for function in self._functions
                    if before[function] != after[function]
                ]
                # An edit may also act outside its function, as that of a model's factory does.
                explained = sum(part.head - part.base for part in parts) / (head - base)
                yield from parts if explained >= 0.5 else [total]

    def _amounts_of(self, test: Measurement, side: int, counter: str) -> collections.Counter[Named]:
        """By the innermost edited function that led to each."""
        amounts: collections.Counter[Named] = collections.Counter()
        if profile := test.profiles.get(test.side_cases[side]):
            owners = self._owners(profile, side)
            for row in work.PLACED[counter](profile):
                if owner := next((owners[n] for n in row.stack if n in owners), None):
                    amounts[owner] += row.amount
        return amounts

    def _owners(self, profile: Profile, side: int) -> dict[int, Named]:
        """For those of a profile's places that lie in an edited function, that function."""
        source = self._sides[side].contents.source
        spans = {f: (source(f[0]), self._sources.span(side, f)) for f in self._functions}
        return {
            number: function
            for number, place in enumerate(profile.places)
            for function, (path, span) in spans.items()
            if place.path == path and place.line in span
        }

    def _place(self, move: Move) -> Place | None:
        """The head's line that does more. Where work was saved, the line that the change edited."""
        base, head = (move.test.profiles.get(side_case) for side_case in move.test.side_cases)
        if not (base and head and move.function):
            return self._place_outside(move, base, head)
        file, name = move.function
        edited = self._sources.edited_lines(file, name)
        before, after = (self._within(n, profile, move) for n, profile in enumerate((base, head)))
        grown = growth.grown(base, before, head, after) if move.head > move.base else []
        lines = [part.place.line for part in grown]
        return self._at(
            move.function, [line for line in lines if line in edited] or lines or edited
        )

    def _place_outside(
        self, move: Move, base: Profile | None, head: Profile | None
    ) -> Place | None:
        """The edit, if the test is known to run only one. Otherwise the line that does the work."""
        ran = [f for f in self._edited if f in self.ran.get(move.test, ())]
        if len(ran) == 1 and (place := self._at(ran[0], self._sources.edited_lines(*ran[0]))):
            return place
        return work.where(move.counter, *((base, head) if move.head > move.base else (head, base)))

    def _at(self, function: Named, lines: Sequence[int]) -> Place | None:
        path = self._sides[1].contents.source(function[0])
        return Place(path=path, line=lines[0], function=function[1], text="") if lines else None

    def _within(self, side: int, profile: Profile, move: Move) -> list[Placed]:
        """A counter's amounts, each laid to the function's own line that led to it."""
        owners = self._owners(profile, side)
        return [
            Placed(stack=stack[:1], amount=row.amount)
            for row in work.PLACED[move.counter](profile)
            if (stack := [number for number in row.stack if owners.get(number) == move.function])
        ]
