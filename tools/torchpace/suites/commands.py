"""Shell commands, each of which is timed from its start to its exit."""

import dataclasses
import re
import sys
from pathlib import Path
from typing import Any

from torchpace.cases import Policy
from torchpace.errors import UsageError
from torchpace.options import flags
from torchpace.suites.base import Naming, Suite


@dataclasses.dataclass(frozen=True, kw_only=True)
class Commands(Suite):
    kind, flag, exclusive = "commands", "command", True
    policy = Policy(
        repeatable=False,
        counters=("peak_bytes",),
        counter_floor=0.05,
        # A whole program's count is a sum of many, which hardly repeats by chance.
        count_repeats=2,
        reads_any_file=True,
        timeout=1800,
    )

    commands: tuple[str, ...]
    runs_in: Path

    @classmethod
    def named(cls, naming: Naming) -> Suite | None:
        return None if cls.steps_in(naming) else cls.listed(naming)

    @staticmethod
    def steps_in(naming: Naming) -> int | None:
        given = naming.settings.script_steps
        return (naming.conf.steps if given is None else given) or None

    @staticmethod
    def listed(naming: Naming) -> "Commands | None":
        given = flags.names("command", naming.settings.command)
        commands = tuple(dict.fromkeys(given or naming.conf.commands))
        if not all(map(str.strip, commands)):
            raise UsageError("--command is empty")
        if any(re.search(r"(?<![\\&])&\s*$", command) for command in commands):
            raise UsageError("a command that ends in & runs in the background, and cannot be timed")
        if not commands:
            return None
        return Commands(
            commands=commands,
            runs_in=naming.start.resolve() if given else naming.folder,
            stored_apart=bool(given and naming.config),
        )

    def settings(self) -> dict[str, Any]:
        inside = self.top and self.runs_in.is_relative_to(self.top)
        return {
            "commands": self.commands,
            "folder": str(self.runs_in.relative_to(self.top)) if self.top and inside else ".",
            "runner": [sys.executable, "-E", str(Path(__file__).with_name("command_tree.py"))],
        }
