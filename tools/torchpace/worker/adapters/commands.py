"""Shell commands. Each gives a case for its time, and one for its memory."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import protocol
from ..failures import Failed, Refused, without_colour
from ..probes.once import Probe
from .base import Adapter, Runnable
from .whole_run import WholeRun

TIME, MEMORY = "command.time_run", "command.peakmem_run"
# The variables that are set for a command, and then its first word.
_START = re.compile(r"""\s*(?:\w+=(?:'[^']*'|"[^"]*"|\S*)\s+)*(?P<program>[\w./+-]+)""")
_PYTHON_OPTIONS = re.compile(r"(?:\s+(?:-[bBdOqsuv]+|-[WX]\s*\S+))*(?=\s+(?:-[cm]\s|[^\s<|&;>-]))")
_LAST_LINES, _LAST_BYTES = 4, 4096


class Commands(Adapter):
    def load(self, names: Sequence[str], trace: bool, then: Callable[[], None]) -> None:
        self.watch_import(trace)()
        then()

    def verify(self, foresee: bool = False) -> None:
        """The worker imports nothing of the project."""

    def contents(self) -> protocol.Contents:
        commands = self.settings["commands"]
        common = {
            "code": "",
            "version": "1",
            "params": [list(map(repr, commands))],
            "param_names": ["command"],
            "warmup_time": 0,
            "race": False,
            # Only a command that starts Python can be looked into.
            "profiled": {repr(text): bool(_within_python(text, "")) for text in commands},
        }
        time = {"name": TIME, "type": "time", "unit": "seconds", "rounds": 3}
        memory = {"name": MEMORY, "type": "peakmemory", "unit": "bytes", "rounds": 1}
        # The timed runs show the memory too.
        benchmarks = [{**time, **common}, {**memory, **common, "observed_by": TIME}]
        return {"benchmarks": benchmarks, "errors": {}, "notes": []}

    def hold(self, setup: protocol.SetUp, measure: Callable[[Runnable], object]) -> None:
        # By its index, since a secret in its text has been masked.
        text = self.settings["commands"][setup.case["indexes"][0]]
        command = _Command(text, self.spec, of_memory=setup.case["name"] == MEMORY)
        if not setup.checked:
            # This run is not timed. It makes the downloads and fills the caches.
            command.calls()
        measure(command)


def _within_python(command: str, ours: str) -> str | None:
    """The command with our script before its own, if it starts Python or a script of Python's."""
    start = _START.match(command)
    if not start:
        return None
    if re.fullmatch(r"python[\d.]*", start["program"]):
        options = _PYTHON_OPTIONS.match(command, start.end())
        return options and f"{command[: options.end()]} {ours}{command[options.end() :]}"
    script = "/" not in start["program"] and shutil.which(start["program"])
    if not script:
        return None
    with open(script, "rb") as stream:
        # Where the interpreter's path is long or has spaces, pip names it on the second line.
        if not re.match(rb"#!(/bin/sh\n'\''exec' )?.*python", stream.read(1024)):
            return None
    before, after = command[: start.start("program")], command[start.end() :]
    return f"{before}python {ours} {shlex.quote(script)}{after}"


class _Command(WholeRun):
    most_turns = 1

    def __init__(self, text: str, spec: protocol.SuiteSpec, of_memory: bool) -> None:
        super().__init__()
        self._text, self._suite, self._settings = text, spec["root"], spec["settings"]
        self._of_memory = of_memory
        self._observed: dict[str, float] = {}

    def sample(self, number: int) -> protocol.Sample:
        run = self._run("time")
        self._observed[MEMORY] = run["bytes"]
        if "entered" in run:
            self._observed["start_up"] = run["entered"] - run["began"] + run["importing"]
        return {"seconds": run["seconds"], "waited": 0.0}

    def observed(self) -> dict[str, float]:
        return self._observed

    def value(self, attributes: dict[str, float]) -> protocol.Value:
        return (
            {"value": self._run("time")["bytes"]} if self._of_memory else super().value(attributes)
        )

    def record(self, placed: bool) -> protocol.Work:
        # A later worker is asked only for counts that an earlier one has given.
        if self._calls is None:
            return super().record(placed)
        work = super().record(placed) if self._calls.get("torch") else protocol.Work(counts={})
        work["ran"] = self._calls.get("ran", [])
        is_one_program = not re.search(r"[;&|`\n]|\$\(", self._text)
        work["seen_whole"] = is_one_program and self._calls.get("seen_whole", False)
        return work

    def observe(self, probe: Probe) -> dict[str, Any]:
        """A program may not bear being watched: it may run a profiler of its own."""
        try:
            seen = self._run(probe)
        except Failed:
            if not _within_python(self._text, ""):
                raise
            return self._run("time")
        if "refused" in seen:
            raise Refused(seen["refused"])
        return seen

    def _run(self, probe: str) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(dir=os.getcwd()) as name:
            outer, inner, log = (Path(name, file) for file in ("outer", "inner", "log"))
            ours = shlex.join([str(Path(__file__).parents[1] / "program.py"), probe, str(inner)])
            command = _within_python(self._text, f"{ours} {shlex.quote(self._suite)}") or self._text
            with log.open("wb") as output:
                subprocess.run(
                    [*self._settings["runner"], str(outer), command],
                    cwd=os.path.join(os.environ["TORCHPACE_TREE"], self._settings["folder"]),
                    stdout=output,
                    stderr=output,
                )
            run: dict[str, Any] = {"status": None}
            for path in filter(Path.exists, (inner, outer)):
                run.update(json.loads(path.read_text("utf-8")))
            if run["status"] != 0:
                raise Failed(f"it ended with status {run['status']}: {_last_output(log)}")
            return run


def _last_output(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - _LAST_BYTES))
        text = stream.read().decode("utf-8", "replace")
    print(text)
    lines = [line for line in without_colour(text).splitlines() if line.strip(" ^~")][-_LAST_LINES:]
    for folder in (os.path.realpath(os.environ["TORCHPACE_TREE"]), os.environ["TORCHPACE_TREE"]):
        lines = [line.strip().replace(os.path.join(folder, ""), "") for line in lines]
    return " | ".join(lines)[-350:] or "it printed nothing"


ADAPTER = Commands
