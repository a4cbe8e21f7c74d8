"""Describes a test function and its items as an asv benchmark and its cases."""

from __future__ import annotations

import contextlib
import enum
import functools
import hashlib
import inspect
import math
import numbers
import re
import textwrap
from collections.abc import Callable, Collection, Sequence
from typing import Any

from asv_runner.benchmarks._base import code_fingerprint

from ..compat import pytest as compat
from ..failures import Absent
from ..protocol import Benchmark, CaseId
from .axes import located, spelled

_LONGEST_VALUE = 80
# asv stores every combination of the axes. Past this many that no test has, one axis is better.
_MOST_GAPS = 2000
_NAMED_BY_REPR = ("torch.dtype", "torch.device", "torch.layout", "torch.memory_format")
# pytest-codspeed's names, and pytest-benchmark's, for the mark and the fixture alike.
NAMES = ("codspeed_benchmark", "benchmark")
_CODSPEED_KEYWORDS = {"group", "min_time", "max_time", "max_rounds"}
_USUAL_TIMEOUT = 60


def mark_of(item: Any) -> Any:
    return next(filter(None, map(item.get_closest_marker, NAMES)), None)


def takes_fixture(item: Any) -> bool:
    return any(name in getattr(item, "fixturenames", ()) for name in NAMES)


def is_timed_whole(item: Any) -> bool:
    """pytest-codspeed times a marked test that takes no fixture. pytest-benchmark does not."""
    mark = mark_of(item) if hasattr(item, "function") and not takes_fixture(item) else None
    return mark is not None and (
        mark.name != "benchmark" or mark.kwargs.keys() <= _CODSPEED_KEYWORDS
    )


class Test:
    """One test function, with all of its items, whether or not they are selected."""

    def __init__(self, name: str, module: str) -> None:
        self.name, self.module = name, module
        self.items: list[Any] = []

    @functools.cached_property
    def _table(self) -> tuple[list[str], list[tuple[str, ...]]]:
        """The parameters' names, and each item's values."""
        calls = [getattr(item, "callspec", None) for item in self.items]
        if not all(calls):
            return [], [()] * len(calls)
        names = list(self.items[0].callspec.params)
        columns = [_column(name, calls) for name in names]
        rows = list(zip(*columns))
        gaps = math.prod(len(set(column)) for column in columns) - len(rows)
        if len(set(rows)) < len(calls) or gaps > _MOST_GAPS:
            ids = spelled(repr(item.callspec.id) for item in self.items)
            return ["id"], [(name,) for name in ids]
        return names, rows

    @functools.cached_property
    def _axes(self) -> list[list[str]]:
        return [list(dict.fromkeys(column)) for column in zip(*self._table[1])]

    def item(self, case: CaseId) -> Any:
        axes = self._axes
        row = tuple(axis[place] for axis, place in zip(axes, located(axes, case)))
        if len(case["values"]) != len(axes) or row not in self._table[1]:
            raise Absent()
        return self.items[self._table[1].index(row)]

    def describe(self, selected: Collection[object]) -> Benchmark:
        (names, rows), axes = self._table, self._axes
        description: Benchmark = {
            "name": self.name,
            "type": "time",
            "unit": "seconds",
            "params": axes,
            "param_names": names,
            "rounds": 2,
        }
        chosen = [row for row, item in zip(rows, self.items) if item in selected]
        if len(chosen) < math.prod(map(len, axes)):
            description["combinations"] = chosen
        mark = mark_of(self.items[0])
        if mark and mark.kwargs.get("group") is not None:
            description["group"] = str(mark.kwargs["group"])
        if timeout := max(map(_timeout, self.items)):
            description["timeout"] = timeout
        return description

    def versioned(self, in_suite: Callable[[str], bool]) -> Benchmark:
        """The rest of the description, for a test that has a history."""
        first = self.items[0]
        code = "\n\n".join(map(_source, (first.function, *_fixtures(first, in_suite))))
        return {
            "code": code,
            "version": hashlib.sha256(code.encode()).hexdigest(),
            "version_alts": [code_fingerprint(code)],
        }


def _timeout(item: Any) -> float:
    """What pytest-timeout allows it. Its setting for all tests can only lengthen the usual time."""
    mark = item.get_closest_marker("timeout")
    seconds = mark and next(iter(mark.args), mark.kwargs.get("timeout"))
    if isinstance(seconds, (int, float)):
        return seconds
    general = compat.general_timeout(item.config)
    return general if general > _USUAL_TIMEOUT else 0


def _column(name: str, calls: Sequence[Any]) -> list[str]:
    """A parameter's value in each item: its repr where that is plain, and otherwise its id."""
    values = [call.params[name] for call in calls]
    plain = list(map(_plain, values))
    if all(plain):
        return list(map(str, plain))
    places = {key: place for place, key in enumerate(dict.fromkeys(map(id, values)))}
    ids = _ids(name, calls, [id(value) for value in values])
    for row, value in enumerate(values):
        own = getattr(value, "__name__", None) if callable(value) else None
        named = own if isinstance(own, str) and own.isidentifier() else f"{name}{places[id(value)]}"
        plain[row] = plain[row] or repr(ids[row] if ids else named)
    return list(map(str, plain))


def _ids(name: str, calls: Sequence[Any], objects: Sequence[int]) -> Sequence[str] | None:
    """The part of each item's id that stands for this parameter, if one does."""
    parts = list(zip(*map(compat.id_parts, calls)))
    names = list(calls[0].params)
    if len(parts) == len(names):
        return parts[names.index(name)]
    # Several parameters share a part. Ids that pytest joined itself say no more than the values.
    for part in parts:
        matches = 1 < len(set(objects)) == len(set(part)) == len(set(zip(objects, part)))
        if matches and not any("-" in name for name in part):
            return part
    return None


def _plain(value: object) -> str | None:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    text = repr(value) if _is_plain(value) else ""
    return text if 0 < len(text) <= _LONGEST_VALUE else None


def _is_plain(value: object) -> bool:
    if isinstance(value, (tuple, list, dict)):
        inner = list(value.items()) if isinstance(value, dict) else value
        return len(inner) <= _LONGEST_VALUE and all(map(_is_plain, inner))
    kind = f"{type(value).__module__}.{type(value).__name__}"
    simple = value is None or isinstance(value, (str, bytes, numbers.Number, range))
    return simple or kind in _NAMED_BY_REPR


def _fixtures(item: Any, in_suite: Callable[[str], bool]) -> list[Any]:
    """The suite's own fixtures that the test uses. Like asv's `setup`, they are in its version."""
    functions = map(inspect.unwrap, compat.fixture_functions(item))
    return [f for f in functions if hasattr(f, "__code__") and in_suite(f.__code__.co_filename)]


@functools.cache
def _source(function: Any) -> str:
    """Without its decorators, so that a new value or mark does not end the others' history."""
    with contextlib.suppress(OSError, TypeError):
        text = inspect.getsource(function)
        start = re.search(r"^[ \t]*(async +)?def ", text, re.MULTILINE)
        return textwrap.dedent(text[start.start() if start else 0 :]).rstrip()
    return ""
