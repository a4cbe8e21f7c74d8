"""What a side's suite holds, and what importing it did."""

import dataclasses
import functools
import math
import sys

from torchpace import cases
from torchpace.cases import Benchmark, Case, Policy
from torchpace.errors import UsageError
from torchpace.measure.traces import Trace
from torchpace.records import Build


@dataclasses.dataclass(frozen=True)
class Inventory:
    build: Build
    benchmarks: list[Benchmark]
    # Modules of the suite that do not import, with the reason. "" is the suite itself.
    errors: dict[str, str]
    policy: Policy
    trace: Trace = dataclasses.field(default_factory=Trace)
    # The other packages' modules that it imported, and the variables that it set.
    dependencies: list[str] = dataclasses.field(default_factory=list)
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    # For each package, those that had been set when it was imported.
    settings: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for benchmark in self.benchmarks:
            floor = benchmark.get("regression_threshold", 0)
            if isinstance(floor, str) or not 0 <= floor < math.inf:
                raise UsageError(
                    f"{benchmark['name']}: regression_threshold is a fraction, such as 0.1 for 10%;"
                    f" not {floor!r}"
                )

    def sets_like(self, other: "Inventory") -> bool:
        packages = set(self.dependencies).intersection(other.dependencies) - sys.stdlib_module_names
        return self.variables == other.variables and all(
            self.settings.get(name) == other.settings.get(name) for name in packages
        )

    @property
    def cases(self) -> list[Case]:
        return cases.expand(self.benchmarks, self.policy)

    @functools.cached_property
    def _cases(self) -> set[Case]:
        return set(self.cases)

    @functools.cached_property
    def _by_name(self) -> dict[str, Benchmark]:
        return {benchmark["name"]: benchmark for benchmark in self.benchmarks}

    def has(self, name: str) -> bool:
        return name in self._by_name

    def counterpart(self, case: Case) -> Case | None:
        """This side's case for one that was discovered in another process.

        A value is found by its repr. Failing that, as in asv, it is the value in the same place,
        if that one has no match either: a repr may hold a path, an id or the project's own text.
        """
        benchmark = self._by_name.get(case.name)
        if benchmark is None or len(benchmark["params"]) != len(case.values):
            return None
        values = []
        axes = zip(
            case.values,
            case.id["indexes"],
            case.benchmark["params"],
            benchmark["params"],
            strict=True,
        )
        for value, place, theirs, ours in axes:
            if value not in ours and (place >= len(ours) or ours[place] in theirs):
                return None
            values.append(value if value in ours else ours[place])
        own = Case(case.name, tuple(values), benchmark, self.policy)
        return own if own in self._cases else None

    def import_error(self, case: Case) -> str | None:
        for module, reason in self.errors.items():
            if f"{case.name}.".startswith(f"{module}.") or not module:
                return reason
        return None
