"""What `rank --NAME VALUE` means, where NAME is a parameter or a setting of the suite."""

import dataclasses
import re
from collections.abc import Collection, Iterable
from typing import Any

from torchpace.cases import Case, Plain
from torchpace.errors import UsageError, nearest
from torchpace.options import flags
from torchpace.options.flags import Param
from torchpace.options.requests import Rank


@dataclasses.dataclass(frozen=True)
class SuiteFlags:
    """The flags that were given, by the names that the suite has for them."""

    # The values to keep, as with `--param`.
    params: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # As with `--set`.
    settings: dict[str, Plain] = dataclasses.field(default_factory=dict)


def resolve(suite_flags: Param, cases: Collection[Case], workload: str | None) -> SuiteFlags:
    """Sort the flags into parameters and settings. `cases` are those of the whole suite."""
    # A parameter's value such as 007 or true must stay a text, and a setting's must not.
    as_params = _by_flag(flags.pairs("NAME", suite_flags, "device=cpu"))
    as_settings = _by_flag(flags.pairs("NAME", suite_flags, "seed=3", flags.plain))
    in_workload = [case for case in cases if workload in (None, case.workload)]
    resolved = SuiteFlags()
    for flag in as_params:
        # One workload's parameter may be another's setting, so the named workload decides.
        scope = in_workload if _declares(in_workload, flag) else cases
        if not _declares(scope, flag):
            raise UsageError(
                f"{flag} is not one of torchpace's flags, nor a parameter or setting of the"
                f" suite.{nearest(flag, _known_flags(cases))}"
            )
        for name in _params(scope):
            if _flag(name) == flag:
                resolved.params[name] = _values(name, as_params[flag], scope)
        for name in _settings(scope):
            if _flag(name) == flag:
                resolved.settings[name] = as_settings[flag]
    return resolved


def _flag(name: str) -> str:
    """asv allows a space in a parameter's name."""
    return "--" + re.sub(r"[_ ]", "-", name)


def _by_flag(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {_flag(name): value for name, value in pairs}


def _params(cases: Collection[Case]) -> list[str]:
    return sorted({name for case in cases for name in case.params})


def _settings(cases: Collection[Case]) -> list[str]:
    names: set[str] = set()
    for case in cases:
        declared = case.benchmark.get("rank_settings", ())
        # ("seed") is a text. It counts here, so that the user gets the error about the class.
        names.update([declared] if isinstance(declared, str) else map(str, declared))
    return sorted(names)


def _declared_flags(cases: Collection[Case]) -> list[str]:
    return [_flag(name) for name in (*_params(cases), *_settings(cases))]


def _declares(cases: Collection[Case], flag: str) -> bool:
    return flag in _declared_flags(cases)


def _known_flags(cases: Collection[Case]) -> list[str]:
    built_in = [
        flags.spelled(option.name)
        for option in flags.options(Rank)
        if not option.positional and option.name not in Rank.NOT_FLAGS
    ]
    # `--format` only says what to print, so it is no field of the request.
    return [*built_in, "--format", *_declared_flags(cases)]


def _values(name: str, value: object, cases: Collection[Case]) -> list[str]:
    """Commas and spaces lie between values, except within one of the suite's, such as (2, 3)."""
    known = {str(case.params[name]) for case in cases if name in case.params}
    values: list[str] = []
    for text in map(str, value if isinstance(value, list | tuple) else [value]):
        values += [text] if text in known else text.replace(",", " ").split()
    if not values:
        raise UsageError(f"{_flag(name)} takes values with commas between them, or all")
    return values
