"""torchpace's kit for PyTorch benchmarks: `from . import kit`.

    class Softmax(kit.Benchmark):
        def setup(self):
            self.x = torch.rand(512, 2048)

        def time_softmax(self):
            return self.x.softmax(-1)

        def check_softmax(self, answer):
            torch.testing.assert_close(answer.sum(-1), torch.ones(512))

        track_peak_bytes = kit.track(kit.peak_bytes, time_softmax)

A suite carries its own copy of this file, which needs only torch and works under bare asv too.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib.util
import inspect
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import types
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

import torch

Call = Callable[[], object]
_Value = TypeVar("_Value")

# The benchmark that this process has set up.
_current: Benchmark | None = None
# freezegun and its like replace `perf_counter` in every module, but cannot see into a partial.
_now = functools.partial(time.perf_counter)


class Benchmark:
    """An asv class whose `setup` runs once, whose timer waits for the GPU, and which has checks.

    `check_NAME(self, answer)` is given what `time_NAME` returns, and raises if that is wrong.
    A class that times nothing names that method `NAME`. `before_call`, if there is one, takes the
    same parameters as `setup`, and runs untimed before every call.
    """

    _params: tuple[Any, ...] | None = None
    _checked = False

    def __init_subclass__(cls) -> None:
        for name in dir(cls):
            if name.startswith("time_") and callable(method := getattr(cls, name)):
                # asv runs a method's own `setup` after the class's. In the class's, the
                # reference's memory would count towards `peakmem_`.
                vars(method).setdefault("setup", _before_timing(name))

    # Unlike `__init__`, this cannot be lost to a subclass that forgets to call it.
    def __new__(cls) -> Benchmark:
        self = super().__new__(cls)
        setup, teardown = (getattr(self, name, _nothing) for name in ("setup", "teardown"))

        # asv reads the source and the signature of the `setup` that this wraps.
        @functools.wraps(getattr(setup, "__func__", setup))
        def once(_: Benchmark, *params: Any) -> None:
            if self._params is None or list(map(id, params)) != list(map(id, self._params)):
                self._set_up(setup, params)
            _before_call(self, params)

        def finish(*params: Any) -> None:
            # asv also tears down between calls, and only the caller's caller tells the two apart.
            caller = sys._getframe(1).f_back
            between_calls = caller and caller.f_code.co_name == "redo_setup"
            try:
                # asv drops the value if this raises, so a wrong answer never gets a number.
                self._check()
            finally:
                if not between_calls:
                    self._params = None
                    _awaited(teardown(*params))

        vars(self).update(setup=types.MethodType(once, self), teardown=finish)
        return self

    def _set_up(self, setup: Callable[..., object], params: tuple[Any, ...]) -> None:
        global _current
        self._params = None
        torch.default_generator.manual_seed(0)
        seed_all = getattr(_backend(), "manual_seed_all", None)
        if seed_all or _gpu_count():
            (seed_all or _backend().manual_seed)(0)
        with _no_accidental_skip():
            _awaited(setup(*params))
        # torchpace sets the variable where an earlier process has checked this case and build.
        _current, self._params, self._checked = self, params, "TORCHPACE_CHECKED" in os.environ
        if not hasattr(type(self), "timer"):
            named = {str(param) for param in params if isinstance(param, (str, torch.device))}
            kind = ACCELERATOR
            gpu = any(name.startswith(kind) for name in named) or "cpu" not in named
            # asv reads `timer` again after `setup`.
            self.timer = device_timer(kind if gpu and _gpu_count() else None)

    def _check(self) -> None:
        if self._params is None or self._checked:
            return
        self._checked = True
        for check in (name for name in dir(self) if name.startswith("check_")):
            if not callable(getattr(self, check)):
                continue
            name = check.removeprefix("check_")
            method = getattr(self, f"time_{name}", None) or getattr(self, name, None)
            if not callable(method):
                raise TypeError(f"{check} has no time_{name} to check")
            with _no_accidental_skip():
                _before_call(self, self._params)
                answer = _awaited(method(*self._params))
                if not inspect.iscoroutinefunction(getattr(self, check)):
                    answer = _awaited(_listed(answer)) if inspect.isasyncgen(answer) else answer
                try:
                    returned = _awaited(getattr(self, check)(answer))
                except AssertionError as error:
                    problem = " ".join(str(error).split()) or f"{check} failed"
                    raise AssertionError(f"wrong answer: {problem}") from None
                if returned is not None:
                    raise TypeError(f"{check} must raise on a wrong answer, and return nothing")
                _before_call(self, self._params)


def _nothing(*_: object) -> None:
    pass


# This keeps a function out of the source from which asv takes a benchmark's version.
vars(_nothing)["pretty_source"] = ""


def _before_call(benchmark: object, params: tuple[object, ...]) -> None:
    with _no_accidental_skip():
        _awaited(getattr(benchmark, "before_call", _nothing)(*params))


def _awaited(result: Any) -> Any:
    """On the thread's loop, as torchpace awaits the timed call."""
    if not inspect.isawaitable(result):
        return result
    import asyncio

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            loop = asyncio.get_event_loop()
        except RuntimeError:
            asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop.run_until_complete(result)


