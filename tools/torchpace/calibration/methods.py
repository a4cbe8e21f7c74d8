"""The methods that `calibrate` tries: our paired test, and `asv continuous`."""

import collections
import copy
import dataclasses
import functools
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from torchpace import cases
from torchpace.asvlib.continuous import Continuous
from torchpace.calibration import rates
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare.options import Options
from torchpace.compare.pipeline import PairedComparison
from torchpace.errors import BrokenError
from torchpace.records import Rule, Trials
from torchpace.stats.estimate import Round

_REPLAYS = 2000
# Resampling fewer rounds than this says more about those rounds than about the rule.
_ROUNDS_TO_REPLAY = 40
# Given the variables that plant a slowdown, gives each case's verdict by its key.
Method = Callable[[dict[str, str]], dict[str, str]]


class Paired:
    """`compare --measure-all`, keeping the rounds of every timed case that was left alone."""

    def __init__(
        self,
        workspace: Workspace,
        built: Sequence[Side],
        site: Path,
        chosen: Sequence[Case] | None,
        options: Options,
    ) -> None:
        """With None for `chosen`, the whole suite."""
        self._built, self._site = built, site
        # `calibrate` reports its trials, not their rounds.
        self._workspace = copy.copy(workspace)
        self._workspace.step = lambda *_: None
        only = options.only if chosen is None else set(chosen).__contains__
        self._options = dataclasses.replace(options, only=only, measure_all=True, explain=False)
        self.rule = Rule()
        self.recorded: dict[str, list[Round]] = collections.defaultdict(list)

    def verdicts(self, plant: dict[str, str]) -> dict[str, str]:
        base, head = (side.setting(**plant, PYTHONPATH=self._path(side)) for side in self._built)
        test = PairedComparison(self._workspace, base, head, self._options)
        result = test.run()
        self.rule, rounds = result.rule, test.rounds
        planted = json.loads(plant.get("TORCHPACE_PLANT", "null"))
        keys = {case.label: case.key for case in test.known}
        verdicts = {}
        for case in result.cases:
            if not case.pairs and case.verdict != "skipped":
                raise BrokenError(f"{case.label} is {case.verdict}: {case.reason}")
            if case.pairs and case.better:
                verdicts[keys[case.label]] = str(case.verdict)
            alone = not planted or keys[case.label] != cases.key(planted["name"], planted["values"])
            if case.pairs and case.metric == "time" and alone:
                self.recorded[case.label] += rounds[case.label]
        return verdicts

    def _path(self, side: Side) -> str:
        return os.pathsep.join([str(self._site), side.variables["PYTHONPATH"]])

    def replayed(self, slowdowns: Sequence[float]) -> list[Trials]:
        rounds, rule = list(self.recorded.values()), self.rule
        if min(map(len, rounds), default=0) < _ROUNDS_TO_REPLAY:
            return []
        name = "torchpace, resampled"
        alarms = zip(("", ", two speeds"), rates.false_alarms(rounds, rule, _REPLAYS), strict=True)
        rows = [Trials(method=name + kind, slowdown=0, false_alarms=rate) for kind, rate in alarms]
        for slowdown in slowdowns:
            detected = rates.detections(rounds, rule, slowdown, _REPLAYS)
            rows.append(Trials(method=name, slowdown=slowdown, found=detected))
        return rows


@dataclasses.dataclass(frozen=True)
class Stock:
    """`asv continuous` on the same cases."""

    asv: Continuous
    commits: tuple[str, str]
    site: Path
    chosen: Sequence[Case]
    # Where git finds the commits, which are not in the user's repository.
    objects: Path

    def verdicts(self, arguments: Sequence[str], plant: dict[str, str]) -> dict[str, str]:
        variables = {**plant, "ASV_PYTHONPATH": str(self.site)}
        variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = str(self.objects)
        worse = self.asv.changes(*self.commits, self.chosen, arguments, variables)
        words = {True: "slower", False: "faster", None: "same"}
        return {case.key: words[worse.get(case.key)] for case in self.chosen}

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
