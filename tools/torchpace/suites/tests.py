"""A project's ordinary tests, which were not written to be measured."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchpace.cases import Policy
from torchpace.errors import UsageError
from torchpace.suites import needs_of_tests
from torchpace.suites.base import THREAD_VARIABLES, Naming, Suite
from torchpace.suites.pytest_suite import PytestSuite

# Folders of these names hold tests and their helpers, and none of the project.
_FOLDERS = ("test", "tests", "testing")


class Tests(PytestSuite):
    kind, flag = "tests", "tests"
    policy = Policy(
        repeatable=False,
        surveyed=True,
        must_run=False,
        counters=("graph_breaks", "peak_bytes", "kept_bytes"),
        counter_floor=0.2,
        count_repeats=3,
        work_by_function=True,
        # On a test's few numbers, a mere check of an argument costs some percent.
        floor=0.1,
        timeout=20,
        budget=30,
    )
    # Tests' inputs are too small for a pool, and their work may follow the order of a set.
    variables = {"PYTHONHASHSEED": "0", **dict.fromkeys(THREAD_VARIABLES, "1")}

    @classmethod
    def displaces_results(cls, naming: Naming) -> bool:
        conf = naming.conf
        has_asv_suite = Path(conf.benchmark_dir, "__init__.py").exists()
        return bool(naming.config and (has_asv_suite or conf.pytest or conf.commands))

    @classmethod
    def extent(cls, path: Path, start: Path) -> Path:
        """One file of tests/ may import any other there, so both sides must get all of them."""
        within = [up for up in path.parents if start in up.parents and up.name in _FOLDERS[:2]]
        return within[-1] if within else super().extent(path, start)

    def require(self) -> None:
        super().require()
        if not self.places:
            raise UsageError(f"--tests needs {self.folder} to be in the measured repository")

    def requirements(self, note: Callable[[str], None]) -> list[str | Path]:
        where, needed = needs_of_tests.find(self.located(self.start), self.own_requirements)
        if where:
            note(f'the tests get what {where} names, unless "requirements" is set')
        return needed

    @property
    def companions(self) -> list[Path]:
        helpers = (self.start / name for name in _FOLDERS)
        apart = [folder for folder in helpers if not self.folder.is_relative_to(folder)]
        return [*super().companions, *apart]

    def for_history(self) -> Suite:
        return TestCounts(**{f.name: getattr(self, f.name) for f in dataclasses.fields(self)})


class TestCounts(Tests):
    """Each module's exact counts. A test's time says too little to be worth a history."""

    kind = "test_counts"
    policy = Policy(repeatable=False, counters=())

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "seconds_a_test": Tests.policy.timeout}

    def for_history(self) -> Suite:
        return self

    def for_comparison(self) -> Suite:
        return Tests(**{f.name: getattr(self, f.name) for f in dataclasses.fields(self)})
