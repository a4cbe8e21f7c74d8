"""Runs and compares suites of 20 and of 200 like cases."""

import sys
from pathlib import Path

from figures import shell

SUITE = """
def time_sort(seed):
    sorted(range(20_000), key=lambda i: i * 7919 % 10_007)
time_sort.params = list(range({count}))
"""

if __name__ == "__main__":
    for count in (20, 200):
        project = Path(sys.argv[1]) / str(count)
        shell.plain_project(project, SUITE.format(count=count))
        for command, *options in (["run"], ["compare", "--measure-all"]):
            seconds, peak = shell.timed(project, "torchpace", command, *options)
            print(f"{command}, {count} cases: {seconds:.0f} s, controller {peak:.0f} MiB")
