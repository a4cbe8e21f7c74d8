"""The search for the commit at which a case changed, by paired tests."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

from torchpace.asvlib.environments import Environment
from torchpace.basics import units
from torchpace.checkout import sides
from torchpace.checkout.git import Commit, Repository
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare.options import Options
from torchpace.compare.pairing import Pairing
from torchpace.errors import BrokenError
from torchpace.records import CaseVerdict, Comparison, Probe, Rule
from torchpace.stats import estimate, procedure
from torchpace.stats.estimate import Round

_MOST_ROUNDS = 40
# A probe that goes wrong is caught when the culprit is confirmed, so it may be less sure.
_PROBE_ALPHA = 0.1


def line_between(repository: Repository, first: str, last: str) -> list[Commit]:
    # Releases are often tagged on side branches, so start where the two lines part.
    start = repository.merge_base(first, last)
    rest = repository.commits("--first-parent", "--ancestry-path", f"{start}..{last}")
    return [repository.commit(start), *rest]


def shift(case: CaseVerdict, rounds: Sequence[Round]) -> float:
    """The logarithm of a case's ratio, which a count that starts from 0 has too."""
    return math.log(case.ratio) if case.ratio else estimate.of([r.typical for r in rounds]).centre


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

    def compare(self, built: Sequence[Side], options: Options) -> tuple[Comparison, Pairing]:
        pairing = Pairing(self.workspace, built[0], built[1], options, f"{built[1].label}: ")
        return pairing.run(), pairing

    def only(self, label: str) -> Options:
        return dataclasses.replace(
            self.options, only=lambda other: other.label == label, measure_all=True
        )

    def narrow(self, label: str, whole: float, ratio: float | None) -> tuple[int, int]:
        """The two measurable commits between which the case passes half of its whole change."""
        half = whole / 2
        rule = Rule(threshold=abs(half) / 2, floor=0, alpha=_PROBE_ALPHA)

        def past_half(rounds: Sequence[Round]) -> procedure.Finding:
            found = procedure.judge([one.shifted(-half) for one in rounds], rule, worse=0)
            return dataclasses.replace(found, settled=found.settled or len(rounds) >= _MOST_ROUNDS)

        probing = dataclasses.replace(self.only(label), question=past_half, explain=False)
        low, high = 0, len(self.line) - 1
        while untried := [i for i in range(low + 1, high) if self.line[i].hash not in self.skipped]:
            middle = min(untried, key=lambda i: abs(2 * i - low - high))
            commit = self.line[middle]
            try:
                built = self.build(0, middle)
                twin = next(
                    (
                        end
                        for end in (low, high)
                        if self.fingerprints.get(end) == built[1].fingerprint
                    ),
                    None,
                )
                if twin is not None:
                    is_bad, evidence = twin == high, f"the same code as {self.line[twin].hash[:8]}"
                else:
                    comparison, pairing = self.compare(built, probing)
                    if not pairing.rounds.get(label):
                        raise BrokenError(_why_unmeasured(comparison))
                    finding = past_half(pairing.rounds[label])
                    is_bad = (finding.ratio > 1) == (half > 0)
                    evidence = f"{units.ratio(finding.ratio * math.exp(half))}×" * bool(ratio)
                    evidence += " (undecided)" * (finding.outcome not in ("up", "down"))
            except BrokenError as error:
                self.skipped[commit.hash] = error.summary
                self.tried(commit, "passed over", error.summary)
                continue
            low, high = (low, middle) if is_bad else (middle, high)
            self.tried(commit, "bad" if is_bad else "good", evidence)
        return low, high

    def tried(
        self, commit: Commit, found: Literal["good", "bad", "passed over"], evidence: str
    ) -> None:
        self.probes.append(
            Probe(commit=commit.hash, subject=commit.subject, found=found, evidence=evidence)
        )


def _why_unmeasured(probe: Comparison) -> str:
    return "; ".join(f"{case.verdict}: {case.reason}" for case in probe.cases) or "no such case"
