"""What a paired test is asked."""

import dataclasses
from collections.abc import Callable, Sequence

from torchpace.basics.version import VERSION
from torchpace.cases import Case, Policy, Shard
from torchpace.compare import verdict
from torchpace.compare.counters import FORECASTS, is_of_growth
from torchpace.impact.footprint import Named
from torchpace.measure.hardware import hardware
from torchpace.options.shared import Judging
from torchpace.records import Build, CaseVerdict, Comparison, Rule
from torchpace.records.base import Gpu
from torchpace.stats import procedure
from torchpace.stats.estimate import Round

# Puts another question to a case's rounds than whether it has changed.
Question = Callable[[Sequence[Round]], procedure.Finding]


@dataclasses.dataclass(kw_only=True)
class Options(Judging):
    """The user's options, and what the command that holds the test adds to them."""

    shard: Shard | None = None
    # The GPU that is simulated, if one is.
    device: Gpu | None = None
    explain: bool = True
    # Whether only to learn what the change reaches.
    listing: bool = False
    # The files of the suite that the change edits, by their paths in it.
    edited: Sequence[str] = ()
    # How many paired tests this comparison takes, each with its part of the error rate.
    parts: int = 1
    # These narrow the cases that `selection` takes. The tests of `modules` need no record.
    only: Callable[[Case], bool] = dataclasses.field(default_factory=lambda: lambda _: True)
    modules: Sequence[str] = ()
    # Functions whose clocks are wanted, whether or not they are edited.
    clocks: Sequence[Named] = ()
    # Grown calls to measure, in the place of any that the change would lead to.
    grown: Sequence[Case] = ()
    question: Question | None = None
    # Whether to look for calls that are slow only now and then.
    totals: bool = True
    # When the deadline falls, by `time.monotonic`.
    ends_at: float | None = None

    @classmethod
    def of(cls, request: Judging) -> "Options":
        return cls(**request.keywords(Judging))

    def after(self, seconds: float) -> "Options":
        """For a later test of the same command, which gets what is left of the budget."""
        budget = None if self.budget is None else max(0, self.budget - seconds)
        return dataclasses.replace(self, budget=budget)

    def take(self, cases: Sequence[Case]) -> list[Case]:
        chosen = filter(self.only, self.selection.take(cases))
        # Under a simulated GPU, a benchmark of memory or of a value would measure the simulation.
        return [
            c for c in chosen if not self.device or c.metric == "time" or "counter" in c.benchmark
        ]

    def has_module(self, module: str) -> bool:
        """A shard takes whole modules of a surveyed suite."""
        return not self.shard or self.shard.owns(module)

    @property
    def timed(self) -> bool:
        return not (self.no_timing or self.device)

    def counters(self, policy: Policy) -> tuple[str, ...]:
        """Those that get a verdict. Where nothing is timed, their cost stands for the time."""
        if self.device:
            of_growth = (name for name in policy.counters if is_of_growth(name))
            return (*FORECASTS, "kept_bytes", "synchronisations", "slow_calls", *of_growth)
        return policy.counters if self.timed else (*policy.counters, "cost")

    @property
    def has_usual_floor(self) -> bool:
        return self.least is None and self.rule().floor == Rule().floor

    def rule(self) -> Rule:
        usual = Rule()
        return Rule(
            threshold=self.within,
            # At the threshold itself, a change of that size would be found one time in two at best.
            floor=min(usual.floor, self.within / 2) if self.least is None else self.least,
            patience=usual.patience if self.budget is None else procedure.MOST_ROUNDS,
            parts=self.parts * (self.shard.total if self.shard else 1),
            family=0,
        )

    def result(self, base: Build, head: Build, size: str, rows: list[CaseVerdict]) -> Comparison:
        return Comparison(
            verdict=verdict.overall(rows),
            base=base,
            head=head,
            cases=rows,
            rule=self.rule(),
            size=size,
            allocator=self.allocator,
            hardware=[hardware()],
            seconds=0,
            timed=self.timed,
            gpu=self.device,
            shard=str(self.shard) if self.shard else None,
            selection=self.selection.words,
            torchpace=VERSION,
        )
