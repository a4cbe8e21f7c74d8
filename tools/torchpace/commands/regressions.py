"""`torchpace regressions`: what got worse in the stored history, and how each stands now."""

import collections
import dataclasses
import math
import typing
from collections.abc import Iterator, Mapping, Sequence

from torchpace.cases import Selection
from torchpace.checkout.workspace import Workspace
from torchpace.decide.course import Course
from torchpace.decide.history import Point, Timeline
from torchpace.errors import BrokenError, UsageError, nearest
from torchpace.history import checks
from torchpace.history.acceptance import Acceptances
from torchpace.history.gathering import gather
from torchpace.history.graph import Graph
from torchpace.history.lines import Ancestry
from torchpace.history.tracking import Tracked, Tracker
from torchpace.measure.hardware import machine_name
from torchpace.regressions import Confirmation, Failure, Regression, Regressions, State

_STATES, _CONFIRMATIONS = typing.get_args(State), typing.get_args(Confirmation)
_FAILURES = typing.get_args(Failure)


@dataclasses.dataclass(frozen=True)
class Request:
    selection: Selection = dataclasses.field(default_factory=Selection)
    machine: str | None = None
    # For creep: the ref to count from in place of the last tag, and how much is too much.
    since: str | None = None
    threshold: float = 0.05
    fail_on: Sequence[str] = ()
    confirm: bool = False
    # In seconds, for all that is confirmed.
    budget: float | None = None
    # Whether to ask again about the steps that were not confirmed.
    force: bool = False

    def __post_init__(self) -> None:
        if unknown := set(self.fail_on).difference(_FAILURES):
            raise UsageError(f"--fail-on takes {' and '.join(_FAILURES)} here, not {min(unknown)}")
        if not self.confirm and (self.force or self.budget is not None):
            raise UsageError("--budget and --force are for --confirm")


def find(
    workspace: Workspace, timelines: Sequence[Timeline], ancestry: Ancestry | None
) -> Regressions:
    """The regressions of timelines that are at hand."""
    return Survey(workspace, timelines, ancestry).result()


def regressions(workspace: Workspace, request: Request) -> Regressions:
    found = survey(workspace, request)
    if not request.confirm:
        return found.result()
    from torchpace.commands.confirm import Confirming

    if found.graph is None:
        raise UsageError("--confirm builds commits, so it needs the project's repository")
    work = Confirming(workspace, found.tracked, found.graph, request.budget, request.force)
    waiting = work.run(machine_name(request.machine))
    result = found.result()
    result.checks, result.waiting = work.checks, waiting
    return result


def survey(workspace: Workspace, request: Request) -> "Survey":
    """Reads the results. With none to look at, "no regression" would be a pass for nothing."""
    history = gather(workspace)
    for notice in history.notices:
        workspace.note(notice)
    timelines = [timeline for timeline in history.timelines if not timeline.package]
    if len(timelines) < len(history.timelines):
        workspace.note("steps between releases of a package are no commit's; the site shows them")
    if not timelines:
        raise BrokenError(f"no results of this project's commits in {workspace.results}")
    machines = {timeline.machine for timeline in timelines}
    if request.machine and request.machine not in machines:
        raise UsageError(f"no results of {request.machine}.{nearest(request.machine, machines)}")
    timelines = [timeline for timeline in timelines if request.machine in (None, timeline.machine)]
    chosen = set(request.selection.take([s.case for t in timelines for s in t.series]))
    for timeline in timelines:
        timeline.series = [series for series in timeline.series if series.case in chosen]
    if not any(case.better for case in chosen):
        raise BrokenError(
            'no case has a good direction. Give each track_ benchmark better = "lower" or "higher"'
        )
    if request.since and not history.ancestry:
        raise UsageError("--since needs the project's repository")
    return Survey(workspace, timelines, history.ancestry, request)


