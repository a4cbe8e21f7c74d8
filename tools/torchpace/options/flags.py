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
    typed: object = None


class Option(NamedTuple):
    name: str
    type: Any
    default: object
    positional: bool
    flag: Flag


@dataclasses.dataclass(kw_only=True)
class Request:
    """What a command is asked. Making one checks it, so a mistake costs no measuring."""

    def __post_init__(self) -> None:
        kind: type = type(self)
        for option in options(kind):
            if (value := getattr(self, option.name)) is not None:
                _check(option, value)

    def keywords(self, part: type["Request"]) -> dict[str, Any]:
        """The values of the fields that this request has from `part`."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(part)}


@functools.cache
def options(request: type) -> list[Option]:
    """Its own come first, and then those that it inherits."""
    fields = {field.name: field for field in dataclasses.fields(request)}
    names = dict.fromkeys(
        name for kind in request.__mro__ for name in vars(kind).get("__annotations__", ())
    )
    found = []
    for field in (fields[name] for name in names if name in fields):
        if typing.get_origin(field.type) is typing.Annotated:
            kind, flag = typing.get_args(field.type)
            found.append(Option(field.name, kind, field.default, not field.kw_only, flag))
    return found


def spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def _check(option: Option, value: Any) -> None:
    name, flag = option.name if option.positional else spelled(option.name), option.flag
    if typing.get_origin(option.type) is Literal and value not in typing.get_args(option.type):
        raise UsageError(f"{name} is {' or '.join(typing.get_args(option.type))}, not {value!r}")
    if option.type in (str, str | None) and not isinstance(value, str):
        raise UsageError(f"{name} takes one text, not {value!r}")
    if option.type == StrPath | None and not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} takes one path, not {value!r}")
    if flag.least is None:
        return
    whole = option.type in (int, int | None)
    for one in value if isinstance(value, list | tuple) else [value]:
        number = isinstance(one, numbers.Integral if whole else numbers.Real)
        if not (number and flag.least <= one <= (flag.most or math.inf)):
            limits = (
                f"from {flag.least} to {flag.most:,}" if flag.most else f"of at least {flag.least}"
            )
            raise UsageError(f"{name} takes a {'whole ' * whole}number {limits}, not {one!r}")


def names(flag: str, given: object) -> list[str]:
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if given is not None and not all(isinstance(one, str) for one in found):
        raise UsageError(f"--{flag} takes a text or a list of texts, not {given!r}")
    return [one for one in found if isinstance(one, str)]


def words(flag: str, given: Names | None, known: Sequence[_Word]) -> list[_Word]:
    """Those of the known words that are given, with commas or spaces between them."""
    found = " ".join(names(flag, given)).replace(",", " ").split()
    if unknown := [word for word in found if word not in known]:
        raise UsageError(f"--{flag} takes {', '.join(known)}; not {unknown[0]}")
    return [known[known.index(word)] for word in dict.fromkeys(found)]


def arguments(flag: str, given: Names | None) -> list[str]:
    """A text is split as a shell would."""
    try:
        return shlex.split(given) if isinstance(given, str) else list(map(str, given or ()))
    except ValueError as error:
        raise UsageError(f"cannot read --{flag} {given!r}: {str(error).lower()}") from None


def patterns(flag: str, given: Names | None) -> list[str]:
    for pattern in names(flag, given):
        try:
            re.compile(pattern)
        except re.error as error:
            raise UsageError(f"--{flag} {pattern!r} is no regular expression: {error}") from None
        if not pattern:
            raise UsageError(f"--{flag} is empty. To match every case, give it a dot")
    return names(flag, given)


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


def pairs(
    flag: str, given: Param | None, example: str, read: Callable[[str], Plain] = str
) -> list[tuple[str, Any]]:
    """Names with their values, from a dictionary or from texts such as `example`."""
    if isinstance(given, Mapping):
        return list(given.items())
    found = []
    for text in names(flag, given):
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise UsageError(f"--{flag} takes NAME=VALUE, such as {example}; not {text!r}")
        found.append((name, read(value)))
    return found


def plain(text: str) -> Plain:
    """A number, true or false as in JSON; any other value is text."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, int | float | str) else text
