"""Shell commands as cases, beside those of a suite if there is one."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from asv_runner.benchmarks.time import TimeBenchmark

from .failures import Failed
from .suite import Ready, Reply, Suite

TIME, MEMORY = "command.time_run", "command.peakmem_run"
# The variables that are set for a command, and then its first word.
_START = re.compile(r"""\s*(?:\w+=(?:'[^']*'|"[^"]*"|\S*)\s+)*(?P<program>[\w./+-]+)""")
_PYTHON_OPTIONS = re.compile(r"(?:\s+(?:-[bBdOqsuv]+|-[WX]\s*\S+))*(?=\s+(?:-[cm]\s|[^\s<|&;>-]))")
# Every operator of a run is kept in memory while it is counted.
_MOST_SECONDS_TO_COUNT = 30
_LAST_LINES, _LAST_BYTES = 4, 4096


class Commands(Suite):
    def __init__(self, root: str, others: Suite | None) -> None:
        super().__init__(root)
        self._others, self._orders = others, json.loads(os.environ["TORCHPACE_COMMANDS"])

    def load(self, names: Sequence[str], trace: bool, then: Callable[[], None]) -> None:
        theirs = [name for name in names if name not in (TIME, MEMORY)]
        if self._others and (theirs or not names):
            self._others.load(theirs, trace, then)
        else:
            self._watch_import(trace)()
            then()

    def describe(self, trace: bool) -> Reply:
        found = self._others.describe(trace) if self._others else super().describe(trace)
        if "benchmarks" in found:
            kinds = (TIME, "time", "seconds"), (MEMORY, "peakmemory", "bytes")
            found["benchmarks"] = [*found["benchmarks"], *(self._described(*one) for one in kinds)]
        return found

    def _contents(self) -> Reply:
        return {"benchmarks": [], "errors": {}}

    def _described(self, name: str, kind: str, unit: str) -> Reply:
        commands = self._orders["commands"]
        return {
            "name": name,
            "type": kind,
            "unit": unit,
            "code": "",
            "version": "1",
            "params": [list(map(repr, commands))],
            "param_names": ["command"],
            "timeout": self._orders["timeout"],
            "rounds": 3 if name == TIME else 1,
            "warmup_time": 0,
            "race": False,
            # For each, whether it starts Python, in which case it can be looked into.
            "commands": {repr(one): bool(_within_python(one, "")) for one in commands},
        }

    def hold(
        self, name: str, values: list[str], places: list[int], measure: Callable[[Ready], object]
    ) -> None:
        if self._others and name not in (TIME, MEMORY):
            self._others.hold(name, values, places, measure)
            return
        # By its place, since a secret in its text has been masked.
        measure(_Command(self._orders["commands"][places[0]], self.root, self._orders).ready(name))

    def setup_cache(self, name: str) -> object:
        return self._others and self._others.setup_cache(name)

    def verify(self, foresee: bool = False) -> None:
        if self._others:
            self._others.verify(foresee)

    def abandon(self) -> None:
        if self._others:
            self._others.abandon()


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


class _Command:
    def __init__(self, text: str, suite: str, orders: Reply) -> None:
        self._text, self._suite, self._orders = text, suite, orders
        self._seconds = 0.0
        self._observed: dict[str, float] = {}
        self._first: Reply = {}
        self._counted: Reply = {}

    def ready(self, name: str) -> Ready:
        # This run is not timed. It makes the downloads and fills the caches.
        if "TORCHPACE_CHECKED" not in os.environ:
            self._first = self._inspect("calls")
        settings = types.SimpleNamespace(
            timer=lambda: self._seconds, number=1, repeat=1, warmup_time=0
        )
        # A stand-in with no source, which asv_runner would read and hash.
        benchmark: Any = TimeBenchmark(name, len, [settings])
        benchmark.func = self._time
        benchmark.set_param_idx(0)
        benchmark.do_setup()
        if name == MEMORY:
            benchmark.do_run = lambda: self._run("imports")["bytes"]
        return Ready(
            benchmark, dict, counter=self._count, profile=self._profile, observed=self._observed
        )

    def _time(self) -> None:
        found = self._run("imports")
        self._seconds += found["seconds"]
        self._observed[MEMORY] = found["bytes"]
        if "entered" in found:
            self._observed["start_up"] = found["entered"] - found["began"] + found["importing"]

    def _count(self) -> Reply:
        first = self._first
        if not first or (first.get("torch") and first["seconds"] < _MOST_SECONDS_TO_COUNT):
            self._counted = self._inspect("operators_of")
        return {"counts": self._counted.get("counts", {}), "ran": first.get("ran", [])}

    def _profile(self) -> Reply:
        self._first = self._first or self._inspect("calls")
        if not self._counted:
            self._count()
        functions = self._first.get("functions", [])
        return {"places": [], **self._counted.get("profile", {}), "functions": functions}

    def _inspect(self, mode: str) -> Reply:
        """A program may not bear being watched: it may run a profiler of its own."""
        try:
            return self._run(mode)
        except Failed:
            if not _within_python(self._text, ""):
                raise
            return self._run("imports")

    def _run(self, mode: str) -> Reply:
        with tempfile.TemporaryDirectory(dir=os.getcwd()) as name:
            outer, inner, log = (Path(name, one) for one in ("outer", "inner", "log"))
            ours = shlex.join([str(Path(__file__).with_name("program.py")), mode, str(inner)])
            command = _within_python(self._text, f"{ours} {shlex.quote(self._suite)}") or self._text
            with log.open("wb") as output:
                subprocess.run(
                    [*self._orders["runner"], str(outer), command],
                    cwd=os.path.join(os.environ["TORCHPACE_TREE"], self._orders["folder"]),
                    stdout=output,
                    stderr=output,
                )
            found: Reply = {"status": None}
            for path in filter(Path.exists, (inner, outer)):
                found.update(json.loads(path.read_text("utf-8")))
            if found["status"] != 0:
                raise Failed(f"it ended with status {found['status']}: {_last_output(log)}")
            return found


def _last_output(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - _LAST_BYTES))
        text = stream.read().decode("utf-8", "replace")
    print(text)
    lines = [line for line in text.splitlines() if line.strip(" ^~")][-_LAST_LINES:]
    for folder in (os.path.realpath(os.environ["TORCHPACE_TREE"]), os.environ["TORCHPACE_TREE"]):
        lines = [line.strip().replace(os.path.join(folder, ""), "") for line in lines]
    return " | ".join(lines)[-350:] or "it printed nothing"
