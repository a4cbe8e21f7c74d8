"""The search for the commit at which a case changed, by paired tests."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchpace import cases
from torchpace.asvlib.environments import Environment
from torchpace.basics import units
from torchpace.cases import Case
from torchpace.checkout import sides
from torchpace.checkout.git import Commit, Repository
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare.options import Options
from torchpace.compare.pipeline import PairedComparison
from torchpace.errors import BrokenError
from torchpace.impact.footprint import Named
from torchpace.records import CaseVerdict, Comparison, Probe, Rule
from torchpace.stats import estimate, procedure
from torchpace.stats.estimate import Round

_MOST_ROUNDS = 40
# A probe that goes wrong is caught when the culprit is confirmed, so it may be less sure.
_PROBE_ALPHA = 0.1
# What stands for the ratio of a test that hangs.
_ENDLESS = 100.0


def line_between(repository: Repository, first: str, last: str) -> list[Commit]:
    # Releases are often tagged on side branches, so start where the two lines part.
    start = repository.merge_base(first, last)
    rest = repository.commits("--first-parent", "--ancestry-path", f"{start}..{last}")
    return [repository.commit(start), *rest]


def shift(case: CaseVerdict, rounds: Sequence[Round]) -> float:
    """The logarithm of a case's ratio, which a count that starts from 0 has too."""
    if case.ratio or not rounds:
        return math.log(case.ratio or _ENDLESS)
    return estimate.of([taken.typical for taken in rounds]).centre


class Followed(NamedTuple):
    """The row that a search follows."""

    label: str
    # Its whole change between the ends, as `shift` gives it. A count from 0 has no ratio.
    shift: float
    ratio: float | None
    # If it is a part of a test: that test's label, and the function whose clock it is.
    test: str | None = None
    clock: Named | None = None
    grown: Case | None = None

    @classmethod
    def of(cls, case: CaseVerdict, test: PairedComparison) -> "Followed":
        within = (
            cases.label(case.counter_of, case.params) if case.of_test and case.counter_of else None
        )
        size = shift(case, test.rounds.get(case.label, ()))
        if case.grown_from:
            grown = test.grown[within or case.label]
            return cls(case.label, size, case.ratio, case.grown_from, grown=grown)
        return cls(case.label, size, case.ratio, within, test.clocks.get(case.clock or ""))


@dataclasses.dataclass
class Search:
    workspace: Workspace
    environment: Environment
    options: Options
    line: Sequence[Commit]
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    probes: list[Probe] = dataclasses.field(default_factory=list)
    # By place in the line: what each commit that has been built installs.
    fingerprints: dict[int, str] = dataclasses.field(default_factory=dict)

    def build(self, older: int, newer: int) -> list[Side]:
        names = [self.line[place].hash for place in (older, newer)]
        self.workspace.step(f"building {names[1][:8]}", 0, 1, "")
        built = sides.build(self.workspace, self.environment, *(Target(n[:8], n) for n in names))
        self.fingerprints |= {older: built[0].fingerprint, newer: built[1].fingerprint}
        return built

    def compare(
        self, built: Sequence[Side], options: Options
    ) -> tuple[Comparison, PairedComparison]:
        test = PairedComparison(self.workspace, built[0], built[1], options, f"{built[1].label}: ")
        return test.run(), test

    def only(self, followed: Followed) -> Options:
        return dataclasses.replace(
            self.options,
            only=lambda case: case.label in (followed.label, followed.test),
            clocks=[followed.clock] if followed.clock else [],
            grown=[followed.grown] if followed.grown else [],
            measure_all=True,
        )

    def narrow(self, followed: Followed) -> tuple[int, int]:
        """The two measurable commits between which the case passes half of its whole change."""
        low, high = 0, len(self.line) - 1
        while untried := [i for i in range(low + 1, high) if self.line[i].hash not in self.skipped]:
            middle = min(untried, key=lambda i: abs(2 * i - low - high))
            commit = self.line[middle]
            try:
                built = self.build(0, middle)
                alike = [
                    end for end in (low, high) if self.fingerprints.get(end) == built[1].fingerprint
                ]
                if alike:
                    is_bad = alike[0] == high
                    evidence = f"the same code as {self.line[alike[0]].hash[:8]}"
                else:
                    is_bad, evidence = self._is_past_half(built, followed)
            except BrokenError as error:
                self.skipped[commit.hash] = error.summary
                self._note_probe(commit, "passed over", error.summary)
                continue
            low, high = (low, middle) if is_bad else (middle, high)
            self._note_probe(commit, "bad" if is_bad else "good", evidence)
        return low, high

    def _is_past_half(self, built: Sequence[Side], followed: Followed) -> tuple[bool, str]:
        """The answer, and what was read."""
        half = followed.shift / 2
        rule = Rule(threshold=abs(half) / 2, floor=0, alpha=_PROBE_ALPHA)

        def question(rounds: Sequence[Round]) -> procedure.Finding:
            finding = procedure.judge([taken.shifted(-half) for taken in rounds], rule, worse=0)
            settled = finding.settled or len(rounds) >= _MOST_ROUNDS
            return dataclasses.replace(finding, settled=settled)

        options = dataclasses.replace(self.only(followed), question=question, explain=False)
        comparison, test = self.compare(built, options)
        if not (rounds := test.rounds.get(followed.label)):
            if any(case.regression for case in comparison.cases):
                return True, "hangs"
            raise BrokenError(_why_unmeasured(comparison))
        finding = question(rounds)
        evidence = f"{units.ratio(finding.ratio * math.exp(half))}×" if followed.ratio else ""
        if finding.outcome not in ("up", "down"):
            evidence += " (undecided)"
        return (finding.ratio > 1) == (half > 0), evidence

    def _note_probe(
        self, commit: Commit, found: Literal["good", "bad", "passed over"], evidence: str
    ) -> None:
        self.probes.append(
            Probe(commit=commit.hash, subject=commit.subject, found=found, evidence=evidence)
        )


def _why_unmeasured(probe: Comparison) -> str:
    reasons = [f"{case.verdict}: {case.reason}" for case in probe.cases]
    reasons += probe.tests.left_out.values() if probe.tests else ()
    return "; ".join(reasons) or "no such case"
