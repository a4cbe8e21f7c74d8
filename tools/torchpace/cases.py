"""A case is one benchmark at one combination of its parameters."""

import ast
import dataclasses
import functools
import itertools
import math
import re
import typing
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from torchpace.basics import units
from torchpace.errors import NoMatch, UsageError, nearest
from torchpace.worker.protocol import CaseId

# A benchmark as asv's discovery describes it, and as benchmarks.json stores it.
Benchmark = dict[str, Any]
Metric = Literal["time", "peakmem", "memory", "track"]
Plain = str | int | float | bool | None

_METRICS: dict[str, Metric] = {"time": "time", "peakmemory": "peakmem", "memory": "memory"}


@dataclasses.dataclass(frozen=True)
class Policy:
    """All in which the kinds of suite differ once their cases run. The defaults are asv's."""

    # Whether one process can call a case many times. That shows leaks, and calls that are slow only
    # now and then. Otherwise each run has a fresh process, and takes long.
    repeatable: bool = True
    # Whether a run is a series of steps that may differ, all of which are timed.
    stepped: bool = False
    # Whether the cases are too many to trace each in workers of its own. They are then run once in
    # shared processes, and only those that say most about the change are measured.
    surveyed: bool = False
    # Whether a case is made to be measured, so that its failure fails the check. Otherwise it is
    # left out, and only its hanging on the head fails.
    must_run: bool = True
    # The counters that get a verdict of their own.
    counters: tuple[str, ...] = ("peak_bytes", "graph_breaks")
    # The smallest change in one of them that fails, if that is not the floor for times.
    counter_floor: float | None = None
    # The same for resident memory.
    resident_floor: float | None = None
    # How many processes must give the same count. One that flips between two values at random
    # repeats a difference six times running only one time in 2,000.
    count_repeats: int = 6
    # Whether rows of work are for each edited function, rather than for each case.
    work_by_function: bool = False
    # Whether it may be any program, and so may read any file of the repository.
    reads_any_file: bool = False
    # Unless the user sets them: the smallest change of time that fails, the seconds that a step of
    # a case may take, and the seconds after which no further round starts.
    floor: float | None = None
    timeout: float = 60
    budget: float = math.inf


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    # Each value's `repr`, which is how asv identifies it.
    values: tuple[str, ...]
    benchmark: Benchmark = dataclasses.field(compare=False, repr=False)
    policy: Policy = dataclasses.field(default=Policy(), compare=False, repr=False)

    @functools.cached_property
    def key(self) -> str:
        """The text that asv's `-b` searches."""
        return key(self.name, self.values)

    @functools.cached_property
    def params(self) -> dict[str, Plain]:
        names = itertools.chain(
            self.benchmark.get("param_names", ()), (f"param{i}" for i in itertools.count(1))
        )
        axes = tuple(map(tuple, self.benchmark.get("params", ())))
        # Such as None beside "None". Texts then keep their quotes.
        spell = _quoted if _print_alike(axes) else _plain
        return dict(zip(names, map(spell, self.values), strict=False))

    @property
    def id(self) -> CaseId:
        """What a worker finds it by. A grown call is found through its test."""
        if own := self.benchmark.get("id"):
            return typing.cast(CaseId, own)
        axes = zip(self.benchmark.get("params", ()), self.values, strict=False)
        indexes = [axis.index(value) for axis, value in axes]
        return {"name": self.name, "values": list(self.values), "indexes": indexes}

    @property
    def module(self) -> str:
        """The file that holds it, where the cases of one file can share a process."""
        return str(self.benchmark.get("module", self.workload))

    @functools.cached_property
    def label(self) -> str:
        return label(self.name, self.params)

    @property
    def shown(self) -> str:
        return shown(self.name, self.params)

    @property
    def names(self) -> tuple[str, str, str]:
        """All that a pattern may know it by."""
        return self.key, self.label, self.shown

    @property
    def pretty_name(self) -> str | None:
        return str(self.benchmark.get("pretty_name") or "") or None

    @property
    def workload(self) -> str:
        return self.name.partition(".")[0]

    @property
    def owner(self) -> str:
        """The class or module that holds the benchmark."""
        return self.name.rpartition(".")[0]

    @property
    def metric(self) -> Metric:
        return _METRICS.get(self.benchmark.get("type", ""), "track")

    @property
    def cold(self) -> bool:
        """Whether a process's very first call counts."""
        return bool(self.benchmark.get("warmup_time") == 0)

    @property
    def can_be_profiled(self) -> bool:
        """False where it runs in a process that no worker can look into."""
        profiled = self.benchmark.get("profiled", True)
        return bool(profiled[self.values[0]] if isinstance(profiled, dict) else profiled)

    @property
    def unit(self) -> str:
        return str(self.benchmark.get("unit", ""))

    @property
    def version(self) -> str:
        return str(self.benchmark.get("version"))

    @property
    def better(self) -> Literal["lower", "higher"] | None:
        """The good direction. A `track_` value has one only if it declares `better`."""
        if self.metric != "track" or self.benchmark.get("better") == "lower":
            return "lower"
        return "higher" if self.benchmark.get("better") == "higher" else None

    def floor(self, thresholds: Mapping[str, float]) -> float | None:
        """The smallest change that counts, if the benchmark or the config's `thresholds` name one.

        As in asv, a pattern matches from the start of the case's key, and the largest applies.
        """
        matching = (size for pattern, size in thresholds.items() if re.match(pattern, self.key))
        own: float | None = self.benchmark.get("regression_threshold", max(matching, default=None))
        return own