async def _listed(items: AsyncIterator[object]) -> list[object]:
    return [item async for item in items]


async def _drained(items: AsyncIterator[object]) -> None:
    async for _ in items:
        pass


def _whole(method: Callable[..., object], *params: object) -> object:
    """A call, with the work that it leaves to its caller."""
    result = _awaited(method(*params))
    if inspect.isgenerator(result):
        collections.deque(result, 0)
    return _awaited(_drained(result)) if inspect.isasyncgen(result) else result


def _before_timing(name: str) -> Callable[..., None]:
    @functools.wraps(_nothing)
    def setup(*_: object) -> None:
        # asv also calls this ahead of a `setup_cache`.
        if _current is None:
            return
        # With no warming up, the first call is the one to time. `teardown` checks after it.
        sources = getattr(_current, name, None), _current
        if not any(getattr(source, "warmup_time", None) == 0 for source in sources):
            _current._check()

    return setup


def setting(name: str, default: _Value) -> _Value:
    """The value that `torchpace rank --set NAME=VALUE` gives, or else the default."""
    value: _Value = json.loads(os.environ.get("TORCHPACE_ONE_OFF") or "{}").get(name, default)
    return value


def device_timer(device: str | None = None) -> Callable[[], float]:
    """A clock that first waits for the GPU's work. By default, only if a GPU is in use by now."""
    if device_in_use(device) == "cpu":
        return _now.func

    backend, numbered = _backend(), ACCELERATOR != "mps"

    def synchronised() -> float:
        for gpu in _gpus():
            backend.synchronize(*[gpu] * numbered)
        return _now()

    return synchronised


def _built_for() -> str:
    """The kind of GPU that this torch was built for, such as "mps" or "xpu"; or else "cuda"."""
    # Some releases lack the interface, some raise without a GPU, and some start CUDA to answer.
    with contextlib.suppress(AttributeError, RuntimeError):
        if not torch.backends.cuda.is_built() and (
            found := torch.accelerator.current_accelerator()
        ):
            return found.type
    if torch.backends.mps.is_built():
        return "mps"
    return "xpu" if getattr(torch.version, "xpu", None) else "cuda"


ACCELERATOR = _built_for()


def _backend() -> Any:
    return getattr(torch, ACCELERATOR)


def _gpu_count() -> int:
    """An older torch.mps has no count."""
    return int(getattr(_backend(), "device_count", torch.backends.mps.is_available)())


def gpu_started() -> bool:
    """MPS has no start to ask about, so it counts as started wherever it is."""
    return bool(getattr(_backend(), "is_initialized", _gpu_count)())


def _gpus() -> list[int]:
    """Those that this process has begun to use. Waiting for another would begin to use it."""
    # Only CUDA tells of each GPU.
    begun = vars(torch._C).get(f"_{ACCELERATOR}_hasPrimaryContext", lambda _: True)
    return list(filter(begun, range(_gpu_count()))) if gpu_started() else []


