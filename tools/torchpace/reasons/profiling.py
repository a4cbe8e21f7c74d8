"""Untimed runs of a case that record what it does."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchpace.checkout.sides import Side
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Stopped
from torchpace.measure.profiles import parse
from torchpace.measure.workers import SideCase, Workers
from torchpace.reasons import why
from torchpace.records.profiles import Profile
from torchpace.worker import protocol

ELSEWHERE = "it runs in a process that torchpace cannot look into"


def attempt(
    launcher: Launcher, side_cases: Sequence[SideCase], operators: bool = True
) -> list[Profile] | str:
    """A profile of each case, or why there can be none."""
    if not side_cases[-1].case.can_be_profiled:
        return ELSEWHERE
    try:
        return [_profile(launcher, side_case, None, operators) for side_case in side_cases]
    except Stopped as stop:
        return stop.reason


def profile(
    launcher: Launcher, side_cases: Sequence[SideCase], folders: Sequence[Path]
) -> list[Profile]:
    """One profile a case. `folders` receive their traces and generated code."""
    return [_profile(launcher, *pair) for pair in zip(side_cases, folders, strict=True)]


def _profile(
    launcher: Launcher, side_case: SideCase, folder: Path | None, operators: bool = True
) -> Profile:
    """Alone, so that the sides cannot clash over a port, a path or a device."""
    stopped: dict[SideCase, Stopped] = {}
    # `explain` has no comparison's record of what the head's `setup` runs.
    tracing: protocol.Tracing = "calls" if folder and side_case.side else "off"
    # The worker cannot write to the user's folder.
    own = tempfile.mkdtemp(dir=launcher.folder) if folder else None
    with launcher.workers([side_case], stopped, tracing) as workers, launcher.phase("explaining"):
        profiles = of_workers(launcher.sides, workers, own, operators)
        workers.ask_all(protocol.TearDown())
    if stopped:
        raise stopped[side_case]
    if folder:
        profiles[side_case].files = [
            shutil.copy(file, str(folder)) for file in profiles[side_case].files
        ]
    source = launcher.sides[side_case.side].contents.source
    profiles[side_case].set_up = [
        (source(file), line) for file, line in workers.traces[side_case].ran
    ]
    return profiles[side_case]


def of_workers(
    sides: Sequence[Side], workers: Workers, folder: str | None = None, operators: bool = True
) -> dict[SideCase, Profile]:
    """One after another, since a profile has times."""
    profiles = {}
    for side_case in list(workers.children):
        quantity = why.quantity(side_case.case)
        if reply := workers.ask(side_case, protocol.TakeProfile(quantity, folder, operators)):
            side = sides[side_case.side]
            profiles[side_case] = parse(reply["profile"], side)
    return profiles
