"""Directs a comparison's rounds to where the doubt is."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

from torchpace.cases import Case
from torchpace.compare import verdict, work
from torchpace.measure.measurement import Measurement, Need
from torchpace.records import Basis, CaseVerdict, Rule
from torchpace.stats import estimate, procedure
from torchpace.stats.estimate import Round
from torchpace.stats.procedure import Finding

# Puts another question to a case's rounds than whether it has changed.
Question = Callable[[Sequence[Round]], Finding]
# A case that does not look worse has its long pair by then, the last that `same` needs.
_ROUNDS_BEFORE_LONG = 5


@dataclasses.dataclass
class Effort:
    rule: Rule
    # asv's `regressions_thresholds`.
    thresholds: Mapping[str, float]
    # What gets a verdict, of a measurement and its counters.
    judged: Callable[[Measurement], Sequence[Measurement]]
    # One that is not in here is measured.
    bases: dict[Measurement, Basis]
    question: Question | None = None
    # Whether to look for calls that are slow only now and then.
    totals: bool = True

    def needs(self, measurements: Sequence[Measurement]) -> dict[Measurement, Need]:
        """After each round. Those that go on after the first share the error rate."""
        found, gated = {}, 0
        for measurement in (one for one in measurements if one.begun and not one.stopped):
            parts = [one for one in self.judged(measurement) if one.rounds]
            if not all(map(self._passes_screen, parts)) or work.unconfirmed(measurement):
                self.bases[measurement] = "measured"
            if self.bases.get(measurement) == "identical":
                continue
            needs = {part: need for part in parts if (need := self._need(measurement, part))}
            gated += sum(part.side_cases[1].case.better is not None for part in needs)
            owed = work.unconfirmed(measurement)
            if needs or owed:
                observed = bool(needs) and measurement.side_cases[1].case.is_command
                own = needs.get(measurement, Need(reading=observed))
                found[measurement] = own._replace(
                    counting=owed or (bool(needs.keys() - {measurement}) and not observed),
                    urgent=owed or any(need.urgent for need in needs.values()),
                    overtime=owed or any(need.overtime for need in needs.values()),
                )
        self.rule.family = self.rule.family or gated
        return found

    def _passes_screen(self, part: Measurement) -> bool:
        case = part.side_cases[1].case
        rounds = estimate.rounds(part.pairs(*part.side_cases))
        return verdict.passes_screen(case, rounds, self._rule_for(case))

    def _need(self, whole: Measurement, part: Measurement) -> Need | None:
        case, pairs = part.side_cases[1].case, part.pairs(*part.side_cases)
        rounds, rule = estimate.rounds(pairs), self._rule_for(case)
        screened = self.bases.get(whole) == "screened"
        if self.question:
            finding = self.question(rounds)
        else:
            finding = verdict.find(case, pairs, rule, screened, _differs(whole))
        due = finding.settled or (len(rounds) >= _ROUNDS_BEFORE_LONG and not finding.suspect)
        owed = self.totals and part.timed and not screened and finding.outcome != "up"
        owed = owed and due and not any(one.long for one in rounds)
        if finding.settled and not owed:
            return None
        # A value that has never varied needs only a few more rounds.
        exact = not part.timed and finding.suspect and verdict.is_constant(pairs)
        overtime = exact or verdict.looks_far_worse(finding, rule)
        return Need(owed or finding.of_total, screened, finding.suspect, overtime)

    def rounds_left(self, measurement: Measurement, need: Need) -> int:
        """A guess: what a clear change takes for a suspect, and what `same` takes for any other."""
        clear = need.urgent and not (need.counting or _differs(measurement))
        usual = math.log2(procedure.odds(self.rule)) + 2 if clear else work.REPEATS
        return max(1, round(2 if need.rough else usual) - len(measurement.rounds))

    def _rule_for(self, case: Case) -> Rule:
        own = case.floor(self.thresholds)
        return self.rule if own is None else self.rule.model_copy(update={"floor": own})

    def verdict(self, whole: Measurement, part: Measurement) -> CaseVerdict:
        base, head = part.side_cases
        stops, basis = part.stopped, self.bases.get(whole, "measured")
        if basis == "identical":
            result = verdict.unmeasured(head.case, stops.get(base), stops.get(head))
            if not stops:
                result.verdict, result.ratio = "same", 1.0
            result.basis = basis
        else:
            result = verdict.of_case(
                head.case, part.pairs(base, head), stops.get(base), stops.get(head),
                self._rule_for(head.case), basis == "screened", _differs(whole),
            )  # fmt: skip
        result.floor = head.case.floor(self.thresholds)
        if part is whole:
            result.counts, result.varies = work.counts(whole), work.varying(whole)
            result.threaded = whole.threaded and not head.case.is_command
            starts = [
                [one["start_up"] for one in whole.observed.get(side, ()) if "start_up" in one]
                for side in (base, head)
            ]
            if all(starts):
                result.start_up = statistics.median(starts[0]), statistics.median(starts[1])
        return result


def _differs(measurement: Measurement) -> bool:
    """A command's rounds are too long for the odds that guard a suite of identical code."""
    return work.has_moved(measurement) or measurement.side_cases[1].case.is_command
