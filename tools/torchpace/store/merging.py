"""Joins two sets of results for one commit, case by case, so that no good value is lost."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

from torchpace import cases
from torchpace.asvlib import results
from torchpace.asvlib.results import Cell, ResultFile, Row
from torchpace.store.sidecar import CaseRecord, Sidecar


@dataclasses.dataclass
class Stored:
    """One commit's results in one environment: asv's file, and our sidecar to it."""

    result: ResultFile
    sidecar: Sidecar

    def status(self, case: cases.Case) -> Literal["ok", "skipped", "failed"] | None:
        """How this version of the case last ended; None if it has not been run."""
        row = self.result.rows.get(case.name)
        cell = row.cells.get(case.values) if row and case.version == str(row.version) else None
        record = self.sidecar.cases.get(case.key)
        if results.is_value(cell):
            return "ok"
        if record and record.version == case.version and record.status != "ok":
            return record.status
        return "failed" if cell and cell["result"] is None else None

    def carried_from(self, case: cases.Case) -> str | None:
        record = self.sidecar.cases.get(case.key)
        return record.carried_from if record and record.version == case.version else None

    def without_cases(self) -> "Stored":
        """Empty results for the same commit and environment."""
        result = dataclasses.replace(self.result, rows={})
        return Stored(result, Sidecar(commit=self.sidecar.commit))

    def rename_versions(self, current: Mapping[tuple[str, str | None], str]) -> None:
        """`current` gives, by benchmark and stored version, the version that means the same."""
        for name, row in self.result.rows.items():
            if version := current.get((name, row.version)):
                for key in (cases.key(name, values) for values in row.cells):
                    ratios = (ratios.get(key) for ratios in self.sidecar.anchors.values())
                    for record in (self.sidecar.cases.get(key), *ratios):
                        if record and record.version == row.version:
                            record.version = version
                row.version = version


def absorb(into: Stored, new: Stored) -> list[str]:
    """Add `new` to `into`. Returns a line for each conflict that the user should know of."""
    remarks: list[str] = []
    for name in new.result.rows:
        remarks += _absorb_row(into, new, name)
    into.result.durations.update(new.result.durations)
    _absorb_sidecar(into.sidecar, new.sidecar)
    return remarks


def _absorb_sidecar(into: Sidecar, new: Sidecar) -> None:
    """All but the cases and their runs, which go with their rows."""
    for anchor, ratios in new.anchors.items():
        merged = into.anchors.setdefault(anchor, {})
        for key, ratio in ratios.items():
            if key not in merged or ratio.measured_at >= merged[key].measured_at:
                merged[key] = ratio
    into.superseded += [row for row in new.superseded if row not in into.superseded]
    into.release = into.release or new.release
    into.discoveries = sorted({*into.discoveries, *new.discoveries})
    if new.builds:
        into.builds = into.builds or {}
        for part, builds in new.builds.items():
            if part not in into.builds or builds.at >= into.builds[part].at:
                into.builds[part] = builds
    _absorb_progress(into, new)


def _absorb_progress(into: Sidecar, new: Sidecar) -> None:
    into.finished |= new.finished
    for selection in new.selections:
        into.finish(selection)
    for selection, shards in new.shards_by_selection().items():
        into.finish(selection, shards)


def _absorb_row(into: Stored, new: Stored, name: str) -> list[str]:
    remarks = []
    old_row, new_row = into.result.rows.get(name), new.result.rows[name]
    is_newer = old_row is None or (new_row.started_at or 0) >= (old_row.started_at or 0)
    if old_row and not _are_one_version(old_row, new_row):
        # asv has room for one version of a benchmark. The sidecar keeps the other.
        if _supersede(into.sidecar, name, old_row if is_newer else new_row):
            remarks.append(f"{name}: its values for an earlier version are kept in the record")
        if not is_newer:
            return remarks
        old_row = None
    row = into.result.rows[name] = old_row or dataclasses.replace(new_row, cells={})
    row.params = results.joined_axes(row.params, new_row.params)
    if is_newer:
        row.started_at = new_row.started_at
        row.profile = new_row.profile or row.profile
        row.duration = new_row.duration or row.duration
    for values in new_row.cells:
        if remark := _absorb_case(into, new, name, values, row_is_newer=is_newer):
            remarks.append(remark)
    return remarks


def _are_one_version(row: Row, other: Row) -> bool:
    return row.version == other.version and len(row.params) == len(other.params)


def _absorb_case(
    into: Stored, new: Stored, name: str, values: tuple[str, ...], row_is_newer: bool
) -> str | None:
    """Returns a remark if a later failure or skip gave way to a stored value."""
    key, cells = cases.key(name, values), into.result.rows[name].cells
    cell, record = new.result.rows[name].cells[values], new.sidecar.cases.get(key)
    is_later = _is_later(record, into.sidecar.cases.get(key), default=row_is_newer)
    if results.is_value(cells.get(values)):
        if not is_later:
            return None
        if not results.is_value(cell):
            if record and record.status != "ok":
                return f"{key}: {record.status} this time; its stored value is kept"
            return None
    if values not in cells or _was_run(cell, record):
        cells[values] = cell
    if record:
        run = into.sidecar.run_number(new.sidecar.runs[record.run])
        into.sidecar.cases[key] = record.model_copy(update={"run": run})
    return None


def _was_run(cell: Cell, record: CaseRecord | None) -> bool:
    """asv writes NaN for a skip, but also for a case that was not selected."""
    return record is not None or results.is_value(cell) or cell["result"] is None


def _is_later(new: CaseRecord | None, old: CaseRecord | None, default: bool) -> bool:
    """What was measured at this commit counts as later than what was carried over to it."""
    if new is None or old is None or new.at == old.at:
        return default
    return (new.carried_from is None, new.at) > (old.carried_from is None, old.at)


def _supersede(sidecar: Sidecar, name: str, row: Row) -> bool:
    """Keep the row's values in the sidecar. Returns whether it had any."""
    cells = {
        cases.key(name, values): cell
        for values, cell in row.cells.items()
        if results.is_value(cell)
    }
    entry = {"name": name, "version": row.version, "started_at": row.started_at, "cases": cells}
    if cells and entry not in sidecar.superseded:
        sidecar.superseded.append(entry)
    return bool(cells)
