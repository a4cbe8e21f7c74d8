"""`compare --tests` on a real library's history.

Usage: python -m figures.real_history FOLDER CLONE PATHS JOB... -- ARGUMENTS OF COMPARE

PATHS, with commas between them, are those of the clone that a build and the tests need. The first
is the package. A JOB is one of:

- FIRST..LAST: each commit of the range against its parent.
- COMMIT@TIP: an optimisation, undone on a later commit, so that many share one record.
- COMMIT: the same, on the commit itself.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from figures import shell
from torchpace.checkout.git import Repository
from torchpace.report import work


class Copy:
    """A repository that holds some paths of the clone's commits."""

    def __init__(self, folder: Path, clone: Path, paths: list[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._clone, self._paths = folder, Repository(clone), paths
        self._own = Repository(folder)
        self._own.git("init", "--initial-branch=main")

    def _pipe(self, source: list[str], target: list[str]) -> bool:
        data = subprocess.check_output(["git", "-C", str(self._clone.path), *source])
        return not subprocess.run(target, input=data, cwd=self.folder).returncode

    def _take(self, commit: str) -> None:
        self._own.git("rm", "-rf", "--ignore-unmatch", ".")
        paths = self._clone.git("ls-tree", "--name-only", commit, *self._paths).splitlines()
        self._pipe(["archive", commit, *paths], ["tar", "-x"])
        shell.commit(self.folder, commit)

    def changes(self, job: str) -> Iterator[str]:
        """Makes each change the last commit in turn, and gives its name."""
        if ".." in job:
            self._take(job.partition("..")[0])
            for commit in self._clone.git("rev-list", "--reverse", "--first-parent", job).split():
                self._take(commit)
                yield self._clone.git("log", "-1", "--format=%h %s", commit).strip()
            return
        commit, _, tip = job.partition("@")
        self._take(tip or commit)
        if self._pipe(["diff", commit, f"{commit}^", "--", self._paths[0]], ["git", "apply"]):
            shell.commit(self.folder, f"Undo {commit}")
            yield self._clone.git("log", "-1", "--format=%h undone: %s", commit).strip()


def main() -> None:
    end = sys.argv.index("--")
    folder, clone, paths, *jobs = sys.argv[1:end]
    copy = Copy(Path(folder), Path(clone), paths.split(","))
    for name in (name for job in jobs for name in copy.changes(job)):
        status, seconds, result = shell.compare(copy.folder, "HEAD^", "HEAD", *sys.argv[end + 1 :])
        counted = result.tests.counted if result.tests else 0
        print(f"{name}\n    status {status}, {seconds:.0f} s, {counted} tests counted")
        for row in result.work:
            print(f"    {row.function}: {work.line(row)}")
        for case in result.cases:
            print(f"    {case.label}: {case.verdict}, {case.ratio}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
