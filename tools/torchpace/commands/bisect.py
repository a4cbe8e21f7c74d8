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
from torchpace.checkout.sides import Target
from torchpace.commands import pairing
from torchpace.decide import estimate
from torchpace.errors import BrokenError, Exit, UsageError
from torchpace.records import Bisection, CaseVerdict, Comparison
from torchpace.render import comparison as report
from torchpace.render import terminal

_STATUS = {"found": Exit.REGRESSION, "unconfirmed": Exit.REGRESSION, "no regression": Exit.FINE}
_MOST_ROUNDS = 16


def bisect(
    project: Project, good: str, bad: str, options: pairing.Options, output: Path | None
) -> Exit:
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
    with (
        sides.reserve_for(project, "a", Target(good, start)) as base,
        sides.reserve_for(project, "b", Target(bad, last)) as head,
    ):
        result = _Search(project, (base, head), options, line).run()
    if output:
        files.write(output, result.to_json())
    return _STATUS[result.verdict]


@dataclasses.dataclass
class _Search:
    project: Project
    environments: tuple[Environment, Environment]
    options: pairing.Options
    line: Sequence[Commit]
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    def compare(self, older: int, newer: int, options: pairing.Options) -> Comparison:
        with terminal.progress() as step:
            built = []
            for environment, place in zip(self.environments, (older, newer), strict=True):
                name = self.line[place].hash
                step(f"building {name[:8]}", 0, 1, "")
                built.append(sides.build(self.project, environment, Target(name[:8], name)))
            return pairing.compare(built[0], built[1], options, step, f"{built[1].label}: ")

    def run(self) -> Bisection:
        whole = self.compare(0, len(self.line) - 1, self.options)
        worse = [case for case in report.ordered(whole) if case.regression]
        if not worse:
            report.show(whole)
            if whole.verdict in ("broken", "added"):
                raise BrokenError("the two ends cannot be compared, so there is nothing to bisect")
            unsure = ", though some cases were inconclusive" * any(
                c.verdict == "inconclusive" for c in whole.cases
            )
            terminal.say(
                f"No regression between {report.sides(whole)}{unsure}.".replace(" → ", " and "),
                "bold",
            )
            return Bisection(verdict="no regression", cases=whole.cases)
        case = worse[0]
        terminal.say(
            f"Confirmed: {case.label} is {report.change(case)} {units.interval(case.interval)}"
        )
        if worse[1:]:
            terminal.say(
                f"Following it, as the worst of {len(worse)} regressions. Choose another with -b."
            )
        options = dataclasses.replace(self.options, only=lambda other: other.label == case.label)

        low, high = self.narrow(case, options)
        step = self.compare(low, high, options)
        terminal.say("")
        report.show(step)
        suspects = self.line[low + 1 : high + 1]
        confirmed = any(one.regression for one in step.cases)
        if not confirmed:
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

    def narrow(self, case: CaseVerdict, options: pairing.Options) -> tuple[int, int]:
        """The two measurable commits between which the case passes half of its whole change."""
        half = estimate.of(estimate.log_ratios(case.pairs)).centre / 2

        def enough(rounds: estimate.Rounds) -> bool:
            found = estimate.of(estimate.log_ratios(rounds))
            return len(rounds) >= _MOST_ROUNDS or abs(found.centre - half) > found.anytime_margin(
                0.05
            )

        probing = dataclasses.replace(options, enough=enough, explain=False)
        low, high = 0, len(self.line) - 1
        while untried := [i for i in range(low + 1, high) if self.line[i].hash not in self.skipped]:
            middle = min(untried, key=lambda i: abs(2 * i - low - high))
            commit = self.line[middle]
            try:
                (probe,) = self.compare(0, middle, probing).cases
                if not probe.pairs:
                    raise BrokenError(f"{probe.verdict}: {probe.reason}")
            except BrokenError as error:
                self.skipped[commit.hash] = error.summary
                terminal.say(f"{commit.hash[:8]}  passed over: {self.skipped[commit.hash]}")
                continue
            change = estimate.of(estimate.log_ratios(probe.pairs)).centre
            is_bad = math.copysign(1, half) * (change - half) > 0
            low, high = (low, middle) if is_bad else (middle, high)
            ratio = f"{units.ratio(probe.ratio)}×" if probe.ratio else ""
            terminal.say(
                f"{commit.hash[:8]}  {'bad ' if is_bad else 'good'}  {ratio}  {commit.subject[:70]}"
            )
        return low, high
