"""What isolation costs, in a repository with 20 GB in 100,000 ignored files.

Usage: python -m figures.isolation FOLDER [TOOLS]. TOOLS is the tools/ folder of another version of
torchpace, which is then timed too.
"""

import os
import statistics
import sys
from pathlib import Path

from figures import shell

FOLDERS, FILES_IN_EACH, BYTES_IN_EACH = 100, 1000, 200_000
RUNS = 3
SUITE = """
import lib, pathlib
def track_bytes():
    return lib.size(pathlib.Path(__file__).parents[1] / "data/0/0.bin")
"""


def prepare(project: Path, with_data: bool) -> None:
    shell.plain_project(project, SUITE)
    (project / ".gitignore").write_text("/data\n/env\n")
    (project / "lib.py").write_text("def size(path):\n    return path.exists()\n")
    shell.commit(project, "A function")
    (project / "lib.py").write_text("def size(path):\n    return path.is_file()\n")
    content = os.urandom(BYTES_IN_EACH)
    for folder in (project / f"data/{number}" for number in range(FOLDERS if with_data else 0)):
        folder.mkdir(parents=True)
        for number in range(FILES_IN_EACH):
            (folder / f"{number}.bin").write_bytes(content)


def median_seconds(project: Path, tools: str | None = None) -> float:
    shell.compare(project, tools=tools)
    return statistics.median(shell.compare(project, tools=tools)[1] for _ in range(RUNS))


def main(folder: Path, *others: str) -> None:
    for name in ("no data", "20 GB"):
        if not (project := folder / name).exists():
            prepare(project, name != "no data")
            os.sync()
        for mechanism in ("namespace", "landlock", "none"):
            os.environ["TORCHPACE_ISOLATION"] = mechanism
            print(f"{name}, {mechanism}: {median_seconds(project):.1f} s", flush=True)
        for tools in others:
            print(f"{name}, {tools}: {median_seconds(project, tools):.1f} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *sys.argv[2:])
