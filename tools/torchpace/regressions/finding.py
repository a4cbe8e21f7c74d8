"""`torchpace regressions`: what got worse in the stored history, and how each stands now."""

import dataclasses
import typing
from collections.abc import Sequence

from torchpace.cases import Selection
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError, nearest
from torchpace.measure.hardware import machine_name
from torchpace.records.regressions import Failure, Regressions
from torchpace.regressions.survey import CREEP, Survey
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.gathering import gather
from torchpace.timeline.series import Series, Timeline

_FAILURES = typing.get_args(Failure)


@dataclasses.dataclass(frozen=True)
class Request:
    selection: Selection = dataclasses.field(default_factory=Selection)
    machine: str | None = None
    # For creep: the ref to count from in place of the last tag, and how much is too much.
    since: str | None = None
    threshold: float = CREEP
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
    survey = _survey(workspace, request)
    # Before any measuring too, so that a wrong `since` costs no time.
    result = survey.result(request.since, request.threshold)
    if request.confirm:
        from torchpace.regressions.confirming import Confirming

        if survey.graph is None:
            raise UsageError("--confirm builds commits, so it needs the project's repository")
        work = Confirming(workspace, survey.tracked, survey.graph, request.budget, request.force)
        waiting = work.run(machine_name(request.machine))
        result = survey.result(request.since, request.threshold)
        result.checks, result.waiting = work.checks, waiting
    result.fail_on = [kind for kind in _FAILURES if kind in request.fail_on]
    return result


def _survey(workspace: Workspace, request: Request) -> Survey:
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
    machines = {request.machine} if request.machine else machines
    known = [series.case for t in timelines if t.machine in machines for series in t.series]
    chosen = set(request.selection.take(known))
    if not any(case.better for case in chosen):
        raise BrokenError(
            'no case has a good direction. Give each track_ benchmark better = "lower" or "higher"'
        )

    def wanted(timeline: Timeline, series: Series) -> bool:
        return timeline.machine in machines and series.case in chosen

    return Survey(workspace, timelines, history.ancestry, wanted)
