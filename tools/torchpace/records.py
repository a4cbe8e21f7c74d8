"""The records that commands return, and that `--json` writes."""

from typing import Any, Literal

import pydantic

from torchpace import cases
from torchpace.cases import Metric, Plain
from torchpace.errors import Exit

Verdict = Literal[
    "broken", "slower", "larger", "faster", "smaller",
    "inconclusive", "added", "removed", "same", "skipped",
]  # fmt: skip
Basis = Literal["measured", "screened", "identical"]
Interval = tuple[float, float]

WORKING_TREE = "working tree"
ACCEPT_TRAILER = "Perf-Accept"


class Record(pydantic.BaseModel):
    # Unknown keys survive a rewrite, so an older torchpace does not strip a newer one's.
    model_config = pydantic.ConfigDict(extra="allow", populate_by_name=True)


class Document(Record):
    """The top of one of our own files."""

    format: Literal[1] = pydantic.Field(default=1, alias="schema")

    def to_json(self, indent: int | None = 1) -> str:
        return self.model_dump_json(by_alias=True, indent=indent) + "\n"


class Result(Document):
    """What a command gives."""

    # What the user should know of how it went.
    notes: list[str] = []

    @property
    def exit_status(self) -> Exit:
        """What the command line would exit with. 0 is fine."""
        return Exit.FINE


class Hardware(Record):
    cpu: str
    cores: int
    memory_bytes: int
    os: str
    gpu: str | None = None

    def __str__(self) -> str:
        parts = self.cpu, f"{self.cores} cores", f"{self.memory_bytes / 2**30:.0f} GiB", self.gpu
        return ", ".join(part for part in parts if part)


class Build(Record):
    label: str
    commit: str
    python: str
    packages: dict[str, str]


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
    # The case's own floor, if it has one.
    floor: float | None = None
    ratio: pydantic.PositiveFloat | None = None
    interval: Interval | None = None
    base: float | None = None
    head: float | None = None
    why: list[str] = []
    reason: str | None = None
    # Whether it would fail the check but for `--accept` or a trailer, and that trailer's commit.
    accepted: bool = False
    accepted_by: str | None = pydantic.Field(default=None, pattern="^[0-9a-f]+$")
    # Each round's pairs, as (base, head).
    pairs: list[list[tuple[float, float]]] = []

    @property
    def label(self) -> str:
        return cases.label(self.name, self.params)

    @property
    def title(self) -> str:
        return " · ".join(filter(None, [self.label, self.pretty_name]))

    @property
    def changed(self) -> bool:
        return self.verdict in ("slower", "faster", "larger", "smaller")

    @property
    def not_compared(self) -> bool:
        """Whether one side could run it and the other could not, other than by its being new."""
        new = "has no such" in str(self.reason)
        return self.verdict == "removed" or (self.verdict == "added" and not new)

    @property
    def worse(self) -> bool:
        worse = {"lower": ("slower", "larger"), "higher": ("smaller",), None: ()}[self.better]
        return self.gross or self.verdict in worse

    @pydantic.computed_field  # type: ignore[prop-decorator]
    @property
    def regression(self) -> bool:
        return self.worse and not self.accepted


class Comparison(Result):
    verdict: Verdict
    base: Build
    head: Build
    cases: list[CaseVerdict]
    rule: Rule
    size: str
    allocator: Literal["steady", "stock"]
    hardware: list[Hardware]
    seconds: float
    # Where the wall time went.
    phases: dict[str, float] = {}
    shard: str | None = None
    # The verdicts that fail the check besides regressions.
    fail_on: list[Verdict] = []
    accept: list[Acceptance] = []
    # The `-b` patterns, and how many cases the whole suite has.
    selection: list[str] = []
    suite_cases: int | None = None
    # Changed functions that no case was seen to run.
    not_benchmarked: list[str] = []
    # The arguments that repeat this comparison, less `-b`, `--shard` and `--budget`.
    command: list[str] = []
    torchpace: str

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
    def exit_status(self) -> Exit:
        if self.verdict == "broken":
            return Exit.BROKEN
        fails = any(case.regression for case in self.cases) or self.asked_to_fail
        return Exit.REGRESSION if fails else Exit.FINE


