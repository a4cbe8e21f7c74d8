"""`torchpace explain`: what one case does, or how that differs between two sides."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from torchpace.basics import files
from torchpace.cases import Case, Selection
from torchpace.checkout import sides
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Stopped
from torchpace.measure.workers import SideCase
from torchpace.options import shared
from torchpace.options.requests import Explain
from torchpace.reasons import edits, flames, profiling, why
from torchpace.records.profiles import Profile

_LISTED = 12


class Explanation(NamedTuple):
    case: Case
    # For each side.
    labels: list[str]
    profiles: list[Profile]
    # How two sides differ.
    why: list[str]
    # The flame graph, if the case has one.
    page: Path | None


def explain(workspace: Workspace, request: Explain) -> Explanation:
    selection, base, head = (
        shared.selection(request.case, request.param),
        request.base,
        request.head,
    )
    both = bool(base or any(request.variables))
    targets: tuple[sides.Target, ...]
    targets = (
        sides.targets(workspace, base, head, request.variables)
        if both
        else (sides.target(workspace, None),)
    )
    workspace.step("building", 0, 1, "")
    with (
        sides.built(workspace, *targets) as built,
        Launcher([side.setting(TORCHPACE_ONE_OFF="{}") for side in built]) as launcher,
        Launcher(built) as suite_launcher,
    ):
        # The suite's own cases come first; the one-off axes add those that it leaves out.
        try:
            case, launcher = _one_case(suite_launcher, selection), suite_launcher
        except _NoMatch:
            case = _one_case(launcher, selection)
        if profiling.runs_elsewhere(case):
            raise UsageError(f"{case.label} cannot be profiled: {profiling.ELSEWHERE}")
        workspace.step("profiling", 0, 1, case.label)
        folder = Path(request.output).absolute() if request.output else _folder(case)
        folders = [folder / "base", folder / "head"] if both else [folder]
        for one in folders:
            one.mkdir(parents=True, exist_ok=True)
        try:
            found = profiling.profile(
                launcher, [SideCase(n, case) for n in range(len(built))], folders
            )
        except Stopped as stop:
            raise BrokenError(f"{case.label} {stop.status}: {stop.reason}") from None
        builds = [launcher.inventory(number).build for number in range(len(built))]
        edited = edits.used(edits.between(*built), found[1]) if both else []
    labels, lines, page = [target.label for target in targets], [], None
    if both:
        lines = why.lines(found[0], found[1], why.packages(*builds), why.quantity(case), edited)
    if boxes := flames.boxes(found):
        page = folder / "flame.html"
        files.write(page, flames.page(case.shown, labels, lines, boxes))
    return Explanation(case, labels, found, lines, page)


def _folder(case: Case) -> Path:
    # Ignored by git, or the traces would become part of the working tree that is measured.
    files.write(Path("explain/.gitignore"), "*\n")
    return Path("explain", re.sub(r"[^\w.@-]+", "_", case.label).strip("_")[:120]).absolute()


class _NoMatch(UsageError):
    pass


def _one_case(launcher: Launcher, selection: Selection) -> Case:
    """Of several, the timed one that is nearest to its class's usual parameters, and runs here."""
    inventory = launcher.inventory(len(launcher.sides) - 1)
    if not inventory.benchmarks:
        raise BrokenError(f"the suite does not import: {'; '.join(inventory.errors.values())}")
    try:
        found = selection.take(inventory.cases)
    except UsageError as error:
        raise _NoMatch(str(error)) from None
    # A whole name may also be the start of another.
    found = [case for case in found if {*case.names} & {*selection.patterns}] or found
    found = [case for case in found if case.metric == "time"] or found
    unusual = {case: _unusual(case) for case in found}
    least = min(unusual.values())
    found = [case for case in found if unusual[case] == least]
    if 1 < len(found) <= _LISTED:
        running = list(itertools.islice((c for c in found if not _skips(launcher, c)), 2))
        found = running if len(running) == 1 else found
    if len(found) > 1:
        listed = "".join(f"\n  {case.label}" for case in found[:_LISTED])
        raise UsageError(
            f"{len(found)} cases match {', '.join(selection.words)}. Name one, or narrow them"
            f" with --param:{listed}" + "\n  …" * (len(found) > _LISTED)
        )
    return found[0]


def _unusual(case: Case) -> int:
    """How many of its parameters differ from what the class's `rank_params` give them."""
    usual = case.benchmark.get("rank_params")
    count = 0
    for name, wanted in usual.items() if isinstance(usual, dict) else ():
        # A value that names another parameter follows that one.
        values = wanted if isinstance(wanted, list) else [case.params.get(str(wanted), wanted)]
        count += str(case.params.get(name)) not in map(str, values)
    return count


def _skips(launcher: Launcher, case: Case) -> bool:
    stopped: dict[SideCase, Stopped] = {}
    with launcher.workers([SideCase(len(launcher.sides) - 1, case)], stopped) as workers:
        workers.ask_all("teardown")
    return any(stop.status == "skipped" for stop in stopped.values())
