"""Untimed runs of a case that record what it does."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Reply, Stopped
from torchpace.measure.workers import SideCase, Workers
from torchpace.reasons import why
from torchpace.records.profiles import Profile

ELSEWHERE = "it runs in a process that torchpace cannot look into"


def attempt(launcher: Launcher, side_cases: Sequence[SideCase]) -> list[Profile] | str:
    """A profile of each case, or why there can be none."""
    if runs_elsewhere(side_cases[-1].case):
        return ELSEWHERE
    try:
        return profile(launcher, side_cases)
    except Stopped as stop:
        return stop.reason


def runs_elsewhere(case: Case) -> bool:
    """A `timeraw_` method only returns the code to time, so its own profile would mislead."""
    if case.is_command:
        return not case.benchmark["commands"][case.values[0]]
    # `benchmark_name` can replace the name, but the code starts with the method's own.
    defined = re.findall(r"^\s*def (\w+)", case.benchmark.get("code", ""), re.MULTILINE)
    names = [case.name.rpartition(".")[2], *defined[:1]]
    return any(re.match(r"timeraw_|Timeraw[A-Z_]", name) for name in names)


def profile(
    launcher: Launcher, side_cases: Sequence[SideCase], folders: Sequence[Path] = ()
) -> list[Profile]:
    """One profile a case. `folders` receive their traces and generated code."""
    return [
        _profile(launcher, side_case, folders[number] if folders else None)
        for number, side_case in enumerate(side_cases)
    ]


def _profile(launcher: Launcher, side_case: SideCase, folder: Path | None) -> Profile:
    """Alone, so that the sides cannot clash over a port, a path or a device."""
    stopped: dict[SideCase, Stopped] = {}
    # `explain` has no comparison's record of what the head's `setup` runs.
    trace = bool(folder and side_case.side) or None
    # The worker cannot write to the user's folder.
    own = tempfile.mkdtemp(dir=launcher.folder) if folder else None
    with launcher.workers([side_case], stopped, trace) as workers, launcher.phase("explaining"):
        found = of_workers(launcher.sides, workers, own)
        workers.ask_all("teardown")
    if stopped:
        raise stopped[side_case]
    if folder:
        found[side_case].files = [shutil.copy(file, str(folder)) for file in found[side_case].files]
    source = launcher.sides[side_case.side].contents.source
    found[side_case].set_up = [(source(file), line) for file, line in workers.traces[side_case].ran]
    return found[side_case]


def of_workers(
    sides: Sequence[Side], workers: Workers, folder: str | None = None
) -> dict[SideCase, Profile]:
    """One after another, since a profile has times."""
    found = {}
    for side_case in list(workers.children):
        quantity = why.quantity(side_case.case)
        if reply := workers.ask(side_case, "profile", quantity=quantity, folder=folder):
            side = sides[side_case.side]
            found[side_case] = parse(reply["profile"], side)
    return found


def parse(found: Reply, side: Side) -> Profile:
    """The worker's paths start at the suite's folder, or at the root of the installed project."""
    suite = Path(side.suite_places[0] if side.suite_places else side.suite.name)
    for rows, key in ((found["places"], "path"), (found.get("functions", []), "file")):
        for row in (row for row in rows if "in_suite" in row):
            in_suite = row.pop("in_suite")
            row[key] = str(suite / row[key]) if in_suite else side.contents.source(row[key])
    return Profile.model_validate(found)