class RankRow(Record):
    workload: str
    benchmark: str
    variant: str
    params: dict[str, Plain]
    # "fastest" stands alone; a "tie" is shown to be level with it; a "lower bound" never wins.
    standing: Literal[
        "fastest", "tie", "slower", "undecided", "lower bound", "measured", "skipped", "broken"
    ]
    baseline: bool = False
    seconds: float | None = None
    speedup: float | None = None
    interval: Interval | None = None
    peak_bytes: int | None = None
    mean_seconds: float | None = None
    margin_seconds: float | None = None
    rounds: int = 0
    reason: str | None = None
    facts: dict[str, Any] = {}
    # Whether its answer was checked. None where it gave none.
    checked: bool | None = None

    @property
    def group(self) -> tuple[str, ...]:
        """The same for the variants that were measured against each other."""
        return self.benchmark, *map(repr, self.params.values())


class RankLayout(Record):
    """How a class asks for its ranking to be shown: its `race` and `rank_` attributes."""

    # The parameter whose values are the variants.
    axis: str = "variant"
    race: bool = True
    table: Literal["listed", "abreast"] | None = None
    star: dict[str, str] = {}
    per: str | None = None
    columns: dict[str, str] = {}
    note: str | None = None


class Ranking(Result):
    rows: list[RankRow]
    # By benchmark.
    layouts: dict[str, RankLayout] = {}
    name: str
    size: str
    settings: dict[str, Plain]
    allocator: Literal["steady", "stock"]
    build: Build
    hardware: Hardware
    seconds: float

    @property
    def exit_status(self) -> Exit:
        measured = any(row.seconds for row in self.rows)
        broken = any(row.standing == "broken" for row in self.rows)
        return Exit.FINE if measured and not broken else Exit.BROKEN

    def __repr__(self) -> str:
        from torchpace.render import ranking

        return ranking.text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from torchpace.render import ranking_page

        return str(ranking_page.fragment(self))


class StoredRanking(Document):
    """One workload's ranking at a commit. Dates are milliseconds since the epoch."""

    machine: str
    environment: str
    workload: str
    commit: str
    commit_date: int
    measured_at: int
    ranking: Ranking


class Rate(Record):
    hits: int
    total: int
    interval: Interval


class Trials(Record):
    """One method's trials at one planted slowdown; 0 is identical code."""

    method: str
    slowdown: float
    # Trials that call any unchanged case changed.
    false_alarms: Rate | None = None
    found: Rate | None = None
    # Unchanged cases left undecided.
    inconclusive: Rate | None = None
    median_seconds: float | None = None


class Calibration(Document):
    rows: list[Trials]
    cases: list[str]
    busy: bool
    whole_suite: bool = False
    # A planted slowdown fell on every so many calls.
    every: int = 1
    rule: Rule | None = None
    hardware: Hardware
    seconds: float
    # Each case's log ratio in every round of identical code.
    recorded: dict[str, list[float]]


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


class StoredRow(Record):
    name: str
    pretty_name: str | None = None
    params: dict[str, Plain]
    metric: Metric
    unit: str
    status: Literal["ok", "skipped", "failed"]
    reason: str | None = None
    value: float | None = None
    # asv's 99% interval of the median, within one process.
    interval: Interval | None = None
    anchor: str | None = None
    anchored_ratio: float | None = None
    anchored_interval: Interval | None = None
    # The commit with the same code at which the value was measured, if not this one.
    carried_from: str | None = None
    facts: dict[str, Any] = {}


class StoredResults(Record):
    commit: str
    release: str | None
    machine: str
    environment: str
    size: str
    hardware: list[Hardware]
    rows: list[StoredRow]


class Report(Result):
    results: list[StoredResults]


class RunSummary(Report):
    """What `run` did. `results` has the newest commit's, for each environment."""

    # Where the results are stored; None for a run that stores nothing.
    folder: str | None = None
    # A line for each commit whose values were carried over from another.
    carried: list[str] = []
    problems: list[str] = []
    seconds: float = 0.0
    phases: dict[str, float] = {}

    @property
    def exit_status(self) -> Exit:
        return Exit.BROKEN if self.problems else Exit.FINE


class Publication(Result):
    folder: str
