"""How long work says where it is."""

import collections
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol


class _Place(NamedTuple):
    # Such as "building main" or "round 3".
    stage: str
    # The steps done and to do in this stage.
    done: int
    total: int
    # The case in hand, if there is one.
    detail: str


class Progress(_Place):
    # The verdicts so far and the time left, where those are known.
    outlook = ""


class Step(Protocol):
    def __call__(
        self, stage: str, done: int, total: int, detail: str, outlook: str = "", /
    ) -> None:
        """Told the fields of a `Progress`."""


def tell(
    whom: Callable[[Progress], None],
    stage: str,
    done: int,
    total: int,
    detail: str,
    outlook: str = "",
) -> None:
    now = Progress(stage, done, total, detail)
    now.outlook = outlook
    whom(now)


class Outlook:
    """Puts the verdicts so far, and a guess at the time left, into words."""

    def __init__(self) -> None:
        self._verdicts, self._since = "", time.monotonic()
        self._seconds: float | None = None

    def after_round(self, verdicts: Iterable[str], seconds_left: float) -> None:
        found = collections.Counter(verdicts)
        self._verdicts = ", ".join(f"{found[word]:,} {word}" for word in sorted(found))
        self._since, self._seconds = time.monotonic(), seconds_left

    def now(self, done: int, total: int) -> str:
        spent = time.monotonic() - self._since
        if self._seconds is not None:
            left = f"about {_rounded(self._seconds - spent)} left"
        else:
            left = f"{_rounded(spent * (total - done) / done)} or more left" if done > 2 else ""
        return "; ".join(filter(None, [self._verdicts, left]))


def _rounded(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds > 90 else f"{max(1, seconds):.0f} s"
