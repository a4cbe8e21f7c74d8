"""What a paired test is asked."""

import dataclasses
from collections.abc import Callable, Sequence

from torchpace.basics.version import VERSION
from torchpace.cases import Case, Shard
from torchpace.compare import verdict
from torchpace.compare.effort import Question
from torchpace.measure.hardware import hardware
from torchpace.options.shared import Judging
from torchpace.records import Build, CaseVerdict, Comparison, Rule
from torchpace.stats import procedure


@dataclasses.dataclass(kw_only=True)
class Options(Judging):
    """The user's options, and what the command that holds the test adds to them."""

    shard: Shard | None = None
    explain: bool = True
    # Whether only to learn what the change reaches.
    listing: bool = False
    # The files of the suite that the change edits, by their paths in it.
    edited: Sequence[str] = ()
    # How many paired tests this comparison takes, each with its part of the error rate.
    parts: int = 1
    # Narrows the cases that `selection` takes.
    only: Callable[[Case], bool] | None = None
    question: Question | None = None
    totals: bool = True

    @classmethod
    def of(cls, request: Judging) -> "Options":
        return cls(**request.keywords(Judging))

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

    def result(self, base: Build, head: Build, size: str, found: list[CaseVerdict]) -> Comparison:
        return Comparison(
            verdict=verdict.overall(found),
            base=base,
            head=head,
            cases=found,
            rule=self.rule(),
            size=size,
            allocator=self.allocator,
            hardware=[hardware()],
            seconds=0,
            shard=str(self.shard) if self.shard else None,
            selection=self.selection.words,
            torchpace=VERSION,
        )
