"""Which commit, if any, says that a step of the history is intended."""

import re
from collections.abc import Callable, Collection, Sequence

from torchpace import cases
from torchpace.cases import Case
from torchpace.checkout import accepting
from torchpace.checkout.git import Repository
from torchpace.history.graph import Graph
from torchpace.regressions import LATER_TRAILER

_LATER = re.compile(r"([0-9a-fA-F]{7,64})(?:\s+(.+))?")


class Acceptances:
    """The trailers of one branch."""

    def __init__(
        self, repository: Repository, graph: Graph, tips: Sequence[str], note: Callable[[str], None]
    ) -> None:
        self._graph, self._tips = graph, tips
        self._own = [one for tip in tips for one in accepting.trailers(repository, None, tip)]
        # The start of the accepted commit's hash, the patterns, and the commit that says so.
        self._later: list[tuple[str, list[str], str]] = []
        for tip in tips:
            for one in accepting.trailers(repository, None, tip, LATER_TRAILER):
                if found := _LATER.fullmatch(one.pattern):
                    patterns = [found[2]] if found[2] else []
                    self._later.append((found[1].lower(), patterns, str(one.commit)))
                else:
                    note(
                        f"{str(one.commit)[:8]} accepts nothing: {LATER_TRAILER} takes a commit's"
                        f" hash and perhaps a pattern, not {one.pattern!r}"
                    )

    def of(self, case: Case, since: str, commit: str, formerly: Collection[str]) -> str | None:
        inside = self._graph.between(since, commit)
        matching = [str(one.commit) for one in self._own if cases.matches(case, [one.pattern])]
        if found := next((name for name in matching if name in inside), None):
            return found
        # A pull request is judged as a whole, whichever of its commits has the trailer.
        for tip in self._tips if matching else ():
            merged = self._graph.merged_with(commit, tip)
            if found := next((name for name in matching if name in merged), None):
                return found
        for start, patterns, by in self._later:
            named = any(name.startswith(start) for name in (*inside, *formerly))
            if named and cases.matches(case, patterns):
                return by
        return None
