"""Parses the arguments of `rank`, which also takes flags that only the benchmark suite knows."""

from collections.abc import Collection, Sequence
from typing import Any

import typer.core

from torchpace.errors import UsageError, nearest
from torchpace.options import flags, requests


class RankCommand(typer.core.TyperCommand):
    """Puts each `--NAME VALUE` that is not torchpace's own into the context's `meta`.

    They are taken out before Typer parses the rest, or it would take a VALUE for the WORKLOAD.
    """

    # Typer's releases differ in which package has the class of `ctx`.
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_value = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, typer.core.TyperOption)
            for name in option.opts
        }
        # Typer is left to refuse these, since they mean something else to the other commands.
        withheld = [flags.spelled(name) for name in requests.Rank.NOT_FLAGS]
        try:
            args, suite_flags = _split(args, takes_value, withheld)
        except UsageError:
            # The shell asks for completions while a flag still lacks its value.
            if not ctx.resilient_parsing:
                raise
            suite_flags = []
        ctx.meta["suite_flags"] = suite_flags
        return super().parse_args(ctx, args)


def _split(
    args: Sequence[str], takes_value: dict[str, bool], withheld: Collection[str]
) -> tuple[list[str], list[str]]:
    """The arguments for Typer, and the suite's flags as NAME=VALUE."""
    waiting = list(args)
    for_typer: list[str] = []
    suite_flags: list[str] = []
    while waiting and waiting[0] != "--":
        argument = waiting.pop(0)
        flag, equals, value = argument.partition("=")
        if flag in takes_value or flag in withheld or not _is_long_flag(flag):
            for_typer.append(argument)
            # Its value may look like a flag, as in `--pytest-args --runslow`.
            if takes_value.get(argument) and waiting:
                for_typer.append(waiting.pop(0))
            continue
        if not equals:
            if not waiting or waiting[0].startswith("--") or waiting[0] in takes_value:
                raise UsageError(
                    f"{flag} is not one of torchpace's flags, and a parameter or setting of the"
                    f" suite needs a value.{nearest(flag, filter(_is_long_flag, takes_value))}"
                )
            value = waiting.pop(0)
        suite_flags.append(f"{flag.removeprefix('--')}={value}")
    return [*for_typer, *waiting], suite_flags


def _is_long_flag(text: str) -> bool:
    return text.startswith("--") and text != "--"
