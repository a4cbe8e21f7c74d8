"""`run --anchor`: measures each commit in pairs against one reference commit."""

import functools
import math
import time
from collections.abc import Sequence

from torchpace.cases import Case
from torchpace.checkout import ranges, sides
from torchpace.checkout.ranges import Revision
from torchpace.checkout.workspace import Workspace
from torchpace.compare.options import Options
from torchpace.compare.pipeline import PairedComparison
from torchpace.errors import UsageError
from torchpace.history.recording import StoreView
from torchpace.stats import estimate, procedure
from torchpace.store.merging import Stored
from torchpace.store.sidecar import Anchored

# The interval that is looked at after each round is about twice as wide as the one stored.
_WITHIN, _MOST_ROUNDS = 0.03, 14


class Anchoring:
    def __init__(self, workspace: Workspace, view: StoreView, budget: float | None) -> None:
        self._workspace, self._view, self._budget = workspace, view, budget
        # For each commit of the run, the anchor to measure it against.
        self._against: dict[str, Revision] = {}

    def plan(self, name: str | None, revisions: list[Revision]) -> list[Revision]:
        """The run's revisions. A moved anchor joins them, to be measured against the one before."""
        if name is None:
            return revisions
        package = revisions[0].target.package
        earlier, links = self._earlier(package)
        if name == "auto":
            anchor = earlier[0] if earlier else self._first(revisions)
        else:
            anchor = ranges.revision(self._workspace, name, package)
        self._against = {r.commit.hash: anchor for r in revisions if r != anchor}
        previous = next((other for other in earlier if other != anchor), None)
        if previous and (previous.commit.hash, anchor.commit.hash) not in links:
            self._against[anchor.commit.hash] = previous
        return revisions if anchor in revisions else [anchor, *revisions]

    def _first(self, revisions: list[Revision]) -> Revision:
        """The oldest of the run or, since a run of one has no other, the newest measured before."""
        if len(revisions) == 1 and not revisions[0].target.pin:
            line = self._workspace.repository.commits("--first-parent", revisions[0].commit.hash)
            for commit in reversed(line[:-1]):
                stored = self._view.read(commit.hash)
                if stored and any(note.status == "ok" for note in stored.sidecar.cases.values()):
                    return ranges.revision(self._workspace, commit.hash, None)
        return revisions[0]

    def _earlier(self, package: str | None) -> tuple[list[Revision], set[tuple[str, str]]]:
        """The last two anchors in use, newest first, and every (commit, anchor) measured."""
        used: dict[str, float] = {}
        links, names = set(), {}
        for stored in self._view:
            sidecar = stored.sidecar
            if (sidecar.release and sidecar.release.partition("==")[0]) == package:
                names[sidecar.commit] = sidecar.release or sidecar.commit
                for anchor, ratios in sidecar.anchors.items():
                    times = [ratio.measured_at for ratio in ratios.values()]
                    used[anchor] = max([used.get(anchor, 0), *times])
                    links.add((sidecar.commit, anchor))
        anchors = []
        for anchor in sorted(used, key=used.__getitem__, reverse=True)[:2]:
            try:
                anchors.append(ranges.revision(self._workspace, names.get(anchor, anchor), package))
            except UsageError as error:
                self._workspace.note(
                    f"an earlier anchor is gone, so nothing can link to it: {error}"
                )
        return anchors, links

    def anchor_of(self, commit: str) -> str | None:
        return self._against[commit].commit.hash if commit in self._against else None

    def pending(self, stored: Stored, usable: Sequence[Case], force: bool) -> list[Case]:
        anchor = self._against.get(stored.sidecar.commit)
        if anchor is None:
            return []
        known = {} if force else stored.sidecar.anchors.get(anchor.commit.hash, {})
        return [
            case
            for case in usable
            if case.metric == "time"
            and (case.key not in known or known[case.key].version != case.version)
        ]

    def measure(
        self, revision: Revision, chosen: Sequence[Case]
    ) -> tuple[str, dict[str, Anchored]]:
        target, anchor = self._against[revision.commit.hash]
        self._workspace.step(f"building the anchor {target.label}", 0, 1, "")
        base, side = sides.build(self._workspace, self._view.environment, target, revision.target)
        options = Options(
            budget=self._budget,
            measure_all=True,
            explain=False,
            only=set(chosen).__contains__,
            question=functools.partial(procedure.pin_down, within=_WITHIN, most=_MOST_ROUNDS),
            totals=False,
        )
        test = PairedComparison(
            self._workspace, base, side, options, f"{side.label} against the anchor: "
        )
        test.run()
        ratios, rounds = {}, test.rounds
        for case in chosen:
            logs = [taken.typical for taken in rounds.get(case.label, ())]
            estimated = estimate.of(logs) if logs else None
            if estimated and (interval := estimated.ratios(estimated.margin(0.05))):
                ratios[case.key] = Anchored(
                    ratio=round(math.exp(estimated.centre), 5),
                    interval=(round(interval[0], 5), round(interval[1], 5)),
                    version=case.version,
                    measured_at=round(time.time(), 3),
                )
        if lacking := len(chosen) - len(ratios):
            self._workspace.note(
                f"{lacking} timed cases have no anchored value: the anchor lacks them, or the"
                " budget ran out"
            )
        return anchor.hash, ratios
