"""The time to a verdict for four kinds of change, with environments and caches ready.

Usage: python -m figures.speed FOLDER [TOOLS]. TOOLS is the tools/ folder of another version of
torchpace, such as a release, which is then timed too.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from figures import shell
from torchpace.checkout.git import Repository

TWENTY = "-b", "^(knn|matvec|sparse).*time_.*, cpu,", "-b", r"Metrics.time_run\(accuracy, cpu, cpu"
SORT = "def sort{}():\n    return sorted(range(20_000), key=lambda i: i * 7919 % 10_007)\n"
SUITE = """
import lib
def time_sort(n):
    getattr(lib, f"sort{n // 5}")()
time_sort.params = list(range(200))
"""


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
        (plain / "lib.py").write_text("".join(map(SORT.format, range(40))))
        shell.commit(plain, "Forty functions")
    sources = ours / "workloads" / "torchpace_workloads"

    def undo() -> None:
        for project in (ours, plain):
            Repository(project).git("checkout", "--", ".")

    undo()
    edit(sources / "pooling.py", "_PLANES_PER_CHUNK", "_UNUSED = 0\n_PLANES_PER_CHUNK")
    yield "getting ready", ours, ("-b", "time_pool.*compile", "--budget=0")
    undo()
    edit(ours / "README.md", "", "")
    yield "documentation only", ours, ()
    undo()
    edit(sources / "knn.py", "norms.square_()", "norms.pow_(2)")
    yield "one function", ours, ()
    undo()
    edit(sources / "__init__.py", "", "print(end='')\n")
    yield "20 cases, all reached", ours, TWENTY
    edit(plain / "lib.py", "7919", "7907")
    yield "200 cases, 5 reached", plain, ()


if __name__ == "__main__":
    for tools in (None, *sys.argv[2:]):
        for name, project, arguments in changes(Path(sys.argv[1]).absolute()):
            status, seconds, result = shell.compare(project, *arguments, tools=tools)
            measured = sum(case.basis == "measured" and bool(case.pairs) for case in result.cases)
            about = f"{result.verdict}, status {status}, {measured} measured"
            print(f"{tools or 'this version'}: {name}: {seconds:.1f} s ({about})", flush=True)
