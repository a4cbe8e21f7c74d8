"""Imports an asv suite once, then forks a fresh process for each case that the controller asks for.

Needs only the standard library and asv_runner, on Python 3.9 or later. Requests and replies are
lines of JSON on a private socket.

Usage: worker.py parent|spawner|child SUITE SOCKET_FD [NAME...]
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import importlib
import importlib.metadata
import itertools
import json
import os
import pickle
import pkgutil
import platform
import resource
import runpy
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from asv_runner._aux import update_sys_path
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name

Reply = dict[str, Any]

_HERE = os.path.dirname(os.path.abspath(__file__))
# Attributes that torchpace reads and asv does not, from a method, its class or its module.
_DECLARED = ("better", "baseline", "lower_bound")
_COMPILER = "torch._inductor.compile_fx"
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SECONDS_A_FAULT, _SETTLE = 1e-6, 0.4


class Skipped(Exception):
    pass


def _reason(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return (f"{type(error).__name__}: {text}" if text else type(error).__name__)[:400]


def _send(channel: socket.socket, reply: Reply) -> None:
    channel.sendall(json.dumps(reply, skipkeys=True, default=repr).encode() + b"\n")


class Suite:
    def __init__(self, root: str) -> None:
        self.root = root
        self.benchmarks: dict[str, Any] = {}
        self.errors: dict[str, str] = {}
        update_sys_path(root)

    def load(self) -> None:
        """Import every module that can be, and keep the reason for each that cannot."""
        self.errors = dict(self._import(os.path.basename(self.root)))
        found = disc_benchmarks(self.root, ignore_import_errors=True)
        self.benchmarks = {benchmark.name: benchmark for benchmark in found}

    def load_only(self, names: list[str]) -> None:
        """Import just what these need. A child meets any error again, and reports it."""
        for name in names:
            with contextlib.suppress(BaseException):
                self.benchmarks[name] = self.get(name)

    def _import(self, name: str) -> Iterator[tuple[str, str]]:
        try:
            module = importlib.import_module(name)
        except BaseException as error:
            yield name.partition(".")[2], _reason(error)
            return
        for child in pkgutil.iter_modules(getattr(module, "__path__", []), name + "."):
            yield from self._import(child.name)

    def describe(self) -> Reply:
        self.load()
        packages = {}
        for package in reversed(list(importlib.metadata.distributions())):
            name = (package.metadata["Name"] or "").lower().replace("_", "-")
            # The project itself comes from asv's build, and its version may change at any commit.
            if name and "asv-build-cache" not in (package.read_text("direct_url.json") or ""):
                packages[name] = package.version
        return {
            "benchmarks": [_describe(benchmark) for benchmark in self.benchmarks.values()],
            "errors": self.errors,
            "packages": packages,
            "python": platform.python_version(),
        }

    def get(self, name: str) -> Any:
        return self.benchmarks.get(name) or get_benchmark_from_name(self.root, name)


def _describe(benchmark: Any) -> Reply:
    kinds = str, int, float, list, dict
    found = {k: v for k, v in vars(benchmark).items() if isinstance(v, kinds) and k[0] != "_"}
    for name, source in itertools.product(_DECLARED, benchmark._attr_sources):
        if isinstance(getattr(source, name, None), str):
            found.setdefault(name, getattr(source, name))
    return found


class Trial:
    """One case in one process. Each public method is a request."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._benchmark: Any = None
        self._timer: Any = None
        self._steady = False

    def describe(self) -> Reply:
        return self._suite.describe()

    def setup_cache(self, name: str, folder: str) -> Reply:
        os.chdir(folder)
        try:
            cache = self._suite.get(name).do_setup_cache()
        except NotImplementedError as error:
            raise Skipped(str(error)) from None
        with open("cache.pickle", "wb") as stream:
            pickle.dump(cache, stream)
        return {}

    def setup(
        self, name: str, values: list[str], folder: str, steady: bool, checked: bool
    ) -> Reply:
        os.chdir(folder)
        self._steady = steady
        if steady:
            _steady_allocator()
        if checked:
            os.environ["TORCHPACE_CHECKED"] = "1"
        benchmark = self._benchmark = self._suite.get(name)
        combinations = list(itertools.product(*benchmark.params))
        if tuple(values) not in combinations:
            raise Skipped("this version has no such parameters")
        benchmark.set_param_idx(combinations.index(tuple(values)))
        if benchmark.setup_cache_key is not None:
            with open("cache.pickle", "rb") as stream:
                benchmark.set_cache(pickle.load(stream))
        # asv_runner swallows the reason for a skip.
        setups, benchmark._setups = benchmark._setups, list(map(_telling, benchmark._setups))
        if benchmark.do_setup():
            raise Skipped("skipped by skip_params")
        benchmark._setups = setups
        return {"compiles": _COMPILER in sys.modules}

    def run(self, attributes: Reply) -> Reply:
        """The value as `asv run` takes it."""
        if attributes and hasattr(self._benchmark, "_load_vars"):
            self._benchmark._attr_sources.insert(0, type("Attributes", (), attributes))
            self._benchmark._load_vars()
        value = self._benchmark.do_run()
        if not (isinstance(value, dict) and "samples" in value):
            value = {"value": None if value is None else float(value)}
        mapped = _file_backed_bytes()
        self.teardown()
        return {**value, **self.facts(), "file_backed": mapped}

    def warm(self, seconds: float) -> Reply:
        """Warm up, and say how long a call takes and whether it uses only this thread."""
        # The default, -1, is asv's guess. A suite that names a time has a reason to.
        declared = self._benchmark.warmup_time
        begun, least = time.perf_counter(), seconds if declared < 0 else declared
        children = os.times().children_user
        number = self._benchmark.number or 1
        walls = []
        settled = 0
        while True:
            start, faults = time.perf_counter(), _page_faults()
            self.sample(number)
            now = time.perf_counter()
            walls.append((now - start) / number)
            # Calls are slow while the heap still grows, which can take a dozen of them.
            growing = (_page_faults() - faults) * _SECONDS_A_FAULT > 0.02 * (now - start)
            settled = 0 if growing else settled + 1
            if now - begun > least and (settled >= 2 or not self._steady or now - begun > _SETTLE):
                break
        return {
            "wall": min(walls),
            "number": self._benchmark.number,
            "spawns": os.times().children_user > children or not hasattr(self._benchmark, "timer"),
        }

    def sample(self, number: int) -> Reply:
        """Seconds a call, over `number` calls. As in asv, `setup` runs again before each."""
        benchmark = self._benchmark
        if self._timer is None:
            self._timer = benchmark._get_timer(*benchmark._build_params())
        if benchmark._setups and benchmark._setup_isolates_timed_calls:
            batches = [1] * number
        else:
            batches = [number]
        timed = waited = 0.0
        for calls in batches:
            # Set up first, so that the timer's own `redo_setup` has nothing left to do.
            benchmark.redo_setup()
            benchmark._redo_setup_next = False
            start, queued = time.perf_counter(), _seconds_queued()
            seconds = self._timer.timeit(calls)
            queued = _seconds_queued() - queued
            # Only as much of the wait as cannot have fallen outside the timed calls.
            waited += max(0.0, queued - (time.perf_counter() - start - seconds))
            timed += seconds
        if getattr(benchmark, "timer", None) is not time.perf_counter:
            waited = 0.0
        return {"seconds": timed / number, "waited": waited / number}

    def facts(self) -> Reply:
        facts = getattr(getattr(self._benchmark.func, "__self__", None), "facts", None)
        return {"facts": dict(facts()) if callable(facts) else {}}

    def peak_bytes(self, probes: str) -> Reply:
        return {"peak_bytes": self._inspect("peak_bytes", probes)}

    def profile(self, probes: str, folder: str | None) -> Reply:
        return {"profile": self._inspect("profile", probes, folder)}

    def teardown(self) -> Reply:
        self._benchmark.do_teardown()
        return {}

    def _inspect(self, function: str, *arguments: object) -> Any:
        benchmark = self._benchmark

        def fresh() -> Callable[[], object]:
            benchmark.redo_setup()
            params = benchmark._build_params()
            return lambda: benchmark.func(*params)

        return runpy.run_path(os.path.join(_HERE, "inspection.py"))[function](fresh, *arguments)


