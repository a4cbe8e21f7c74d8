"""asv's result files, case by case.

asv's `Results` class replaces whole benchmarks and writes in place, so it can neither merge two
runs nor survive a kill. This reads and writes the same documented format, version 2.
"""

import dataclasses
import itertools
import json
import math
import sys
from pathlib import Path
from typing import Any, TypeVar

import pydantic
from asv import results as asv_results
from asv import util
from asv.benchmarks import Benchmarks
from asv.machine import Machine, MachineCollection
from asv_runner.statistics import compute_stats

from torchpace.basics import files
from torchpace.cases import Benchmark, Plain
from torchpace.errors import UsageError

# One case's entry in each per-case column. "result" is None for a failure and NaN for a skip.
Cell = dict[str, Any]
Values = tuple[str, ...]

_Item = TypeVar("_Item")
_STATS = ["ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat"]
_PER_CASE = ["result", *(f"stats_{name}" for name in _STATS), "samples"]
_COLUMNS = ["result", "params", "version", "started_at", "duration", *_PER_CASE[1:], "profile"]
_NOT_RUN: Cell = {"result": math.nan}
_MOST_CASES = 1_000_000
_ERRORS_OF_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    util.UserError,
)


class NewerFormat(UsageError):
    """A file from a later release. It is whole, so it must not be set aside as damaged."""


class _Header(pydantic.BaseModel):
    """The types that readers rely on. asv checks none."""

    commit_hash: str
    env_name: str
    # In milliseconds, within the years that `datetime` can hold.
    date: int = pydantic.Field(ge=-(10**13), lt=25 * 10**13)
    params: dict[str, Plain | list[Plain]]
    python: Plain
    requirements: dict[str, Plain | list[Plain]]
    env_vars: dict[str, Plain] = {}
    durations: dict[str, float | None] = {}


class _BenchmarkFields(pydantic.BaseModel):
    """The same for an entry of benchmarks.json."""

    name: str
    type: str = ""
    code: str | None = None
    params: list[list[str]] = []
    param_names: list[Plain] = []
    version_alts: list[str] = []
    regression_threshold: float = 0


# A row's params, version, started_at and duration.
_ROW_FIELDS = pydantic.TypeAdapter(tuple[list[list[str]], str | None, float | None, float | None])