def device_bytes() -> int:
    """What this process's tensors hold on its GPUs now."""
    if ACCELERATOR == "mps":
        return sum(torch.mps.current_allocated_memory() for _ in _gpus())
    return sum(map(_backend().memory_allocated, _gpus())) if _gpus() else 0


def has_peak(device: str) -> bool:
    """Whether torch keeps the peak of a device's memory. It does not for MPS."""
    return device == "cpu" or hasattr(getattr(torch, device), "max_memory_allocated")


def device_in_use(device: str | None = None) -> str:
    """The named one, or else the GPU's kind if it has held a tensor. Dynamo starts CUDA bare."""
    kind = ACCELERATOR
    if device is None:
        held = _backend().max_memory_reserved if has_peak(kind) else lambda _: device_bytes()
        return kind if any(map(held, _gpus())) else "cpu"
    if str(device) not in ("cpu", "cuda", "mps", "xpu", kind):
        raise ValueError(f'the kit knows "cpu", "cuda", "mps" and "xpu", and not "{device}"')
    return str(device)


# Probes: each runs a call once, and says one thing about it.


def peak_bytes(call: Call, device: str | None = None) -> int:
    """The most tensor memory that the call holds at once, its result included."""
    if (device := device_in_use(device)) == "cpu":
        return max(itertools.accumulate((event.nbytes() for event in events(call)), initial=0))
    if not has_peak(device):
        raise RuntimeError(f"torch keeps no peak of the memory on {device}")
    before = device_bytes()
    for gpu in _gpus():
        _backend().reset_peak_memory_stats(gpu)
    call()
    return sum(map(_backend().max_memory_allocated, _gpus())) - before


def operator_count(call: Call) -> int:
    """The operators that the call makes itself. Those within them vary with torch's version."""
    return len(outermost(events(call)))


def graph_breaks(call: Call) -> int:
    """The places where `torch.compile` breaks the call's graph. It is compiled anew for this."""
    torch.compiler.reset()
    sys.modules["torch._dynamo.utils"].counters.clear()
    call()
    return breaks_so_far()


def compile_time(call: Call) -> float:
    """The seconds that the call takes from empty caches, compiling included."""
    # asv removes the working directory after each benchmark.
    folder = tempfile.tempdir = tempfile.mkdtemp(prefix="compiled-", dir=os.getcwd())
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = folder
    # The precompiled header lies outside Inductor's cache, at a path that is fixed on import.
    if cache := sys.modules.get("torch._inductor.codecache"):
        vars(cache).update(_HEADER_DIR=folder, _HEADER_LOCK_DIR=folder)
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    clock, graphs = device_timer(ACCELERATOR), _dynamo("stats").get("unique_graphs")
    start = clock()
    call()
    seconds = clock() - start
    if _dynamo("stats").get("unique_graphs") == graphs:
        raise AssertionError("the call compiled nothing: it ran eagerly")
    return seconds


def track(probe: Callable[[Call], float], method: Callable[..., object]) -> Callable[..., float]:
    """A `track_` method that reports one of the four probes above for another method's call."""
    declared: dict[object, dict[str, object]] = {
        peak_bytes: {"unit": "bytes", "better": "lower", "warm_compiler": True},
        operator_count: {"unit": "operators", "warm_compiler": True},
        graph_breaks: {"unit": "breaks", "better": "lower", "warm_compiler": True},
        # With no warming up, torchpace leaves it to this process to load the compiler.
        compile_time: {"unit": "seconds", "better": "lower", "warmup_time": 0, "repeat": 0},
    }
    if "." not in method.__qualname__ or not method.__name__.isidentifier():
        raise TypeError("track takes a method of the same class")
    if probe not in declared:
        raise TypeError("track takes peak_bytes, operator_count, graph_breaks or compile_time")

    @functools.wraps(method, updated=())
    def tracked(self: object, *params: object) -> float:
        # By name, since a subclass may have replaced the method.
        call = functools.partial(_whole, getattr(self, method.__name__), *params)
        if probe in (peak_bytes, operator_count):
            # The first call may compile, or fill a cache.
            call()
            _before_call(self, params)
        return probe(call)

    vars(tracked).update(declared[probe])
    return tracked


