"""The records of `torchpace regressions`: what got worse in a history, and how it stands now."""

from typing import Literal

from torchpace import cases
from torchpace.cases import Metric, Plain
from torchpace.errors import Exit
from torchpace.records.base import Interval, Record, Result

# Accepts one regression afterwards. Its value is the commit, and perhaps a pattern of cases.
LATER_TRAILER = "Perf-Accept-Commit"

# Most pressing first. "dismissed": a paired comparison showed that the step is not the code's.
State = Literal["open", "accepted", "recovered", "dismissed"]
# What a paired comparison made of a step, strongest first.
Confirmation = Literal["confirmed", "undecided", "unmeasurable", "unchecked", "refuted"]
# What `--fail-on` takes.
Failure = Literal["creep", "failing"]


class OnTimeline(Record):
    """One case on one timeline."""

    name: str
    params: dict[str, Plain]
    # The case as asv spells it, which is `Case.key`.
    key: str
    metric: Metric
    unit: str
    machine: str
    environment: str
    size: str
    # The timeline's branch. None without a repository.
    branch: str | None = None

    @property
    def label(self) -> str:
        return cases.label(self.name, self.params)

    @property
    def shown(self) -> str:
        return cases.shown(self.name, self.params)


class CaseStep(OnTimeline):
    """One case's part in a regression."""

    state: State
    confirmation: Confirmation = "unchecked"
    # The cause is after `since`, and no later than `commit`.
    since: str
    commit: str
    # The measured commit at which the series shows the step, if it does.
    seen_at: str | None = None
    # After over before; None where either is 0. From the paired comparison, if that confirmed it.
    ratio: float | None = None
    interval: Interval | None = None
    # In `unit`. An anchored series has only ratios, until a paired comparison confirms the step.
    before: float | None = None
    after: float | None = None
    # The ratio that is left, where later commits have won back a part.
    remaining: float | None = None
    why: list[str] = []
    accepted_by: str | None = None
    accepted_reason: str | None = None
    recovered_at: str | None = None
    # What else a reader must know, such as that the case fails now.
    remark: str | None = None


class Regression(Record):
    """The cases that got worse at one commit, or in one range of commits."""

    # The first 8 characters of `commit`.
    id: str
    # The ids that it had before its range was narrowed.
    formerly: list[str] = []
    # The most pressing of its cases' states. What follows is of the cases in that state.
    state: State
    confirmation: Confirmation
    since: str
    commit: str
    # How many first-parent commits are in since..commit; None without a repository.
    commits: int | None = None
    subject: str = ""
    # In milliseconds.
    date: int | None = None
    # Of the first case.
    ratio: float | None = None
    why: list[str] = []
    accepted_by: str | None = None
    accepted_reason: str | None = None
    recovered_at: str | None = None
    # The most pressing state first, and then the worst first.
    cases: list[CaseStep]

    @property
    def accepting_line(self) -> str:
        """What accepts it, in the message of any later commit."""
        return f"{LATER_TRAILER}: {self.id}"


class Creep(OnTimeline):
    """Changes that are each too small to be a step, and that add up past the threshold."""

    # The tag or ref that it counts from; None where it counts from the first result.
    tag: str | None = None
    since: str
    commit: str
    # Of the small changes alone: the steps between the two commits are taken out.
    ratio: float
    # How many measured commits it is spread over.
    points: int


class Failing(OnTimeline):
    """A case whose newest run failed, so that a regression in it cannot be seen."""

    # The first commit of those at which it fails.
    commit: str
    reason: str | None = None


class Regressions(Result):
    # The most pressing state first, and then the newest first.
    regressions: list[Regression] = []
    creep: list[Creep] = []
    failing: list[Failing] = []
    # A sentence for each trailer that has failed to accept anything, the newest first.
    idle_acceptances: list[str] = []
    # How many series were looked at: those of commits, whose case has a good direction.
    series: int = 0
    # How many of them have too few comparable values for a step at their newest to show.
    too_short: int = 0
    # For `--confirm`: the checks that it stored, and those that it left for another run.
    checks: int = 0
    waiting: int = 0
    fail_on: list[Failure] = []

    @property
    def open(self) -> list[Regression]:
        return [regression for regression in self.regressions if regression.state == "open"]

    @property
    def exit_status(self) -> Exit:
        fails = self.open or any(getattr(self, kind) for kind in self.fail_on)
        return Exit.REGRESSION if fails else Exit.FINE
