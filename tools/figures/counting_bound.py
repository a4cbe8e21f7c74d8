"""What it costs to count a test of a million operators.

Usage: python -m figures.counting_bound FOLDER EXPRESSION, such as "x + x". It needs Linux.
"""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

from figures import shell
from torchpace.basics import files
from torchpace.checkout.git import Repository
from torchpace.records import Comparison

LIB = """
import torch
def work():
    x = torch.ones({})
    for _ in range(1_000_000):
        {}
"""


def largest_process(folder: Path, *arguments: str) -> float:
    """The peak resident MiB of the largest process that `python -m ARGUMENTS` starts."""
    peak = 0
    command = [sys.executable, "-m", *arguments]
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as top:
        while top.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, *(p.memory_info().rss for p in (top, *top.children(True))))
            time.sleep(0.1)
    return peak / 2**20


def main(folder: Path, expression: str) -> None:
    (folder / "tests").mkdir(parents=True)
    (folder / "lib.py").write_text(LIB.format("8", expression))
    (folder / "tests/test_it.py").write_text("import lib\ndef test_it():\n    lib.work()\n")
    Repository(folder).git("init", "--initial-branch=main")
    shell.commit(folder, "Start")
    own = largest_process(folder, "pytest", "-pno:cacheprovider", "tests")
    (folder / "lib.py").write_text(LIB.format("(8,)", expression))
    options = "--tests=tests", "--python=same", "--budget=0", "--json=result.json"
    counted = largest_process(folder, "torchpace", "compare", *options)
    result = files.load(folder / "result.json", Comparison)
    operators, seconds = result.cases[0].counts["operators"], result.phases["counting work"]
    print(
        f"{operators} operators in {seconds:.0f} s; {counted - own:.0f} MiB beyond the test's own"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2])
