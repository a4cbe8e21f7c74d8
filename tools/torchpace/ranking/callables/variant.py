"""One callable on one set of inputs: its calls, its clock and its memory."""

import contextlib
import functools
import time
import timeit
import types
from collections.abc import Callable, Iterator
from typing import Any

from torchpace.measure import turns
from torchpace.measure.turns import Sample, Sampler
from torchpace.ranking.callables import closeness, lru_caches, state, values, weights
from torchpace.ranking.callables.arguments import Arguments
from torchpace.worker import timing
from torchpace.worker.failures import in_words
from torchpace.worker.probes import dynamo
from torchpace.worker.whole_calls import Whole

# Other threads that work for less than this share of the time do not count.
_IDLE_SHARE = 0.05
# TorchScript optimises, and CUDA graphs are recorded, only after the first calls.
_WARM_CALLS, _MOST_WARM_CALLS, _WARM_SECONDS = 3, 20, 2.0
# What the profiler calls a frame that runs the code of `torch.compile`, with any backend.
_COMPILED_REGION = "Torch-Compiled Region"
# Where turns have many calls, single ones are timed afterwards: so many, or for so many seconds.
_SINGLE_CALLS, _SINGLE_SECONDS = 200, 0.05
# A function that gives the same object again, and is this much quicker about it, has kept it.
_CACHED_SPEEDUP = 20
_LOOK_UP = ". All calls have the same inputs, so its time may be only that of a look-up."


def _is_interned(answer: object) -> bool:
    """Python has only one of each of these, so getting the same object twice shows no cache."""
    return answer is None or (isinstance(answer, int) and abs(answer) <= 256)


