"""`torchpace explain`: what one case does, or how that differs between two sides."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchpace.basics import files
from torchpace.cases import Case, Selection, exactly
from torchpace.checkout import sides
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, UsageError
from torchpace.measure import growing
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Stopped
from torchpace.measure.workers import SideCase
from torchpace.options import shared
from torchpace.options.requests import Explain
from torchpace.reasons import edits, flames, profiling, why
from torchpace.records.profiles import Explained, Profile
from torchpace.suites.base import Suite
from torchpace.worker import protocol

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

    def as_record(self) -> Explained:
        base = self.profiles[0] if len(self.profiles) > 1 else None
        return Explained(case=self.case.label, why=self.why, base=base, head=self.profiles[-1])


def explain(workspace: Workspace, request: Explain) -> Explanation:
    selection = shared.selection(request.case, request.param)
    both = bool(request.base or any(request.variables))
    targets: tuple[sides.Target, ...] = (
        sides.targets(workspace, request.base, request.head, request.variables)
        if both
        else (sides.target(workspace, None),)
    )
    workspace.step("building", 0, 1, "")
    with sides.built(workspace, *targets) as built, _finding(built, selection) as (launcher, case):
        if not case.can_be_profiled:
            raise UsageError(f"{case.label} cannot be profiled: {profiling.ELSEWHERE}")
        workspace.step("profiling", 0, 1, case.label)
        folder = Path(request.output).absolute() if request.output else _folder(case)
        folders = [folder / "base", folder / "head"] if both else [folder]
        profiles = _profiles(launcher, case, folders)
        builds = [launcher.inventory(number).build for number in range(len(built))]
        edited = edits.used(edits.between(*launcher.sides), profiles[1]) if both else []
    labels, lines, page = [target.label for target in targets], [], None
    if both:
        base, head = profiles
        lines = why.lines(base, head, why.packages(*builds), why.quantity(case), edited)
    if boxes := flames.boxes(profiles):
        page = folder / "flame.html"
        files.write(page, flames.page(case.shown, labels, lines, boxes))
    return Explanation(case, labels, profiles, lines, page)


@contextlib.contextmanager
def _finding(built: Sequence[Side], selection: Selection) -> Iterator[tuple[Launcher, Case]]:
    """The case in the first suite that has it. One-off axes add cases that a suite leaves out."""
    attempts: list[tuple[dict[str, str], Suite]] = [({}, suite) for suite in built[0].suites]
    attempts += (({"TORCHPACE_ONE_OFF": "{}"}, s) for s in built[0].suites if s.policy.repeatable)
    for attempt in attempts:
        variables, suite = attempt
        with Launcher([side.running(suite).setting(**variables) for side in built]) as launcher:
            try:
                case = _grown_call(launcher, selection) or _one_case(launcher, selection)
            except _NoMatch:
                if attempt is attempts[-1]:
                    raise
                continue
            yield launcher, case
            return


def _profiles(launcher: Launcher, case: Case, folders: Sequence[Path]) -> list[Profile]:
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    side_cases = [SideCase(side, case) for side in range(len(folders))]
    try:
        return profiling.profile(launcher, side_cases, folders)
    except Stopped as stop:
        raise BrokenError(f"{case.label} {stop.status}: {stop.reason}") from None


def _folder(case: Case) -> Path:
    # Ignored by git, or the traces would become part of the working tree that is measured.
    # The folder above may be the user's own.
    folder = Path("explain", re.sub(r"[^\w.@-]+", "_", case.label).strip("_")[:120]).absolute()
    files.write(folder / ".gitignore", "*\n")
    return folder


class _NoMatch(UsageError):
    pass


def _grown_call(launcher: Launcher, selection: Selection) -> Case | None:
    """The one that the pattern is the label of, if it is such a label."""
    named = growing.LABEL.fullmatch(selection.patterns[0])
    if not (named and launcher.sides[0].suite.policy.surveyed):
        return None
    test = _one_case(launcher, Selection([exactly(named["test"])]))
    tests = [SideCase(side, test) for side in range(len(launcher.sides))]
    cause = "the test makes no such call"
    for call in growing.calls_of(launcher, tests)[-1]:
        if call["id"]["function"] == named["function"]:
            try:
                case = growing.grow(launcher, tests, call, until=named["size"])[-1].case
            except growing.NotGrown as error:
                cause = str(error)
                continue
            if case.params["size"] == named["size"]:
                return case
            cause = f"it grows to other sizes, such as {case.params['size']}"
    raise UsageError(f"{named['function']} cannot be grown to {named['size']}: {cause}")


def _one_case(launcher: Launcher, selection: Selection) -> Case:
    """Of several, the timed one that is nearest to its class's usual parameters, and runs here."""
    inventory = launcher.inventory(len(launcher.sides) - 1)
    if not inventory.benchmarks:
        raise BrokenError(f"the suite does not import: {'; '.join(inventory.errors.values())}")
    try:
        matching = selection.take(inventory.cases)
    except UsageError as error:
        raise _NoMatch(str(error)) from None
    # A whole name may also be the start of another.
    matching = [case for case in matching if {*case.names} & {*selection.patterns}] or matching
    matching = [case for case in matching if case.metric == "time"] or matching
    unusual = {case: _unusual(case) for case in matching}
    least = min(unusual.values())
    matching = [case for case in matching if unusual[case] == least]
    if 1 < len(matching) <= _LISTED:
        running = list(itertools.islice((c for c in matching if not _skips(launcher, c)), 2))
        matching = running if len(running) == 1 else matching
    if len(matching) > 1:
        listed = "".join(f"\n  {case.label}" for case in matching[:_LISTED])
        if len(matching) > _LISTED:
            listed += "\n  …"
        raise UsageError(
            f"{len(matching)} cases match {', '.join(selection.words)}. Name one, or narrow them"
            f" with --param:{listed}"
        )
    return matching[0]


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
        workers.ask_all(protocol.TearDown())
    return any(stop.status == "skipped" for stop in stopped.values())
