"""Directs a comparison's rounds to where the doubt is."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from torchpace.cases import Case
from torchpace.decide import estimate, verdict
from torchpace.decide.estimate import Round
from torchpace.decide.procedure import Finding
from torchpace.decide.reach import Change, Trace
from torchpace.measure.rounds import Contest, Need
from torchpace.records import CaseVerdict, Rule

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
    _screened: set[Contest] | None = None

    def needs(self, contests: Sequence[Contest]) -> dict[Contest, Need]:
        """After each round. The first settles which are screened and which share the error rate."""
        alive = [contest for contest in contests if contest.rounds and not contest.stopped]
        first = self._screened is None
        if self._screened is None:
            self._screened = {contest for contest in alive if not self._reached(contest)}
        found = {}
        for contest in alive:
            case, pairs = contest.entries[1].case, contest.pairs(*contest.entries)
            rounds, rule = estimate.rounds(pairs), self._rule_for(case)
            if not verdict.passes_screen(case, rounds, rule):
                self._screened.discard(contest)
            screened = contest in self._screened
            finding = (
                self.question(rounds)
                if self.question
                else verdict.find(case, pairs, rule, screened)
            )
            owed = self.totals and contest.timed and not any(one.long for one in rounds)
            if owed and screened and self.change:
                owed = self.change.may_reach(traces(contest))
            if owed or not finding.settled:
                found[contest] = Need(owed or finding.of_total, screened, finding.suspect)
        if first:
            self.rule.family = sum(c.entries[1].case.better is not None for c in found)
        return found

    def _reached(self, contest: Contest) -> bool:
        if self.change is None or len(contest.traces) < 2:
            return True
        counts_imports = contest.entries[1].case.metric == "peakmem"
        return (counts_imports and self.imports_differ) or self.change.reaches(traces(contest))

    def _rule_for(self, case: Case) -> Rule:
        own = case.floor(self.thresholds)
        return self.rule if own is None else self.rule.model_copy(update={"floor": own})

    def verdict(self, contest: Contest) -> CaseVerdict:
        base, head = contest.entries
        stops = {entry: (stop.status, stop.reason) for entry, stop in contest.stopped.items()}
        rule, screened = self._rule_for(head.case), contest in (self._screened or ())
        pairs = contest.pairs(base, head)
        result = verdict.of_case(head.case, pairs, stops.get(base), stops.get(head), rule, screened)
        result.floor = head.case.floor(self.thresholds)
        return result


def traces(contest: Contest) -> list[Trace]:
    return [contest.traces.get(entry, Trace()) for entry in contest.entries]
