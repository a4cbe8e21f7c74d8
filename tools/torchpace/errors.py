"""Exit statuses, and the errors that end a command with one."""

import difflib
import enum
import os
from collections.abc import Iterable, Sequence
from typing import Any


class Exit(enum.IntEnum):
    FINE = 0
    REGRESSION = 1
    USAGE = 2
    BROKEN = 3
    INTERRUPTED = 130


class UsageError(Exception):
    """Wrong usage, configuration or environment. The message names the cause and the next step."""

    status = Exit.USAGE


class NoMatch(UsageError):
    """`-b` or `--param` finds no case of a suite."""


class BrokenError(UsageError):
    """Nothing could be measured."""

    status = Exit.BROKEN
    # From `compare`: the failure as a `Comparison`, so that its reason can reach a pull request.
    comparison: Any = None

    @property
    def summary(self) -> str:
        """One line: what failed, and the last thing that was said of it."""
        first, *rest = str(self).splitlines()
        return f"{first.partition(':')[0]}: {rest[-1].strip()}" if rest else first


class BuildError(BrokenError):
    """One commit or release did not build or install."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `compare`, with the `Comparison` of what was known by then."""

    def __init__(self, comparison: Any) -> None:
        super().__init__()
        self.comparison = comparison


def failed_command(problem: str, arguments: Sequence[str], how: str, output: str) -> str:
    """The message for a program that failed, ending with the last that it printed."""
    lines = [line for line in output.splitlines() if line.strip() and line[:7] != "WARNING"]
    command = " ".join([os.path.basename(arguments[0]), *arguments[1:4]])
    return "\n  ".join([f"{problem}: `{command}` {how}", *lines[-12:]])


def nearest(wanted: str, names: Iterable[str]) -> str:
    """The end of an error about an unknown name: the known names most like it."""
    closest = difflib.get_close_matches(wanted, sorted(set(names)), n=5, cutoff=0)
    return f" Nearest: {', '.join(closest)}" if closest else ""
