"""Measures each new step of a history in pairs, bisects it, and stores what it finds."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from torchpace.asvlib.environments import Environment
from torchpace.basics import units
from torchpace.bisection.search import Search, line_between, shift
from torchpace.checkout import sides
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare.options import Options
from torchpace.compare.pairing import Pairing
from torchpace.errors import BrokenError
from torchpace.records import CaseVerdict, Rule
from torchpace.regressions.tracking import Tracked
from torchpace.store import checks
from torchpace.store.checks import CaseCheck, Cause, Check
from torchpace.timeline.ancestry import Ancestry

# "Same" must rule the step out, so the threshold is at most this share of the smallest step.
_SHARE_OF_STEP, _LEAST_THRESHOLD = 0.75, 0.01

_Kind = Literal["step", "bisection", "recovery"]
# Knowing that each step is real comes before knowing where one began.
_KINDS: tuple[_Kind, ...] = ("step", "bisection", "recovery")


class _Job(NamedTuple):
    kind: _Kind
    machine: str
    environment: str
    size: str
    since: str
    commit: str


@dataclasses.dataclass
class Confirming:
    workspace: Workspace
    # Gives the steps as they stand by the checks stored so far.
    tracked: Callable[[], list[Tracked]]
    graph: Ancestry
    budget: float | None
    force: bool
    checks: int = 0
    # By job and case. What could not be finished is for a later run.
    _tried: set[tuple[_Job, str]] = dataclasses.field(default_factory=set)
    _deadline: float = math.inf

    def run(self, machine: str) -> int:
        """Gives the number of checks that are left."""
        if not self._jobs():
            return 0
        self._deadline = time.monotonic() + (math.inf if self.budget is None else self.budget)
        size: str = self.workspace.settings.size
        with sides.reserve(self.workspace) as matrix:
            here = {(machine, one.name, size): one for one in matrix}
            while True:
                jobs = self._jobs()
                ours = [job for job in jobs if job[1:4] in here]
                if not ours or time.monotonic() >= self._deadline:
                    break
                job, steps = ours[0], jobs[ours[0]]
                work = self._bisect if job.kind == "bisection" else self._check
                work(job, here[job[1:4]], steps)
        if ours:
            left = units.count(len(ours), "check")
            self.workspace.note(f"the budget ended with {left} to go. Run it again to go on")
        for other in dict.fromkeys(job[1:4] for job in jobs if job not in ours):
            self.workspace.note(
                "the steps of machine {}, environment {} and size {} can only be confirmed there."
                " If this is it, name it with -m, --python or --size".format(*other)
            )
        return len(jobs)

    def _jobs(self) -> dict[_Job, list[Tracked]]:
        """The most pressing first."""
        found: dict[_Job, list[Tracked]] = collections.defaultdict(list)
        for one in self.tracked():
            step = one.step
            if needed := self._needs(one):
                job = _Job(needed[0], step.machine, step.environment, step.size, *needed[1])
                # Two branches that share a step have it twice.
                known = any(other.step.key == step.key for other in found[job])
                if not known and (job, step.key) not in self._tried:
                    found[job].append(one)

        def rank(job: _Job) -> tuple[bool, int, int]:
            accepted = all(one.step.state != "open" for one in found[job])
            return accepted, _KINDS.index(job.kind), -self.graph.order[job.commit]

        return {job: found[job] for job in sorted(filter(found.get, found), key=rank)}

    def _needs(self, one: Tracked) -> tuple[_Kind, tuple[str, str]] | None:
        answer, cause = one.answer, one.cause
        if one.step.state == "recovered":
            return None
        again = not answer or not answer.final or (self.force and not answer.case.causes)
        if one.seen and not cause and again:
            return "step", one.seen
        if cause and not cause.narrowed:
            return "bisection", (cause.since, cause.commit)
        if one.recheck and one.step.state == "open":
            return "recovery", (one.step.since, one.recheck)
        return None

    def _check(self, job: _Job, environment: Environment, steps: Sequence[Tracked]) -> None:
        self._tried |= {(job, one.step.key) for one in steps}
        budget = None if self.budget is None else max(0, self._deadline - time.monotonic())
        ends, explain = (job.since, job.commit), job.kind == "step"
        found = self._compare(environment, ends, steps, budget, explain)
        if job.kind == "recovery":
            self._save("recovery", job, ends, found)
            return
        # Noise may have put the step a commit or two from where it is.
        wider = collections.defaultdict(list)
        for one in steps:
            if found[one.step.key].outcome == "refuted" and one.around and one.around != ends:
                wider[one.around].append(one)
        for around, some in wider.items():
            found |= self._compare(environment, around, some, budget)
        for one in steps:
            place = [point.hash for point in one.timeline.points].index(job.commit)
            case, torch = found[one.step.key], one.series.marks["torch"].get(place)
            if torch and case.outcome == "refuted":
                case.reason = f"{case.reason}; torch changed to {torch} there"
        self._save("step", job, ends, found)

    def _bisect(self, job: _Job, environment: Environment, steps: Sequence[Tracked]) -> None:
        """Follows the largest step. The others mostly have the same cause, and cost no search."""
        worst = max(steps, key=lambda one: one.size)
        assert worst.cause
        self._tried.add((job, worst.step.key))
        line = line_between(self.workspace.repository, job.since, job.commit)
        search = Search(self.workspace, environment, self._options(steps, self.budget), line)
        low, high = search.narrow(worst.step.label, worst.cause.shift, worst.cause.ratio)
        start, before, culprit, end = (line[place].hash for place in (0, low, high, -1))
        found = self._compare(environment, (before, culprit), steps, self.budget)

        causes = {key: case.causes for key, case in found.items() if case.causes}
        for (cause,) in causes.values():
            cause.narrowed = True
            if high - low > 1:
                cause.remark = "the commits in this range before the last cannot be measured"
        # What the culprit leaves unexplained lies before it or after it.
        least = math.log1p(self._options(steps, None).within)
        short = [
            one
            for one in steps
            if one.step.key in causes and one.size - abs(causes[one.step.key][0].shift) > least
        ]
        for ends in ((start, before), (culprit, end)):
            if short and ends[0] != ends[1]:
                for key, case in self._compare(environment, ends, short, self.budget).items():
                    causes[key] += case.causes
        if worst.step.key not in causes:
            remark = f"no one commit is shown to account for it; it passes halfway at {culprit[:8]}"
            whole = worst.cause.model_copy(update={"narrowed": True, "remark": remark})
            causes[worst.step.key] = [whole]

        revised: dict[tuple[str, str], dict[str, CaseCheck]] = collections.defaultdict(dict)
        for one in steps:
            if one.answer and one.step.key in causes:
                old = one.answer.case
                kept = [cause for cause in old.causes if cause is not one.cause]
                new = old.model_copy(update={"causes": kept + causes[one.step.key]})
                revised[one.answer.since, one.answer.commit][one.step.key] = new
        for ends, cases in revised.items():
            self._save("step", job, ends, cases)

    def _options(self, steps: Sequence[Tracked], budget: float | None) -> Options:
        keys = {one.step.key for one in steps}
        share = math.expm1(_SHARE_OF_STEP * min(one.size for one in steps))
        return Options(
            threshold=min(Rule().threshold, max(_LEAST_THRESHOLD, share)),
            budget=budget,
            only=lambda case: case.key in keys,
            measure_all=True,
        )

    def _compare(
        self,
        environment: Environment,
        ends: tuple[str, str],
        steps: Sequence[Tracked],
        budget: float | None,
        explain: bool = True,
    ) -> dict[str, CaseCheck]:
        def alike(outcome: checks.Outcome, reason: str, cut: bool = False) -> dict[str, CaseCheck]:
            case = CaseCheck(outcome=outcome, compared=ends, reason=reason, cut_short=cut)
            return {one.step.key: case.model_copy() for one in steps}

        stage = f"{ends[0][:8]} → {ends[1][:8]}: "
        self.workspace.step(f"{stage}building", 0, 1, "")
        options = dataclasses.replace(self._options(steps, budget), explain=explain)
        try:
            base, head = sides.build(self.workspace, environment, *(Target(n[:8], n) for n in ends))
            if base.fingerprint == head.fingerprint:
                return alike("refuted", "both commits install the same code, data and packages")
            pairing = Pairing(self.workspace, base, head, options, stage)
            verdicts = {case.label: case for case in pairing.run().cases}
        except BrokenError as error:
            return alike("unmeasurable", error.summary, cut=True)
        found = alike("unmeasurable", "the suite has no such case now")
        for one in steps:
            if case := verdicts.get(one.step.label):
                found[one.step.key] = self._outcome(case, ends, pairing)
        return found

    def _outcome(self, case: CaseVerdict, ends: tuple[str, str], pairing: Pairing) -> CaseCheck:
        ratio = round(case.ratio, 4) if case.ratio else None
        read = f" {units.ratio(ratio)}× {units.interval(case.interval)}".rstrip() if ratio else ""
        if case.verdict == "inconclusive":
            reason = f"{case.reason}{read and ', at' + read}"
            cut = case.cut_short
            return CaseCheck(outcome="undecided", compared=ends, reason=reason, cut_short=cut)
        if case.worse:
            cause = Cause(
                since=ends[0],
                commit=ends[1],
                shift=shift(case, pairing.rounds[case.label]),
                ratio=ratio,
                interval=case.interval,
                before=case.base,
                after=case.head,
                why=case.why,
                narrowed=self.graph.count(*ends) <= 1,
            )
            return CaseCheck(outcome="confirmed", compared=ends, causes=[cause])
        if case.verdict == "same" or case.changed:
            reason = f"measured in pairs, it reads{read or ' ' + case.verdict}"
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
        self.checks += 1
