"""Python scripts, each of which is stopped after a few steps, and judged by a warm one."""

import dataclasses
import itertools
import re
import shlex
from typing import Any

from torchpace.errors import UsageError
from torchpace.suites.base import THREAD_VARIABLES, Naming, Suite
from torchpace.suites.commands import Commands

_VARIABLE = re.compile(r"\w+=")
# These are read as Python or torch starts, which is before a script's own process does.
_READ_EARLY = re.compile(r"PYTHON|TORCH|PYTORCH|MALLOC|LD_|\w+_NUM_THREADS")
_WITHOUT = "--steps 0 runs it whole, in a shell"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Steps(Commands):
    kind = "steps"
    policy = dataclasses.replace(
        Commands.policy,
        stepped=True,
        counters=("peak_bytes", "kept_bytes"),
        floor=0.1,
        resident_floor=0.05,
    )

    # A pool of threads makes a short step's time too noisy to judge on a shared machine.
    variables = dict.fromkeys(THREAD_VARIABLES, "1")

    steps: int

    @classmethod
    def named(cls, naming: Naming) -> Suite | None:
        steps, whole = cls.steps_in(naming), Commands.listed(naming)
        if not (steps and whole):
            return None
        if steps < 2:
            raise UsageError("--steps must be at least 2, since the first is a part of start-up")
        for command in whole.commands:
            _program(command)
        return cls(**vars(whole), steps=steps)

    def settings(self) -> dict[str, Any]:
        programs = list(map(_program, self.commands))
        return {**super().settings(), "steps": self.steps, "programs": programs}


def _program(command: str) -> dict[str, Any]:
    """The variables that it sets, and the arguments that Python would get."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot read the command: {str(error).lower()}") from None
    if re.search(r"[;&|<>`$\n]", re.sub(r"'[^']*'", "", command)):
        raise UsageError(
            f"--steps takes one Python program, with none of a shell's signs. {_WITHOUT}"
        )
    settings = list(itertools.takewhile(_VARIABLE.match, words))
    if early := next(filter(_READ_EARLY.match, settings), None):
        name = early.partition("=")[0]
        raise UsageError(f"with --steps, set {name} for torchpace itself, and not in the command")
    first, *arguments = words[len(settings) :] or [""]
    if not re.fullmatch(r"python[\d.]*", first):
        raise UsageError(f"--steps takes a command that starts with python. {_WITHOUT}")
    arguments = list(itertools.dropwhile(lambda word: word in ("-u", "-B"), arguments))
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")):
        raise UsageError(f"--steps takes python SCRIPT, python -m MODULE or python -c. {_WITHOUT}")
    return {"variables": dict(word.split("=", 1) for word in settings), "arguments": arguments}