def ran_compiled(call: Call) -> bool:
    """Whether the call runs Inductor's code. `torch.compile` can quietly leave it eager."""
    return any("CompiledFxGraph" in event.name() for event in events(call))


def fallbacks() -> list[str]:
    """The ATen kernels that Inductor's code calls, where it wrote no kernel of its own."""
    # Comments quote the source graph, so match only assignments to buffers.
    calls = re.findall(r"(?m)^\s*buf\d+ = torch\.ops\.aten\.(\w+)", "\n".join(inductor_code()))
    return sorted(set(calls))


# What the probes are made of. torchpace counts and explains with these too.


def inductor_code() -> list[str]:
    cache = sys.modules.get("torch._inductor.codecache")
    modules = cache.PyCodeCache.modules if cache else []
    return [Path(module.__file__).read_text(encoding="utf-8") for module in modules]


def _dynamo(group: str) -> dict[str, int]:
    utils = sys.modules.get("torch._dynamo.utils")
    return dict(utils.counters[group]) if utils else {}


def breaks_so_far() -> int:
    # Dynamo's own counter has a break again for each function that leads to it.
    reasons = getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", [])
    lines = {(at.filename, at.lineno) for reason in reasons for at in reason.user_stack[-1:]}
    # A break in a loop is not among those: Dynamo gives up the whole function.
    frames = _dynamo("frames")
    return len(lines) + frames.get("total", 0) - frames.get("ok", 0)


def events(call: Call, trace: str | None = None, **options: Any) -> list[Any]:
    """The profiler's events for one call, in order."""
    # torch.profiler wraps this class, and imports Inductor to do it, which takes seconds.
    run: Any = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True, **options)
    quietly(run.__enter__)
    try:
        call()
    finally:
        quietly(lambda: run.__exit__(None, None, None))
    in_order = sorted(run.kineto_results.events(), key=lambda e: (e.start_ns(), -e.end_ns()))
    if trace:
        run.export_chrome_trace(trace)
    return in_order


def quietly(call: Call) -> None:
    """The profiler's C++ writes a line to stderr as it starts and as it stops."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        call()
    finally:
        os.dup2(kept, 2)
        os.close(kept)


_OPERATOR = re.compile(r"\w+::\w+")


def outermost(events: list[Any]) -> list[list[Any]]:
    """For each outermost operator, its own event and then those within it. All are the host's."""
    operators: list[list[Any]] = []
    # By thread, its last operator and when that ended.
    running: dict[int, tuple[list[Any], int]] = {}
    for event in events:
        thread = event.start_thread_id()
        if thread in running and event.start_ns() < running[thread][1]:
            running[thread][0].append(event)
        elif _OPERATOR.fullmatch(event.name()):
            operators.append([event])
            running[thread] = operators[-1], event.end_ns()
    return operators


# Skipping.


class Skip(NotImplementedError):
    """asv skips a case whose `setup` raises NotImplementedError."""


def skip(reason: str) -> NoReturn:
    """In `setup`, skip this case. torchpace shows the reason."""
    raise Skip(reason)


@contextlib.contextmanager
def _no_accidental_skip() -> Iterator[None]:
    """torch raises NotImplementedError for a missing kernel, which asv would take for a skip."""
    try:
        yield
    except Skip:
        raise
    except NotImplementedError as error:
        raise RuntimeError(f"not implemented: {error}") from error


def needs(
    device: str = "cpu", *, gpus: int = 1, cores: int = 1, memory: int = 0, compiler: bool = False
) -> None:
    """In `setup`, skip this case unless the machine has all of this.

    `memory` is in bytes, on the device. `compiler` is all that Inductor needs for the device.
    """
    device = device_in_use(device)
    if device != "cpu":
        _need_gpus(device, gpus)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (usable or 1) < cores:
        skip(f"too few cores: this machine has {usable}")
    if compiler:
        _need_compiler(device)
    if memory:
        _claim(device, memory)


