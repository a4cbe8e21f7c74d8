"""The time to a verdict for several kinds of change, with environments and caches ready.

Usage: python -m figures.speed FOLDER [TOOLS]. TOOLS is the tools/ folder of another version of
torchpace, such as a release, which is then timed too.
"""

import itertools
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from figures import shell
from torchpace.checkout.git import Repository

LIB = """
import torch
torch.set_num_threads(1)
def work(x, steps=20):
    for _ in range(steps):
        x = (x @ x).tanh()
    return x
"""
SUITE = """
import lib, time, torch
class Slow:
    x = None
    def setup(self):
        if self.x is None:
            time.sleep(3)
            self.x = torch.rand(128, 128)
    def time_work(self):
        lib.work(self.x)
"""
# The work is sized by the clock once, so that the whole command takes 5 s on any machine.
SCRIPT = "import lib, torch\nlib.work(torch.rand(512, 512), steps={})\n"


def edit(path: Path, old: str, new: str) -> None:
    """The comment makes it a commit that has not been built before."""
    text = path.read_text()
    assert old in text, f"{path} has no {old!r}"
    path.write_text(text.replace(old, new, 1) + f"\n# {time.time()}\n")


def changes(folder: Path) -> Iterator[tuple[str, Path, tuple[str, ...]]]:
    """Makes each change in turn, and gives its name, its project and `compare`'s arguments."""
    ours, plain = folder / "workloads", folder / "plain"
    if not ours.exists():
        shell.timed(Path.cwd(), "torchpace", "init", str(ours))
    if not plain.exists():
        shell.plain_project(plain, SUITE)
        (plain / "lib.py").write_text(LIB)
        shell.commit(plain, "A function")
    sources = ours / "workloads" / "torchpace_workloads"

    def undo() -> None:
        for project in (ours, plain):
            Repository(project).git("checkout", "--", ".")

    undo()
    edit(sources / "pooling.py", "_MOST_PIXELS", "_UNUSED = 0\n_MOST_PIXELS")
    yield "getting ready", ours, ("-b", "time_.*compile", "--budget=0", "--measure-all")
    for kept in list(ours.glob("*/env/torchpace/**/records")):
        shutil.rmtree(kept)
    for name in ("one function, with no record", *["one function, with the base's record"] * 3):
        undo()
        edit(sources / "knn.py", "norms.square_()", "norms.pow_(2)")
        yield name, ours, ()
    undo()
    edit(ours / "README.md", "", "")
    yield "documentation only", ours, ()
    edit(plain / "lib.py", "steps=20", "steps=30")
    yield "a setup of 3 s, and 1.5 times the operators", plain, ()
    undo()


def command(plain: Path) -> Iterator[tuple[str, Path, tuple[str, ...]]]:
    def seconds(steps: int) -> float:
        (plain / "script.py").write_text(SCRIPT.format(steps))
        return min(shell.timed(plain, "script")[0] for _ in range(2))

    start = seconds(0)
    each = (seconds(300) - start) / 300
    counts = [round((total - start) / each) for total in (5, 7.5)]
    (plain / "script.py").write_text(SCRIPT.format(counts[0]))
    shell.commit(plain, "A script")
    (plain / "script.py").write_text(SCRIPT.format(counts[1]))
    yield "a command of 5 s, 1.5 times as slow", plain, ("--command", "python script.py")


def main(folder: Path, *others: str) -> None:
    for number, tools in enumerate([None, *others]):
        # Each version has its own builds and records.
        own = folder / str(number)
        for name, project, arguments in itertools.chain(changes(own), command(own / "plain")):
            status, seconds, result = shell.compare(project, *arguments, tools=tools)
            measured = sum(case.basis == "measured" and bool(case.pairs) for case in result.cases)
            about = f"{result.verdict}, status {status}, {measured} measured"
            print(f"{tools or 'this version'}: {name}: {seconds:.1f} s ({about})", flush=True)
            for case in (case for case in result.cases if case.changed):
                print(f"    {case.label}: {case.ratio:.2f}, {case.base:.3g}; {case.why[:1]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *sys.argv[2:])
