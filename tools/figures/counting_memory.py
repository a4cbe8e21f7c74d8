"""How much a worker's peak resident memory grows when its case is counted and profiled.

Usage: python -m figures.counting_memory PROJECT quick|full REGEX. It needs Linux.
"""

import re
import sys
from pathlib import Path

from torchpace.checkout import sides
from torchpace.checkout.workspace import Workspace
from torchpace.measure.launcher import Launcher
from torchpace.measure.workers import SideCase
from torchpace.options.shared import Common
from torchpace.worker import protocol


def peak(pid: int) -> float:
    """In MiB."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def main(project: str, size: str, pattern: str) -> None:
    workspace = Workspace(Path(project), Common(size="full" if size == "full" else "quick"))
    with (
        sides.built(workspace, sides.target(workspace, None)) as built,
        Launcher(built) as launcher,
    ):
        for case in launcher.inventory(0).cases:
            if case.metric != "time" or not re.search(pattern, case.label):
                continue
            with launcher.workers([side_case := SideCase(0, case)], {}) as workers:
                if workers.children and workers.ask(side_case, protocol.TakeSample(1)):
                    own = peak(pid := workers.children[side_case].pid)
                    workers.ask(side_case, protocol.Count())
                    counted = peak(pid)
                    workers.ask(side_case, protocol.TakeProfile("time"))
                    print(
                        f"{case.label}: {own:.0f}, {counted:.0f} counted, {peak(pid):.0f} profiled"
                    )


if __name__ == "__main__":
    main(*sys.argv[1:])
