"""Measures each new step of a history in pairs, bisects it, and stores what it finds."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from torchpace.asvlib.environments import Environment
from torchpace.basics import units
from torchpace.bisection.search import Followed, Search, line_between, shift
from torchpace.checkout import sides
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare.options import Options
from torchpace.compare.pipeline import PairedComparison
from torchpace.errors import BrokenError
from torchpace.records import CaseVerdict, Rule
from torchpace.regressions.tracking import TrackedStep
from torchpace.store import checks
from torchpace.store.checks import Answer, CaseCheck, Cause, Check
from torchpace.timeline.ancestry import Ancestry

# A verdict of "same" must rule the step out, so the threshold is at most this share of its size.
_SHARE_OF_STEP = 0.75
_LEAST_THRESHOLD = 0.01

_Kind = Literal["step", "bisection", "recovery"]
# In order of priority: whether each step is real matters more than where one began.
_KINDS: tuple[_Kind, ...] = ("step", "bisection", "recovery")


class _Job(NamedTuple):
    """One range of commits to check. All the cases that stepped there are measured together."""

    kind: _Kind
    machine: str
    environment: str
    size: str
    since: str
    commit: str

    @property
    def setting(self) -> tuple[str, str, str]:
        return self.machine, self.environment, self.size


@dataclasses.dataclass
class StepConfirmer:
    workspace: Workspace
    # Returns the steps as they stand by the checks stored so far.
    current_steps: Callable[[], list[TrackedStep]]
    ancestry: Ancestry
    budget: float | None
    force: bool
    checks_saved: int = 0
    # By job and case. Each is tried once, and what could not be finished is left for a later run.
    _tried: set[tuple[_Job, str]] = dataclasses.field(default_factory=set)
    _deadline: float = math.inf

    def run(self, machine: str) -> int:
        """Returns the number of checks that are left."""
        if not self._jobs():
            return 0
        if self.budget is not None:
            self._deadline = time.monotonic() + self.budget
        size: str = self.workspace.settings.size
        self.workspace = self.workspace.for_history()
        with sides.reserve(self.workspace) as matrix:
            environments = {
                (machine, environment.name, size): environment for environment in matrix
            }
            while True:
                # Each stored check can settle other steps or call for a bisection.
                jobs = self._jobs()
                runnable = [job for job in jobs if job.setting in environments]
                if not runnable or time.monotonic() >= self._deadline:
                    break
                job = runnable[0]
                work = self._bisect if job.kind == "bisection" else self._check
                work(job, environments[job.setting], jobs[job])
        self._note_unfinished(runnable, elsewhere=[job for job in jobs if job not in runnable])
        return len(jobs)

    def _note_unfinished(self, runnable: Sequence[_Job], elsewhere: Sequence[_Job]) -> None:
        if runnable:
            left = units.count(len(runnable), "check")
            self.workspace.note(f"the budget ended with {left} to go. Run it again to go on")
        for machine, environment, size in dict.fromkeys(job.setting for job in elsewhere):
            self.workspace.note(
                f"the steps of machine {machine}, environment {environment} and size {size} can"
                " only be confirmed there. If this is it, name it with -m, --python or --size"
            )

    def _jobs(self) -> dict[_Job, list[TrackedStep]]:
        """The most pressing first."""
        steps_of: dict[_Job, list[TrackedStep]] = {}
        for tracked in self.current_steps():
            if job := self._next_job(tracked):
                steps, key = steps_of.setdefault(job, []), tracked.step.key
                # Two branches that share a step have it twice.
                is_repeat = any(other.step.key == key for other in steps)
                if not is_repeat and (job, key) not in self._tried:
                    steps.append(tracked)

        def priority(job: _Job) -> tuple[bool, int, int]:
            none_open = all(tracked.step.state != "open" for tracked in steps_of[job])
            return none_open, _KINDS.index(job.kind), -self.ancestry.order[job.commit]

        return {job: steps_of[job] for job in sorted(steps_of, key=priority) if steps_of[job]}

    def _next_job(self, tracked: TrackedStep) -> _Job | None:
        step, cause, setting = tracked.step, tracked.cause, tracked.timeline.setting
        if step.state == "recovered":
            return None
        if tracked.seen_range and not cause and self._needs_answer(tracked.answer):
            return _Job("step", *setting, *tracked.seen_range)
        if cause and not cause.narrowed:
            return _Job("bisection", *setting, cause.since, cause.commit)
        if tracked.recheck_at and step.state == "open":
            return _Job("recovery", *setting, step.since, tracked.recheck_at)
        return None

    def _needs_answer(self, answer: Answer | None) -> bool:
        if answer is None or not answer.final:
            return True
        return self.force and not answer.case.causes

    def _check(self, job: _Job, environment: Environment, steps: Sequence[TrackedStep]) -> None:
        self._tried |= {(job, tracked.step.key) for tracked in steps}
        budget = None if self.budget is None else max(0, self._deadline - time.monotonic())
        ends = job.since, job.commit
        outcomes = self._compare(environment, ends, steps, budget, explain=job.kind == "step")
        if job.kind == "recovery":
            self._save("recovery", job, ends, outcomes)
            return
        # Noise may have put a step a commit or two from its true place, so try a wider range.
        to_retry = collections.defaultdict(list)
        for tracked in steps:
            is_refuted = outcomes[tracked.step.key].outcome == "refuted"
            if is_refuted and tracked.wide_range and tracked.wide_range != ends:
                to_retry[tracked.wide_range].append(tracked)
        for wide_range, refuted in to_retry.items():
            outcomes |= self._compare(environment, wide_range, refuted, budget)
        for tracked in steps:
            _mention_torch_change(outcomes[tracked.step.key], tracked, job.commit)
        self._save("step", job, ends, outcomes)

    def _bisect(self, job: _Job, environment: Environment, steps: Sequence[TrackedStep]) -> None:
        """Follows the largest step. The others mostly have the same cause, and cost no search."""
        worst = max(steps, key=lambda tracked: tracked.size)
        assert worst.cause
        self._tried.add((job, worst.step.key))
        line = line_between(self.workspace.repository, job.since, job.commit)
        search = Search(self.workspace, environment, _options(steps, self.budget), line)
        low, high = search.narrow(Followed(worst.step.label, worst.cause.shift, worst.cause.ratio))
        start, before, culprit, end = (line[index].hash for index in (0, low, high, -1))

        outcomes = self._compare(environment, (before, culprit), steps, self.budget)
        causes = {key: case.causes for key, case in outcomes.items() if case.causes}
        for (cause,) in causes.values():
            cause.narrowed = True
            if high - low > 1:
                cause.remark = "the commits in this range before the last cannot be measured"
        # What the culprit leaves unexplained lies before it or after it.
        partly_explained = _partly_explained(steps, causes)
        for ends in ((start, before), (culprit, end)):
            if partly_explained and ends[0] != ends[1]:
                outcomes = self._compare(environment, ends, partly_explained, self.budget)
                for key, case in outcomes.items():
                    causes[key] += case.causes
        if worst.step.key not in causes:
            remark = f"no one commit is shown to account for it; it passes halfway at {culprit[:8]}"
            whole_range = worst.cause.model_copy(update={"narrowed": True, "remark": remark})
            causes[worst.step.key] = [whole_range]
        self._replace_causes(job, steps, causes)

    def _replace_causes(
        self, job: _Job, steps: Sequence[TrackedStep], causes: Mapping[str, list[Cause]]
    ) -> None:
        """Stores each step's check again, with these causes in place of the one bisected."""
        revised: dict[tuple[str, str], dict[str, CaseCheck]] = collections.defaultdict(dict)
        for tracked in steps:
            answer, key = tracked.answer, tracked.step.key
            if answer and key in causes:
                others = [cause for cause in answer.case.causes if cause is not tracked.cause]
                case = answer.case.model_copy(update={"causes": others + causes[key]})
                revised[answer.since, answer.commit][key] = case
        for ends, cases in revised.items():
            self._save("step", job, ends, cases)

    def _compare(
        self,
        environment: Environment,
        ends: tuple[str, str],
        steps: Sequence[TrackedStep],
        budget: float | None,
        explain: bool = True,
    ) -> dict[str, CaseCheck]:
        """Measures the steps' cases at two commits in pairs. Returns their outcomes by key."""

        def for_every_case(
            outcome: checks.Outcome, reason: str, cut_short: bool = False
        ) -> dict[str, CaseCheck]:
            case = CaseCheck(outcome=outcome, compared=ends, reason=reason, cut_short=cut_short)
            return {tracked.step.key: case.model_copy() for tracked in steps}

        stage = f"{ends[0][:8]} → {ends[1][:8]}: "
        self.workspace.step(f"{stage}building", 0, 1, "")
        options = dataclasses.replace(_options(steps, budget), explain=explain)
        targets = [Target(label=commit[:8], commit=commit) for commit in ends]
        try:
            base, head = sides.build(self.workspace, environment, *targets)
            if base.fingerprint == head.fingerprint:
                reason = "both commits install the same code, data and packages"
                return for_every_case("refuted", reason)
            test = PairedComparison(self.workspace, base, head, options, stage)
            verdicts = {case.label: case for case in test.run().cases}
        except BrokenError as error:
            return for_every_case("unmeasurable", error.summary, cut_short=True)
        outcomes = for_every_case("unmeasurable", "the suite has no such case now")
        for tracked in steps:
            if case := verdicts.get(tracked.step.label):
                outcomes[tracked.step.key] = self._outcome(case, ends, test)
        return outcomes

    def _outcome(
        self, case: CaseVerdict, ends: tuple[str, str], test: PairedComparison
    ) -> CaseCheck:
        ratio = round(case.ratio, 4) if case.ratio else None
        reading = f"{units.ratio(ratio)}× {units.interval(case.interval)}".rstrip() if ratio else ""
        if case.verdict == "inconclusive":
            reason = f"{case.reason}, at {reading}" if reading else str(case.reason)
            return CaseCheck(
                outcome="undecided", compared=ends, reason=reason, cut_short=case.cut_short
            )
        if case.worse:
            cause = Cause(
                since=ends[0],
                commit=ends[1],
                shift=shift(case, test.rounds[case.label]),
                ratio=ratio,
                interval=case.interval,
                before=case.base,
                after=case.head,
                why=case.why,
                narrowed=self.ancestry.count(*ends) <= 1,
            )
            return CaseCheck(outcome="confirmed", compared=ends, causes=[cause])
        if case.verdict == "same" or case.changed:
            reason = f"measured in pairs, it reads {reading or case.verdict}"
            return CaseCheck(outcome="refuted", compared=ends, reason=reason)
        return CaseCheck(outcome="unmeasurable", compared=ends, reason=case.reason, cut_short=True)

    def _save(
        self,
        question: Literal["step", "recovery"],
        job: _Job,
        ends: tuple[str, str],
        cases: Mapping[str, CaseCheck],
    ) -> None:
        check = Check(
            question=question,
            machine=job.machine,
            environment=job.environment,
            size=job.size,
            since=ends[0],
            commit=ends[1],
            at=time.time_ns() // 1_000_000,
            cases=dict(cases),
        )
        checks.save(self.workspace.results, check)
        self.checks_saved += 1


def _options(steps: Sequence[TrackedStep], budget: float | None) -> Options:
    keys = {tracked.step.key for tracked in steps}
    share = math.expm1(_SHARE_OF_STEP * min(tracked.size for tracked in steps))
    return Options(
        threshold=min(Rule().threshold, max(_LEAST_THRESHOLD, share)),
        budget=budget,
        only=lambda case: case.key in keys,
        measure_all=True,
    )


def _partly_explained(
    steps: Sequence[TrackedStep], causes: Mapping[str, list[Cause]]
) -> list[TrackedStep]:
    """The steps that are measurably larger than the cause that was found for them."""
    negligible = math.log1p(_options(steps, budget=None).within)
    return [
        tracked
        for tracked in steps
        if tracked.step.key in causes
        and tracked.size - abs(causes[tracked.step.key][0].shift) > negligible
    ]


def _mention_torch_change(case: CaseCheck, tracked: TrackedStep, commit: str) -> None:
    """A new version of torch is the likely cause of a step that the code did not cause."""
    point = [point.hash for point in tracked.timeline.points].index(commit)
    version = tracked.series.marks["torch"].get(point)
    if version and case.outcome == "refuted":
        case.reason = f"{case.reason}; torch changed to {version} there"
