"""Directs a comparison's rounds to where the doubt is, and reads the verdicts off them."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.compare import forecasts, parts, verdict, work
from torchpace.compare.counters import COUNTERS
from torchpace.compare.options import Options
from torchpace.compare.triage import Triage
from torchpace.measure.measurement import Measurement, NextRound
from torchpace.records import CaseVerdict, Rule
from torchpace.stats import estimate, procedure
from torchpace.stats.procedure import Finding
from torchpace.worker.protocol import START_UP

# A case that does not look worse has its long pair by then, the last that `same` needs.
_ROUNDS_BEFORE_LONG = 5
# The rounds that `same` takes.
_USUAL_ROUNDS = 6
# A function's own clock fails the check only when that is far slower. It is read on a first call
# with a test's few numbers, where one more cheap operator can add half.
_CLOCK_FLOOR = 1.0
_CLEARLY_SLOWER, _NOT_FAR_SLOWER = 1.25, 1.6


class Scheduler:
    """`thresholds` are asv's `regressions_thresholds`."""

    def __init__(self, options: Options, thresholds: Mapping[str, float], triage: Triage) -> None:
        self._options, self._thresholds, self._triage = options, thresholds, triage
        self._bases = triage.bases
        self.rule = options.rule()
        # What gets a verdict, of a measurement and its parts.
        self.judged: Callable[[Measurement], Sequence[Measurement]] = lambda whole: [whole]

    def needs(self, measurements: Sequence[Measurement]) -> dict[Measurement, NextRound]:
        """After each round. Those that go on after the first share the error rate."""
        needs, gated = {}, 0
        for whole in (case for case in measurements if case.begun and not case.stopped):
            with_rounds = [part for part in self.judged(whole) if part.rounds]
            recount = work.unconfirmed(whole) and self._triage.confirms(whole)
            steady = (part for part in with_rounds if not parts.is_clock(part.case))
            if recount or not all(map(self._passes_screen, steady)):
                self._bases[whole] = "measured"
            if self._bases.get(whole) == "identical":
                continue
            by_part = {part: need for part in with_rounds if (need := self._need(whole, part))}
            gated += sum(part.case.better is not None for part in by_part)
            if by_part or recount:
                needs[whole] = _together(whole, by_part, recount)
        self.rule.family = self.rule.family or gated
        return needs

    def _passes_screen(self, part: Measurement) -> bool:
        rounds = estimate.rounds(part.pairs(*part.side_cases))
        return verdict.passes_screen(part.case, rounds, self._rule_for(part.case))

    def _finding(self, whole: Measurement, part: Measurement) -> Finding:
        pairs = part.pairs(*part.side_cases)
        if self._options.question:
            return self._options.question(estimate.rounds(pairs))
        screened = self._bases.get(whole) == "screened"
        return verdict.find(part.case, pairs, self._rule_for(part.case), screened, _differs(whole))

    def _need(self, whole: Measurement, part: Measurement) -> NextRound | None:
        finding, pairs = self._finding(whole, part), part.pairs(*part.side_cases)
        # A clock matters only where it shows what the whole test does not.
        is_extra = parts.is_clock(part.case) and not self._options.clocks
        if is_extra and (not finding.suspect or self._finding(whole, whole).outcome == "up"):
            return None
        # Its grown calls decide, unless it is far slower.
        is_minor = part is whole and len(pairs) > 1 and finding.ratio < _NOT_FAR_SLOWER
        if (
            is_minor
            and self._triage.at_size(whole)
            and not self._triage.change.edits_outside_functions
        ):
            return None
        screened = self._bases.get(whole) == "screened"
        lacks_long_pair = not screened and self._lacks_long_pair(part, finding)
        if finding.settled and not lacks_long_pair:
            return None
        # A value that has never varied needs only a few more rounds.
        exact = not part.timed and finding.suspect and verdict.is_constant(pairs)
        far_worse = verdict.looks_far_worse(finding, self._rule_for(part.case))
        brief = far_worse and not part.case.policy.repeatable
        # No clock can add to the failure of a test that no grown call may excuse.
        is_enough = brief and part is whole and not self._triage.at_size(whole)
        return NextRound(
            brief=brief,
            clocked=not is_enough or bool(self._options.clocks),
            long_pair=lacks_long_pair or finding.of_total,
            rough=screened or "grown" in part.case.benchmark,
            urgent=finding.suspect,
            ignore_budget=exact or far_worse or self._keeps_reading_worse(part, finding),
        )

    def _keeps_reading_worse(self, part: Measurement, finding: Finding) -> bool:
        """A budget that the user has not chosen must not let such a case pass."""
        floor = math.log1p(self._rule_for(part.case).floor)
        # What matters most gets rounds enough to outvote a disturbed one.
        matters = "grown" in part.case.benchmark or finding.ratio > _CLEARLY_SLOWER
        is_early = matters and len(finding.logs) < Rule().patience
        is_steady = is_early or min(finding.logs) > floor
        return self._options.budget is None and finding.suspect and is_steady

    def _lacks_long_pair(self, part: Measurement, finding: Finding) -> bool:
        """Only a long pair meets the calls that are slow now and then."""
        policy = part.case.policy
        is_repeated = part.timed and policy.repeatable and not parts.is_clock(part.case)
        is_repeated &= not policy.surveyed
        if not (self._options.totals and is_repeated):
            return False
        rounds = estimate.rounds(part.pairs(*part.side_cases))
        due = finding.settled or (len(rounds) >= _ROUNDS_BEFORE_LONG and not finding.suspect)
        return due and finding.outcome != "up" and not any(taken.long for taken in rounds)

    def rounds_left(self, measurement: Measurement, need: NextRound) -> int:
        """A guess: what a clear change takes for a suspect, and what `same` takes for any other."""
        clear = need.urgent and not (need.counting or _differs(measurement))
        usual = math.log2(procedure.odds(self.rule)) + 2 if clear else _USUAL_ROUNDS
        return max(1, round(2 if need.rough else usual) - len(measurement.rounds))

    def _floor(self, case: Case) -> float | None:
        """The case's own, if it has one."""
        floor = case.floor(self._thresholds)
        counter = COUNTERS.get(case.benchmark.get("counter", ""))
        if floor is None and self._options.has_usual_floor:
            policy = case.policy
            floors = {"time": policy.floor, "peakmem": policy.resident_floor}
            floor = policy.counter_floor if counter else floors.get(case.metric)
        if counter and counter.floor:
            return max(counter.floor, self.rule.floor if floor is None else floor)
        if parts.is_clock(case):
            return max(_CLOCK_FLOOR, self.rule.floor if floor is None else floor)
        return floor

    def _rule_for(self, case: Case) -> Rule:
        floor = self._floor(case)
        return self.rule if floor is None else self.rule.model_copy(update={"floor": floor})

    def verdict(self, whole: Measurement, part: Measurement) -> CaseVerdict:
        base, head = map(part.stopped.get, part.side_cases)
        basis = self._bases.get(whole, "measured")
        if basis == "identical":
            row = verdict.unmeasured(part.case, base, head)
            if not part.stopped:
                row.verdict, row.ratio = "same", 1.0
            row.basis = basis
        elif part.untimed and part.timed and part.is_compared and not part.rounds:
            row = verdict.unmeasured(part.case, None, None)
            row.verdict, row.basis = "skipped" if part.uncounted else "same", "counted"
            row.reason = part.uncounted
        elif verdict.hangs(part):
            row = verdict.of_hang(part)
        else:
            row = verdict.of_case(
                part.case,
                part.pairs(*part.side_cases),
                base,
                head,
                self._rule_for(part.case),
                screened=basis == "screened",
                differs=_differs(whole),
            )
        row.floor = self._floor(part.case)
        if self._options.device:
            forecasts.check_fit(row, self._options.device)
        if row.clock and row.pairs:
            added = parts.cushion(row.clock)
            row.base, row.head = (max(0, (time or 0) - added) for time in (row.base, row.head))
            if added > max(0.01, row.base / 10):
                cushion = f"its ratio counts {units.quantity(added, 'seconds')} more on each side"
                row.reason = "; ".join(filter(None, [row.reason, cushion]))
        if part is whole:
            row.counts, row.varies = work.counts(whole), work.varying(whole)
            row.threaded = whole.threaded and whole.case.policy.repeatable
            row.start_up = _median_of(whole, "start_up")
            row.before_steps = _median_of(whole, START_UP)
        return row


