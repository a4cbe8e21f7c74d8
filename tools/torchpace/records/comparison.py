"""The records of `compare` and `bisect`."""

import statistics
from collections.abc import Collection
from typing import Literal, get_args

import pydantic

from torchpace import cases
from torchpace.cases import Metric, Plain
from torchpace.errors import Exit
from torchpace.records.base import Build, Gpu, Hardware, Interval, Record, Result
from torchpace.records.findings import Finding
from torchpace.records.profiles import Box

Verdict = Literal[
    "broken", "slower", "larger", "faster", "smaller",
    "inconclusive", "added", "removed", "same", "skipped",
]  # fmt: skip
# The counts that can get a row of work.
Counter = Literal[
    "synchronisations", "slow_calls", "host_copies", "graphs", "processes", "modules", "operators",
    "flops", "moved_bytes", "allocated_bytes", "peak_bytes", "kept_bytes",
]  # fmt: skip
# What `--fail-on` takes. `work` and a counter may have a tolerance after a colon.
FAILING: tuple[str, ...] = (*get_args(Verdict), "work", *get_args(Counter))
# The share and the amount by which a count must move to be more than tiny, and more than small.
_SMALL_SHARE, LARGE_SHARE = 0.02, 0.2
_AMOUNTS = {
    "operators": (1, 3),
    "flops": (1000, 100_000),
    "modules": (1, 10),
    "bytes": (1024, 65536),
}
EditState = Literal["judged", "new", "not run", "not judged"]
Basis = Literal["measured", "counted", "screened", "identical"]
ACCEPT_TRAILER = "Perf-Accept"
# Ends a note by which a pass is not to be taken on trust.
REVIEW = "Review it."
# An edit is "not run" in these senses too: `-b` has left out cases that may run it, or cases run
# its function, but not its lines.
CHOSEN_ONLY, EDITED_LINES = "among those chosen", "in the lines that were edited"
TOO_EARLY = "it ended before the sides were built and the suite was imported"
UNFINISHED = "the comparison ended before it was complete"


class Rule(Record):
    """How values become a verdict."""

    threshold: float = 0.05
    # The smallest change that counts. A case may have its own.
    floor: float = 0.02
    # The chance of any false change in a whole comparison. It is divided among `parts`, such as
    # shards, and within one among `family`, the gated cases that go on after the first round.
    alpha: float = 0.001
    parts: int = 1
    family: int = 1
    # The rounds that a very noisy case gets while it shows no sign of a change.
    patience: int = 20


class Acceptance(Record):
    """Says that the regressions of the matching cases are intended."""

    pattern: str
    # The commit whose trailer says so; None for `--accept`.
    commit: str | None = None
    # Why it is worth it, in its author's words.
    reason: str | None = None
    # Why the trailer does not count, if it does not.
    ignored: str | None = None


