"""Progress reports from work that takes a while."""

import collections
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol


class _Position(NamedTuple):
    # Such as "building main" or "round 3".
    stage: str
    # The steps done and to do in this stage.
    done: int
    total: int
    # The case in hand, if there is one.
    detail: str


class Progress(_Position):
    # The verdicts so far and the time left, where those are known. It is an attribute and not a
    # field, so that a `Progress` unpacks into four values.
    outlook = ""


class Step(Protocol):
    def __call__(
        self, stage: str, done: int, total: int, detail: str, outlook: str = "", /
    ) -> None:
        """Reports the fields of a `Progress`."""


def tell(
    whom: Callable[[Progress], None],
    stage: str,
    done: int,
    total: int,
    detail: str,
    outlook: str = "",
) -> None:
    progress = Progress(stage, done, total, detail)
    progress.outlook = outlook
    whom(progress)


class Outlook:
    """Puts the verdicts so far, and a guess at the time left, into words."""

    def __init__(self) -> None:
        self._verdicts, self._since = "", time.monotonic()
        self._seconds_left: float | None = None

    def after_round(self, verdicts: Iterable[str], seconds_left: float) -> None:
        counts = collections.Counter(verdicts)
        self._verdicts = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in sorted(counts))
        self._since, self._seconds_left = time.monotonic(), seconds_left

    def now(self, done: int, total: int) -> str:
        spent = time.monotonic() - self._since
        if self._seconds_left is not None:
            left = f"about {_rounded(self._seconds_left - spent)} left"
        elif done > 2:
            left = f"{_rounded(spent * (total - done) / done)} or more left"
        else:
            left = ""
        return "; ".join(filter(None, [self._verdicts, left]))


def _rounded(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds > 90 else f"{max(1, seconds):.0f} s"
