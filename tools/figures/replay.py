"""Compares consecutive commits of pytorch/ignite, each with its parent, at `compare`'s defaults.

Usage: python -m figures.replay FOLDER IGNITE_CLONE NEWEST_COMMIT COUNT
"""

import statistics
import sys
from pathlib import Path

from figures import shell
from torchpace.checkout.git import Repository

if __name__ == "__main__":
    project, clone = (Path(name).absolute() for name in sys.argv[1:3])
    if not project.exists():
        shell.timed(Path.cwd(), "torchpace", "init", str(project))
    subject = "--subject=ignite", f"--repo={clone}"
    commits = Repository(clone).commits("--first-parent", f"-{int(sys.argv[4])}", sys.argv[3])
    # The environment is not part of a verdict's time.
    shell.compare(project, f"{commits[0].hash}^", f"{commits[0].hash}^", *subject)
    times = []
    for commit in commits:
        _, seconds, result = shell.compare(project, f"{commit.hash}^", commit.hash, *subject)
        times.append(seconds)
        bases = sorted({case.basis for case in result.cases if case.verdict != "skipped"})
        print(commit.hash[:9], f"{seconds:.0f} s", result.verdict, bases, commit.subject)
        for case in result.cases:
            if case.verdict not in ("same", "skipped"):
                print(
                    f"    {case.label} {case.verdict} {case.ratio} {case.why} {case.reason or ''}"
                )
        sys.stdout.flush()
    print(f"median {statistics.median(times):.0f} s")
