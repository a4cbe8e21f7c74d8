"""One commit's stored results as a flat record."""

from collections.abc import Mapping, Sequence

from torchpace.asvlib import results
from torchpace.asvlib.results import ResultFile
from torchpace.cases import Benchmark, Case
from torchpace.records import StoredResults, StoredRow
from torchpace.store.merging import Stored

_KINDS = {"time": "time", "timeraw": "time", "peakmem": "peakmemory", "mem": "memory"}


def size(result: ResultFile) -> str:
    return result.env_vars.get("TORCHPACE_SIZE", "quick")


def describe(name: str, params: list[list[str]], suite: Mapping[str, Benchmark]) -> Benchmark:
    """The suite's description of a benchmark, or what its name tells of one that has gone."""
    known = suite.get(name)
    if known and len(known.get("params", ())) == len(params):
        return known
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
    rows = []
    for case in chosen:
        status = stored.status(case)
        if status is None:
            continue
        note = stored.sidecar.cases.get(case.key)
        row = StoredRow(
            name=case.name,
            pretty_name=case.pretty_name,
            params=case.params,
            metric=case.metric,
            unit=case.unit,
            status=status,
            reason=note.reason if note and status != "ok" else None,
            facts=(note and note.facts) or {},
        )
        if status == "ok":
            cell = stored.result.rows[case.name].cells[case.values]
            row.value, row.interval = cell["result"], interval(cell)
            row.carried_from = stored.carried_from(case)
        anchored = {
            anchor: found
            for anchor, ratios in stored.sidecar.anchors.items()
            if (found := ratios.get(case.key)) and found.version == case.version
        }
        if anchored:
            row.anchor = max(anchored, key=lambda anchor: anchored[anchor].measured_at)
            newest = anchored[row.anchor]
            row.anchored_ratio, row.anchored_interval = newest.ratio, newest.interval
        rows.append(row)
    return StoredResults(
        commit=stored.result.commit_hash,
        release=stored.sidecar.release,
        machine=stored.result.machine,
        environment=stored.result.env_name,
        size=size(stored.result),
        hardware=list({str(run.hardware): run.hardware for run in stored.sidecar.runs}.values()),
        rows=rows,
    )