class Survey:
    def __init__(
        self,
        workspace: Workspace,
        timelines: Sequence[Timeline],
        ancestry: Ancestry | None,
        request: Request | None = None,
    ) -> None:
        self._workspace, self._ancestry, self._request = workspace, ancestry, request or Request()
        self.graph = Graph(ancestry.parents) if ancestry else None
        self._trackers = [Tracker(one, self.graph) for one in timelines if not one.package]
        self._acceptances: dict[tuple[str, ...], Acceptances] = {}

    def result(self) -> Regressions:
        result, tracked = Regressions(), []
        result.fail_on = [kind for kind in _FAILURES if kind in self._request.fail_on]
        tags = self._tags()
        for tracker, course, steps in self._courses():
            result.series += 1
            tracked += steps
            if tracker.timeline.primary or self._is_of_a_branch(tracker.timeline):
                tag, start = tags[tracker]
                if creep := tracker.creep(course, steps, start, self._request.threshold):
                    creep.tag = tag if creep.since == tracker.timeline.points[start].hash else None
                    result.creep.append(creep)
        for tracker in self._trackers:
            failing = (s for s in tracker.timeline.series if s.standing == "failing")
            result.failing += map(tracker.failing, failing)
        result.creep.sort(key=lambda creep: -abs(math.log(creep.ratio)))
        result.regressions = self._grouped(self._judged(tracked))
        return result

    def tracked(self) -> list[Tracked]:
        """Each case's steps, by the checks that are stored now."""
        return self._judged([one for _, _, steps in self._courses() for one in steps])

    def _courses(self) -> Iterator[tuple[Tracker, Course, list[Tracked]]]:
        answers = checks.answers(self._workspace.results, self._workspace.note)
        thresholds = self._workspace.thresholds
        for tracker in self._trackers:
            timeline = tracker.timeline
            where = timeline.machine, timeline.environment, timeline.size
            for series in timeline.series:
                if series.case.better:
                    course = Course(series, series.case.floor(thresholds))
                    known = answers.get((*where, series.case.key), ())
                    yield tracker, course, tracker.steps(course, known)

    def _is_of_a_branch(self, timeline: Timeline) -> bool:
        """The lines of HEAD and of the tags share their start with a branch, and end sooner."""
        return not self._ancestry or not self._ancestry.branches.keys().isdisjoint(
            timeline.branches
        )

    def _judged(self, tracked: list[Tracked]) -> list[Tracked]:
        """What takes more than one series to see."""
        if not (self.graph and self._ancestry):
            return tracked
        branches = [t.timeline for t in self._trackers if self._is_of_a_branch(t.timeline)]
        covered = collections.defaultdict(set)
        for timeline in branches:
            covered[_where(timeline)] |= {point.hash for point in timeline.points}
        tracked = [
            one
            for one in tracked
            if self._is_of_a_branch(one.timeline)
            or (one.step.seen_at or one.step.commit) not in covered[_where(one.timeline)]
        ]
        by_case = collections.defaultdict(list)
        for one in tracked:
            by_case[one.step.key].append(one)
        for alike in by_case.values():
            if len({id(one.timeline) for one in alike}) > 1:
                _join(alike, self.graph)
        current = {one.step.commit for one in tracked}
        for one in tracked:
            step = one.step
            if step.state != "dismissed":
                # An earlier id that is now another regression's names that one.
                formerly = _formerly(one) - current
                trailers = self._trailers(one.timeline)
                step.accepted_by = trailers.of(one.series.case, step.since, step.commit, formerly)
                step.state = "accepted" if step.accepted_by and step.state == "open" else step.state
        return tracked

    def _trailers(self, timeline: Timeline) -> Acceptances:
        """Those of the line's branch and not only of its newest point, which may be old."""
        assert self._ancestry
        assert self.graph
        known = {**self._ancestry.branches, "HEAD": self._ancestry.head}
        tips = tuple(filter(None, map(known.get, timeline.branches[:1])))
        tips = tips or (timeline.points[-1].hash, *self._ancestry.branches.values())
        if tips not in self._acceptances:
            repository, note = self._workspace.repository, self._workspace.note
            self._acceptances[tips] = Acceptances(repository, self.graph, tips, note)
        return self._acceptances[tips]

    def _tags(self) -> dict[Tracker, tuple[str | None, int]]:
        """For each timeline, the last tag before its newest point, and the point that it has."""
        named: dict[str, str] = {}
        if since := self._request.since:
            named[self._workspace.resolve(since)] = since
        elif self._ancestry:
            tags = self._ancestry.tags
            named = {
                commit: tags[commit][-1] for commit in self._ancestry.parents if commit in tags
            }
        if since and self.graph and not named.keys() <= self.graph.order.keys():
            raise UsageError(f"{since} is on none of the branches, HEAD or a tag")
        found = {}
        for tracker in self._trackers:
            newest = len(tracker.timeline.points) - 1
            places = [(tag, tracker.places.get(commit, -1)) for commit, tag in named.items()]
            earlier = [(tag, at) for tag, at in places if at >= 0 and (since or at < newest)]
            found[tracker] = max(reversed(earlier), key=lambda pair: pair[1], default=(None, 0))
        return found

    def _grouped(self, tracked: Sequence[Tracked]) -> list[Regression]:
        groups = collections.defaultdict(list)
        for one in tracked:
            groups[one.step.commit].append(one)
        points = {p.hash: p for tracker in self._trackers for p in tracker.timeline.points}
        if unmeasured := groups.keys() - points.keys():
            for commit in self._workspace.repository.commits("--no-walk", *unmeasured):
                points[commit.hash] = Point(commit.hash, "", commit.subject, commit.date)
        order = self.graph.order if self.graph else {h: p.date or 0 for h, p in points.items()}
        found = [self._regression(points[name], group, order) for name, group in groups.items()]
        return sorted(found, key=lambda one: (_STATES.index(one.state), -order[one.commit]))

    def _regression(
        self, point: Point, group: list[Tracked], order: Mapping[str, int]
    ) -> Regression:
        group.sort(key=lambda one: (*_urgency(one), -one.size, one.step.key))
        first = group[0].step
        leading = [one.step for one in group if one.step.state == first.state]
        since = min((step.since for step in leading), key=order.__getitem__)
        recoveries = filter(None, (step.recovered_at for step in leading))
        return Regression(
            id=point.hash[:8],
            formerly=sorted({name[:8] for one in group for name in _formerly(one)}),
            state=first.state,
            confirmation=first.confirmation,
            since=since,
            commit=point.hash,
            commits=self.graph.count(since, point.hash) if self.graph else None,
            subject=point.subject,
            date=point.date,
            ratio=first.ratio,
            why=next((step.why for step in leading if step.why), []),
            accepted_by=first.accepted_by,
            recovered_at=max(recoveries, key=order.__getitem__, default=None),
            cases=[one.step for one in group],
        )