def key(name: str, values: Sequence[str]) -> str:
    return f"{name}({', '.join(values)})" if values else name


def label(name: str, params: dict[str, Plain]) -> str:
    return key(name, [str(value) for value in params.values()])


class _Shown(str):
    """Only a pattern with an `=` searches this. Or `size` would find every case that has one."""


def shown(name: str, params: dict[str, Plain]) -> str:
    """The label for people. A value that says nothing alone, such as 128, has its name."""
    values = list(params.values())

    def spelled(param: str, value: Plain) -> str:
        telling = isinstance(value, str) and any(map(str.isalpha, value))
        if (telling and values.count(value) == 1) or re.fullmatch(r"param\d+", param):
            return str(value)
        return f"{param}={value}" if str(value).strip() else f'{param}="{value}"'

    return _Shown(key(name, list(itertools.starmap(spelled, params.items()))))


@functools.cache
def _plain(text: str) -> Plain:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    if isinstance(value, float) and not math.isfinite(value):
        return text
    return value if isinstance(value, str | int | float | None) else text


def _quoted(text: str) -> Plain:
    return text if isinstance(value := _plain(text), str) else value


@functools.cache
def _print_alike(axes: tuple[tuple[str, ...], ...]) -> bool:
    """Whether two cases of a benchmark with these values would have one label."""
    printed = [[str(_plain(value)) for value in dict.fromkeys(axis)] for axis in axes]
    # With commas on two axes, a label does not say where one value ends.
    joined = sum(any(", " in value for value in axis) for axis in printed) > 1
    lists = [list(map(", ".join, itertools.product(*printed)))] if joined else printed
    return any(len(set(labels)) < len(labels) for labels in lists)


def expand(benchmarks: Iterable[Benchmark], policy: Policy = Case.policy) -> list[Case]:
    return [
        Case(benchmark["name"], tuple(values), benchmark, policy)
        for benchmark in sorted(benchmarks, key=lambda benchmark: benchmark["name"])
        # A pytest test need not have every combination of its parameters, and lists those it has.
        for values in benchmark.get("combinations")
        or itertools.product(*benchmark.get("params", ()))
    ]


