"""`compare` at its defaults on the whole quick suite, with workload functions made slower.

Usage: python -m figures.planted FOLDER TRIALS [busy]. Each trial slows one function by 10% and
one of another workload by 5%, so that it is a trial of both.
"""

import contextlib
import sys
import time
from pathlib import Path

from figures import shell
from torchpace.calibration.neighbour import busy_neighbours
from torchpace.checkout.git import Repository

# A workload's function, and the timed case that spends its time there.
TARGETS = [
    ("knn", "tuned", "knn.Knn.time_search", "tuned"),
    ("matvec", "padded", "matvec.Matvec.time_multiply", "padded"),
    ("pooling", "tuned", "pooling.Pooling.time_pool", "tuned"),
    ("matvec", "grouped_mm", "matvec.Matvec.time_multiply", "grouped_mm"),
]
# It spins by the processor's clock, so that a neighbour's turn on the core is not taken for work.
SLOWER = """def {name}(*arguments):
    from time import thread_time

    start = thread_time()
    result = _{name}_itself(*arguments)
    end = start + {ratio} * (thread_time() - start)
    while thread_time() < end:
        pass
    return result


def _{name}_itself("""


def trial(project: Path, number: int) -> str:
    Repository(project).git("checkout", "--", ".")
    planted = {}
    for offset, ratio in enumerate((1.10, 1.05)):
        workload, name, benchmark, variant = TARGETS[(number + offset) % len(TARGETS)]
        source = project / "workloads" / "torchpace_workloads" / f"{workload}.py"
        slower = f"# Trial {time.time()}\n" + SLOWER.format(name=name, ratio=ratio)
        source.write_text(source.read_text().replace(f"def {name}(", slower))
        planted[benchmark, variant] = ratio
    status, seconds, result = shell.compare(project)
    parts = [f"exit {status}", f"{seconds:.0f} s"]
    for case in result.cases:
        truth = planted.get((case.name, str(case.params.get("variant"))))
        if case.verdict != "skipped" and (truth or case.verdict != "same"):
            what = f"planted {truth}" if truth else f"unchanged {case.label}"
            parts.append(f"{what}: {case.verdict} {case.ratio or 0:.3f} in {len(case.pairs)}")
    return "; ".join(parts)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    if not folder.exists():
        shell.timed(Path.cwd(), "torchpace", "init", str(folder))
        shell.timed(folder, "torchpace", "compare", "--measure-all", "--budget=0", "-b", "compile")
    with busy_neighbours() if "busy" in sys.argv[3:] else contextlib.nullcontext():
        for count in range(int(sys.argv[2])):
            print(trial(folder, count), flush=True)
