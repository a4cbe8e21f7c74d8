"""Records each case of the working tree once, and ranks what the records show to be avoidable."""

import collections
import itertools
import time
from collections.abc import Iterator, Sequence

from torchpace.audit import wastes
from torchpace.audit.wastes import Recorded, Waste
from torchpace.basics import units
from torchpace.cases import Case
from torchpace.checkout import sides
from torchpace.checkout.workspace import Workspace
from torchpace.compare import work
from torchpace.errors import BrokenError, NoMatch
from torchpace.measure import growing
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import Stopped
from torchpace.measure.profiles import parse
from torchpace.measure.workers import SideCase
from torchpace.options.requests import Audit as Request
from torchpace.reasons import profiling
from torchpace.reasons.clues import of_gpu
from torchpace.records.findings import Audit
from torchpace.worker import protocol

# A function that so many tests could not grow is not tried again.
_MOST_TRIES = 2


def audit(workspace: Workspace, request: Request) -> Audit:
    start = time.monotonic()
    workspace.step("building", 0, 1, "")
    with sides.built(workspace, sides.target(workspace, None)) as (side,):
        auditor = _Auditor(workspace, request)
        for suite in side.suites:
            with Launcher([side.running(suite)]) as launcher:
                auditor.record_suite(launcher)
    if auditor.unmatched and not auditor.chosen:
        raise auditor.unmatched
    if names := list(dict.fromkeys(auditor.not_grown.values())):
        auditor.notes.insert(0, f"Could not be grown, and so not audited: {units.some(names, 3)}.")
    return Audit(
        findings=[waste.finding for waste in _ranked(auditor.wastes)],
        recorded=auditor.recorded,
        not_reached=auditor.not_reached,
        left_out=auditor.left_out,
        gpu=workspace.gpu,
        seconds=time.monotonic() - start,
        notes=list(dict.fromkeys(auditor.notes))[:10],
    )


def _ranked(found: Sequence[Waste]) -> list[Waste]:
    """Of several findings of one kind in one function, the dearest."""
    copying = {(w.finding.path, w.finding.line) for w in found if w.finding.kind == "host_copies"}
    dearest: dict[object, Waste] = {}
    for waste in sorted(found, key=lambda waste: -waste.seconds):
        finding = waste.finding
        # A copy waits too, and says more of its cause.
        if finding.kind != "waits" or (finding.path, finding.line) not in copying:
            dearest.setdefault((finding.path, finding.function, finding.kind), waste)
    return list(dearest.values())


class _Auditor:
    def __init__(self, workspace: Workspace, request: Request) -> None:
        self._workspace, self._selection = workspace, request.selection
        self._end = time.monotonic() + request.budget
        self._tries = collections.Counter[tuple[str, str]]()
        self.not_grown: dict[tuple[str, str], str] = {}
        self.wastes: list[Waste] = []
        self.left_out: dict[str, str] = {}
        self.notes: list[str] = []
        self.chosen = self.recorded = self.not_reached = 0
        self.unmatched: NoMatch | None = None

    def record_suite(self, launcher: Launcher) -> None:
        self._workspace.step("importing the suite", 0, 1, "")
        inventory = launcher.inventory(0)
        if not inventory.benchmarks:
            raise BrokenError(f"the suite does not import: {'; '.join(inventory.errors.values())}")
        self.left_out |= inventory.errors
        try:
            cases = [c for c in self._selection.take(inventory.cases) if c.metric == "time"]
        except NoMatch as error:
            self.unmatched, cases = error, []
        self.chosen += len(cases)
        for done, case in enumerate(_spread(cases)):
            if done and time.monotonic() > self._end:
                self.not_reached += len(cases) - done
                break
            self._workspace.step("recording", done, len(cases), case.label)
            try:
                for recorded in self._records(launcher, SideCase(0, case)):
                    self.recorded += 1
                    self.wastes += wastes.in_record(recorded, launcher.sides[0].suite.places)
                    self.notes += of_gpu.caveats(recorded.profile)
            except Stopped as stop:
                self.left_out[case.label] = f"{stop.status}: {stop.reason}"

    def _records(self, launcher: Launcher, whole: SideCase) -> Iterator[Recorded]:
        """A test is recorded by those of its calls that no other test has made."""
        if not whole.case.policy.surveyed:
            yield _record(launcher, whole)
            return
        for call in growing.calls_of(launcher, [whole])[0]:
            if self.recorded and time.monotonic() > self._end:
                self.not_reached += 1
                return
            # Many classes may share one `__call__`.
            function = call["id"]["function"], call["owner"]
            # A constructor's time is paid once.
            if not call["id"]["outermost"] or growing.constructs(call):
                continue
            if self._tries[function] >= _MOST_TRIES:
                continue
            self._tries[function] += 1
            try:
                (grown,) = growing.grow(launcher, [whole], call)
            except growing.NotGrown as cause:
                self.not_grown[function] = f"{function[0]} ({cause})"
                continue
            self._tries[function] = _MOST_TRIES
            self.not_grown.pop(function, None)
            half = _record(launcher, growing.halved(grown)).profile
            yield _record(launcher, grown)._replace(half=half)


def _record(launcher: Launcher, side_case: SideCase) -> Recorded:
    stopped: dict[SideCase, Stopped] = {}
    case, side = side_case.case, launcher.sides[0]
    if not case.can_be_profiled:
        raise Stopped("skipped", profiling.ELSEWHERE)
    with launcher.workers([side_case], stopped) as workers:
        counted = workers.count(placed=True).get(side_case, protocol.Work(counts={}))
        counts, data = counted["counts"], counted.get("profile")
        if case.policy.repeatable and case.policy.must_run and not side.simulates_gpu:
            counts["kept_bytes"] = work.retained(workers, patient=True).get(side_case, 0)
        elif not (case.policy.repeatable or side.simulates_gpu):
            # What a program holds at its end, or at a step's, need be no leak.
            counts.pop("kept_bytes", None)
        if workers.children and (not data or counts.get("graphs")):
            reply = workers.ask(side_case, protocol.TakeProfile("other"))
            data = reply["profile"] if reply else None
        workers.ask_all(protocol.TearDown())
    if stopped or not data:
        raise stopped.get(side_case) or Stopped("skipped", "it gave no profile")
    return Recorded(case, counts, parse(data, side))


def _spread(cases: Sequence[Case]) -> list[Case]:
    """Each module in turn, and one case of each test before a second of any."""
    turns, by_module = collections.Counter[str](), collections.defaultdict(list)
    for case in cases:
        turns[case.name] += 1
        by_module[turns[case.name], case.module].append(case)
    ordered: list[Case] = []
    for _, modules in itertools.groupby(sorted(by_module), key=lambda key: key[0]):
        rows = itertools.zip_longest(*(by_module[key] for key in modules))
        ordered += filter(None, itertools.chain.from_iterable(rows))
    return ordered
