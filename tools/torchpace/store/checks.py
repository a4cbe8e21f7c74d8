"""What paired comparisons have made of a history's steps.

Each outcome is a file that never changes, named by its contents. So two folders merge by copying.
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

# No machine's name starts with "_".
_FOLDER = f"{sidecar.FOLDER}/_checks"
# For a check that a failed build or the budget cut short.
TRIES = 3

Outcome = Literal["confirmed", "refuted", "undecided", "unmeasurable"]


class Cause(Record):
    """Two commits between which a case is shown to have become worse."""

    since: str
    commit: str
    # The logarithm of the ratio, which a count that starts from 0 has too.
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
    """The word that stands on one case and range."""

    question: str
    since: str
    commit: str
    case: CaseCheck
    tries: int

    @property
    def final(self) -> bool:
        return not self.case.cut_short or self.tries >= TRIES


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
    asked = collections.defaultdict(list)
    for check in sorted(checks, key=lambda check: check.at):
        for key, case in check.cases.items():
            series = check.machine, check.environment, check.size, key
            asked[series, check.question, check.since, check.commit].append(case)
    found: Answers = {}
    for (series, question, since, commit), cases in asked.items():
        decided = [case for case in cases if case.outcome in ("confirmed", "refuted")] or cases
        found.setdefault(series, []).append(
            Answer(question, since, commit, decided[-1], len(cases))
        )
    return found


def take(results: Path, other: Path) -> None:
    """Copy the checks that `results` lacks, those of later schemas too."""
    for path in paths(other):
        if not (ours := results / _FOLDER / path.name).exists():
            files.write(ours, path.read_text(encoding="utf-8", errors="replace"))
