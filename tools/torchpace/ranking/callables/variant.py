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
from torchpace.ranking.callables import closeness, remembering, state, values, weights
from torchpace.ranking.callables.arguments import Arguments
from torchpace.worker import dynamo, timing
from torchpace.worker.failures import in_words
from torchpace.worker.whole_calls import Whole

# Other threads that work for less than this share of the time do not count.
_IDLE = 0.05
# TorchScript optimises, and CUDA graphs are recorded, only after the first calls.
_WARM_CALLS, _MOST_WARM_CALLS, _WARM_SECONDS = 3, 20, 2.0
# What the profiler calls a frame that runs the code of `torch.compile`, with any backend.
_COMPILED_REGION = "Torch-Compiled Region"
# Where turns have many calls, single ones are timed afterwards: so many, or for so many seconds.
_SINGLE_CALLS, _SINGLE_SECONDS = 200, 0.05
# A function that gives the same object again, and is this much quicker about it, has kept it.
_REMEMBERS = 20
_LOOK_UP = ". All calls have the same inputs, so its time may be only that of a look-up."


def _is_shared(answer: object) -> bool:
    """Python has only one of each of these."""
    return answer is None or (isinstance(answer, int) and abs(answer) <= 256)


class Variant:
    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        arguments: Arguments,
        settings: state.Settings,
        compiled: bool,
    ) -> None:
        self.name, self._settings, self._arguments = name, settings, arguments
        self._bound = functools.partial(arguments.bound, function)
        # It is given the bound call.
        self._whole = Whole(lambda call: call())
        self._compiled = compiled or hasattr(function, "_torchdynamo_orig_callable")
        # Why it is out of the race, if it is.
        self.broken: str | None = None
        self.checked = self.mutates = False
        # Whether only this thread works during its calls.
        self.alone = False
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
        self._fresh, self._wall = False, 0.0

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.broken = in_words(error)
        finally:
            self._settings.restore()

    def _clock(self) -> Callable[[], float]:
        """One that first waits for every accelerator that may be at work."""
        torch = state.torch()
        waits = [
            functools.partial(getattr(torch, kind).synchronize, *[device] * (kind != "mps"))
            for device in self._devices
            if (kind := device.type) in ("cuda", "xpu", "mps")
        ]
        # A closure may use the GPU, and neither take nor give a tensor there.
        if torch and not waits:
            from torchpace import kit

            waits += [getattr(torch, kit.ACCELERATOR).synchronize] * kit.gpu_started()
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
        own, arguments = self._arguments.copied(self.notes.append), self._arguments.given
        hidden = list(map(values.fingerprint, own))
        versions, gradients = values.versions(own), values.copied((values.gradients(own),))[0]
        self._devices.update(tensor.device for tensor in values.tensors(own))
        with self._guarded():
            answer, *_ = self._timed(own)
            self._devices.update(tensor.device for tensor in values.tensors(answer))
            derived = closeness.changed(values.gradients(own), gradients)
            changed = values.versions(own) != versions or closeness.changed(own, arguments)
            used = bool(self._arguments.files) or list(map(values.fingerprint, own)) != hidden
            self.mutates |= changed or derived or used
            if answer is None and derived:
                return {"inputs": own, "gradients": values.gradients(own)}
            if answer is None and changed:
                return own if own[1:] else own[0]
            return answer
        return None

    def warm(self, inputs: Callable[[], tuple[Any, ...]], fresh: bool, caches: list[Any]) -> None:
        """Call it until it has stopped compiling. With `fresh`, each call needs its own inputs."""
        self._inputs, self._fresh = inputs, fresh
        hits, repeats = remembering.hits(caches), False
        with self._guarded():
            begun, steady, last = time.perf_counter(), 0, object()
            for _ in range(_MOST_WARM_CALLS):
                answer, _, compiled = self._timed(inputs())
                repeats = answer is last and not _is_shared(answer)
                steady, last = 0 if compiled else steady + 1, answer
                if steady >= _WARM_CALLS or (
                    steady and time.perf_counter() - begun > _WARM_SECONDS
                ):
                    break
        after = zip(caches, hits, remembering.hits(caches), strict=True)
        used = [cache.__name__ for cache, before, now in after if now > before]
        begun, own, everyone = time.perf_counter(), time.thread_time(), time.process_time()
        walls: list[float] = []
        number = 1
        while self.broken is None and (
            not walls or time.perf_counter() - begun < 2 * turns.WARM_SECONDS
        ):
            start = time.perf_counter()
            self._sample(number, alone=False)
            walls.append((time.perf_counter() - start) / number)
            number *= 2
        own = time.thread_time() - own
        elsewhere = time.process_time() - everyone - own
        self.alone = self._clock() is time.perf_counter and elsewhere < _IDLE * own
        self._wall = min(walls, default=0.0)
        self.samples.clear()
        if used:
            self.notes.append(f"{self.name} is answered by the lru_cache of {used[0]}{_LOOK_UP}")
        elif repeats and self.facts["first_call_seconds"] > _REMEMBERS * self._wall:
            self.notes.append(f"{self.name} seems to keep its answer in a cache{_LOOK_UP}")

    def sampler(self, alone: bool) -> Sampler:
        """With `alone`, the time that it waits for a core is not counted."""
        return Sampler(functools.partial(self._sample, alone=alone), self._wall)

    def _sample(self, number: int, alone: bool) -> Sample | None:
        clock, graphs = self._clock(), dynamo.graphs()
        call: list[Callable[[], object]] = []
        timer: Any = timeit.Timer("call()", "(call,) = calls", clock, {"calls": call})
        if self._whole.awaits:
            timer = types.SimpleNamespace(
                timeit=lambda calls: self._whole.time_in_loop(
                    (self._bound(self._inputs()),), calls, clock
                )
            )

        def prepare() -> None:
            call[:] = [] if self._whole.awaits else [self._call()]

        with self._guarded():
            timed, waited = timing.sample(timer, [1] * number if self._fresh else [number], prepare)
            waited *= alone
            self.samples += [timed - waited] * (number == 1)
            if dynamo.graphs() > graphs:
                self.notes.append(f"{self.name} compiled again while it was being timed.")
            return Sample((timed - waited) / number, waited / number)
        return None

    def _call(self) -> Callable[[], object]:
        call = self._bound(self._inputs())
        return functools.partial(self._whole, call) if self._whole.lazy else call

    def time_singly(self, alone: bool) -> None:
        end = time.perf_counter() + _SINGLE_SECONDS
        while self.broken is None and len(self.samples) < _SINGLE_CALLS:
            self._sample(1, alone)
            if time.perf_counter() > end:
                break

    def probe(self) -> None:
        """Find its tensors' bytes, and whether what was to be compiled runs compiled."""
        torch, kinds = state.torch(), {device.type for device in self._devices}
        if not torch:
            return
        # Only one profiler can run at a time.
        if torch.autograd._profiler_enabled():
            self.notes.append("Memory was not measured, since torch's profiler is running.")
            return
        from torchpace import kit

        call = self._call
        with self._guarded():
            # A variant is no worse for weights that cannot be counted.
            with contextlib.suppress(Exception):
                self.weight_bytes = weights.used_by(call())
            if self._compiled or "compile_seconds" in self.facts:
                names = (event.name() for event in kit.events(call()))
                self.facts["ran_eagerly"] = not any(_COMPILED_REGION in name for name in names)
            if others := kinds - {"cpu", "cuda"}:
                self.notes.append(f"Memory is not measured on the device {min(others)}.")
                return
            # A closure may work on the GPU, and neither take nor give a tensor there.
            if torch.cuda.is_initialized():
                self.peak_bytes = kit.peak_bytes(call(), "cuda")
            if not ("cuda" in kinds or self.peak_bytes):
                self.peak_bytes = kit.peak_bytes(call(), "cpu")
