"""`torchpace regressions`: what got worse in the stored history, and how each stands now."""

import typing

from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError, nearest
from torchpace.measure.hardware import machine_name
from torchpace.options import flags, requests
from torchpace.records.regressions import Failure, Regressions
from torchpace.regressions.confirming import Confirming
from torchpace.regressions.survey import Survey
from torchpace.timeline.gathering import gather
from torchpace.timeline.series import Series, Timeline


def regressions(workspace: Workspace, request: requests.Regressions) -> Regressions:
    threshold = flags.fraction("threshold", request.threshold)
    fail_on = flags.words("fail-on", request.fail_on, typing.get_args(Failure))
    if not request.confirm and (request.force or request.budget is not None):
        raise UsageError("--budget and --force are for --confirm")
    survey = _survey(workspace, request)
    # Before any measuring too, so that a wrong `since` costs no time.
    result = survey.result(request.since, threshold)
    if request.confirm:
        if survey.graph is None:
            raise UsageError("--confirm builds commits, so it needs the project's repository")
        work = Confirming(workspace, survey.tracked, survey.graph, request.budget, request.force)
        waiting = work.run(machine_name(request.machine))
        result = survey.result(request.since, threshold)
        result.checks, result.waiting = work.checks, waiting
    result.fail_on = sorted(fail_on)
    return result


def _survey(workspace: Workspace, request: requests.Regressions) -> Survey:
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
