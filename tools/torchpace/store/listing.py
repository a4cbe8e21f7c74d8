"""One commit's stored results as a flat record."""

from collections.abc import Mapping, Sequence

from torchpace.asvlib import results
from torchpace.asvlib.results import ResultFile
from torchpace.cases import Benchmark, Case
from torchpace.records import StoredResults, StoredRow
from torchpace.store.merging import Stored
from torchpace.store.sidecar import Anchored

_KINDS = {"time": "time", "timeraw": "time", "peakmem": "peakmemory", "mem": "memory"}


def size(result: ResultFile) -> str:
    return result.env_vars.get("TORCHPACE_SIZE", "quick")


def describe(name: str, params: list[list[str]], suite: Mapping[str, Benchmark]) -> Benchmark:
    """The suite's description of a benchmark, or a guess from its name if the suite has lost it."""
    benchmark = suite.get(name)
    if benchmark and len(benchmark.get("params", ())) == len(params):
        return benchmark
    kind = _KINDS.get(name.rpartition(".")[2].partition("_")[0], "track")
    unit = {"time": "seconds", "track": ""}.get(kind, "bytes")
    return {"name": name, "type": kind, "unit": unit}


def cases_in(stored: Stored, suite: Mapping[str, Benchmark]) -> list[Case]:
    return [
        Case(name, values, {**describe(name, row.params, suite), "version": row.version})
        for name, row in sorted(stored.result.rows.items())
        for values in row.cells
    ]


def interval(cell: results.Cell) -> tuple[float, float] | None:
    bounds = cell.get("stats_ci_99_a", ""), cell.get("stats_ci_99_b", "")
    return bounds if all(map(results.is_number, bounds)) else None


def report(stored: Stored, chosen: Sequence[Case]) -> StoredResults:
    rows = (_row(stored, case) for case in chosen)
    hardware = {str(run.hardware): run.hardware for run in stored.sidecar.runs}
    return StoredResults(
        commit=stored.result.commit_hash,
        release=stored.sidecar.release,
        machine=stored.result.machine,
        environment=stored.result.env_name,
        size=size(stored.result),
        hardware=list(hardware.values()),
        rows=[row for row in rows if row],
    )


def _row(stored: Stored, case: Case) -> StoredRow | None:
    """None for a case that has not been run."""
    status = stored.status(case)
    if status is None:
        return None
    record = stored.sidecar.cases.get(case.key)
    row = StoredRow(
        name=case.name,
        pretty_name=case.pretty_name,
        params=case.params,
        metric=case.metric,
        unit=case.unit,
        status=status,
        reason=record.reason if record and status != "ok" else None,
        facts=record.facts if record and record.facts else {},
    )
    if status == "ok":
        cell = stored.result.rows[case.name].cells[case.values]
        row.value, row.interval = cell["result"], interval(cell)
        row.carried_from = stored.carried_from(case)
    if by_anchor := _anchored_ratios(stored, case):
        row.anchor = max(by_anchor, key=lambda anchor: by_anchor[anchor].measured_at)
        newest = by_anchor[row.anchor]
        row.anchored_ratio, row.anchored_interval = newest.ratio, newest.interval
    return row


def _anchored_ratios(stored: Stored, case: Case) -> dict[str, Anchored]:
    return {
        anchor: ratio
        for anchor, ratios in stored.sidecar.anchors.items()
        if (ratio := ratios.get(case.key)) and ratio.version == case.version
    }
