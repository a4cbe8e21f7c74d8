"""Gives a commit the results of its twins: the commits at which one suite ran the same code."""

import collections
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from torchpace.cases import Benchmark, Case
from torchpace.checkout import syntax
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.history.recording import Recording, StoreView
from torchpace.store.merging import Stored
from torchpace.store.sidecar import Anchored


class IdenticalCommits:
    def __init__(self, view: StoreView, commit: str, fingerprint: str, suite: str) -> None:
        self._commit, self._fingerprint, self._suite = commit, fingerprint, suite
        self._stored = [
            twin for twin in view.mentioning(fingerprint) if twin.sidecar.commit != commit
        ]

    def _having(self, case: Case) -> list[Stored]:
        """Those with a good value. A commit's runs may differ in their packages, so ask by case."""
        return [
            twin
            for twin in self._stored
            if (note := twin.sidecar.cases.get(case.key))
            and note.status == twin.status(case) == "ok"
            and note.version == case.version
            and twin.sidecar.runs[note.run].fingerprint == self._fingerprint
            and twin.sidecar.runs[note.run].suite == self._suite
        ]

    def carry_values(self, cases: Iterable[Case], recording: Recording) -> dict[Case, str]:
        """Gives the commit at which each case that could be carried over was measured."""
        sources = {}
        for case in cases:
            if twins := self._having(case):
                records = [(twin.sidecar.cases[case.key], twin) for twin in twins]
                note, twin = max(records, key=lambda pair: (not pair[0].carried_from, pair[0].at))
                recording.carry(case, twin)
                sources[case] = note.carried_from or twin.sidecar.commit
        return sources

    def carry_ratios(self, cases: Iterable[Case], recording: Recording, anchor: str | None) -> None:
        """For the timed cases whose values have been carried over."""
        stored = recording.stored()
        timed = [case for case in cases if case.metric == "time" and stored.carried_from(case)]
        by_anchor = self._ratios(timed)
        if anchor:
            by_anchor[anchor].update(self._as_anchor(anchor, timed))
        for commit, ratios in by_anchor.items():
            if ratios:
                recording.anchor(commit, ratios)

    def _ratios(self, cases: Iterable[Case]) -> dict[str, dict[str, Anchored]]:
        """The twins' newest ratios, by anchor and case."""
        by_anchor: dict[str, dict[str, Anchored]] = collections.defaultdict(dict)
        for case in cases:
            for twin in self._having(case):
                for anchor, ratios in twin.sidecar.anchors.items():
                    ratio = ratios.get(case.key)
                    if ratio and ratio.version == case.version and anchor != self._commit:
                        known = by_anchor[anchor].get(case.key, ratio)
                        by_anchor[anchor][case.key] = max(ratio, known, key=lambda r: r.measured_at)
        return by_anchor

    def _as_anchor(self, anchor: str, cases: Sequence[Case]) -> dict[str, Anchored]:
        """The ratios against an anchor that is itself a twin: exactly 1."""
        now = round(time.time(), 3)
        return {
            case.key: Anchored(ratio=1, interval=(1, 1), version=case.version, measured_at=now)
            for case in cases
            if any(twin.sidecar.commit == anchor for twin in self._having(case))
        }


def suite_digest(workspace: Workspace) -> str:
    """A benchmark's version does not cover the constants, helpers and data that it uses."""
    settings = (suite.settings() for suite in workspace.suites)
    arguments = [word for setting in settings for word in setting.get("arguments", ())]
    return _digest(_files(workspace, syntax.meaning), arguments)[:12]


def discovery(side: Side, workspace: Workspace, benchmarks: Mapping[str, Benchmark]) -> str:
    """A digest of all that says "these suites, on this code, have these benchmarks"."""
    settings = [suite.settings().get("commands") for suite in workspace.suites]
    return _digest(side.fingerprint, _files(workspace, bytes), benchmarks, *filter(None, settings))


def _files(workspace: Workspace, meaning: Callable[[bytes], bytes]) -> dict[str, str]:
    """A digest of each of the suites' files; for Python, of the file's `meaning`."""
    paths = [path for suite in workspace.suites for path in suite.files()]
    start = next((suite.folder for suite in workspace.suites if suite.folder), workspace.folder)
    contents = (meaning(p.read_bytes()) if p.suffix == ".py" else p.read_bytes() for p in paths)
    return {
        os.path.relpath(path, start): hashlib.sha256(content).hexdigest()
        for path, content in zip(paths, contents, strict=True)
    }


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
