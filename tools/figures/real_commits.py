"""Judges real commits of real libraries by their own tests, at `compare`'s defaults.

Usage: python -m figures.real_commits CLONE LIBRARY PYTHON (optimisations | ordinary) [COMMIT...]

`real_commits.toml` lists the libraries. An optimisation is undone, and should fail the check. The
ordinary commits are the newest that edit a tested function and claim no speed, and should pass. To
keep a trial short, it has only the test files that name the edited functions most. Where those run
none of an optimisation, it is tried again with all the tests.
"""

import collections
import io
import itertools
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from figures import shell
from torchpace.basics import pyproject
from torchpace.checkout import syntax
from torchpace.checkout.git import Repository
from torchpace.records import Comparison

_CLAIMS_SPEED = re.compile(r"perf|fast|speed|optimi[sz]|vectori[sz]|efficien|memory|accel|⚡", re.I)
_IS_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_MOST_FILES, _MOST_TEST_FILES = 5, 2
# A longer trial says where its time went.
_LONG_SECONDS = 40


class Library:
    def __init__(self, clone: Path, entry: dict[str, Any]) -> None:
        self.clone, self.paths = Repository(clone), entry["paths"]
        self.package, self.tests = self.paths[:2]

    def _files(self, commit: str) -> list[str]:
        edited = self.clone.git("diff", "--name-only", f"{commit}^", commit, "--", self.package)
        return [path for path in edited.splitlines() if path.endswith(".py")]

    def functions(self, commit: str) -> set[str]:
        """Those that both the commit and its parent have, and that differ."""
        names = set()
        for path in self._files(commit):
            sources = (self.clone.ask("show", f"{c}:{path}") or "" for c in (f"{commit}^", commit))
            old, new = (syntax.parse(source.encode()) for source in sources)
            if old and new:
                differing = {function.name for function in {*old.functions} ^ {*new.functions}}
                names |= differing & old.names & new.names
        return names

    def test_files(self, commit: str) -> list[str]:
        mentions = collections.Counter[str]()
        for word in {name.partition(".")[0] for name in self.functions(commit)}:
            counts = self.clone.ask("grep", "-cw", word, commit, "--", self.tests) or ""
            for _, path, count in (line.split(":") for line in counts.splitlines()):
                mentions[path] += int(count)
        for path, edited in itertools.product(self.all_tests(commit), self._files(commit)):
            if Path(path).stem.replace("test", "").strip("_") == Path(edited).stem.strip("_"):
                mentions[path] += 10
        return [path for path, _ in mentions.most_common() if _IS_TEST.search(path)][
            :_MOST_TEST_FILES
        ]

    def all_tests(self, commit: str) -> list[str]:
        return self.clone.git("ls-tree", "-r", "--name-only", commit, self.tests).splitlines()

    def ordinary(self) -> Iterator[str]:
        log = self.clone.git("log", "--no-merges", "--format=%h %s", "--", self.package)
        for commit, _, subject in (line.partition(" ") for line in log.splitlines()):
            is_small = not _CLAIMS_SPEED.search(subject) and len(self._files(commit)) <= _MOST_FILES
            if is_small and self.functions(commit) and self.test_files(commit):
                yield commit

    def export(self, commit: str, folder: Path, tests: list[str]) -> None:
        """With no packaging, so that nothing has to be built."""
        present = self.clone.git("ls-tree", "--name-only", commit, *self.paths).splitlines()
        command = ["git", "archive", commit, "--", *present]
        archive = subprocess.run(command, cwd=self.clone.path, capture_output=True, check=True)
        Repository(folder).ask("rm", "-rq", ".")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            others = (
                m for m in tar if m.name.startswith(f"{self.tests}/") and _IS_TEST.search(m.name)
            )
            # One file of tests may be another's helper.
            imports = self.clone.ask("grep", "-hw", "import", commit, "--", *tests) or ""
            unwanted = {m.name for m in others if Path(m.name).stem not in imports} - set(tests)
            tar.extractall(folder, [m for m in tar if m.name not in unwanted], filter="data")
        shell.commit(folder, commit)


def compare(
    library: Library, versions: Sequence[str], tests: list[str], python: str
) -> tuple[int, float, Comparison]:
    with tempfile.TemporaryDirectory() as name:
        Repository(folder := Path(name)).git("init", "--initial-branch=main")
        for version in versions:
            library.export(version, folder, tests)
        options = f"--tests={library.tests}", f"--python={python}"
        return shell.compare(folder, "HEAD^", "HEAD", *options)


def trial(library: Library, commit: str, undone: bool, python: str) -> str:
    versions = (commit, f"{commit}^") if undone else (f"{commit}^", commit)
    status, seconds, result = compare(library, versions, library.test_files(commit), python)
    if undone and all(edit.state == "not run" for edit in result.edits if edit.function):
        status, seconds, result = compare(library, versions, library.all_tests(commit), python)
    errors = [finding for finding in result.findings if finding.severity == "error"]
    outcome = {0: "passes", 1: "fails"}.get(status, "no verdict")
    if status == 1 and not {finding.function for finding in errors} & library.functions(commit):
        outcome = "fails elsewhere"
    subject = library.clone.git("log", "-1", "--format=%s", commit)
    print(f"{outcome:16}{commit} {seconds:3.0f} s  {subject[:70]}")
    if seconds > _LONG_SECONDS:
        print(f"    { {phase: round(s) for phase, s in result.phases.items() if s > 3} }")
    for finding in errors[:2]:
        print(f"    {finding.function}: {finding.message[:300]}")
    if status == 3 and result.tests:
        print(f"    {next(iter(result.tests.left_out.values()), '')[:200]}")
    for case in (case for case in result.cases if case.grown_from and not errors):
        print(f"    {case.label}: {case.verdict} {case.ratio or 0:.2f}")
    if status == 3 or (undone and not errors):
        for edit in result.edits[:4]:
            print(f"    {edit}: {edit.state} {edit.cause or edit.not_grown or ''}")
    sys.stdout.flush()
    return outcome


def main(clone: str, name: str, python: str, kind: str, *commits: str) -> None:
    entry = pyproject.load(Path(__file__).with_suffix(".toml"))[name]
    os.environ.update(entry.get("variables", {}))
    library, undone = Library(Path(clone), entry), kind == "optimisations"
    listed = entry[kind] if undone else itertools.islice(library.ordinary(), entry[kind])
    outcomes = [trial(library, commit, undone, python) for commit in commits or listed]
    print(name, kind, dict(collections.Counter(outcomes)))


if __name__ == "__main__":
    main(*sys.argv[1:])
