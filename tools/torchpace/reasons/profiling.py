"""Untimed runs of a case that record what it does."""

import re
from collections.abc import Sequence
from pathlib import Path

from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Reply, Stopped
from torchpace.measure.workers import SideCase
from torchpace.reasons import why
from torchpace.records.profiles import Profile

ELSEWHERE = "a timeraw_ case runs its code in a process of its own"
_REASONS = 3


def reasons(
    launcher: Launcher, side_cases: Sequence[SideCase], changed_packages: list[str]
) -> list[str]:
    """Why a case differs between the two sides."""
    case = side_cases[-1].case
    if runs_elsewhere(case):
        problem = ELSEWHERE
    else:
        try:
            base, head = profile(launcher, side_cases)
            return why.lines(base, head, changed_packages, why.quantity(case))[:_REASONS]
        except Stopped as stop:
            problem = stop.reason
    return [*why.package_line(changed_packages), f"could not be profiled: {problem}"]


def runs_elsewhere(case: Case) -> bool:
    """A `timeraw_` method only returns the code to time, so its own profile would mislead."""
    # `benchmark_name` can replace the name, but the code starts with the method's own.
    defined = re.findall(r"^\s*def (\w+)", case.benchmark.get("code", ""), re.MULTILINE)
    names = [case.name.rpartition(".")[2], *defined[:1]]
    return any(re.match(r"timeraw_|Timeraw[A-Z_]", name) for name in names)


def profile(
    launcher: Launcher, side_cases: Sequence[SideCase], folders: Sequence[Path] = ()
) -> list[Profile]:
    """One profile a case. `folders` receive their traces and generated code."""
    return [
        _profile(launcher, side_case, str(folders[number]) if folders else None)
        for number, side_case in enumerate(side_cases)
    ]


def _profile(launcher: Launcher, side_case: SideCase, folder: str | None) -> Profile:
    """Alone, so that the sides cannot clash over a port, a path or a device."""
    side = launcher.sides[side_case.side]
    stopped: dict[SideCase, Stopped] = {}
    reply = None
    with launcher.workers([side_case], stopped) as workers, launcher.phase("explaining"):
        if not stopped:
            reply = workers.ask(
                side_case,
                "profile",
                suite=str(side.suite),
                quantity=why.quantity(side_case.case),
                folder=folder,
            )
        workers.ask_all("teardown")
    if stopped or reply is None:
        raise stopped[side_case]
    return Profile.model_validate(_in_repository(reply["profile"], side))


def _in_repository(found: Reply, side: Side) -> Reply:
    """The worker's paths start at the suite's folder, or at the root of the installed project."""
    top = next((up for up in side.suite.parents if (up / ".git").exists()), side.suite.parent)
    suite = side.suite.relative_to(top)
    for rows, key in ((found["places"], "path"), (found.get("functions", []), "file")):
        for row in rows:
            if "in_suite" in row:
                row[key] = str(suite / row[key]) if row.pop("in_suite") else side.source(row[key])
    return found
