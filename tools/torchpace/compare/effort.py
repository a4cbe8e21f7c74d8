"""Directs a comparison's rounds to where the doubt is."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from torchpace.cases import Case
from torchpace.compare import verdict
from torchpace.compare.reach import Change
from torchpace.measure.measurement import Measurement, Need
from torchpace.measure.traces import Trace
from torchpace.records import CaseVerdict, Rule
from torchpace.stats import estimate
from torchpace.stats.estimate import Round
from torchpace.stats.procedure import Finding

# Puts another question to a case's rounds than whether it has changed.
Question = Callable[[Sequence[Round]], Finding]


@dataclasses.dataclass
class Effort:
    rule: Rule
    # asv's `regressions_thresholds`.
    thresholds: Mapping[str, float]
    # With None, every case is measured closely.
    change: Change | None
    # Whether the sides' suites import different modules, which every `peakmem_` counts.
    imports_differ: bool = False
    question: Question | None = None
    # Whether to look for calls that are slow only now and then.
    totals: bool = True
    _screened: set[Measurement] | None = None

    def needs(self, measurements: Sequence[Measurement]) -> dict[Measurement, Need]:
        """After each round. The first settles which are screened and which share the error rate."""
        alive = [
            measurement
            for measurement in measurements
            if measurement.rounds and not measurement.stopped
        ]
        first = self._screened is None
        if self._screened is None:
            self._screened = {
                measurement for measurement in alive if not self._reached(measurement)
            }
        found = {}
        for measurement in alive:
            case, pairs = measurement.side_cases[1].case, measurement.pairs(*measurement.side_cases)
            rounds, rule = estimate.rounds(pairs), self._rule_for(case)
            if not verdict.passes_screen(case, rounds, rule):
                self._screened.discard(measurement)
            screened = measurement in self._screened
            finding = (
                self.question(rounds)
                if self.question
                else verdict.find(case, pairs, rule, screened)
            )
            owed = self.totals and measurement.timed and not any(one.long for one in rounds)
            if owed and screened and self.change:
                owed = self.change.may_reach(traces(measurement))
            if owed or not finding.settled:
                far = verdict.looks_far_worse(finding, rule)
                found[measurement] = Need(owed or finding.of_total, screened, finding.suspect, far)
        if first:
            self.rule.family = sum(c.side_cases[1].case.better is not None for c in found)
        return found

    def _reached(self, measurement: Measurement) -> bool:
        if self.change is None or len(measurement.traces) < 2:
            return True
        counts_imports = measurement.side_cases[1].case.metric == "peakmem"
        return (counts_imports and self.imports_differ) or self.change.reaches(traces(measurement))

    def _rule_for(self, case: Case) -> Rule:
        own = case.floor(self.thresholds)
        return self.rule if own is None else self.rule.model_copy(update={"floor": own})

    def verdict(self, measurement: Measurement) -> CaseVerdict:
        base, head = measurement.side_cases
        stops = measurement.stopped
        rule, screened = self._rule_for(head.case), measurement in (self._screened or ())
        pairs = measurement.pairs(base, head)
        result = verdict.of_case(head.case, pairs, stops.get(base), stops.get(head), rule, screened)
        result.floor = head.case.floor(self.thresholds)
        return result


def traces(measurement: Measurement) -> list[Trace]:
    return [measurement.traces.get(side_case, Trace()) for side_case in measurement.side_cases]
