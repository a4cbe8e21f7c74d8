"""Finds a project's pytest-benchmark tests, and its ordinary ones. None of them is run."""

import collections
import re
from pathlib import Path

from torchpace.checkout.git import Repository

_TAKES_FIXTURE = re.compile(rb"def test\w*\([^)]*\bbenchmark\b")
_CALLS_FIXTURE = re.compile(rb"@benchmark\b|(?<![\w.])benchmark(\.pedantic)?\(")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST_FOLDER = re.compile(r"(unit_?)?(tests?|testing)([_-].*)?|bench\w*|perf(ormance)?")
_SKIPPED_FOLDERS = {"docs", "examples", "external", "site-packages", "third_party", "vendor"}


def find(folder: Path) -> tuple[list[Path], list[Path]]:
    """The places of the pytest-benchmark tests, and those of the ordinary ones.

    Each is a file or a folder. Those with the most test files come first.
    """
    listed = Repository(folder).git("ls-files", "-zco", "--exclude-standard", "--", "*.py")
    benchmarks, tests = collections.defaultdict(list), collections.Counter[Path]()
    for name in map(Path, listed.split("\0")):
        if not (folder / name).is_file() or not (home := _test_folder(folder, name)):
            continue
        text = (folder / name).read_bytes()
        if _TAKES_FIXTURE.search(text) and _CALLS_FIXTURE.search(text):
            benchmarks[home].append(folder / name)
        elif _TEST_FILE.fullmatch(name.name) and b"def test" in text:
            tests[home] += 1
    largest_first = sorted(benchmarks, key=lambda home: -len(benchmarks[home]))
    narrowed = [
        _common_folder(benchmarks[home]) if home.is_dir() else home for home in largest_first
    ]
    return narrowed, [home for home, _ in tests.most_common()]


def _test_folder(folder: Path, name: Path) -> Path | None:
    """The folder of tests that a file lies in. None for one among the project's code."""
    if _SKIPPED_FOLDERS.intersection(name.parts):
        return None
    for parent in reversed(name.parents):
        if _TEST_FOLDER.fullmatch(parent.name):
            return folder / parent
    return folder / name if len(name.parts) == 1 else None


def _common_folder(paths: list[Path]) -> Path:
    return next(
        folder for folder in paths[0].parents if all(folder in path.parents for path in paths)
    )