class Variant:
    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        arguments: Arguments,
        settings: state.TorchSettings,
        compiled: bool,
    ) -> None:
        self.name, self._settings, self._arguments = name, settings, arguments
        self._bound = functools.partial(arguments.bound, function)
        # Runs an async function or a generator to its end. It is given the bound call.
        self._whole = Whole(lambda call: call())
        self._compiled = compiled or hasattr(function, "_torchdynamo_orig_callable")
        # Why it is out of the race, if it is.
        self.broken: str | None = None
        self.checked = self.mutates = False
        # Whether only this thread works during its calls.
        self.single_threaded = False
        self.peak_bytes: int | None = None
        self.weight_bytes: int | None = None
        self.distance = closeness.Distance()
        # The seconds of single calls.
        self.samples: list[float] = []
        self.facts: dict[str, Any] = {}
        self.notes: list[str] = []
        # The devices of the tensors that it takes and gives.
        self._devices: set[Any] = set()
        self._inputs: Callable[[], tuple[Any, ...]] = tuple
        self._fresh, self._call_seconds = False, 0.0

    @contextlib.contextmanager
    def _catching_failure(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.broken = in_words(error)
        finally:
            self._settings.restore()

    def _clock(self) -> Callable[[], float]:
        """A clock that first waits for every accelerator that may be at work."""
        torch = state.torch()
        waits: list[Callable[[], object]] = []
        for device in self._devices:
            if device.type == "mps":
                waits.append(torch.mps.synchronize)
            elif device.type in ("cuda", "xpu"):
                waits.append(functools.partial(getattr(torch, device.type).synchronize, device))
        # A closure may use the GPU, and neither take nor give a tensor there.
        if torch and not waits:
            from torchpace import kit

            if kit.gpu_started():
                waits.append(getattr(torch, kit.ACCELERATOR).synchronize)
        if not waits:
            return time.perf_counter

        def synchronised() -> float:
            for wait in waits:
                wait()
            return time.perf_counter()

        return synchronised

    def _timed(self, arguments: tuple[Any, ...]) -> tuple[object, float, bool]:
        """One call's result and seconds, and whether it compiled."""
        graphs, start = dynamo.graphs(), self._clock()()
        result = self._whole(self._bound(arguments), keep=True)
        seconds = self._clock()() - start
        if compiled := dynamo.graphs() > graphs:
            self.facts["compile_seconds"] = self.facts.get("compile_seconds", 0) + seconds
        self.facts.setdefault("first_call_seconds", seconds)
        return result, seconds, compiled

    def call(self) -> object:
        """Its answer for a copy of the arguments: what it returns, or else what it changed."""
        copies, originals = self._arguments.copied(self.notes.append), self._arguments.originals
        fingerprints = list(map(values.fingerprint, copies))
        versions = values.versions(copies)
        (gradients,) = values.copied((values.gradients(copies),))
        self._devices.update(tensor.device for tensor in values.tensors(copies))
        with self._catching_failure():
            answer, *_ = self._timed(copies)
            self._devices.update(tensor.device for tensor in values.tensors(answer))
            new_gradients = closeness.changed(values.gradients(copies), gradients)
            changed = values.versions(copies) != versions or closeness.changed(copies, originals)
            # Such as a stream that it has read from.
            consumed = (
                bool(self._arguments.files) or list(map(values.fingerprint, copies)) != fingerprints
            )
            self.mutates |= changed or new_gradients or consumed
            if answer is None and new_gradients:
                return {"inputs": copies, "gradients": values.gradients(copies)}
            if answer is None and changed:
                return copies if len(copies) > 1 else copies[0]
            return answer
        return None

    def warm(self, inputs: Callable[[], tuple[Any, ...]], fresh: bool, caches: list[Any]) -> None:
        """Make it ready for timing. With `fresh`, each call needs its own inputs."""
        self._inputs, self._fresh = inputs, fresh
        hits_before = lru_caches.hits(caches)
        same_object = self._call_until_compiled()
        hits = zip(caches, hits_before, lru_caches.hits(caches), strict=True)
        hit_caches = [cache.__name__ for cache, before, after in hits if after > before]
        self._estimate_call()
        if hit_caches:
            self.notes.append(
                f"{self.name} is answered by the lru_cache of {hit_caches[0]}{_LOOK_UP}"
            )
        elif (
            same_object and self.facts["first_call_seconds"] > _CACHED_SPEEDUP * self._call_seconds
        ):
            self.notes.append(f"{self.name} seems to keep its answer in a cache{_LOOK_UP}")

    def _call_until_compiled(self) -> bool:
        """Gives whether the last two calls returned the very same object."""
        same_object = False
        with self._catching_failure():
            start, calls_since_compiling, previous = time.perf_counter(), 0, object()
            for _ in range(_MOST_WARM_CALLS):
                answer, _, compiled = self._timed(self._inputs())
                same_object = answer is previous and not _is_interned(answer)
                previous = answer
                calls_since_compiling = 0 if compiled else calls_since_compiling + 1
                overdue = time.perf_counter() - start > _WARM_SECONDS
                if calls_since_compiling >= _WARM_CALLS or (calls_since_compiling and overdue):
                    break
        return same_object

    def _estimate_call(self) -> None:
        """Find about how long a call takes, and whether other threads work during it."""
        start = time.perf_counter()
        thread_start, process_start = time.thread_time(), time.process_time()
        estimates: list[float] = []
        number = 1
        while self.broken is None and (
            not estimates or time.perf_counter() - start < 2 * turns.WARM_SECONDS
        ):
            sample_start = time.perf_counter()
            self._sample(number, discount_waits=False)
            estimates.append((time.perf_counter() - sample_start) / number)
            number *= 2
        this_thread = time.thread_time() - thread_start
        other_threads = time.process_time() - process_start - this_thread
        on_cpu = self._clock() is time.perf_counter
        self.single_threaded = on_cpu and other_threads < _IDLE_SHARE * this_thread
        self._call_seconds = min(estimates, default=0.0)
        self.samples.clear()

    def sampler(self, discount_waits: bool) -> Sampler:
        """With `discount_waits`, the time that it waits for a core is not counted."""
        return Sampler(
            functools.partial(self._sample, discount_waits=discount_waits), self._call_seconds
        )

    def _sample(self, number: int, discount_waits: bool) -> Sample | None:
        clock, graphs = self._clock(), dynamo.graphs()
        call: list[Callable[[], object]] = []
        timer: Any = timeit.Timer("call()", "(call,) = calls", clock, {"calls": call})
        if self._whole.awaits:
            timer = types.SimpleNamespace(
                timeit=lambda calls: self._whole.time_in_loop(
                    (self._bound(self._inputs()),), calls, clock, collects=False
                )
            )

        def prepare() -> None:
            call[:] = [] if self._whole.awaits else [self._bound_call()]

        with self._catching_failure():
            # `prepare` runs before each batch, so new inputs for every call need batches of one.
            batches = [1] * number if self._fresh else [number]
            timed, waited = timing.sample(timer, batches, prepare)
            if not discount_waits:
                waited = 0.0
            if number == 1:
                self.samples.append(timed - waited)
            if dynamo.graphs() > graphs:
                self.notes.append(f"{self.name} compiled again while it was being timed.")
            return Sample((timed - waited) / number, waited / number)
        return None

    def _bound_call(self) -> Callable[[], object]:
        call = self._bound(self._inputs())
        return functools.partial(self._whole, call) if self._whole.lazy else call

    def time_singly(self, discount_waits: bool) -> None:
        """Add to `samples`, for the median and the 95th percentile."""
        end = time.perf_counter() + _SINGLE_SECONDS
        while self.broken is None and len(self.samples) < _SINGLE_CALLS:
            self._sample(1, discount_waits)
            if time.perf_counter() > end:
                break

    def probe(self) -> None:
        """Find the bytes of its weights and its peak, and whether compiled code really runs."""
        torch, kinds = state.torch(), {device.type for device in self._devices}
        if not torch:
            return
        # Only one profiler can run at a time.
        if torch.autograd._profiler_enabled():
            self.notes.append("Memory was not measured, since torch's profiler is running.")
            return
        from torchpace import kit

        with self._catching_failure():
            # Weights that cannot be counted must not make the variant broken.
            with contextlib.suppress(Exception):
                self.weight_bytes = weights.used_by(self._bound_call())
            if self._compiled or "compile_seconds" in self.facts:
                names = (event.name() for event in kit.events(self._bound_call()))
                self.facts["ran_eagerly"] = not any(_COMPILED_REGION in name for name in names)
            if others := kinds - {"cpu", "cuda"}:
                self.notes.append(f"Memory is not measured on the device {min(others)}.")
                return
            # A closure may work on the GPU, and neither take nor give a tensor there.
            if torch.cuda.is_initialized():
                self.peak_bytes = kit.peak_bytes(self._bound_call(), "cuda")
            if not ("cuda" in kinds or self.peak_bytes):
                self.peak_bytes = kit.peak_bytes(self._bound_call(), "cpu")
