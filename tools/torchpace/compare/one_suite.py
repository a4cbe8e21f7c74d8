"""The paired test of one version of one suite, on two built sides. Each verdict is made here."""

import time
from collections.abc import Callable, Sequence

from torchpace.basics.progress import Outlook
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare import verdict
from torchpace.compare.importing import Imports
from torchpace.compare.matching import Matching, remarks
from torchpace.compare.options import Options
from torchpace.compare.results import Results
from torchpace.compare.scheduler import Scheduler
from torchpace.compare.surveyed import SurveyedTriage
from torchpace.compare.traced import TracedTriage
from torchpace.compare.triage import Triage
from torchpace.impact.change import Change
from torchpace.measure import rounds
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, NextRound, Plan
from torchpace.records import Build, Comparison, Rule
from torchpace.stats import estimate
from torchpace.stats.estimate import Round

# As a share of the threshold, or of 5% if that is less: below it, more pairs help and turns do not.
_PAIR_ERROR = 0.25
# A suite's own budget leaves each case so many, however long counting has taken.
_ASSURED_ROUNDS = 2


class SuiteComparison:
    """`stage` goes before each line of progress. If `run` is interrupted, ask for `so_far`."""

    def __init__(
        self, workspace: Workspace, base: Side, head: Side, options: Options, stage: str = ""
    ) -> None:
        self._workspace, self._sides, self._options = workspace, (base, head), options
        self._stage, self._start = stage, time.perf_counter()
        workspace.step(f"{stage}importing the suite", 0, 1, "")
        self.triage = _triage(workspace, self._sides, options)
        self._scheduler = Scheduler(options, workspace.thresholds, self.triage)
        self._results = Results(self.triage, self._scheduler)
        self._imports = Imports()
        self._launcher: Launcher | None = None
        self._matching: Matching | None = None

    @property
    def known(self) -> Sequence[Case]:
        """Every case of the suite, with the parts that have names."""
        return [*self.triage.cases, *(self._matching.parts if self._matching else ())]

    @property
    def rounds(self) -> dict[str, list[Round]]:
        """Of each row, by its label."""
        judged = self._results.judged()
        return {row.label: estimate.rounds(part.pairs(*part.side_cases)) for _, part, row in judged}

    def run(self) -> Comparison:
        triage, options = self.triage, self._options
        if triage.prepare():
            with Launcher(self._sides, options.allocator == "steady", triage.traces) as launcher:
                self._launcher = launcher
                waiting = self._match(launcher)
                try:
                    if not (options.listing or options.question):
                        self._imports.compare(launcher, triage.change, triage.imported())
                    self._measure(launcher, waiting)
                finally:
                    triage.finish()
                if options.explain:
                    self._results.explain(launcher, self._workspace.step, self._stage)
        return self._result()

    def so_far(self) -> Comparison | None:
        """None until the suite's cases are known."""
        return self._result() if self.triage.cases else None

    def _match(self, launcher: Launcher) -> dict[Measurement, NextRound]:
        """Pair the sides' cases up. Gives what each needs of the first round."""
        triage = self.triage
        choose = triage.choose(launcher) or self._options.take
        matching = Matching(launcher, self._options, list(triage.clocks))
        triage.change.take_suite(case.name for case in matching.cases)
        measurements, self._scheduler.judged = matching.measurements(choose), matching.judged
        triage.picked = matching.picked
        waiting = triage.first_round(launcher, measurements)
        matching.adopt(triage.measurements)
        self._matching, triage.cases = matching, triage.cases or matching.cases
        return waiting

    def _measure(self, launcher: Launcher, waiting: dict[Measurement, NextRound]) -> None:
        options, triage, scheduler, outlook = self._options, self.triage, self._scheduler, Outlook()

        def needs(done: Sequence[Measurement]) -> dict[Measurement, NextRound]:
            assert self._matching
            promoted, added = triage.after_round(), triage.more_cases(launcher)
            self._matching.adopt(list(added))
            more = {} if options.listing else {**scheduler.needs(done), **promoted, **added}
            if more and not options.timed:
                launcher.share_imports()
            ended = (case for case in triage.measurements if case not in more and case.rounds)
            outlook.after_round(
                (scheduler.verdict(case, case).verdict for case in ended),
                sum(
                    case.seconds * scheduler.rounds_left(case, need) for case, need in more.items()
                ),
            )
            return more

        def watch(number: int, done: int, total: int, measurement: Measurement) -> None:
            stage, left = f"{self._stage}round {number}", outlook.now(done, total)
            self._workspace.step(stage, done, total, measurement.case.label, left)

        # Counts seldom need a second round.
        if waiting and options.timed:
            launcher.share_imports()
        _name_ignored([measurement.case for measurement in waiting], self._workspace.note)
        policy = self._sides[1].suite.policy
        plan = Plan(
            needs,
            budget=policy.budget if options.budget is None else options.budget,
            assured=_ASSURED_ROUNDS if options.budget is None else 1,
            error=_PAIR_ERROR * max(options.within, Rule().threshold),
            first_look=triage,
        )
        rounds.measure(launcher, waiting, plan, watch)

    def _result(self) -> Comparison:
        launcher, matching = self._launcher, self._matching
        builds = (
            [matching.base.build, matching.head.build] if matching else map(_build, self._sides)
        )
        result = self._results.comparison(*builds)
        result.cases += self._imports.cases
        result.work += self._imports.work
        result.notes[:0] = [
            *(launcher.notes if launcher else ()),
            *remarks(self.triage.measurements),
        ]
        result.notes = list(dict.fromkeys(result.notes))
        result.phases |= launcher.phases if launcher else {}
        if not result.tests:
            result.suite_cases = len(self.triage.cases)
        result.seconds = time.perf_counter() - self._start
        return verdict.concluded(result)


def _triage(workspace: Workspace, sides: Sequence[Side], options: Options) -> Triage:
    change = Change(sides[0], sides[1], options.edited)
    if sides[1].suite.policy.surveyed:
        return SurveyedTriage(workspace, sides, change, options)
    # A trace is of no use where nothing differs, or where all is to be measured for a question.
    needless = options.question or (change.empty and not options.measure_all)
    return (Triage if needless else TracedTriage)(workspace, sides, change, options)


def _build(side: Side) -> Build:
    return Build(label=side.label, commit=side.commit, python="", packages=side.packages)


def _name_ignored(chosen: Sequence[Case], note: Callable[[str], None]) -> None:
    names = {
        name
        for case in chosen
        for name in case.benchmark.get("sampling", ())
        if name != "repeat" or case.benchmark["warmup_time"] != 0
    }
    if names:
        note(f"pairs are sampled as needed, so only `run` uses {', '.join(sorted(names))}")
