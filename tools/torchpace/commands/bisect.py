"""`torchpace bisect`: the commit that made a case slower or bigger."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Literal

from torchpace import units
from torchpace.asvlib.environments import Environment
from torchpace.checkout import sides
from torchpace.checkout.git import Commit, Repository
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.decide import estimate, procedure, verdict
from torchpace.decide.estimate import Round
from torchpace.errors import BrokenError, UsageError
from torchpace.paired.options import Options
from torchpace.paired.pairing import Pairing
from torchpace.records import Bisection, CaseVerdict, Comparison, Probe, Rule

_MOST_ROUNDS = 40
# A probe that goes wrong is caught when the culprit is confirmed, so it may be less sure.
_PROBE_ALPHA = 0.1


def bisect(workspace: Workspace, good: str, bad: str, options: Options) -> Bisection:
    first = workspace.resolve(good)
    line = line_between(workspace.repository, first, workspace.resolve(bad))
    if len(line) == 1:
        raise UsageError(f"{bad} has no commits that {good} lacks. The older commit goes first")
    if (start := line[0].hash) != first:
        workspace.note(
            f"{good} is not an ancestor of {bad}; starting from their merge base, {start[:8]}"
        )
    with sides.reserve_one(workspace) as environment:
        return Search(workspace, environment, options, line).run()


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

    def run(self) -> Bisection:
        whole, pairing = self.compare(self.build(0, len(self.line) - 1), self.options)
        worse = [case for case in verdict.ordered(whole) if case.regression]
        if not worse:
            return _nothing_to_follow(whole)
        case = worse[0]
        low, high = self.narrow(case.label, shift(case, pairing.rounds[case.label]), case.ratio)
        step, _ = self.compare(self.build(low, high), self._only(case.label))
        suspects = self.line[low + 1 : high + 1]
        confirmed = any(one.regression and not one.gross for one in step.cases)
        return Bisection(
            verdict="found" if confirmed else "unconfirmed",
            commits=[commit.hash for commit in suspects],
            cases=step.cases,
            skipped=self.skipped,
            subjects=[commit.subject for commit in suspects],
            regressions=worse,
            probes=self.probes,
            comparison=step,
        )

    def _only(self, label: str) -> Options:
        return dataclasses.replace(
            self.options, only=lambda other: other.label == label, measure_all=True
        )

    def narrow(self, label: str, whole: float, ratio: float | None) -> tuple[int, int]:
        """The two measurable commits between which the case passes half of its whole change."""
        half = whole / 2
        rule = Rule(threshold=abs(half) / 2, floor=0, alpha=_PROBE_ALPHA)

        def past_half(rounds: Sequence[Round]) -> procedure.Finding:
            found = procedure.judge([one.shifted(-half) for one in rounds], rule, worse=0, screen=0)
            return dataclasses.replace(found, settled=found.settled or len(rounds) >= _MOST_ROUNDS)

        probing = dataclasses.replace(self._only(label), question=past_half, explain=False)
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


def _nothing_to_follow(whole: Comparison) -> Bisection:
    whole.command = [whole.base.label, whole.head.label]
    if whole.verdict in ("broken", "added"):
        stops = (
            f"{c.label} is {c.verdict}: {c.reason}" for c in verdict.ordered(whole) if c.reason
        )
        problem = "the two ends cannot be compared, so there is nothing to bisect"
        raise BrokenError("\n  ".join([problem, *itertools.islice(stops, 10)]))
    unsure = any(case.better and case.verdict == "inconclusive" for case in whole.cases)
    return Bisection(
        verdict="inconclusive" if unsure else "no regression", cases=whole.cases, comparison=whole
    )