class CaseVerdict(Record):
    model_config = pydantic.ConfigDict(extra="ignore", allow_inf_nan=False)

    name: str
    pretty_name: str | None = None
    params: dict[str, Plain]
    metric: Metric
    unit: str = ""
    # For a counter that a timed case has by itself: that case's name.
    counter_of: str | None = None
    better: Literal["lower", "higher"] | None = None
    verdict: Verdict
    basis: Basis = "measured"
    # For an undecided case: whether it looks worse, and whether by so much that it cannot pass.
    suspect: bool = False
    gross: bool = False
    # Whether more rounds could have decided it, had there been time.
    cut_short: bool = False
    # Why the base gave no value, if it gave none. "absent": it has no such case.
    on_base: Literal["absent", "skipped", "failed"] | None = None
    # Whether it is an ordinary test or a part of one, and for the time within a function, that one.
    of_test: bool = False
    clock: str | None = None
    # For a grown call and its parts: its test's label, its size, and the size in that test.
    grown_from: str | None = None
    size: str | None = None
    tested_size: str | None = None
    # False for a forecast of memory that the GPU had room for on the base, and now has not.
    fits: bool | None = None
    # Why it passes although it is worse on a test's small inputs.
    excused: str | None = None
    # For one that has changed: the edit that is likeliest to be the cause, and its function.
    place: str | None = None
    function: str | None = None
    # Whether no edit outside that function could be the cause.
    sole_cause: bool = False
    # How the change reaches it, if it does.
    reach: str | None = None
    # A timed case's counts on the base and on the head, and those that vary between identical runs.
    counts: dict[str, tuple[int, int]] = {}
    varies: list[str] = []
    # Whether it kept several threads or processes busy, and so could not be held to one core.
    threaded: bool = False
    # Of a Python command's time on each side, the seconds in which it starts and imports.
    start_up: tuple[float, float] | None = None
    # Of a script that is judged by the step, the seconds up to the end of its first.
    before_steps: tuple[float, float] | None = None
    # The case's own floor, if it has one.
    floor: float | None = None
    ratio: pydantic.PositiveFloat | None = None
    interval: Interval | None = None
    base: float | None = None
    head: float | None = None
    why: list[str] = []
    # Where the time went on each side, for the timed cases that changed most.
    flame: list[Box] = []
    reason: str | None = None
    # Whether it would fail the check but for `--accept` or a trailer, and that trailer's commit.
    accepted: bool = False
    accepted_by: str | None = pydantic.Field(default=None, pattern="^[0-9a-f]+$")
    accepted_reason: str | None = None
    # Each round's pairs, as (base, head).
    pairs: list[list[tuple[float, float]]] = []

    @property
    def label(self) -> str:
        return cases.label(self.name, self.params)

    @property
    def shown(self) -> str:
        # A test's parameters are many, and its author knows them.
        return self.label if self.of_test else cases.shown(self.name, self.params)

    @property
    def title(self) -> str:
        if self.grown_from and self.function:
            return f"{self.function}, {self.place}"
        return " · ".join(filter(None, [self.shown, self.pretty_name]))

    @property
    def counter(self) -> str | None:
        """The count that it is the verdict on, if it is on one."""
        return self.name.rpartition(":")[2] if self.counter_of and not self.clock else None

    @property
    def changed(self) -> bool:
        return self.verdict in ("slower", "faster", "larger", "smaller")

    @property
    def not_reached(self) -> bool:
        """Whether the comparison ended before it came to this case."""
        return self.verdict == "inconclusive" and not self.pairs

    @property
    def not_compared(self) -> bool:
        """Whether one side could run it and the other could not, other than by its being new."""
        return self.verdict == "removed" or (self.verdict == "added" and self.on_base != "absent")

    @property
    def worse(self) -> bool:
        worse = {"lower": ("slower", "larger"), "higher": ("smaller",), None: ()}[self.better]
        return (self.gross or self.verdict in worse) and not self.excused

    @pydantic.computed_field  # type: ignore[prop-decorator]
    @property
    def regression(self) -> bool:
        return self.worse and not self.accepted


class WorkChange(Record):
    """A count that differs between the sides in every process."""

    # The case's label.
    case: str
    # The function and the line that account for most of it.
    function: str | None
    counter: str
    base: int
    head: int
    place: str | None
    # From ordinary tests: how many saw the function's count move so. `case` saw it move most.
    tests: int | None = None
    why: str | None = None
    accepted: bool = False
    accepted_by: str | None = pydantic.Field(default=None, pattern="^[0-9a-f]+$")
    accepted_reason: str | None = None

    @property
    def growth(self) -> float:
        return (self.head + 1) / (self.base + 1)

    @property
    def extent(self) -> Literal["tiny", "small", "large"]:
        """One more wait, graph or process is always large."""
        kind = "bytes" if self.counter.endswith("_bytes") else self.counter
        if kind not in _AMOUNTS:
            return "large"
        moved, (some, much) = abs(self.head - self.base), _AMOUNTS[kind]
        least = min(self.base, self.head)
        if moved >= max(much, LARGE_SHARE * least):
            return "large"
        return "small" if moved >= max(some, _SMALL_SHARE * least) else "tiny"

    @property
    def leak(self) -> bool:
        return self.counter == "retained_bytes" and self.head > self.base