def _together(
    whole: Measurement, by_part: Mapping[Measurement, NextRound], recount: bool
) -> NextRound:
    """One round that serves a case and all its parts."""
    counted = [part for part in by_part if part is not whole and not parts.is_observed(part.case)]
    return by_part.get(whole, NextRound(reading=len(counted) < len(by_part)))._replace(
        counting=recount or bool(counted),
        # Once a part is sure to fail, the others need no closer look.
        brief=any(need.brief for need in by_part.values()),
        urgent=recount or any(need.urgent for need in by_part.values()),
        ignore_budget=recount or any(need.ignore_budget for need in by_part.values()),
    )


def _differs(measurement: Measurement) -> bool:
    """Whether its 95% interval decides, in the place of the stricter test for identical code.

    That test needs about 15 rounds, which is too many where each run has a process of its own.
    """
    policy = measurement.case.policy
    return work.has_moved(measurement) or policy.surveyed or not policy.repeatable


def _median_of(measurement: Measurement, name: str) -> tuple[float, float] | None:
    pairs = [pair for pairs in measurement.observed for pair in pairs]
    base, head = (
        [pair[side][name] for pair in pairs if name in pair.get(side, ())]
        for side in measurement.side_cases
    )
    return (statistics.median(base), statistics.median(head)) if base and head else None
