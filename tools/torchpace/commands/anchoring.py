"""`run --anchor`: measures each commit in pairs against one reference commit."""

import contextlib
import time
from collections.abc import Sequence

from torchpace.asvlib.environments import Environment
from torchpace.cases import Case
from torchpace.checkout import ranges, sides
from torchpace.checkout.git import Commit
from torchpace.checkout.project import Project
from torchpace.checkout.sides import Side, Target
from torchpace.commands import pairing
from torchpace.decide import estimate
from torchpace.errors import UsageError
from torchpace.history.merging import Stored
from torchpace.history.notes import Anchored
from torchpace.history.store import Store
from torchpace.render import terminal

Point = tuple[Target, Commit]

_LEAST_ROUNDS, _MOST_ROUNDS = 5, 14
_WANTED_ERROR = 0.007


def _enough(rounds: estimate.Rounds) -> bool:
    if len(rounds) < _LEAST_ROUNDS:
        return False
    return (
        len(rounds) >= _MOST_ROUNDS
        or estimate.of(estimate.log_ratios(rounds)).error <= _WANTED_ERROR
    )


class Anchoring(contextlib.ExitStack):
    """With no `name`, it has nothing to measure."""

    def __init__(
        self, project: Project, name: str | None, budget: float | None, step: terminal.Step
    ) -> None:
        super().__init__()
        self._project, self._name, self._budget, self._step = project, name, budget, step
        # For each commit of the run, the anchor to measure it against.
        self._against: dict[str, Point] = {}
        self._env_name = ""
        self._environment: Environment | None = None

    def plan(self, points: list[Point], store: Store, machine: str, env_name: str) -> list[Point]:
        """The run's points. A moved anchor joins them, to be measured against the one before it."""
        if self._name is None:
            return points
        self._env_name = env_name
        package = points[0][0].package
        # Each anchor in use, with when it was last used and the commits measured against it.
        used: dict[str, float] = {}
        links: set[tuple[str, str]] = set()
        names: dict[str, str] = {}
        for stored in filter(None, map(store.read, store.paths(machine))):
            release = stored.notes.release
            if (
                stored.result.env_name == env_name
                and (release and release.partition("==")[0]) == package
            ):
                names[stored.notes.commit] = release or stored.notes.commit
                for anchor, ratios in stored.notes.anchors.items():
                    times = [ratio.measured_at for ratio in ratios.values()]
                    used[anchor] = max([used.get(anchor, 0), *times])
                    links.add((stored.notes.commit, anchor))
        earlier = sorted(used, key=used.__getitem__, reverse=True)

        if self._name != "auto":
            anchor_point = self._point(self._name, package)
        else:
            usable = (self._stored_point(names.get(name, name), package) for name in earlier)
            anchor_point = next(filter(None, usable), points[0])
        anchor = anchor_point[1].hash
        self._against = {commit.hash: anchor_point for _, commit in points if commit.hash != anchor}
        previous = next((name for name in earlier if name != anchor), None)
        unlinked = previous if (previous, anchor) not in links else None
        if unlinked and (point := self._stored_point(names.get(unlinked, unlinked), package)):
            self._against[anchor] = point
        if anchor not in (commit.hash for _, commit in points):
            return [anchor_point, *points]
        return points

    def _point(self, name: str, package: str | None) -> Point:
        if package is None:
            commit = self._project.repository.commit(self._project.resolve(name))
            return Target(commit.hash[:8], commit.hash), commit
        (pin,) = ranges.releases(package, name.rpartition("==")[2])
        return Target(pin, self._project.resolve("HEAD"), pin), ranges.release_commit(pin)

    def _stored_point(self, name: str, package: str | None) -> Point | None:
        try:
            return self._point(name, package)
        except UsageError as error:
            terminal.note(
                f"the earlier anchor is gone, so the anchored series starts anew: {error}"
            )
            return None

    def pending(self, stored: Stored, usable: Sequence[Case], force: bool) -> list[Case]:
        point = self._against.get(stored.notes.commit)
        if point is None:
            return []
        known = {} if force else stored.notes.anchors.get(point[1].hash, {})
        return [
            case
            for case in usable
            if case.metric == "time"
            and (case.key not in known or known[case.key].version != case.version)
        ]

    def measure(
        self, side: Side, commit: Commit, chosen: Sequence[Case]
    ) -> tuple[str, dict[str, Anchored]]:
        target, anchor = self._against[commit.hash]
        if self._environment is None:
            slot = "-".join(filter(None, [target.package, "a"]))
            matrix = self.enter_context(sides.reserve(self._project, slot))
            self._environment = next(one for one in matrix if one.name == self._env_name)
        self._step(f"building the anchor {target.label}", 0, 1, "")
        base = sides.build(self._project, self._environment, target)
        options = pairing.Options(
            budget=self._budget, explain=False, only=set(chosen).__contains__, enough=_enough
        )
        comparison = pairing.compare(
            base, side, options, self._step, f"{side.label} against the anchor: "
        )
        by_label = {case.label: case for case in chosen}
        ratios = {}
        for result in comparison.cases:
            found = estimate.of(estimate.log_ratios(result.pairs)) if result.pairs else None
            if found and result.ratio and (interval := found.ratios(found.margin(0.05))):
                case = by_label[result.label]
                ratios[case.key] = Anchored(
                    ratio=round(result.ratio, 5),
                    interval=(round(interval[0], 5), round(interval[1], 5)),
                    version=case.version,
                    measured_at=round(time.time(), 3),
                )
        if lacking := len(chosen) - len(ratios):
            terminal.note(
                f"{lacking} timed cases have no anchored value: the anchor lacks them, or the"
                " budget ran out"
            )
        return anchor.hash, ratios
