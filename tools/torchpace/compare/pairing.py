"""The paired test of two built sides, which `compare`, `calibrate`, `bisect` and anchors share."""

import math
import time
from collections.abc import Callable, Sequence

from torchpace.basics.progress import Outlook
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare import reach
from torchpace.compare.account import Account
from torchpace.compare.effort import Effort
from torchpace.compare.matching import Matching
from torchpace.compare.options import Options
from torchpace.compare.scouting import Scout
from torchpace.measure import rounds
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, Need, Plan
from torchpace.records import Comparison, Rule
from torchpace.stats import estimate
from torchpace.stats.estimate import Round

# As a share of the threshold, or of 5% if that is less: below it, more pairs help and turns do not.
_PAIR_ERROR = 0.25


class Pairing:
    """If `run` is interrupted once the suite is imported, `account` has what is known."""

    def __init__(
        self, workspace: Workspace, base: Side, head: Side, options: Options, stage: str = ""
    ) -> None:
        self._sides, self._options, self._stage = (base, head), options, stage
        self._step, self._note = workspace.step, workspace.note
        self._thresholds = workspace.thresholds
        # After `run`: every case of the suite, and the rounds of those measured, by label.
        self.known: list[Case] = []
        self.rounds: dict[str, list[Round]] = {}
        self.account: Account | None = None

    def run(self) -> Comparison:
        start, options = time.perf_counter(), self._options
        self._step(f"{self._stage}importing the suite", 0, 1, "")
        edits = reach.edits(*self._sides)
        change = reach.between(*self._sides, edits, options.edited)
        idle = change.empty and not options.measure_all
        records = options.question is None and not idle
        with Launcher(self._sides, options.allocator == "steady", records) as launcher:
            matching, scout = Matching(launcher, options), None
            self.known, measurements = matching.known, matching.measurements()
            change.take_suite(case.name for case in matching.cases)
            if records:
                inventories = matching.base, matching.head
                scout = Scout(self._sides, inventories, change, edits, options)
            effort = Effort(
                options.rule(), self._thresholds, matching.judged, scout.bases if scout else {},
                options.question, options.totals,
            )  # fmt: skip
            self.account = Account(options, launcher, matching, measurements, change, effort, scout)
            if idle:
                effort.bases |= dict.fromkeys(measurements, "identical")
            else:
                self._measure(self.account)
            if options.explain:
                self.account.explain(self._step, self._stage)
        for _, part, row in self.account.judged():
            self.rounds[row.label] = estimate.rounds(part.pairs(*part.side_cases))
        result = self.account.result()
        result.seconds = time.perf_counter() - start
        return result

    def _measure(self, account: Account) -> None:
        options, scout, effort = self._options, account.scout, account.effort
        if scout:
            waiting = scout.first(account.measurements)
        else:
            waiting = {
                one: Need(counting=one not in account.matching.judged(one))
                for one in account.measurements
                if one.running
            }
        outlook, unsettled = Outlook(), set(waiting)

        def settle() -> None:
            for measurement in [one for one in unsettled if one.begun]:
                unsettled.remove(measurement)
                if scout:
                    scout.settle(measurement)

        def needs(done: Sequence[Measurement]) -> dict[Measurement, Need]:
            settle()
            found = {} if options.listing else effort.needs(done)
            ended = (one for one in account.measurements if one not in found and one.rounds)
            outlook.after_round(
                (effort.verdict(one, one).verdict for one in ended),
                sum(one.seconds * effort.rounds_left(one, need) for one, need in found.items()),
            )
            return found

        def watch(number: int, done: int, total: int, measurement: Measurement) -> None:
            label = measurement.side_cases[1].case.label
            self._step(f"{self._stage}round {number}", done, total, label, outlook.now(done, total))

        if waiting:
            account.launcher.share_imports()
        _name_ignored([one.side_cases[1].case for one in waiting], self._note)
        plan = Plan(
            needs,
            math.inf if options.budget is None else options.budget,
            error=_PAIR_ERROR * max(options.within, Rule().threshold),
            recorder=scout,
        )
        try:
            rounds.measure(account.launcher, waiting, plan, watch)
        finally:
            settle()
            if scout:
                scout.keep(account.measurements)


def _name_ignored(chosen: Sequence[Case], note: Callable[[str], None]) -> None:
    names = {
        name
        for case in chosen
        for name in case.benchmark.get("sampling", ())
        if name != "repeat" or case.benchmark["warmup_time"] != 0
    }
    if names:
        note(f"pairs are sampled as needed, so only `run` uses {', '.join(sorted(names))}")
