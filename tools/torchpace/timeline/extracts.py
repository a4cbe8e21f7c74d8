"""What a timeline needs of one result file, packed: a long history has half a million values."""

import dataclasses
import math

import numpy as np

from torchpace import cases
from torchpace.asvlib import results
from torchpace.store import listing
from torchpace.store.merging import Stored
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
    # The file's own commit, then those that `cells` and `links` name by their place here.
    commits: list[str]
    # The hardware, the version of torch and the suite, which `cells` names by their place here.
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
        runs: list[tuple[str | None, ...]] = [
            (str(run.hardware), run.packages.get("torch"), run.suite) for run in sidecar.runs
        ]
        # The last is for a value that bare asv wrote.
        cpu, torch = None if runs else result.params.get("cpu"), result.requirements.get("torch")
        runs.append((None if cpu is None else str(cpu), str(torch) if torch else None, None))
        layout: list[tuple[str, tuple[str, ...], str | None]] = []
        cells, links, reasons = [], [], {}
        for name, row in result.rows.items():
            for values, cell in row.cells.items():
                key = cases.key(name, values)
                note = sidecar.cases.get(key)
                if results.is_value(cell):
                    entry = Status.OK, cell["result"], *(listing.interval(cell) or _NO_INTERVAL)
                elif cell["result"] is None or note or not sidecar.runs:
                    skipped = cell["result"] is not None
                    entry = Status.SKIPPED if skipped else Status.FAILED, math.nan, *_NO_INTERVAL
                else:
                    continue
                source = note.carried_from if note and note.version == row.version else None
                place = commits.setdefault(source, len(commits)) if source else 0
                cells.append((*entry, place, note.run if note else len(runs) - 1))
                if note and note.reason:
                    reasons[key] = note.reason
                for anchor, ratios in sidecar.anchors.items():
                    found = ratios.get(key)
                    if found and found.version == row.version and found.interval[0] > 0:
                        margin = math.log(found.interval[1] / found.interval[0]) / 2
                        against = commits.setdefault(anchor, len(commits))
                        links.append((len(layout), against, math.log(found.ratio), margin))
                tree = sidecar.runs[note.run].tree if note else None
                with_tree = tree and f"{row.version}, with the project's tree {tree[:8]}"
                layout.append((name, values, with_tree or row.version))
        sources = (note.carried_from for note in sidecar.cases.values())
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