class EditVerdict(Record):
    """What became of an edited function, a file's other edits, or a file that is no Python."""

    path: str
    line: int | None = None
    function: str | None = None
    # "new" is run only by cases that the base cannot run, and so has nothing to be compared with.
    state: EditState
    # Why it was not judged, or what qualifies another state, and the cases that this is about.
    cause: str | None = None
    cases: list[str] = []
    # By ordinary tests: the size to which a call of it was grown, or else why none was.
    size: str | None = None
    not_grown: str | None = None
    # Whether the comparison ended before all that reaches it had been measured.
    cut_short: bool = False
    # Whether it stays not judged, even if another shard or suite has judged some of it.
    firm: bool = False
    # Whether it passes although it was not judged, as in `CaseVerdict`.
    accepted: bool = False
    accepted_by: str | None = pydantic.Field(default=None, pattern="^[0-9a-f]+$")
    accepted_reason: str | None = None

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}" if self.line else self.path
        return f"{self.function} ({place})" if self.function else place

    def left_unfinished(self) -> "EditVerdict":
        update = {"state": "not judged", "cause": UNFINISHED, "cut_short": True}
        return self.model_copy(update=update)


class TestsRun(Record):
    """What became of a project's ordinary tests."""

    total: int = 0
    # Those that passed on the base, and those that there was no time to run there.
    usable: int = 0
    not_run: int = 0
    # Those that the change reaches. Of them: run on both sides, counted there, and not needed.
    reached: int = 0
    screened: int = 0
    counted: int = 0
    passed_over: int = 0
    counted_tests: list[str] = []
    # By label, why each test that gave no count gave none.
    left_out: dict[str, str] = {}
    # The tests with counts that vary between identical runs, each with their names.
    varying: list[str] = []
    # The function of each edited statement that no test ran, by its place.
    lines_not_run: dict[str, str] = {}

    @property
    def fruitless(self) -> bool:
        """Whether there are tests, and none of them passes."""
        return bool(self.total and not (self.usable or self.not_run or self.counted))

    def with_later(self, other: "TestsRun", mended: Collection[str]) -> "TestsRun":
        """With what another version of some tests has shown. The `mended` ran on both sides."""
        left_out = {label: why for label, why in self.left_out.items() if label not in mended}
        return self.model_copy(
            update={
                "counted": self.counted + other.counted,
                "counted_tests": [*self.counted_tests, *other.counted_tests],
                "left_out": other.left_out | left_out,
                "varying": [*self.varying, *other.varying],
                "lines_not_run": dict(self.lines_not_run.items() & other.lines_not_run.items()),
            }
        )


class SuiteMean(Record):
    """The geometric mean of the timed cases' ratios. It has no say in the verdict."""

    ratio: float
    # Those that it covers, and how many of them are less than certain. An identical one is 1.
    cases: int
    screened: int
    identical: int
    inconclusive: int
    # The timed cases that have no ratio: broken, added, removed or not reached.
    left_out: int
    # Whether it covers every timed case of the suite that can run here.
    whole_suite: bool


