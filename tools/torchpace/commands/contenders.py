"""The methods that `calibrate` tries: our paired test, and `asv continuous`."""

import collections
import dataclasses
import functools
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from torchpace import cases
from torchpace.asvlib.continuous import Continuous
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.commands import pairing
from torchpace.decide import estimate, rates
from torchpace.errors import BrokenError
from torchpace.records import Rule, Trials

_REPLAYS = 2000
# Resampling fewer rounds than this says more about those rounds than about the rule.
_ROUNDS_TO_REPLAY = 20
# Given the variables that plant a slowdown, gives each case's verdict by its key.
Method = Callable[[dict[str, str]], dict[str, str]]


class Paired:
    """`compare`, keeping the rounds of every case that was left alone."""

    def __init__(
        self, built: Sequence[Side], site: Path, chosen: Sequence[Case], options: pairing.Options
    ) -> None:
        self._built, self._site = built, site
        self._keys = {case.label: case.key for case in chosen}
        self._options = dataclasses.replace(options, only=set(chosen).__contains__, explain=False)
        self._rule = Rule()
        self.recorded: dict[str, list[float]] = collections.defaultdict(list)

    def verdicts(self, plant: dict[str, str]) -> dict[str, str]:
        base, head = (side.setting(**plant, PYTHONPATH=self._path(side)) for side in self._built)
        result = pairing.compare(base, head, self._options, lambda *_: None)
        self._rule = result.rule
        planted = json.loads(plant.get("TORCHPACE_PLANT", "null"))
        for case in result.cases:
            if not case.pairs and case.verdict != "inconclusive":
                raise BrokenError(f"{case.label} is {case.verdict}: {case.reason}")
            if not planted or self._keys[case.label] != cases.key(
                planted["name"], planted["values"]
            ):
                self.recorded[case.label] += estimate.log_ratios(case.pairs)
        return {self._keys[case.label]: case.verdict for case in result.cases}

    def _path(self, side: Side) -> str:
        return os.pathsep.join(filter(None, [str(self._site), side.variables.get("PYTHONPATH")]))

    def replayed(self, slowdowns: Sequence[float]) -> list[Trials]:
        logs = list(self.recorded.values())
        if min(map(len, logs)) < _ROUNDS_TO_REPLAY:
            return []
        name = "torchpace, resampled"
        rows = [
            Trials(
                method=name, slowdown=0, false_alarms=rates.false_alarms(logs, self._rule, _REPLAYS)
            )
        ]
        for slowdown in slowdowns:
            found = rates.detections(logs, self._rule, slowdown, _REPLAYS)
            rows.append(Trials(method=name, slowdown=slowdown, found=found))
        return rows


@dataclasses.dataclass(frozen=True)
class Stock:
    """`asv continuous` on the same cases."""

    asv: Continuous
    commits: tuple[str, str]
    site: Path
    chosen: Sequence[Case]

    def verdicts(self, arguments: Sequence[str], plant: dict[str, str]) -> dict[str, str]:
        variables = {**plant, "ASV_PYTHONPATH": str(self.site)}
        found = self.asv.changes(*self.commits, self.chosen, arguments, variables)
        words = {True: "slower", False: "faster", None: "same"}
        return {case.key: words[found.get(case.key)] for case in self.chosen}

    def methods(self, seconds: float) -> dict[str, Method]:
        """At its defaults; and with forkserver and the rounds that fit `seconds`, at least two."""
        forkserver = ["--launch-method", "forkserver"]
        self.verdicts([*forkserver, "--quick"], {})
        start = time.perf_counter()
        self.verdicts([*forkserver, "-a", "rounds=2"], {})
        rounds = max(2, round(2 * seconds / (time.perf_counter() - start)))
        return {
            "asv continuous": functools.partial(self.verdicts, []),
            "asv, forkserver": functools.partial(
                self.verdicts, [*forkserver, "-a", f"rounds={rounds}"]
            ),
        }
