"""What became of a series' steps: which were won back, and how far it crept between them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from torchpace.timeline import anchors, steps
from torchpace.timeline import series as history
from torchpace.timeline.series import Change, Series, Stretch
from torchpace.timeline.steps import Floats

# How many of the newest points say where a series stands, and how many each side of a step say
# whether it is a slope.
_LATEST, _AROUND = 5, 10
# The standard error of a median over that of a mean.
_MEDIAN_ERROR = 1.25
# In a point's variances: by so much a line must fit better than a step, for the step to be none.
_SLOPE_MARGIN = 6


@dataclasses.dataclass(eq=False)
class Move:
    """A step. Its numbers are logarithms, with the bad direction positive."""

    at: int
    size: float
    before: float
    stretch: Stretch | None
    # The step as the series shows it. One that only a paired comparison has shown has none.
    change: Change | None = None
    # Set by `Course.settle`, for a step in the bad direction.
    left: float = 0.0
    recovered_at: int | None = None

    @property
    def tolerance(self) -> float:
        """What may be left of a step that has been won back."""
        return min(math.log1p(self.stretch.least if self.stretch else 0.03), self.size / 3)


class Course:
    """One series, of a case that has a good direction."""

    def __init__(self, series: Series, floor: float | None) -> None:
        self.series, self._floor = series, floor
        self.sign = -1 if series.case.better == "higher" else 1
        self._stretches = list(history.stretches(series, floor))
        self._noises: dict[int, float | None] = {}

    @functools.cached_property
    def moves(self) -> list[Move]:
        """The series' changes, less those that are only a part of a slope."""
        found = []
        places = [0, *(change.at for change in self.series.changes), len(self.series.status)]
        for change, start, end in zip(self.series.changes, places, places[2:], strict=False):
            stretch = self._holding(change.at, change.paired)
            assert stretch
            first, at, last = np.searchsorted(stretch.places, (start, change.at, end)).tolist()
            before, after = map(history.logarithm, (change.before, change.after))
            if stretch.kind == "counted":
                before, after = stretch.logs[at - 1 : at + 1].tolist()
            first, last = max(first, at - _AROUND), min(last, at + _AROUND)
            if not self._is_slope(stretch, min(first, at - 1), at, last, abs(after - before)):
                size = self.sign * (after - before)
                found.append(Move(change.at, size, self.sign * before, stretch, change))
        return found

    @property
    def too_short(self) -> bool:
        """Whether the newest value has too few before it for a step to show."""
        return self.series.standing == "ok" and not any(
            stretch.points[-1] == self.series.last_value and self._noise(stretch) is not None
            for stretch in self._stretches
        )

    def unseen(self, at: int, size: float) -> Move:
        """A step that the series does not list, as one that was mended by the next commit."""
        stretch = self._holding(at, True) or self._holding(at, False)
        if stretch is None:
            return Move(at, size, 0.0, None)
        end = int(np.searchsorted(stretch.places, at))
        since = max((move.at for move in self.moves if move.at < at), default=0)
        start = max(end - _LATEST, int(np.searchsorted(stretch.places, since)))
        before = float(np.median(stretch.logs[min(start, end - 1) : end]))
        return Move(at, size, self.sign * before, stretch)

    def shows(self, move: Move) -> bool:
        """Whether the newest value can be held against the level before this step."""
        return bool(move.stretch and move.stretch.points[-1] == self.series.last_value)

    def settle(self, moves: Sequence[Move]) -> None:
        """Credit each improvement to the steps before it, and say what is left of each."""
        moves = sorted(moves, key=lambda move: move.at)
        ends = [*(move.at for move in moves[1:]), len(self.series.status)]
        standing: list[Move] = []
        for move, end in zip(moves, ends, strict=False):
            if move.size > 0:
                move.left = move.size
                standing.append(move)
            else:
                _credit(standing, move)
            for earlier in standing:
                if earlier.recovered_at is None:
                    earlier.recovered_at = self._back_at(earlier, move.at, end)
            standing = [earlier for earlier in standing if earlier.recovered_at is None]

    def _back_at(self, move: Move, start: int, end: int) -> int | None:
        """Where the series is back at its old level, though no step brought it there."""
        stretch = move.stretch
        if stretch is None or (noise := self._noise(stretch)) is None:
            return None
        first, last = np.searchsorted(stretch.places, (max(start, move.at + 1), end)).tolist()
        above = self.sign * stretch.logs[first:last] - move.before
        latest = above[-(_LATEST if noise else 1) :]
        if not len(latest):
            return None
        left, error = float(np.median(latest)), _MEDIAN_ERROR * noise / math.sqrt(len(latest))
        if left > move.tolerance or move.size - left < steps.Z * error:
            return None
        # The cut that leaves the fewest points on the wrong side of it.
        wrong = np.cumsum(np.where(above <= max(left, move.tolerance), 1, -1))
        return int(stretch.places[first + np.argmin([0, *wrong[:-1]])])

    def creep(
        self, start: int, breaks: Sequence[int], threshold: float
    ) -> tuple[float, int] | None:
        """The log of the worsening since a point, steps left out, and the points that it took."""
        reaching = [stretch for stretch in self._stretches if stretch.places[-1] > start]
        reaching = [stretch for stretch in reaching if stretch.kind == "anchored"] or reaching
        total, variance, points = 0.0, 0.0, 0
        for stretch in reaching:
            if (noise := self._noise(stretch)) is None:
                continue
            threshold = max(threshold, stretch.least)
            # The fewer points stand for each end, the less of a slope is lost between them.
            enough = 2 * (steps.Z * _MEDIAN_ERROR * noise / math.log1p(max(threshold, 0.01))) ** 2
            first = max(0, int(np.searchsorted(stretch.places, start, "right")) - 1)
            cuts = np.searchsorted(stretch.places, breaks).tolist()
            edges = sorted({first, len(stretch.places), *(cut for cut in cuts if cut > first)})
            for low, high in itertools.pairwise(edges):
                if high - low < 2:
                    continue
                wanted = max(math.ceil(enough), 3 if high - low >= 12 else 1) if noise else 1
                width = min(wanted, (high - low) // 2)
                ends = stretch.logs[low : low + width], stretch.logs[high - width : high]
                total += self.sign * float(np.median(ends[1]) - np.median(ends[0]))
                variance += 2 * (_MEDIAN_ERROR * noise) ** 2 / width
                variance += self._linked(stretch, low, high, width)
                points += high - low - 1
        clear = total > max(math.log1p(threshold), steps.Z * math.sqrt(variance))
        return (total, points) if clear and points > 1 else None

    def _linked(self, stretch: Stretch, low: int, high: int, width: int) -> float:
        """The variance that links between anchors add from one end of these points to the other."""
        if stretch.kind != "anchored":
            return 0.0
        errors = self._errors(stretch)
        first, last = errors[low : low + width].min(), errors[high - width : high].min()
        return float(abs(last**2 - first**2))

    def _errors(self, stretch: Stretch) -> Floats:
        value, _, top = self.series.anchored[:, stretch.places]
        errors: Floats = np.log(top / value) / anchors.MARGIN_IN_ERRORS
        return errors

    def _noise(self, stretch: Stretch) -> float | None:
        """A point's standard error. None for raw values that are too few to tell."""
        if id(stretch) not in self._noises:
            noise = 0.0 if stretch.kind == "counted" else steps.scatter(stretch.logs)
            if stretch.kind == "anchored":
                # The smallest errors are those of points that rest on no link.
                errors = self._errors(stretch)
                own = np.sort(errors[errors > 0])
                noise = max(noise or 0.0, float(np.median(own[:_AROUND])) if len(own) else 0.0)
            self._noises[id(stretch)] = noise
        return self._noises[id(stretch)]

    def _holding(self, at: int, anchored: bool) -> Stretch | None:
        found = (
            stretch
            for stretch in self._stretches
            if (stretch.kind == "anchored") == anchored
            and stretch.places[0] < at <= stretch.places[-1]
        )
        return next(found, None)

    def _is_slope(self, stretch: Stretch, first: int, at: int, last: int, size: float) -> bool:
        """The search for steps cuts a slope into stairs, and would blame a commit for each."""
        least = math.log1p(stretch.least)
        if stretch.kind == "counted":
            return size < least or not size
        logs, noise = stretch.logs[first:last], self._noise(stretch) or 0.0
        jump = float(np.abs(np.diff(stretch.logs[max(first, at - 3) : min(last, at + 3)])).max())
        if jump >= least:
            return False
        if jump + 3 * math.sqrt(2) * noise < size:
            return True
        places = np.arange(len(logs))
        line = logs - np.polyval(np.polyfit(places, logs, 1), places)
        stair = sum(part.var() * len(part) for part in np.split(logs, [at - first]))
        return bool(line @ line + _SLOPE_MARGIN * noise**2 < stair)


def _credit(standing: Sequence[Move], improvement: Move) -> None:
    """A gain of a step's own size undoes that step. Any other goes to the newest steps first."""
    gain = -improvement.size
    undone = min(reversed(standing), key=lambda move: abs(move.left - gain), default=None)
    if undone and abs(undone.left - gain) <= undone.tolerance:
        undone.left, undone.recovered_at = 0.0, improvement.at
        for later in standing[standing.index(undone) + 1 :]:
            later.before -= gain
        return
    for move in reversed(standing):
        taken = min(gain, move.left)
        move.left, gain = move.left - taken, gain - taken
        if move.left <= move.tolerance:
            move.recovered_at = improvement.at