def matches(case: Case, patterns: Sequence[str]) -> bool:
    """Whether any pattern finds the case, as asv spells it or as torchpace prints it."""
    return not patterns or finds(patterns, *case.names)


def finds(patterns: Sequence[str], *names: str) -> bool:
    def searches(pattern: str, name: str) -> bool:
        regex = _compiled(pattern)
        # The `=` of a look-ahead or a look-behind is not one.
        meant = not isinstance(name, _Shown) or re.search(r"(?<![?<])=", pattern)
        return bool(meant and isinstance(regex, re.Pattern) and regex.search(name))

    return any(pattern == name or searches(pattern, name) for pattern in patterns for name in names)


def exactly(name: str) -> str:
    """A pattern of one line that finds only this name."""
    escaped = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", name)
    return "^" + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped) + "$"


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str] | re.error:
    try:
        return re.compile(pattern)
    except re.error as error:
        return error


def select(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    matched = [case for case in cases if matches(case, patterns)]
    for pattern in patterns:
        # A whole name need not be a regular expression.
        error = _compiled(pattern)
        if isinstance(error, re.error) and not any(pattern in c.names for c in matched):
            raise UsageError(f"-b {pattern!r} is no regular expression: {error}")
    if patterns and not matched:
        wanted = " or ".join(patterns)
        names = (case.label if "(" in wanted else case.name for case in cases)
        raise NoMatch(f"no case matches {wanted}.{nearest(wanted, names)}")
    return matched


@dataclasses.dataclass(frozen=True)
class Selection:
    """`-b` and `--param`. A case that lacks a parameter is not narrowed by it."""

    patterns: Sequence[str] = ()
    # For each parameter's name, the values to keep.
    params: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @property
    def words(self) -> list[str]:
        """Empty for the whole suite."""
        named = (f"{name}={value}" for name, values in self.params.items() for value in values)
        return [*self.patterns, *named]

    def matches(self, case: Case) -> bool:
        return matches(case, self.patterns) and all(
            name not in case.params or str(case.params[name]) in values or "all" in values
            for name, values in self.params.items()
        )

    def take(self, cases: Sequence[Case]) -> list[Case]:
        matched = select(cases, self.patterns)
        for name, values in self.params.items():
            known = list(dict.fromkeys(str(c.params[name]) for c in matched if name in c.params))
            if not known:
                others = (other for case in matched for other in case.params)
                raise NoMatch(f"no case has a parameter {name}.{nearest(name, others)}")
            if unknown := set(values) - {*known, "all"}:
                raise UsageError(
                    f"{name} has no value {min(unknown)}. It has: {units.some(known, 30)}, or all"
                )
        kept = list(filter(self.matches, matched))
        if matched and not kept:
            raise UsageError(f"no case matches all of {', '.join(self.words)}")
        return kept


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        matched = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text.strip())
        if not matched or not 1 <= int(matched[1]) <= int(matched[2]):
            raise UsageError(f"--shard takes I/N with I from 1 to N, such as 1/4; not {text!r}")
        return cls(int(matched[1]), int(matched[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def owns(self, name: str) -> bool:
        """For what each shard must place without knowing of all the rest."""
        return zlib.crc32(name.encode()) % self.total == self.number - 1

    def take(self, cases: Sequence[Case]) -> list[Case]:
        # With the first parameter varying fastest, neighbours share a device and a size. Dealing
        # them out gives each shard its part of the slow cases and of those that will skip.
        order = sorted(cases, key=lambda case: (case.metric, case.name, case.values[::-1]))
        ours = set(order[self.number - 1 :: self.total])
        return [case for case in cases if case in ours]


def missing_shards(present: Iterable[str]) -> list[str]:
    shards = set(map(Shard.parse, present))
    totals = {shard.total for shard in shards}
    wanted = {Shard(number + 1, total) for total in totals for number in range(total)}
    return [str(shard) for shard in sorted(wanted - shards)]
