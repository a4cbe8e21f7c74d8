"""Joins two sets of results for one commit, case by case, so that no good value is lost."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

from torchpace import cases
from torchpace.asvlib import results
from torchpace.asvlib.results import ResultFile, Row
from torchpace.store.sidecar import CaseRecord, Sidecar


@dataclasses.dataclass
class Stored:
    result: ResultFile
    sidecar: Sidecar

    def status(self, case: cases.Case) -> Literal["ok", "skipped", "failed"] | None:
        """How this version of the case last ended; None if it has not been run."""
        row = self.result.rows.get(case.name)
        cell = row.cells.get(case.values) if row and case.version == str(row.version) else None
        note = self.sidecar.cases.get(case.key)
        if results.is_value(cell):
            return "ok"
        if note and note.version == case.version and note.status != "ok":
            return note.status
        return "failed" if cell and cell["result"] is None else None

    def carried_from(self, case: cases.Case) -> str | None:
        note = self.sidecar.cases.get(case.key)
        return note.carried_from if note and note.version == case.version else None

    def rename_versions(self, current: Mapping[tuple[str, str | None], str]) -> None:
        """`current` gives, by benchmark and stored version, the version that means the same."""
        for name, row in self.result.rows.items():
            if version := current.get((name, row.version)):
                for key in (cases.key(name, values) for values in row.cells):
                    ratios = (ratios.get(key) for ratios in self.sidecar.anchors.values())
                    for note in (self.sidecar.cases.get(key), *ratios):
                        if note and note.version == row.version:
                            note.version = version
                row.version = version


def absorb(into: Stored, new: Stored) -> list[str]:
    """Add `new` to `into`. Gives a line for each value that was kept or set aside against it."""
    remarks: list[str] = []
    for name, row in new.result.rows.items():
        remarks += _absorb_row(into, name, row, new.sidecar)
    into.result.durations.update(new.result.durations)
    sidecar = into.sidecar
    for anchor, ratios in new.sidecar.anchors.items():
        known = sidecar.anchors.setdefault(anchor, {})
        for key, ratio in ratios.items():
            known[key] = max(ratio, known.get(key, ratio), key=lambda one: one.measured_at)
    sidecar.superseded += [old for old in new.sidecar.superseded if old not in sidecar.superseded]
    sidecar.release = sidecar.release or new.sidecar.release
    sidecar.discoveries = sorted({*sidecar.discoveries, *new.sidecar.discoveries})
    for part, builds in (new.sidecar.builds or {}).items():
        sidecar.builds = sidecar.builds or {}
        sidecar.builds[part] = max(builds, sidecar.builds.get(part, builds), key=lambda one: one.at)
    sidecar.finished |= new.sidecar.finished
    for selection in new.sidecar.selections:
        sidecar.finish(selection)
    for selection, shards in new.sidecar.shards_by_selection().items():
        sidecar.finish(selection, shards)
    return remarks


def _absorb_row(into: Stored, name: str, new: Row, new_sidecar: Sidecar) -> list[str]:
    remarks = []
    old = into.result.rows.get(name)
    newer = old is None or (new.started_at or 0) >= (old.started_at or 0)
    if old and (old.version != new.version or len(old.params) != len(new.params)):
        # asv has room for one version of a benchmark. Ours keeps the other.
        loser = old if newer else new
        if any(map(results.is_value, loser.cells.values())):
            _supersede(into.sidecar, name, loser)
            remarks.append(f"{name}: its values for an earlier version are kept in the record")
        if not newer:
            return remarks
        old = None
    row = into.result.rows[name] = old or dataclasses.replace(new, cells={})
    row.params = results.joined_axes(row.params, new.params)
    if newer:
        row.started_at, row.profile = new.started_at, new.profile or row.profile
        row.duration = new.duration or row.duration

    for values, cell in new.cells.items():
        key = cases.key(name, values)
        note, stored = new_sidecar.cases.get(key), row.cells.get(values)
        known = into.sidecar.cases.get(key)
        later = _rank(note) > _rank(known) if note and known and note.at != known.at else newer
        if results.is_value(stored) and not results.is_value(cell):
            if note and note.status != "ok" and later:
                remarks.append(f"{key}: {note.status} this time; its stored value is kept")
            continue
        if results.is_value(stored) and not later:
            continue
        # asv writes NaN for a case that was not selected, too.
        if note or stored is None or results.is_value(cell) or cell["result"] is None:
            row.cells[values] = cell
        if note:
            run = into.sidecar.run_number(new_sidecar.runs[note.run])
            into.sidecar.cases[key] = note.model_copy(update={"run": run})
    return remarks


def _rank(note: CaseRecord) -> tuple[bool, int]:
    """What was measured at this commit beats what was carried over to it."""
    return note.carried_from is None, note.at


def _supersede(sidecar: Sidecar, name: str, row: Row) -> None:
    cells = {cases.key(name, v): cell for v, cell in row.cells.items() if results.is_value(cell)}
    kept = {"name": name, "version": row.version, "started_at": row.started_at, "cases": cells}
    if kept not in sidecar.superseded:
        sidecar.superseded.append(kept)
