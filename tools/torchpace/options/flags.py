"""Checks the values of the API's keywords, which are also the command line's flags."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from torchpace.cases import Plain, Selection
from torchpace.errors import UsageError

if TYPE_CHECKING:
    from torchpace.compare.options import Options
    from torchpace.records import Verdict

StrPath = str | os.PathLike[str]
# One, or several.
Names = str | Sequence[str]
# For each parameter's name, the value or values to keep.
Param = Mapping[str, Plain | Sequence[Plain]]
Percent = float | str
Size = Literal["quick", "full"]
Allocator = Literal["steady", "stock"]

_Number = TypeVar("_Number", int, float)


def names(given: Names | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def patterns(flag: str, given: Names) -> list[str]:
    for pattern in names(given):
        try:
            re.compile(pattern)
        except re.error as error:
            raise UsageError(f"--{flag} {pattern!r} is no regular expression: {error}") from None
        if not pattern:
            raise UsageError(f"--{flag} is empty. To match every case, give it a dot")
    return names(given)


def one_of(flag: str, given: str, literal: Any) -> str:
    if given not in get_args(literal):
        raise UsageError(f"--{flag} is {' or '.join(get_args(literal))}, not {given!r}")
    return given


def at_least(flag: str, given: _Number | None, least: int) -> _Number | None:
    if given is not None and not given >= least:
        raise UsageError(f"--{flag} must be at least {least}, not {given}")
    return given


def is_steady(allocator: str) -> bool:
    return one_of("allocator", allocator, Allocator) == "steady"


def fraction(flag: str, given: Percent) -> float:
    """5%, 5 and 0.05 all mean five per cent."""
    text = str(given)
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0
    if 0.2 < number < 1 and not text.endswith("%"):
        raise UsageError(f"--{flag} {text} is ambiguous. Write {text}% or {number * 100:g}%")
    found = number / 100 if text.endswith("%") or number >= 1 else number
    if not 0 < found <= 10:
        raise UsageError(f"--{flag} takes a percentage above 0 and up to 1000%, not {text}")
    return found


def verdicts(lists: Names | None) -> "list[Verdict]":
    from torchpace.records import Verdict

    known = {str(verdict): verdict for verdict in get_args(Verdict)}
    words = " ".join(names(lists)).replace(",", " ").split()
    if unknown := [word for word in words if word not in known]:
        raise UsageError(f"--fail-on: {unknown[0]} is no verdict. They are: {', '.join(known)}")
    return [known[word] for word in dict.fromkeys(words)]


def selection(bench: Names | None, param: Param | None) -> Selection:
    wanted = {
        name: [str(one) for one in (value if isinstance(value, list | tuple) else [value])]
        for name, value in (param or {}).items()
    }
    return Selection(names(bench), wanted)


def paired(
    bench: Names | None,
    param: Param | None,
    threshold: Percent,
    floor: Percent | None,
    budget: float | None,
    allocator: str,
    measure_all: bool,
) -> "Options":
    from torchpace.compare.options import Options

    return Options(
        selection=selection(bench, param),
        threshold=fraction("threshold", threshold),
        floor=None if floor is None else fraction("floor", floor),
        budget=at_least("budget", budget, 0),
        steady=is_steady(allocator),
        measure_all=measure_all,
    )
