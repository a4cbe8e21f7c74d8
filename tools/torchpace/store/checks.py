"""The stored outcomes of `regressions --confirm`, which measures a history's steps in pairs.

Each check is a file that never changes, named by its contents, so two folders merge by copying.
"""

import collections
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from torchpace.basics import files
from torchpace.errors import UsageError
from torchpace.records import Document, Interval, Record
from torchpace.store import sidecar

# It lies beside the machines' folders, whose names never start with "_".
_FOLDER = f"{sidecar.FOLDER}/_checks"
# How often a check is tried, if a failed build or the budget cuts it short.
_MOST_TRIES = 3

Outcome = Literal["confirmed", "refuted", "undecided", "unmeasurable"]


class Cause(Record):
    """Two commits between which a case is shown to have become worse."""

    since: str
    commit: str
    # The logarithm of the ratio. Unlike `ratio`, it is also known for a count that starts from 0.
    shift: float
    ratio: float | None = None
    interval: Interval | None = None
    before: float | None = None
    after: float | None = None
    why: list[str] = []
    # Whether the range is as narrow as it can be made; `remark` says why, if it is still wide.
    narrowed: bool = False
    remark: str | None = None


class CaseCheck(Record):
    outcome: Outcome
    # The two commits that were compared, which may lie a little outside the step's range.
    compared: tuple[str, str]
    reason: str | None = None
    # Whether another try could end otherwise.
    cut_short: bool = False
    # For a confirmed step: one, or several where bisection found that several commits share it.
    causes: list[Cause] = []


class Check(Document):
    # "recovery" asks whether the commit is still worse than one from before a step.
    question: Literal["step", "recovery"] = "step"
    machine: str
    environment: str
    size: str
    # The step's range, as the series showed it then.
    since: str
    commit: str
    # In milliseconds.
    at: int
    # By `Case.key`.
    cases: dict[str, CaseCheck]


class Answer(NamedTuple):
    """The outcome that counts, of all the checks of one case and range."""

    question: str
    since: str
    commit: str
    case: CaseCheck
    tries: int

    @property
    def final(self) -> bool:
        """Whether it is not to be tried again."""
        return not self.case.cut_short or self.tries >= _MOST_TRIES


# By machine, environment, size and case.
Answers = dict[tuple[str, str, str, str], list[Answer]]


def paths(results: Path) -> list[Path]:
    return sorted((results / _FOLDER).glob(f"*{sidecar.SUFFIX}"))


def save(results: Path, check: Check) -> None:
    text = check.to_json()
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    files.write(results / _FOLDER / f"{check.commit[:8]}-{digest}{sidecar.SUFFIX}", text)


def answers(results: Path, note: Callable[[str], None]) -> Answers:
    """The newest check that decided each question; or the newest, where none has."""
    checks = []
    for path in paths(results):
        try:
            checks.append(files.load(path, Check))
        except UsageError as error:
            note(f"left out: a check that is damaged, or needs a later torchpace: {error}")
    attempts = collections.defaultdict(list)
    for check in sorted(checks, key=lambda check: check.at):
        for key, case in check.cases.items():
            series = check.machine, check.environment, check.size, key
            attempts[series, check.question, check.since, check.commit].append(case)
    by_series: Answers = {}
    for (series, question, since, commit), cases in attempts.items():
        decided = [case for case in cases if case.outcome in ("confirmed", "refuted")]
        newest = decided[-1] if decided else cases[-1]
        answer = Answer(
            question=question, since=since, commit=commit, case=newest, tries=len(cases)
        )
        by_series.setdefault(series, []).append(answer)
    return by_series


def copy_missing(results: Path, source: Path) -> None:
    """Copy the checks that `results` lacks, those of later schemas too."""
    for path in paths(source):
        if not (copy := results / _FOLDER / path.name).exists():
            files.write(copy, path.read_text(encoding="utf-8", errors="replace"))
