"""The records of `rank`."""

from typing import Any, Literal

from torchpace.cases import Plain
from torchpace.errors import Exit
from torchpace.records.base import Build, Document, Hardware, Interval, Record, Result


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
    # The rest is known only of plain callables.
    approximate: bool = False
    # Over all the numbers of its answer, against the baseline's.
    max_error: float | None = None
    cosine: float | None = None
    # Whether no faster variant is as accurate. None where none is approximate.
    best_trade_off: bool | None = None
    items_per_second: float | None = None
    weight_bytes: int | None = None
    # Of single calls, whose seconds are `samples`.
    median_seconds: float | None = None
    p95_seconds: float | None = None
    samples: list[float] = []

    @property
    def group(self) -> tuple[str, ...]:
        """The same for the variants that were measured against each other."""
        return self.benchmark, *map(repr, self.params.values())


class RankLayout(Record):
    """How a class asks for its ranking to be shown: its `race` and `rank_` attributes."""

    # The parameter whose values are the variants.
    axis: str = "variant"
    race: bool = True
    # Whether they are mere numbers, and so perhaps the sizes of inputs.
    maybe_sizes: bool = False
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
    project: str | None = None
    # When it was measured, as 2026-01-31.
    date: str | None = None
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


class StoredRanking(Document):
    """One workload's ranking at a commit. Dates are milliseconds since the epoch."""

    machine: str
    environment: str
    workload: str
    commit: str
    commit_date: int
    measured_at: int
    ranking: Ranking
