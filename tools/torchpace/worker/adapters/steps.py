"""Python scripts, judged by the step. Each run is a fork of a process that has imported torch."""

from __future__ import annotations

import contextlib
import cProfile
import importlib
import json
import math
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

from asv_runner.benchmarks._maxrss import get_maxrss

from .. import gpu, program, protocol, seeding, stepping, timing
from ..compat import torch
from ..failures import Failed, raise_again, stop_for, with_place
from ..probes import once, work
from ..probes.places import Places
from .base import Adapter, Runnable

TIME, MEMORY = "command.time_step", "command.peakmem_steps"
# The counts that are no sums. An early step may keep a cache, and the compiler counts on by itself.
_PEAKS, _OF_THE_LAST = {"peak_bytes", "gpu_bytes"}, {"kept_bytes", "graphs", "graph_breaks"}


class Steps(Adapter):
    def load(self, names: Sequence[str], trace: bool, then: Callable[[], None]) -> None:
        finish = self.watch_import(trace)
        # Any optimiser imports the second.
        for name in "torch", "torch._dynamo":
            importlib.import_module(name)
        finish()
        then()

    def verify(self, foresee: bool = False) -> None:
        """Only the forks import the project."""

    def contents(self) -> protocol.Contents:
        common = {
            "code": "",
            "version": f"{self.settings['steps']} steps",
            "params": [list(map(repr, self.settings["commands"]))],
            "param_names": ["command"],
            "race": False,
        }
        time = {"name": TIME, "type": "time", "unit": "seconds", "rounds": 3}
        memory = {"name": MEMORY, "type": "peakmemory", "unit": "bytes", "rounds": 1}
        benchmarks = [{**time, **common}, {**memory, **common, "observed_by": TIME}]
        note = (
            f"Only a script's first {self.settings['steps']} steps ran. Later work is not judged."
        )
        return {"benchmarks": benchmarks, "errors": {}, "notes": [note]}

    def hold(self, setup: protocol.SetUp, measure: Callable[[Runnable], object]) -> None:
        # By its index, since a secret in its text has been masked.
        script = _Script(self.settings["programs"][setup.case["indexes"][0]], self.spec)
        script.of_memory = setup.case["name"] == MEMORY
        with contextlib.closing(script):
            measure(script)


class _Run:
    """A script in a fork. At the end of each step, `at_step` may send something and wait."""

    def __init__(self, start: Callable[[], object], at_step: Callable[[_Run, int], None]) -> None:
        ours, theirs = socket.socketpair()
        sys.stdout.flush()
        self.pid = os.fork()
        (theirs if self.pid else ours).close()
        self._channel = (ours if self.pid else theirs).makefile("rwb", 0)
        if not self.pid:
            self._be_fork(start, at_step)

    def _be_fork(
        self, start: Callable[[], object], at_step: Callable[[_Run, int], None]
    ) -> NoReturn:
        steps, pid = 0, os.getpid()

        def ended() -> None:
            nonlocal steps
            # A loader's worker may call a module too.
            if os.getpid() == pid:
                steps += 1
                at_step(self, steps)

        try:
            stepping.on_each_step(ended)
            with contextlib.suppress(_CleanExit):
                start()
            raise Failed(f"it ended after {steps} steps of an optimiser or a model. Lower --steps")
        except BaseException as error:
            traceback.print_exc()
            if os.getpid() == pid:
                self.send({"stop": stop_for(with_place(error))})
        finally:
            os._exit(0)

    def send(self, message: object) -> None:
        sys.stdout.flush()
        data = memoryview(protocol.encode(message))
        while data:
            data = data[self._channel.write(data) or 0 :]

    def receive(self) -> dict[str, Any]:
        line = b""
        while not line.endswith(b"\n"):
            if not (more := self._channel.read(1 << 20)):
                raise Failed("it crashed, or ended its own process") if self.pid else os._exit(0)
            line += more
        message: dict[str, Any] = json.loads(line)
        if "stop" in message:
            raise_again(message["stop"])
        return message

    def close(self) -> None:
        """Its own children go with the worker's process group."""
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


class _CleanExit(Exception):
    pass


