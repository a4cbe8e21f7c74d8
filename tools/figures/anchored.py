"""Anchors 20 commits of the workloads. Only the twelfth changes anything: one case, by 5%."""

import os
import statistics
import sys
from pathlib import Path

import numpy as np

from figures import shell
from torchpace.checkout.workspace import Workspace
from torchpace.options.shared import Common
from torchpace.timeline.gathering import gather

COMMITS, STEP = 20, 12
CASES = (
    r"time_.*\((eager, cpu, (1|64x100x100@0.1|uncoalesced)"
    r"|(linear|padded), cpu, float32|accuracy, cpu, cpu, 1)\)"
)
SLOWER = """

def _slower(x, size):
    import time
    start = time.perf_counter()
    result = pool(x, size)
    end = start + 1.05 * (time.perf_counter() - start)
    while time.perf_counter() < end:
        pass
    return result

VARIANTS["eager"] = lambda: _slower
"""


def measure(folder: Path) -> None:
    shell.timed(Path.cwd(), "torchpace", "init", os.fspath(folder))
    for number in range(1, COMMITS + 1):
        if number == STEP:
            with (folder / "workloads/torchpace_workloads/pooling.py").open("a") as source:
                source.write(SLOWER)
        shell.commit(folder, f"Commit {number}")
    # The noise of measuring the same code again is the point, so nothing may be carried over.
    arguments = "ALL", "--force", "--anchor", "auto", "-b", CASES
    seconds, _ = shell.timed(folder, "torchpace", "run", *arguments)
    print(f"{seconds / COMMITS:.0f} s a commit")


if __name__ == "__main__":
    project = Path(sys.argv[1])
    if not project.exists():
        measure(project)
    (timeline,) = gather(Workspace(project, Common(note=print))).timelines
    spreads = []
    for series in timeline.series:
        raw, anchored = (np.log(rows[0, 1:]).std(ddof=1) for rows in (series.raw, series.anchored))
        found = [f"{change.ratio:.3f}× at commit {change.at}" for change in series.changes]
        print(f"{series.case.label}: raw sd {raw:.1%}, anchored sd {anchored:.2%}, steps {found}")
        if series.case.workload != "pooling":
            spreads.append(anchored)
    print(f"median anchored sd of the unchanged cases: {statistics.median(spreads):.2%}")
