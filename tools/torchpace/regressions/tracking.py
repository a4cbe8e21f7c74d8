"""Follows one timeline's steps: what the stored checks say of each, and whether it was won back."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from torchpace.records.regressions import CaseStep, Creep, Failing
from torchpace.regressions.course import Course, Move
from torchpace.store.checks import Answer, Cause
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.series import Series, Timeline

# Noise can put a step this many points from its true place.
_NEAR = 2


@dataclasses.dataclass
class Tracked:
    """One case's step, with what `--confirm` needs to know of it."""

    step: CaseStep
    series: Series
    timeline: Timeline
    # The logarithm of its size.
    size: float
    answer: Answer | None = None
    cause: Cause | None = None
    # Its range as the series shows it, and one that holds it even if noise has misplaced it.
    seen: tuple[str, str] | None = None
    around: tuple[str, str] | None = None
    # The newest commit with a value, if only a paired comparison with it can show a recovery.
    recheck: str | None = None

    @property
    def formerly(self) -> set[str]:
        """The commits at which it was listed before its cause was known."""
        asked = (self.answer.commit, self.answer.case.compared[1]) if self.answer else ()
        return {name for name in (self.step.seen_at, *asked) if name} - {self.step.commit}


class Tracker:
    def __init__(self, timeline: Timeline, graph: Ancestry | None) -> None:
        self.timeline = timeline
        self._hashes = [point.hash for point in timeline.points]
        self._own = {name: place for place, name in enumerate(self._hashes)}
        # For every commit, the newest point that it has.
        self.places = graph.places(self._hashes) if graph else self._own

    def steps(self, course: Course, answers: Sequence[Answer]) -> list[Tracked]:
        """The series' steps in the bad direction. A confirmed cause stands for the step near it."""
        answers = [a for a in answers if a.since in self._own and a.commit in self._own]
        asked = [answer for answer in answers if answer.question == "step"]
        unclaimed = {
            (cause.since, cause.commit): (answer, cause)
            for answer, cause in self._causes(course.series, asked)
        }
        worse = [move for move in course.moves if move.size > 0]
        claims: dict[Move, list[tuple[Answer, Cause]]] = {move: [] for move in worse}
        found: list[tuple[Move, Answer | None, Cause | None]] = []
        for answer, cause in unclaimed.values():
            distances = {move: self._distance(move, cause) for move in worse}
            nearest = min(worse, key=distances.__getitem__, default=None)
            if nearest and distances[nearest] <= _NEAR * _is_noisy(nearest):
                claims[nearest].append((answer, cause))
            else:
                found.append(
                    (course.unseen(self._at(cause.commit), abs(cause.shift)), answer, cause)
                )
        for move, claimed in claims.items():
            found += self._shared(move, claimed, asked)
        course.settle([*(move for move in course.moves if move.size < 0), *(f[0] for f in found)])
        rechecks = [answer for answer in answers if answer.question == "recovery"]
        return [self._tracked(course, *one, rechecks) for one in found]

    def _causes(self, series: Series, asked: Sequence[Answer]) -> Iterator[tuple[Answer, Cause]]:
        causes = [
            (answer, cause)
            for answer in asked
            for cause in answer.case.causes
            if {cause.since, cause.commit} <= self.places.keys()
            and series.listed_from <= self._at(cause.commit) < len(self._hashes)
        ]
        # Of two checks that came to the same commits, the one that has finished goes last and wins.
        yield from sorted(causes, key=lambda pair: pair[1].narrowed)

    def _shared(
        self, move: Move, claimed: list[tuple[Answer, Cause]], asked: Sequence[Answer]
    ) -> Iterator[tuple[Move, Answer | None, Cause | None]]:
        """A step, divided among its causes. What they leave unexplained is a step of its own."""
        answer = self._answer(move, asked)
        explained = sum(abs(cause.shift) for _, cause in claimed)
        rest = move.size - explained
        least = max(math.log1p(move.stretch.least if move.stretch else 0), move.size / 4)
        if claimed and (rest < least or (answer and answer.case.outcome == "confirmed")):
            rest = 0
        before = move.before
        for by, cause in sorted(claimed, key=lambda pair: self._at(pair[1].commit)):
            size = (move.size - rest) * abs(cause.shift) / explained
            yield dataclasses.replace(move, size=size, before=before), by, cause
            before += size
        if rest:
            # A confirmed step whose cause has gone to a nearer one has not been shown to be false.
            yield dataclasses.replace(move, size=rest, before=before), answer, None

    def _answer(self, move: Move, asked: Sequence[Answer]) -> Answer | None:
        """The check of this very range, or the one that covered it before noise moved it."""
        assert move.change
        since, at = move.change.since, move.change.at
        covering = None
        for answer in asked:
            start, end = self._own[answer.since], self._own[answer.commit]
            if (start, end) == (since, at):
                return answer
            low, high = (self.places.get(name, -1) for name in answer.case.compared)
            # No change between two commits does not rule out a step and its recovery between them.
            inside = start <= since and at <= end
            if 0 <= low <= since and at <= high and not inside and not answer.case.causes:
                covering = answer
        return covering

    def _at(self, commit: str) -> int:
        """The first point that has this commit."""
        return self.places[commit] + (commit not in self._own)

    def _distance(self, move: Move, cause: Cause) -> int:
        """In measured points; 0 if their ranges overlap."""
        assert move.change
        assert move.stretch
        start, end = self.places[cause.since], self._at(cause.commit)
        if start < move.at and move.change.since < end:
            return 0
        low, high = np.searchsorted(move.stretch.places, sorted((move.at, end)))
        return max(1, int(high - low))

    def _tracked(
        self,
        course: Course,
        move: Move,
        answer: Answer | None,
        cause: Cause | None,
        rechecks: Sequence[Answer],
    ) -> Tracked:
        series = course.series
        step = CaseStep(
            **self.naming(series),
            state="open",
            seen_at=self._hashes[move.at] if move.change else None,
            **(_of_cause(cause) if cause else self._of_change(course, move)),
        )
        found = Tracked(step, series, self.timeline, abs(cause.shift) if cause else move.size)
        found.answer, found.cause = answer, cause
        if answer:
            step.confirmation = answer.case.outcome
            step.remark = cause.remark if cause else answer.case.reason
        elif move.change and move.at in series.marks.get("suite", ()):
            step.remark = (
                "the suite's files were edited between the two runs, which may be the cause"
            )
        if move.change:
            found.seen = self._hashes[move.change.since], self._hashes[move.at]
            found.around = self._around(series, move) if _is_noisy(move) else found.seen

        rechecks = [one for one in rechecks if one.since == step.since]
        mended = [self._own[one.commit] for one in rechecks if one.case.outcome == "refuted"]
        recovered = (
            move.recovered_at if move.recovered_at is not None else min(mended, default=None)
        )
        if step.confirmation == "refuted":
            step.state = "dismissed"
        elif recovered is not None:
            step.state, step.recovered_at = "recovered", self._hashes[recovered]
        else:
            if step.ratio and move.left < move.size:
                step.remaining = round(step.ratio ** (move.left / move.size), 4)
            newest = series.last_value
            if newest is not None and newest > move.at and not course.shows(move):
                done = any(one.commit == self._hashes[newest] and one.final for one in rechecks)
                found.recheck = None if done or series.standing != "ok" else self._hashes[newest]
            step.remark = "; ".join(filter(None, [step.remark, self._blind(course, move)])) or None
        return found

    def _of_change(self, course: Course, move: Move) -> dict[str, Any]:
        change, series = move.change, course.series
        assert change
        assert move.stretch
        values: Sequence[float | None] = change.before, change.after
        if move.stretch.kind == "counted":
            values = series.raw[0, [change.since, change.at]].tolist()
        return {
            "since": self._hashes[change.since],
            "commit": self._hashes[change.at],
            "ratio": round(math.exp(course.sign * move.size), 4) if all(values) else None,
            **({} if change.paired else {"before": values[0], "after": values[1]}),
        }

    def _around(self, series: Series, move: Move) -> tuple[str, str]:
        assert move.stretch
        places, others = move.stretch.places, [c.at for c in series.changes if c.at != move.at]
        at = int(np.searchsorted(places, move.at))
        low = max([places[max(0, at - 1 - _NEAR)], *(o for o in others if o < move.at)])
        end = min([len(self._hashes), *(o for o in others if o > move.at)])
        return self._hashes[low], self._hashes[
            max(p for p in places[at : at + _NEAR + 1] if p < end)
        ]

    def _blind(self, course: Course, move: Move) -> str | None:
        """Why the series could not show that a step has been won back."""
        series, points = course.series, self.timeline.points
        if series.standing == "failing":
            return f"the case fails since {points[series.failing_since].label}"
        if series.standing != "ok":
            return f"the case has had no value since {points[series.last_value or 0].label}"
        if move.stretch and not course.shows(move):
            return (
                f"values after {points[move.stretch.points[-1]].label} cannot be held against"
                " earlier ones: the benchmark, the hardware or the anchoring changed"
            )
        return None

    def creep(
        self, course: Course, steps: Sequence[Tracked], start: int, threshold: float
    ) -> Creep | None:
        series = course.series
        start = max(start, series.listed_from - 1)
        breaks = [move.at for move in course.moves]
        breaks += (self._at(one.step.commit) for one in steps if one.step.seen_at is None)
        if series.standing != "ok" or not (found := course.creep(start, breaks, threshold)):
            return None
        return Creep(
            **self.naming(series),
            since=self._hashes[start],
            commit=self._hashes[-1],
            ratio=round(math.exp(course.sign * found[0]), 4),
            points=found[1],
        )

    def failing(self, series: Series) -> Failing:
        commit = self._hashes[series.failing_since]
        return Failing(**self.naming(series), commit=commit, reason=series.reason)

    def naming(self, series: Series) -> dict[str, Any]:
        case, timeline = series.case, self.timeline
        return {
            **{name: getattr(case, name) for name in ("name", "params", "key", "metric", "unit")},
            **{name: getattr(timeline, name) for name in ("machine", "environment", "size")},
            "branch": next(iter(timeline.branches), None),
        }


def _is_noisy(move: Move) -> bool:
    return not (move.stretch and move.stretch.kind == "counted")


def _of_cause(cause: Cause) -> dict[str, Any]:
    names = "since", "commit", "ratio", "interval", "before", "after", "why"
    return {name: getattr(cause, name) for name in names}
