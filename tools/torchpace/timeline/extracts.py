"""What a timeline needs of one result file, packed: a long history has half a million values."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from torchpace import cases
from torchpace.asvlib import results
from torchpace.store import listing
from torchpace.store.merging import Stored
from torchpace.store.sidecar import CaseRecord, Sidecar
from torchpace.timeline.series import Status
from torchpace.timeline.steps import Floats

# Each case's benchmark, parameter values and version. Most files of a history have the same.
Layout = tuple[tuple[str, tuple[str, ...], str | None], ...]
# The columns of `Extract.cells`. SOURCE is the commit at which the value was measured.
STATUS, VALUE, LOW, HIGH, SOURCE, RUN = range(6)
CELL_COLUMNS, LINK_COLUMNS = 6, 4

_NO_INTERVAL = math.nan, math.nan


@dataclasses.dataclass
class Extract:
    machine: str
    environment: str
    size: str
    date: int
    release: str | None
    carried_from: str | None
    # The file's own commit, then those that `cells` and `links` refer to by index.
    commits: list[str]
    # Each run's hardware, version of torch and suite, which `cells` refers to by index.
    runs: list[tuple[str | None, ...]]
    # Why a case has no value, by its key.
    reasons: dict[str, str]
    layout: Layout
    # A row for each case of `layout`.
    cells: Floats
    # A row for each paired measurement: the case, the anchor, the log ratio and its margin.
    links: Floats

    @property
    def commit(self) -> str:
        return self.commits[0]

    @classmethod
    def of(cls, stored: Stored) -> "Extract":
        result, sidecar = stored.result, stored.sidecar
        commits = {result.commit_hash: 0}
        runs = _run_labels(stored)
        layout: list[tuple[str, tuple[str, ...], str | None]] = []
        cells, links, reasons = [], [], {}

        def index_of(commit: str) -> int:
            return commits.setdefault(commit, len(commits))

        for name, row in result.rows.items():
            for values, cell in row.cells.items():
                key = cases.key(name, values)
                record = sidecar.cases.get(key)
                if (numbers := _status_and_value(cell, record, sidecar)) is None:
                    continue
                source = record.carried_from if record and record.version == row.version else None
                run = record.run if record else len(runs) - 1
                cells.append((*numbers, index_of(source) if source else 0, run))
                if record and record.reason:
                    reasons[key] = record.reason
                for anchor, log_ratio, margin in _anchored_ratios(sidecar, key, row.version):
                    links.append((len(layout), index_of(anchor), log_ratio, margin))
                layout.append((name, values, _version_label(row.version, record, sidecar)))
        sources = (record.carried_from for record in sidecar.cases.values())
        return cls(
            machine=result.machine,
            environment=result.env_name,
            size=listing.size(result),
            date=result.date,
            release=sidecar.release,
            carried_from=next(filter(None, sources), None),
            commits=list(commits),
            runs=runs,
            reasons=reasons,
            layout=tuple(layout),
            cells=np.array(cells, float).reshape(-1, CELL_COLUMNS),
            links=np.array(links, float).reshape(-1, LINK_COLUMNS),
        )


def _run_labels(stored: Stored) -> list[tuple[str | None, ...]]:
    """Those of the sidecar's runs, and then one more for the values that bare asv wrote."""
    result, runs = stored.result, stored.sidecar.runs
    cpu = None if runs else result.params.get("cpu")
    torch = result.requirements.get("torch")
    return [
        *((str(run.hardware), run.packages.get("torch"), run.suite) for run in runs),
        (None if cpu is None else str(cpu), str(torch) if torch else None, None),
    ]


def _status_and_value(
    cell: results.Cell, record: CaseRecord | None, sidecar: Sidecar
) -> tuple[Status, float, float, float] | None:
    """The columns from STATUS to HIGH, or None for a case that was not run."""
    if results.is_value(cell):
        return Status.OK, cell["result"], *(listing.interval(cell) or _NO_INTERVAL)
    if cell["result"] is None:
        return Status.FAILED, math.nan, *_NO_INTERVAL
    # asv writes NaN both for a skip and for a case that was not selected. Only a sidecar can tell.
    if record or not sidecar.runs:
        return Status.SKIPPED, math.nan, *_NO_INTERVAL
    return None


def _anchored_ratios(
    sidecar: Sidecar, key: str, version: str | None
) -> Iterator[tuple[str, float, float]]:
    """The anchor, the log ratio and its margin, for each paired measurement of a case."""
    for anchor, ratios in sidecar.anchors.items():
        anchored = ratios.get(key)
        if anchored and anchored.version == version and anchored.interval[0] > 0:
            low, high = anchored.interval
            yield anchor, math.log(anchored.ratio), math.log(high / low) / 2


def _version_label(version: str | None, record: CaseRecord | None, sidecar: Sidecar) -> str | None:
    """Two releases are comparable only if the same files of the project ran on both."""
    tree = sidecar.runs[record.run].tree if record else None
    return f"{version}, with the project's tree {tree[:8]}" if tree else version
