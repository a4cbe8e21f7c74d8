"""The ways in which a case gives no value."""

import json
import os
import re
import sys
import traceback
from typing import NoReturn

from .protocol import GPU_VARIABLE, Stop

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_INSTALL = 'Add its package to "requirements" in the config, or with --python, pip install it there'


class Skipped(Exception):
    def __init__(self, reason: str, whole_class: bool = False) -> None:
        super().__init__(reason)
        # Whether a `setup` that the class's other benchmarks share has raised it.
        self.whole_class = whole_class


class Absent(Skipped):
    def __init__(self) -> None:
        super().__init__("this version has no such parameters")


class Failed(Exception):
    """A failure that is already put into words."""


class Refused(Exception):
    """The suite cannot be measured at all as it is set up. The message says what to change."""


def stop_for(error: BaseException) -> Stop:
    # asv_runner's own exception for a skip. It is known by name, since not every suite imports it.
    if isinstance(error, Skipped) or type(error).__name__ == "SkipNotImplemented":
        return Stop(
            status="skipped",
            reason=str(error) or "skipped with no reason given",
            whole_class=getattr(error, "whole_class", False),
            absent=isinstance(error, Absent),
        )
    if isinstance(error, Refused):
        return Stop(status="refused", reason=str(error))
    return Stop(status="failed", reason=reason(error))


def raise_again(stop: Stop) -> NoReturn:
    """What another process stopped with."""
    kinds = {"skipped": Skipped, "refused": Refused}
    raise kinds.get(stop["status"], Failed)(stop["reason"])


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def in_words(error: BaseException) -> str:
    text = " ".join(without_colour(str(error)).split())
    if not isinstance(error, Failed):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return text[:400]


def reason(error: BaseException) -> str:
    """In a worker. For a missing module, it says which file wants it, and how to add it."""
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return in_words(error)
    frames = traceback.extract_tb(error.__traceback__)
    ours = "<", os.path.dirname(__file__), sys.modules["importlib"].__path__[0]
    places = [
        f" ({_short(at.filename)}:{at.lineno})" for at in frames if not at.filename.startswith(ours)
    ]
    own, others = json.loads(os.environ["TORCHPACE_MODULES"])
    package = error.name.partition(".")[0]
    installed = package in sys.modules or package in (*own, *others)
    return in_words(error) + "".join(places[-1:]) + ("" if installed else f". {_INSTALL}")


def with_place(error: BaseException) -> BaseException:
    """A script's error, with the last of the script's own lines that led to it."""
    tree = os.path.join(os.path.realpath(os.environ["TORCHPACE_TREE"]), "")
    frames = traceback.extract_tb(error.__traceback__)
    own = [at for at in frames if os.path.realpath(at.filename).startswith(tree)]
    own = [at for at in own if not at.filename.startswith("<")]
    if not own or isinstance(error, (Failed, Refused, Skipped, ModuleNotFoundError)):
        return error
    where = ", on the simulated GPU" if GPU_VARIABLE in os.environ else ""
    return Failed(f"{in_words(error)[:300]} ({_short(own[-1].filename)}:{own[-1].lineno}{where})")


def _short(file: str) -> str:
    """A name that is the same on both sides."""
    file = os.path.join(os.path.realpath(os.path.dirname(file)), os.path.basename(file))
    for variable in ("TORCHPACE_TREE", "TORCHPACE_ROOT", "TORCHPACE_REPOSITORY"):
        file = file.removeprefix(os.path.join(os.path.realpath(os.environ[variable]), ""))
    file = file.rpartition("site-packages/")[2]
    return os.path.basename(file) if os.path.isabs(file) else file
