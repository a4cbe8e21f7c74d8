"""`torchpace regressions`: what got worse in the stored history, and how each stands now."""

import typing
from collections.abc import Sequence

from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError, nearest
from torchpace.measure.hardware import machine_name
from torchpace.options import flags, requests
from torchpace.records.regressions import Failure, Regressions
from torchpace.regressions.confirming import StepConfirmer
from torchpace.regressions.survey import RegressionSurvey
from torchpace.timeline.gathering import gather
from torchpace.timeline.series import Series, Timeline


def regressions(workspace: Workspace, request: requests.Regressions) -> Regressions:
    threshold = flags.fraction("threshold", request.threshold)
    fail_on = flags.words("fail-on", request.fail_on, typing.get_args(Failure))
    if not request.confirm and (request.force or request.budget is not None):
        raise UsageError("--budget and --force are for --confirm")
    survey = _survey(workspace, request)
    # This comes before any measuring, so that a wrong `since` fails at once.
    result = survey.result(request.since, threshold)
    if request.confirm:
        if survey.ancestry is None:
            raise UsageError("--confirm builds commits, so it needs the project's repository")
        confirmer = StepConfirmer(
            workspace=workspace,
            current_steps=survey.current_steps,
            ancestry=survey.ancestry,
            budget=request.budget,
            force=request.force,
        )
        waiting = confirmer.run(machine_name(request.machine))
        result = survey.result(request.since, threshold)
        result.checks, result.waiting = confirmer.checks_saved, waiting
    result.fail_on = sorted(fail_on)
    return result


def _survey(workspace: Workspace, request: requests.Regressions) -> RegressionSurvey:
    """Reads the results. Having none to look at is an error, and not "no regression"."""
    history = gather(workspace)
    for notice in history.notices:
        workspace.note(notice)
    timelines = [timeline for timeline in history.timelines if not timeline.package]
    if len(timelines) < len(history.timelines):
        workspace.note("steps between releases of a package are no commit's; the site shows them")
    if not timelines:
        raise BrokenError(f"no results of this project's commits in {workspace.results}")
    machines = _chosen_machines(timelines, request.machine)
    of_machines = [timeline for timeline in timelines if timeline.machine in machines]
    cases = [series.case for timeline in of_machines for series in timeline.series]
    chosen = set(request.selection.take(cases))
    if not any(case.better for case in chosen):
        raise BrokenError(
            'no case has a good direction. Give each track_ benchmark better = "lower" or "higher"'
        )

    def wanted(timeline: Timeline, series: Series) -> bool:
        return timeline.machine in machines and series.case in chosen

    return RegressionSurvey(workspace, timelines, history.ancestry, wanted)


def _chosen_machines(timelines: Sequence[Timeline], requested: str | None) -> set[str]:
    machines = {timeline.machine for timeline in timelines}
    if not requested:
        return machines
    if requested not in machines:
        raise UsageError(f"no results of {requested}.{nearest(requested, machines)}")
    return {requested}