def _problem(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def place(machine: str, commit: str, environment: str) -> Path:
    """A result file's path under the results folder."""
    return Path(asv_results.get_filename(machine, commit, environment))


def is_value(cell: Cell | None) -> bool:
    return cell is not None and is_number(cell.get("result"))


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


def timed_cell(samples: list[float], number: int) -> Cell:
    result, stats = compute_stats(samples, number)
    rounded = {f"stats_{name}": util.truncate_float_list(value) for name, value in stats.items()}
    return {"result": result, **rounded, "samples": util.truncate_float_list(samples)}


@dataclasses.dataclass
class Row:
    """One benchmark's results."""

    params: list[list[str]]
    version: str | None
    cells: dict[Values, Cell]
    started_at: int | None = None
    duration: float | None = None
    profile: str | None = None

    @classmethod
    def parse(cls, columns: dict[str, Any]) -> "Row":
        params = columns.get("params") or []
        version, started_at, duration = map(columns.get, ("version", "started_at", "duration"))
        _ROW_FIELDS.validate_python((params, version, started_at, duration), strict=True)
        if math.prod(map(len, params)) > _MOST_CASES:
            raise ValueError(f"a benchmark has over {_MOST_CASES:,} cases")
        cells: dict[Values, Cell] = {
            values: {"result": None} for values in itertools.product(*params)
        }
        for name in _PER_CASE:
            for cell, value in zip(cells.values(), columns.get(name) or (), strict=False):
                if value is not None:
                    cell[name] = value
        return cls(params, version, cells, started_at, duration, columns.get("profile"))

    def columns(self) -> list[Any]:
        cells = [self.cells.get(values, _NOT_RUN) for values in itertools.product(*self.params)]
        by_column = dict(vars(self))
        for name in _PER_CASE:
            column = [cell.get(name) for cell in cells]
            by_column[name] = column if any(value is not None for value in column) else None
        row = [by_column[name] for name in _COLUMNS]
        while row[-1] is None:
            row.pop()
        return row


def joined_axes(old: list[list[str]], new: list[list[str]]) -> list[list[str]]:
    """Each parameter's new values, followed by those that only the old axis has."""
    pairs = zip(old, new, strict=True)
    return [list(dict.fromkeys([*new_axis, *old_axis])) for old_axis, new_axis in pairs]


@dataclasses.dataclass
class ResultFile:
    """One commit in one environment on one machine."""

    commit_hash: str
    env_name: str
    date: int
    params: dict[str, Any]
    python: str
    requirements: dict[str, Any]
    env_vars: dict[str, str] = dataclasses.field(default_factory=dict)
    durations: dict[str, float] = dataclasses.field(default_factory=dict)
    rows: dict[str, Row] = dataclasses.field(default_factory=dict)

    @property
    def machine(self) -> str:
        return str(self.params["machine"])

    @property
    def place(self) -> Path:
        return place(self.machine, self.commit_hash, self.env_name)

    @classmethod
    def load(cls, path: Path) -> "ResultFile":
        try:
            data = json.loads(files.read(path))
            if data["version"] > asv_results.Results.api_version:
                raise NewerFormat(f"{path} is in a newer format than this asv reads")
            if data["version"] == 1:
                data = asv_results.Results.update_to_2(data)
            rows = {
                name: Row.parse(dict(zip(data["result_columns"], row, strict=False)))
                for name, row in data["results"].items()
            }
            loaded = cls(**dict(_Header.model_validate(data)), rows=rows)
            if not (loaded.commit_hash.isalnum() and loaded.place.parent.name == loaded.machine):
                raise ValueError("its commit or machine is not a plain name")
        except _ERRORS_OF_DAMAGE as error:
            raise UsageError(f"{path} is not a whole asv result file: {_problem(error)}") from None
        return loaded

    def to_json(self) -> str:
        data = {name: value for name, value in vars(self).items() if name != "rows"}
        results = {name: row.columns() for name, row in self.rows.items()}
        version = asv_results.Results.api_version
        return json.dumps(
            {**data, "result_columns": _COLUMNS, "results": results, "version": version}
        )


def machine_json(fields: dict[str, Any]) -> str:
    return json.dumps({**fields, "version": Machine.api_version}, indent=4, sort_keys=True)


def registered_machine(name: str) -> dict[str, Any]:
    """What `asv machine` was told of this name, so that bare asv continues the same series."""
    try:
        return {**MachineCollection.load(name), "machine": name}
    except util.UserError:
        return {"machine": name}


def benchmarks_json(benchmarks: dict[str, Benchmark]) -> str:
    return json.dumps({**benchmarks, "version": Benchmarks.api_version}, indent=1, sort_keys=True)


def load_index(path: Path) -> dict[str, Any]:
    """benchmarks.json or machine.json, without its version."""
    try:
        return {
            key: value for key, value in json.loads(files.read(path)).items() if key != "version"
        }
    except _ERRORS_OF_DAMAGE as error:
        raise UsageError(f"{path} is not whole: {_problem(error)}") from None


def checked_suite(path: Path, suite: Any) -> dict[str, Benchmark]:
    """The benchmarks that were read from `path`, by name."""
    try:
        benchmarks = {name: {"name": name, **benchmark} for name, benchmark in suite.items()}
        for benchmark in benchmarks.values():
            _BenchmarkFields.model_validate(benchmark, strict=True)
    except _ERRORS_OF_DAMAGE as error:
        raise UsageError(f"{path} is not whole: {_problem(error)}") from None
    return benchmarks


def evenly(commits: list[_Item], steps: int) -> list[_Item]:
    """asv's `--steps`, for commits listed oldest first. The newest is always among them."""
    return list(reversed(util.pick_n(commits[::-1], steps)))
