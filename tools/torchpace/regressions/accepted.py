"""Which commit, if any, says that a step of the history is intended."""

import re
from collections.abc import Callable, Collection, Sequence

from torchpace import cases
from torchpace.checkout.git import Repository
from torchpace.compare import trailers
from torchpace.records import Acceptance
from torchpace.records.regressions import LATER_TRAILER
from torchpace.regressions.tracking import Tracked
from torchpace.timeline.ancestry import Ancestry

_LATER = re.compile(r"([0-9a-fA-F]{7,64})(?:\s+(.+))?")


class Acceptances:
    """The trailers of one branch."""

    def __init__(
        self,
        repository: Repository,
        graph: Ancestry,
        tips: Sequence[str],
        note: Callable[[str], None],
    ) -> None:
        self._repository, self._graph, self._tips, self._note = repository, graph, tips, note

    def apply(self, steps: Sequence[Tracked], listed: Collection[str]) -> None:
        """Sets `accepted_by`. `listed` has the commit of every regression, on any branch."""
        for tip in self._tips if steps else ():
            for trailer in trailers.trailers(self._repository, None, tip):
                _accept(self._of_its_change(trailer, steps, tip), trailer)
            for trailer in trailers.trailers(self._repository, None, tip, LATER_TRAILER):
                _accept(self._named(trailer, steps, listed), trailer)

    def _of_its_change(
        self, trailer: Acceptance, steps: Sequence[Tracked], tip: str
    ) -> list[Tracked]:
        commit, graph = str(trailer.commit), self._graph
        matching = [one for one in steps if cases.matches(one.series.case, [trailer.pattern])]
        if not matching:
            return []
        # A pull request is judged as a whole, whichever of its commits has the trailer.
        change = graph.merged_with(commit, tip) or {commit}
        if own := [one for one in matching if change & self._range(one)]:
            return own
        # A change to no code can only be speaking of an earlier one, as when a pull request's
        # commits are rebased. Any other must not accept an old regression by the way.
        last = max(change, key=graph.order.__getitem__)
        if not (self._is_empty(last) or all(one.repeats_at(last) for one in matching)):
            return []
        earlier = [one for one in matching if not graph.between(last, one.step.commit)]
        newest = max((graph.order[one.step.commit] for one in earlier), default=None)
        return [one for one in earlier if graph.order[one.step.commit] == newest]

    def _named(
        self, trailer: Acceptance, steps: Sequence[Tracked], listed: Collection[str]
    ) -> list[Tracked]:
        found = _LATER.fullmatch(trailer.pattern)
        start = found[1].lower() if found else "-"
        named = {commit for commit in self._graph.order if commit.startswith(start)}
        if not (found and named):
            self._note(
                f"{str(trailer.commit)[:8]} accepts nothing: {LATER_TRAILER} takes the hash of a"
                f" commit of this history, and perhaps a pattern; not {trailer.pattern!r}"
            )
            return []
        # An earlier id that is now another regression's names that one.
        former = named.difference(listed)
        return [
            one
            for one in steps
            if (named & self._range(one) or former & one.formerly)
            and cases.matches(one.series.case, [found[2]] if found[2] else [])
        ]

    def _range(self, one: Tracked) -> set[str]:
        return self._graph.between(one.step.since, one.step.commit)

    def _is_empty(self, commit: str) -> bool:
        return self._repository.ask("diff-tree", "--quiet", f"{commit}^", commit, "--") is not None


def _accept(steps: Sequence[Tracked], trailer: Acceptance) -> None:
    for one in steps:
        one.step.accepted_by = one.step.accepted_by or trailer.commit
        if one.step.state == "open":
            one.step.state = "accepted"