def _need_gpus(device: str, count: int) -> None:
    present = _gpu_count() if device == ACCELERATOR else 0
    if present < count:
        skip(f"needs {count} GPUs" if present else "no GPU")
    if count == 1 or gpu_started() or not hasattr(os, "fork"):
        problem = _gpu_problem()
    else:
        # CUDA does not survive a fork, and a case with several GPUs may be about to fork its ranks.
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.write(writing, _gpu_problem().encode())
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading, encoding="utf-8") as pipe:
            problem = pipe.read()
        os.waitpid(child, 0)
    if problem:
        skip(f"this torch cannot use the GPU: {problem}")


def _gpu_problem() -> str:
    """Only a kernel shows that the driver is new enough, and that torch was built for this GPU.

    `device_count()` asks NVML, which knows neither. Under torchpace, so does `is_available()`.
    """
    try:
        torch.ones(1, device=ACCELERATOR)
    except RuntimeError as error:
        # That is the suite's fault, for starting CUDA on import, and must not hide its cases.
        if "forked subprocess" in str(error):
            raise
        return re.split(r"\. |\n", str(error))[0]
    return ""


def _need_compiler(device: str) -> None:
    if os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        skip("torch.compile is switched off")
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]
    if not any(map(shutil.which, names)):
        skip("no C++ compiler")
    # The second is where a framework build on macOS keeps it.
    folders = Path(sysconfig.get_path("include")), Path(sys.base_prefix, "Headers")
    if not any((folder / "Python.h").exists() for folder in folders):
        skip("no Python.h: install Python's development headers")
    if device in ("cuda", "xpu") and importlib.util.find_spec("triton") is None:
        skip("Triton is not installed")


# This process's claims on memory. Each is a file, which is locked for as long as the process lives.
_claims: dict[str, IO[str]] = {}


def _claim(device: str, size: int) -> None:
    """Processes that start together all see the same free memory, so each says what it will take.

    A claim also holds the memory that there was to share, before any of them had allocated.
    """
    import fcntl  # Windows has none, and the rest of the kit works there.

    folder = Path(tempfile.gettempdir(), f"torchpace-memory-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if device in _claims:
        _claims.pop(device).close()
    with open(folder / "lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shared = free = _free_bytes(device)
        claimed = 0
        for path in folder.glob(f"{device}-*"):
            with open(path, "a+") as other:
                try:
                    fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    other.seek(0)
                    theirs, then = map(int, other.read().split())
                    claimed, shared = claimed + theirs, max(shared, then)
        if size > min(free, shared - claimed):
            beside = f", beside {claimed / 2**30:.1f} GiB for other cases" if claimed else ""
            skip(f"too little memory: needs {size / 2**30:.1f} GiB{beside}")
        claim = _claims[device] = open(folder / f"{device}-{os.urandom(8).hex()}", "a")  # noqa: SIM115
        fcntl.flock(claim, fcntl.LOCK_EX)
        print(size, shared, file=claim, flush=True)


def _free_bytes(device: str) -> int:
    # MPS shares the host's memory.
    if device not in ("cpu", "mps"):
        return int(_backend().mem_get_info()[0])
    free = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    meminfo, container = Path("/proc/meminfo"), Path("/sys/fs/cgroup/memory.max")
    if shutil.which("vm_stat"):
        told = subprocess.run("vm_stat", capture_output=True, text=True, check=True).stdout
        pages = re.findall(r"Pages (?:free|inactive|speculative): *(\d+)", told)
        free.append(sum(map(int, pages)) * int(told.partition("page size of ")[2].split()[0]))
    if meminfo.exists():
        free.append(int(meminfo.read_text().partition("MemAvailable:")[2].split()[0]) * 1024)
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        held = container.with_name("memory.stat").read_text().partition("anon ")[2].split()[0]
        free.append(int(limit) - int(held))
    return min(free)
