"""`torchpace bisect`: the commit that made a case slower or bigger."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

from torchpace import files, units
from torchpace.asvlib.environments import Environment
from torchpace.checkout import sides
from torchpace.checkout.git import Commit
from torchpace.checkout.project import Project
from torchpace.checkout.sides import Side, Target
from torchpace.commands.pairing import Options, Pairing
from torchpace.decide import estimate, procedure
from torchpace.decide.estimate import Round
from torchpace.errors import BrokenError, Exit, UsageError
from torchpace.records import Bisection, CaseVerdict, Comparison, Rule
from torchpace.render import comparison as report
from torchpace.render import terminal

_MOST_ROUNDS = 40
# A probe that goes wrong is caught when the culprit is confirmed, so it may be less sure.
_PROBE_ALPHA = 0.1


def bisect(project: Project, good: str, bad: str, options: Options, output: Path | None) -> Exit:
    repository = project.repository
    first, last = project.resolve(good), project.resolve(bad)
    # Releases are often tagged on side branches, so start where the two lines part.
    start = repository.merge_base(first, last)
    line = [
        repository.commit(start),
        *repository.commits("--first-parent", "--ancestry-path", f"{start}..{last}"),
    ]
    if len(line) == 1:
        raise UsageError(f"{bad} has no commits that {good} lacks. The older commit goes first")
    if start != first:
        terminal.note(
            f"{good} is not an ancestor of {bad}; starting from their merge base, {start[:8]}"
        )
    with sides.reserve_one(project) as environment:
        result = _Search(project, environment, options, line).run()
    if output:
        files.write(output, result.to_json())
    return Exit.REGRESSION if result.commits else Exit.FINE


@dataclasses.dataclass
class _Search:
    project: Project
    environment: Environment
    options: Options
    line: Sequence[Commit]
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    # By place in the line: what each commit that has been built installs.
    fingerprints: dict[int, str] = dataclasses.field(default_factory=dict)

    def build(self, older: int, newer: int) -> list[Side]:
        names = [self.line[place].hash for place in (older, newer)]
        with terminal.progress() as step:
            step(f"building {names[1][:8]}", 0, 1, "")
            built = sides.build(self.project, self.environment, *(Target(n[:8], n) for n in names))
        self.fingerprints |= {older: built[0].fingerprint, newer: built[1].fingerprint}
        return built

    def compare(self, built: Sequence[Side], options: Options) -> tuple[Comparison, Pairing]:
        with terminal.progress() as step:
            pairing = Pairing(built[0], built[1], options, step, f"{built[1].label}: ")
            return pairing.run(), pairing

    def run(self) -> Bisection:
        whole, pairing = self.compare(self.build(0, len(self.line) - 1), self.options)
        worse = [case for case in report.ordered(whole) if case.regression]
        if not worse:
            return _nothing_to_follow(whole)
        case = worse[0]
        terminal.say(
            f"{'Unconfirmed' if case.gross else 'Confirmed'}: {case.label} is"
            f" {report.change(case)} {units.interval(case.interval)}"
        )
        if worse[1:]:
            terminal.say(
                f"Following it, as the worst of {len(worse)} regressions. Choose another with -b."
            )
        options = dataclasses.replace(
            self.options, only=lambda other: other.label == case.label, measure_all=True
        )

        low, high = self.narrow(case, pairing.rounds[case.label], options)
        step, _ = self.compare(self.build(low, high), options)
        terminal.say("")
        report.show(step)
        suspects = self.line[low + 1 : high + 1]
        confirmed = any(one.regression and not one.gross for one in step.cases)
        if any(one.verdict == "inconclusive" for one in step.cases):
            terminal.say("The likeliest first bad commit, undecided against its parent:", "bold")
        elif not confirmed:
            terminal.say(
                "The regression is real, but no one commit accounts for it. It passes halfway at:",
                "bold",
            )
        elif suspects[1:]:
            terminal.say(
                "The first bad commit is one of these; the earlier ones cannot be measured:", "bold"
            )
        else:
            terminal.say("The first bad commit, confirmed against its parent:", "bold")
        for commit in suspects:
            terminal.say(f"{commit.hash} {commit.subject}")
        return Bisection(
            verdict="found" if confirmed else "unconfirmed",
            commits=[commit.hash for commit in suspects],
            cases=step.cases,
            skipped=self.skipped,
        )

    def narrow(
        self, case: CaseVerdict, whole: Sequence[Round], options: Options
    ) -> tuple[int, int]:
        """The two measurable commits between which the case passes half of its whole change."""
        typical = estimate.of([one.typical for one in whole]).centre
        half = (math.log(case.ratio) if case.ratio else typical) / 2
        rule = Rule(threshold=abs(half) / 2, floor=0, alpha=_PROBE_ALPHA)

        def past_half(rounds: Sequence[Round]) -> procedure.Finding:
            found = procedure.judge([one.shifted(-half) for one in rounds], rule, worse=0, screen=0)
            return dataclasses.replace(found, settled=found.settled or len(rounds) >= _MOST_ROUNDS)

        probing = dataclasses.replace(options, question=past_half, explain=False)
        low, high = 0, len(self.line) - 1
        while untried := [i for i in range(low + 1, high) if self.line[i].hash not in self.skipped]:
            middle = min(untried, key=lambda i: abs(2 * i - low - high))
            commit = self.line[middle]
            try:
                built = self.build(0, middle)
                twin = next(
                    (end for end in (low, high) if self.fingerprints[end] == built[1].fingerprint),
                    None,
                )
                if twin is not None:
                    is_bad, evidence = twin == high, f"the same code as {self.line[twin].hash[:8]}"
                else:
                    comparison, pairing = self.compare(built, probing)
                    if not pairing.rounds.get(case.label):
                        raise BrokenError(_why_unmeasured(comparison))
                    finding = past_half(pairing.rounds[case.label])
                    is_bad = (finding.ratio > 1) == (half > 0)
                    evidence = f"{units.ratio(finding.ratio * math.exp(half))}×" * bool(case.ratio)
                    evidence += " (undecided)" * (finding.outcome not in ("up", "down"))
            except BrokenError as error:
                self.skipped[commit.hash] = error.summary
                terminal.say(f"{commit.hash[:8]}  passed over: {self.skipped[commit.hash]}")
                continue
            low, high = (low, middle) if is_bad else (middle, high)
            word = "bad " if is_bad else "good"
            terminal.say(f"{commit.hash[:8]}  {word}  {evidence}  {commit.subject[:70]}")
        return low, high


def _why_unmeasured(probe: Comparison) -> str:
    return "; ".join(f"{case.verdict}: {case.reason}" for case in probe.cases) or "no such case"


def _nothing_to_follow(whole: Comparison) -> Bisection:
    whole.command = [whole.base.label, whole.head.label]
    report.show(whole)
    if whole.verdict in ("broken", "added"):
        raise BrokenError("the two ends cannot be compared, so there is nothing to bisect")
    ends = f"between {whole.base.label} and {whole.head.label}"
    if unsure := sum(bool(case.better) and case.verdict == "inconclusive" for case in whole.cases):
        terminal.say(
            f"Undecided: {units.count(unsure, 'case')} may have regressed {ends}. Run again with -b"
            " and a larger --budget.",
            "bold",
        )
        return Bisection(verdict="inconclusive", cases=whole.cases)
    terminal.say(f"No regression {ends}.", "bold")
    return Bisection(verdict="no regression", cases=whole.cases)