class Comparison(Result):
    verdict: Verdict
    base: Build
    head: Build
    cases: list[CaseVerdict]
    work: list[WorkChange] = []
    edits: list[EditVerdict] = []
    tests: TestsRun | None = None
    rule: Rule
    size: str
    allocator: Literal["steady", "stock"]
    hardware: list[Hardware]
    seconds: float
    # Where the wall time went.
    phases: dict[str, float] = {}
    shard: str | None = None
    # What ended it before every case was decided. With "list", nothing was to be timed.
    ended_by: Literal["deadline", "interrupt", "list"] | None = None
    # Whether anything was to be timed. Otherwise the verdict is from counts alone.
    timed: bool = True
    # The head's OMP_NUM_THREADS, if it has that.
    threads: int | None = None
    # The simulated GPU whose forecasts it compares.
    gpu: Gpu | None = None
    # What fails the check besides regressions, as in `--fail-on`.
    fail_on: list[str] = []
    accept: list[Acceptance] = []
    # What goes before a hash to link to its commit.
    commit_url: str = pydantic.Field(default="", pattern="(?i)^(https?://|$)")
    # The `-b` patterns, and how many cases the whole suite has.
    selection: list[str] = []
    suite_cases: int | None = None
    # Changed functions that no case was seen to run.
    not_benchmarked: list[str] = []
    # The arguments that repeat this comparison, less `-b`, `--shard` and `--budget`.
    command: list[str] = []
    findings: list[Finding] = []
    torchpace: str

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_computed(cls, data: object) -> object:
        """Kept as an unknown key, a shard's own mean would outlive a merge."""
        if isinstance(data, dict):
            return {
                key: value for key, value in data.items() if key not in ("geometric_mean", "passed")
            }
        return data

    @pydantic.computed_field  # type: ignore[prop-decorator]
    @property
    def geometric_mean(self) -> SuiteMean | None:
        suite = [case for case in self.cases if not (case.counter_of or case.of_test)]
        timed = [case for case in suite if case.metric == "time" and case.verdict != "skipped"]
        compared = [case for case in timed if case.ratio and not case.not_compared]
        if not compared:
            return None
        return SuiteMean(
            ratio=statistics.geometric_mean(case.ratio or 1 for case in compared),
            cases=len(compared),
            screened=sum(case.basis == "screened" for case in compared),
            identical=sum(case.basis == "identical" for case in compared),
            inconclusive=sum(case.verdict == "inconclusive" for case in compared),
            left_out=len(timed) - len(compared),
            whole_suite=len(compared) == len(timed) and len(suite) >= (self.suite_cases or 0),
        )

    @property
    def shown_names(self) -> dict[str, str]:
        """By label."""
        return {case.label: case.shown for case in self.cases}

    @property
    def asked_to_fail(self) -> list[CaseVerdict]:
        """The cases that fail only by `fail_on`. A value that does not gate is never undecided."""
        return [
            case
            for case in self.cases
            if case.verdict in self.fail_on
            and not (case.worse or case.accepted or case.verdict == "broken")
            and (case.better or case.verdict != "inconclusive")
        ]

    @property
    def failing_work(self) -> list[WorkChange]:
        """What fails only by `fail_on`. A leak fails anyway, as a case of its own."""
        asked = (word.partition(":") for word in self.fail_on)
        tolerances = {name: float(share.rstrip("%") or 0) / 100 for name, _, share in asked}

        def fails(row: WorkChange) -> bool:
            tolerance = tolerances.get(row.counter, tolerances.get("work"))
            return tolerance is not None and row.head > row.base * (1 + tolerance)

        return [row for row in self.work if fails(row) and not (row.accepted or row.leak)]

    @property
    def tests_run(self) -> int:
        return self.tests.total if self.tests else 0

    @property
    def unjudged(self) -> list[EditVerdict]:
        """The edits that keep it from passing. Another shard may judge what one could not."""
        lost = (edit for edit in self.edits if edit.state == "not judged" and not edit.accepted)
        return [edit for edit in lost if edit.cut_short or edit.firm or not self.shard]

    @property
    def unfinished(self) -> bool:
        """Whether the deadline came before a case had a reading, or while one looked worse."""
        waiting = (case for case in self.cases if not case.accepted)
        return self.ended_by == "deadline" and any(c.not_reached or c.suspect for c in waiting)

    @pydantic.computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.exit_status == Exit.FINE

    @property
    def exit_status(self) -> Exit:
        if self.ended_by == "interrupt":
            return Exit.INTERRUPTED
        if self.verdict == "broken":
            return Exit.BROKEN
        fails = any(case.regression for case in self.cases) or self.asked_to_fail
        if fails or self.failing_work:
            return Exit.REGRESSION
        return Exit.BROKEN if self.unjudged or self.unfinished else Exit.FINE


class Probe(Record):
    """A commit that a bisection tried."""

    commit: str
    subject: str
    found: Literal["good", "bad", "passed over"]
    evidence: str


class Bisection(Result):
    verdict: Literal["found", "no regression", "unconfirmed", "inconclusive"]
    # The first bad commit; several, where those among them could not be measured.
    commits: list[str] = []
    cases: list[CaseVerdict] = []
    skipped: dict[str, str] = {}
    # The subjects of `commits`.
    subjects: list[str] = []
    # The regressions between the two ends, worst first. The search follows the first.
    regressions: list[CaseVerdict] = []
    probes: list[Probe] = []
    # Of the first bad commit against its parent; where there is none, of the two ends.
    comparison: Comparison | None = None

    @property
    def exit_status(self) -> Exit:
        return Exit.REGRESSION if self.commits else Exit.FINE