def _telling(setup: Callable[..., object]) -> Callable[..., None]:
    def wrapped(*params: object) -> None:
        try:
            setup(*params)
        except NotImplementedError as error:
            raise Skipped(str(error)) from None

    return wrapped


@functools.cache
def _scheduler_statistics() -> int | None:
    path = "/proc/self/schedstat"
    return os.open(path, os.O_RDONLY) if os.path.exists(path) else None


def _seconds_queued() -> float:
    """How long this process has waited, ready to run, while another had its core."""
    descriptor = _scheduler_statistics()
    return int(os.pread(descriptor, 128, 0).split()[1]) / 1e9 if descriptor else 0.0


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _file_backed_bytes() -> int:
    if not os.path.exists("/proc/self/status"):
        return 0
    with open("/proc/self/status", "rb") as status:
        return sum(int(line.split()[1]) << 10 for line in status if line.startswith(b"RssFile:"))


def _steady_allocator() -> None:
    """Stop glibc moving its thresholds, which makes identical processes differ by 20%."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def serve(suite: Suite, channel: socket.socket) -> None:
    trial = Trial(suite)
    for line in channel.makefile("rb"):
        request = json.loads(line)
        try:
            reply = getattr(trial, request.pop("request"))(**request)
        except (Skipped, SkipNotImplemented) as skip:
            reply = {"skipped": str(skip) or "skipped with no reason given"}
        except BaseException as error:
            traceback.print_exc()
            reply = {"failed": _reason(error)}
        sys.stdout.flush()
        _send(channel, reply)


def fork_on_request(suite: Suite, control: socket.socket, spawn: bool) -> None:
    """Two descriptors ask for a child, a number how that child ended, and "compiler" an import."""
    _send(control, {})
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 64, 2)
        if not message:
            return
        if message == b"compiler":
            if not spawn:
                importlib.import_module(_COMPILER)
                gc.freeze()
            _send(control, {})
            continue
        if not descriptors:
            _send(control, {"status": os.waitstatus_to_exitcode(os.waitpid(int(message), 0)[1])})
            continue
        channel, output = descriptors
        pid = os.fork()
        if pid == 0:
            try:
                control.close()
                os.setpgid(0, 0)
                os.dup2(output, 1)
                os.dup2(output, 2)
                if spawn:
                    os.set_inheritable(channel, True)
                    arguments = [sys.executable, __file__, "child", suite.root, str(channel)]
                    os.execv(sys.executable, arguments)
                serve(suite, socket.socket(fileno=channel))
            finally:
                os._exit(0)
        os.close(channel)
        os.close(output)
        _send(control, {"pid": pid})


def main(role: str, root: str, descriptor: str, *names: str) -> None:
    if sys.path[0] == _HERE:
        del sys.path[0]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    suite = Suite(root)
    if role == "child":
        serve(suite, channel)
        return
    if role == "parent":
        # Collecting during the import only costs time, and afterwards it would copy every page.
        gc.disable()
        if names:
            suite.load_only(list(names))
        else:
            suite.load()
        gc.freeze()
        gc.enable()
    fork_on_request(suite, channel, spawn=role == "spawner")


if __name__ == "__main__":
    main(*sys.argv[1:])
