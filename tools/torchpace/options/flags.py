"""How an option is declared, and how its value is checked and read."""

import dataclasses
import functools
import json
import math
import numbers
import os
import re
import shlex
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from torchpace.cases import Plain
from torchpace.errors import UsageError

StrPath = str | os.PathLike[str]
# One, or several.
Names = str | Sequence[str]
Percent = float | str
# For each parameter's name, the value or values to keep; or NAME=VALUE, as on the command line.
Param = Mapping[str, Plain | Sequence[Plain]] | Names

_Word = TypeVar("_Word", bound=str)


class Flag(NamedTuple):
    """In a field's `Annotated`, makes it a flag of the command line as well as a keyword."""

    help: str
    metavar: str | None = None
    short: str | None = None
    least: int | None = None
    most: int | None = None
    # What the command line takes, where that does not follow from the keyword's type.
    cli_type: object = None


class Option(NamedTuple):
    """A field of a request that has a `Flag`."""

    name: str
    type: Any
    default: object
    positional: bool
    flag: Flag


@dataclasses.dataclass(kw_only=True)
class Request:
    """A command's options. They are checked at once, so that a mistake costs no measuring."""

    def __post_init__(self) -> None:
        request_class: type = type(self)
        for option in options(request_class):
            if (value := getattr(self, option.name)) is not None:
                _check(option, value)

    def keywords(self, part: type["Request"]) -> dict[str, Any]:
        """The values of the fields that this request inherits from the class `part`."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(part)}


@functools.cache
def options(request: type) -> list[Option]:
    """A request's options in the order of `--help`: its own first, then those it inherits."""
    fields = {field.name: field for field in dataclasses.fields(request)}
    ordered = dict.fromkeys(
        name for base in request.__mro__ for name in vars(base).get("__annotations__", ())
    )
    declared = []
    for field in (fields[name] for name in ordered if name in fields):
        if typing.get_origin(field.type) is typing.Annotated:
            value_type, flag = typing.get_args(field.type)
            declared.append(
                Option(
                    name=field.name,
                    type=value_type,
                    default=field.default,
                    positional=not field.kw_only,
                    flag=flag,
                )
            )
    return declared


def spelled(name: str) -> str:
    """A keyword as the command line spells it: `dry_run` is `--dry-run`."""
    return "--" + name.replace("_", "-")


def _check(option: Option, value: Any) -> None:
    name = option.name if option.positional else spelled(option.name)
    if typing.get_origin(option.type) is Literal and value not in typing.get_args(option.type):
        raise UsageError(f"{name} is {' or '.join(typing.get_args(option.type))}, not {value!r}")
    if option.type in (str, str | None) and not isinstance(value, str):
        raise UsageError(f"{name} takes one text, not {value!r}")
    if option.type == StrPath | None and not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} takes one path, not {value!r}")
    if option.flag.least is not None:
        whole = option.type in (int, int | None)
        for number in value if isinstance(value, list | tuple) else [value]:
            _check_range(name, number, option.flag.least, option.flag.most, whole)


def _check_range(name: str, value: Any, least: int, most: int | None, whole: bool) -> None:
    is_number = isinstance(value, numbers.Integral if whole else numbers.Real)
    if not (is_number and least <= value <= (most or math.inf)):
        noun = "whole number" if whole else "number"
        limits = f"from {least} to {most:,}" if most else f"of at least {least}"
        raise UsageError(f"{name} takes a {noun} {limits}, not {value!r}")


def names(flag: str, value: object) -> list[str]:
    """The texts of a flag that may be repeated. From Python, it may be one text or several."""
    if value is None:
        return []
    texts: list[Any] = [value]
    if isinstance(value, Iterable) and not isinstance(value, str):
        texts = list(value)
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"--{flag} takes a text or a list of texts, not {value!r}")
    return texts


def words(flag: str, value: Names | None, known: Sequence[_Word]) -> list[_Word]:
    """The words of a list with commas or spaces in it. Each must be among those `known`."""
    listed = " ".join(names(flag, value)).replace(",", " ").split()
    if unknown := [word for word in listed if word not in known]:
        raise UsageError(f"--{flag} takes {', '.join(known)}; not {unknown[0]}")
    return [known[known.index(word)] for word in dict.fromkeys(listed)]


def arguments(flag: str, value: Names | None) -> list[str]:
    """Another program's arguments. A single text is split as a shell would split it."""
    try:
        return shlex.split(value) if isinstance(value, str) else list(map(str, value or ()))
    except ValueError as error:
        raise UsageError(f"cannot read --{flag} {value!r}: {str(error).lower()}") from None


def patterns(flag: str, value: Names | None) -> list[str]:
    for pattern in names(flag, value):
        try:
            re.compile(pattern)
        except re.error as error:
            raise UsageError(f"--{flag} {pattern!r} is no regular expression: {error}") from None
        if not pattern:
            raise UsageError(f"--{flag} is empty. To match every case, give it a dot")
    return names(flag, value)


def fraction(flag: str, value: Percent) -> float:
    """5%, 5 and 0.05 all mean five per cent."""
    text = str(value)
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0
    if 0.2 < number < 1 and not text.endswith("%"):
        raise UsageError(f"--{flag} {text} is ambiguous. Write {text}% or {number * 100:g}%")
    share = number / 100 if text.endswith("%") or number >= 1 else number
    if not 0 < share <= 10:
        raise UsageError(f"--{flag} takes a percentage above 0 and up to 1000%, not {text}")
    return share


def pairs(
    flag: str, value: Param | None, example: str, read: Callable[[str], Plain] = str
) -> list[tuple[str, Any]]:
    """Names with their values, from a dictionary or from texts such as `example`."""
    if isinstance(value, Mapping):
        return list(value.items())
    parsed = []
    for text in names(flag, value):
        name, equals, after_equals = text.partition("=")
        if not (name and equals):
            raise UsageError(f"--{flag} takes NAME=VALUE, such as {example}; not {text!r}")
        parsed.append((name, read(after_equals)))
    return parsed


def plain(text: str) -> Plain:
    """A number, true or false as in JSON; any other value is text."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, int | float | str) else text
