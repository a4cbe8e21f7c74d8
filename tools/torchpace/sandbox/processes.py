"""Starts programs under a supervisor, so that none outlives the controller, even a killed one."""

import contextlib
import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from torchpace.sandbox import supervisor

# Nothing is written to it. It closes when the controller ends, however that comes about.
_LIFELINE, _ = os.pipe()
_started: "weakref.WeakSet[Supervised]" = weakref.WeakSet()


class Supervised(subprocess.Popen[bytes]):
    """The supervisor's process, whose status is the command's. `restrictions` are its settings."""

    def __init__(
        self,
        command: Sequence[str | Path],
        restrictions: Sequence[str] = ("mechanism=none",),
        pass_fds: Sequence[int] = (),
        **options: Any,
    ) -> None:
        settings = f"lifeline={_LIFELINE}", f"psutil={Path(psutil.__file__).parents[1]}"
        python = sys.executable, "-E", "-S", supervisor.__file__
        super().__init__(
            [*python, *settings, *restrictions, "--", *command],
            pass_fds=[_LIFELINE, *pass_fds],
            **{"stdin": subprocess.DEVNULL, "start_new_session": True, **options},
        )
        _started.add(self)

    def end(self) -> None:
        """Kill the command and all that it has started, and wait until they have gone."""
        self.terminate()
        self.wait()


def terminate_all() -> None:
    for process in list(_started):
        process.terminate()


def signal_group(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)