def _urgency(one: Tracked) -> tuple[int, int, bool]:
    step = one.step
    untimed = step.metric != "time"
    return _STATES.index(step.state), _CONFIRMATIONS.index(step.confirmation), untimed


def _where(timeline: Timeline) -> tuple[str, str, str]:
    return timeline.machine, timeline.environment, timeline.size


def _formerly(one: Tracked) -> set[str]:
    """The commits at which a step was listed before its cause was known."""
    names = [
        one.step.seen_at,
        *((one.answer.commit, one.answer.case.compared[1]) if one.answer else ()),
    ]
    return {name for name in names if name and name != one.step.commit}


def _join(alike: Sequence[Tracked], graph: Graph) -> None:
    """One case's steps on several timelines, which one commit may have caused."""
    for one in alike:
        step = one.step
        if step.state == "dismissed":
            continue
        inside = graph.between(step.since, step.commit)
        others = [
            other
            for other in alike
            if other.timeline is not one.timeline
            and other.step.state != "dismissed"
            and graph.between(other.step.since, other.step.commit) <= inside
        ]
        # A sparse timeline's step goes with the one that a denser timeline has within its range.
        narrower = {(o.step.since, o.step.commit) for o in others} - {(step.since, step.commit)}
        if len(narrower) == 1 and not one.cause:
            ((step.since, step.commit),) = narrower
        # A machine that has stopped reporting cannot show the recovery that another has seen.
        last = one.timeline.points[one.series.last_value or 0].hash
        for other in others:
            mended = other.step.recovered_at
            if (
                mended
                and step.state == "open"
                and (step.commit, step.branch) == (other.step.commit, other.step.branch)
                and graph.order[last] < graph.order[mended]
            ):
                step.state, step.recovered_at = "recovered", mended
                step.remark = f"not measured since; it recovered on {other.step.machine}"
