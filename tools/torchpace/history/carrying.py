"""Gives a commit the results of its twins: those on which the same suite ran the same code."""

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


class Twins:
    def __init__(self, view: StoreView, commit: str, fingerprint: str, suite: str) -> None:
        self._commit, self._fingerprint, self._suite = commit, fingerprint, suite
        self._stored = [one for one in view.mentioning(fingerprint) if one.sidecar.commit != commit]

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
        found = self._ratios(timed)
        if anchor:
            found[anchor].update(self._as_anchor(anchor, timed))
        for commit, ratios in found.items():
            if ratios:
                recording.anchor(commit, ratios)

    def _ratios(self, cases: Iterable[Case]) -> dict[str, dict[str, Anchored]]:
        """The twins' newest ratios, by anchor and case."""
        found: dict[str, dict[str, Anchored]] = collections.defaultdict(dict)
        for case in cases:
            for twin in self._having(case):
                for anchor, ratios in twin.sidecar.anchors.items():
                    ratio = ratios.get(case.key)
                    if ratio and ratio.version == case.version and anchor != self._commit:
                        known = found[anchor].get(case.key, ratio)
                        found[anchor][case.key] = max(ratio, known, key=lambda r: r.measured_at)
        return found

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
    arguments = workspace.pytest.arguments if workspace.pytest else ()
    return _digest(_files(workspace, syntax.meaning), arguments)[:12]


def discovery(side: Side, workspace: Workspace, benchmarks: Mapping[str, Benchmark]) -> str:
    """A digest of all that says "this suite, on this code, has these benchmarks"."""
    return _digest(side.fingerprint, _files(workspace, bytes), benchmarks)


def _files(workspace: Workspace, meaning: Callable[[bytes], bytes]) -> dict[str, str]:
    """A digest of each file of the suite; for Python, of the file's `meaning`."""
    suite, found = workspace.suite, {}
    above = workspace.pytest.above if workspace.pytest else ()
    for path in (suite, *suite.rglob("*"), *above):
        if path.is_file() and path.parent.name != "__pycache__":
            content = meaning(path.read_bytes()) if path.suffix == ".py" else path.read_bytes()
            found[os.path.relpath(path, suite)] = hashlib.sha256(content).hexdigest()
    return found


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