class _Script(Runnable):
    of_memory = False

    def __init__(self, named: dict[str, Any], spec: protocol.SuiteSpec) -> None:
        self._named, self._suite, self._settings = named, spec["root"], spec["settings"]
        self._steps: int = self._settings["steps"]
        self._timed: _Run | None = None
        self._observed: dict[str, float] = {}
        self._seen: dict[str, Any] | None = None

    def _start(self) -> None:
        os.chdir(os.path.join(os.environ["TORCHPACE_TREE"], self._settings["folder"]))
        os.environ.update(self._named["variables"])
        sys.path.insert(0, "")
        seeding.seed()
        gpu.keep_no_large_values()
        try:
            program.named(self._named["arguments"])()
        except SystemExit as end:
            raise (Failed(f"it ended with status {end.code}") if end.code else _CleanExit) from None

    def close(self) -> None:
        if self._timed:
            self._timed.close()

    def readiness(self) -> protocol.Readiness:
        return {"cold": False, "limited": True}

    def warm(
        self, seconds: float, steady: bool, after_call: Callable[[], object]
    ) -> protocol.Warmed:
        """Start the script, and let it take its first step. Then it takes one for each sample."""
        began = [timing.now(), 0.0]

        def at_step(run: _Run, _: int) -> None:
            torch.wait_for_gpu()
            seconds, waited = timing.now() - began[0], timing.seconds_queued() - began[1]
            alone = torch.loaded().get_num_threads() == 1
            run.send({"seconds": seconds, "waited": waited, "alone": alone, "bytes": get_maxrss()})
            run.receive()
            began[:] = timing.now(), timing.seconds_queued()

        self._timed = _Run(self._start, at_step)
        first = self._timed.receive()
        self._observed[protocol.START_UP] = first["seconds"] - first["waited"] * first["alone"]
        after_call()
        return {
            "first": None,
            "wall": first["seconds"],
            "number": 1,
            "most_turns": self._steps - 1,
            "alone": first["alone"],
            "pid": self._timed.pid,
        }

    def sample(self, number: int) -> protocol.Sample:
        assert self._timed
        self._timed.send({})
        step = self._timed.receive()
        self._observed[MEMORY] = step["bytes"]
        return {"seconds": step["seconds"], "waited": step["waited"]}

    def observed(self) -> dict[str, float]:
        return self._observed

    def value(self, attributes: dict[str, float]) -> protocol.Value:
        self.warm(0, False, lambda: None)
        samples = [self.sample(1)["seconds"] for _ in range(self._steps - 1)]
        if self.of_memory:
            return {"value": self._observed[MEMORY]}
        return {"value": sorted(samples)[len(samples) // 2], "samples": samples, "number": 1}

    def first_call(self) -> None:
        """A run is in another process, so `record` says what it ran."""

    def record(self, placed: bool) -> protocol.Work:
        seen = self._observe(placed)
        keys = "counts", "profile", "problem", "ran"
        return {key: seen[key] for key in keys if key in seen}  # type: ignore[return-value]

    def profile(self, request: protocol.TakeProfile) -> protocol.ProfileData:
        seen = self._seen or self._observe(placed=True)
        if "problem" in seen:
            raise Failed(seen["problem"])
        return {"places": [], **seen.get("profile", {}), "functions": seen["functions"]}

    def _observe(self, placed: bool) -> dict[str, Any]:
        seen = self._run_observed(placed)
        work.with_peak(
            cast(protocol.Work, seen), lambda: self._run_observed(False, bytes_only=True)["counts"]
        )
        self._seen = seen if placed else self._seen
        return seen

    def _run_observed(self, placed: bool, bytes_only: bool = False) -> dict[str, Any]:
        """One run gives the functions that it runs, a step's calls, and the warm steps' work."""
        # A simulation's Python calls are mostly its own.
        is_real = not gpu.is_simulated()
        places, profiler, this_step = (
            Places(self._suite),
            cProfile.Profile(subcalls=is_real, builtins=is_real),
            contextlib.ExitStack(),
        )
        entries: list[list[Any]] = []
        recorded: list[protocol.Work] = []
        # The second step begins with what follows the first, which is often a log or a checkpoint.
        unrecorded = min(2, self._steps - 1)

        def start() -> None:
            if placed:
                profiler.enable()
            self._start()

        def at_step(run: _Run, step: int) -> None:
            profiler.disable()
            this_step.close()
            entries.append(profiler.getstats())
            profiler.clear()
            if step == self._steps:
                python = once.of_calls([(1, e) for stats in entries for e in stats], self._suite)
                step_calls = [(1, entry) for entry in entries[unrecorded - 1] if is_real]
                python["functions"] = once.of_calls(step_calls, self._suite)["functions"]
                run.send({**python, **gpu.with_highest_peak(_mean_step(recorded))})
                run.receive()
            if step >= unrecorded:
                recording = work.recording(
                    places if placed else None, cold=True, midway=True, bytes_only=bytes_only
                )
                recorded.append(this_step.enter_context(recording))
            if placed:
                profiler.enable()

        with contextlib.closing(_Run(start, at_step)) as run:
            return run.receive()


def _mean_step(steps: Sequence[protocol.Work]) -> protocol.Work:
    """Work that comes only every few steps counts too. The dearest step gives the lines."""
    for step in (step for step in steps if "problem" in step):
        return step
    mean = max(steps, key=lambda step: step["counts"].get("cost", 0)).copy()
    mean["counts"] = counts = dict(steps[-1]["counts"])
    mean["held_back"] = any(step.get("held_back") for step in steps)
    for name in counts.keys() - _OF_THE_LAST:
        values = [step["counts"].get(name, 0) for step in steps]
        counts[name] = max(values) if name in _PEAKS else math.ceil(sum(values) / len(values))
    return mean


ADAPTER = Steps
