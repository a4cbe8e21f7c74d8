"""A captured call as a case, which one process can make again and again."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
from collections.abc import Callable

from .. import gpu, protocol, seeding, timing
from ..adapters.base import Runnable
from ..compat import torch
from ..failures import in_words
from ..probes import profile, work
from ..probes.places import Places
from . import arguments
from .arguments import Arguments
from .capture import Captured

# The counts that may rise from one call to the next.
_RISING = {"operators": "rising_operators", "moved_bytes": "rising_bytes"}


class GrownCall(Runnable):
    def __init__(self, captured: Captured, spec: protocol.GrownSpec, suite: str) -> None:
        self._captured, self._suite = captured, suite
        self._backward, self._growth = spec["backward"], spec["growth"]
        gpu.keep_no_large_values()
        self._arguments = Arguments(captured.values, suite)

    def _fresh(self, growth: protocol.Growth | None = None) -> Callable[[], object]:
        call = self._captured._replace(values=self._arguments.at(growth or self._growth))
        seeding.seed()
        return lambda: self._complete(call())

    def _complete(self, result: object) -> object:
        result = list(result) if inspect.isgenerator(result) else result
        if self._backward:
            outputs = (t for t in arguments.tensors_in(result, self._suite) if t.grad_fn)
            if sums := [tensor.sum().real for tensor in outputs]:
                torch.loaded().autograd.backward(sums)
        return result

    def try_size(self, request: protocol.TrySize) -> protocol.Trial:
        trial = protocol.Trial(
            shapes=self._arguments.shapes,
            numbers=self._arguments.numbers,
            error="",
            answer=[],
            seconds=0.0,
            counts={},
        )
        try:
            call = self._fresh(request.growth)
            seconds, result = _timed(call)
            trial["seconds"] = seconds["seconds"] - seconds["waited"]
            # Answers only decide which dimensions grow.
            trial["answer"] = self._fingerprint(result) if request.growth["factor"] <= 2 else []
            del call, result
            if request.counted:
                recorded = work.of_fresh(lambda: self._fresh(request.growth))
                trial["counts"], trial["error"] = recorded["counts"], recorded.get("problem", "")
        except Exception as error:
            trial["error"] = in_words(error)
        return trial

    def _fingerprint(self, result: object) -> list[float]:
        """Enough of an answer to see whether the sides give the same, in whatever parts."""
        tensors = [t for t in arguments.tensors_in(result, self._suite) if not t.is_sparse]
        real = (t.detach().abs() if t.is_complex() else t.detach() for t in tensors)
        sums = (tensor.double().abs().nan_to_num().sum() for tensor in real)
        with contextlib.suppress(RuntimeError):
            return [sum(tensor.numel() for tensor in tensors), sum(map(float, sums))]
        return []

    def readiness(self) -> protocol.Readiness:
        return {"cold": False, "limited": False}

    def warm(
        self, seconds: float, steady: bool, after_call: Callable[[], object]
    ) -> protocol.Warmed:
        # The first call grows the heap.
        for _ in range(2):
            start = timing.now()
            self.sample(1)
            after_call()
        wall = timing.now() - start
        alone = torch.loaded().get_num_threads() == 1
        return {"first": None, "wall": wall, "number": None, "most_turns": None, "alone": alone}

    def sample(self, number: int) -> protocol.Sample:
        samples = [_timed(self._fresh())[0] for _ in range(number)]
        return {
            "seconds": sum(sample["seconds"] for sample in samples) / number,
            "waited": sum(sample["waited"] for sample in samples) / number,
        }

    def first_call(self) -> None:
        self._fresh()()

    def record(self, placed: bool) -> protocol.Work:
        first = work.of_fresh(self._fresh, Places(self._suite) if placed else None)
        if (counts := first["counts"]) and "problem" not in first:
            is_holding = counts["kept_bytes"] > 0
            counts |= self._from_call_to_call()
            results = arguments.tensors_in(self._fresh()(), self._suite)
            counts["result_bytes"] = sum(each.numel() * each.element_size() for each in results)
            del results
            if is_holding:
                self._add_second_call(counts, self._growth)
            counts |= self._at_smaller_sizes(is_holding)
        return first

    def _add_second_call(self, counts: dict[str, int], growth: protocol.Growth) -> None:
        """To the peak. What a call leaves on its objects, such as a graph, is held in the next."""

        def twice() -> Callable[[], object]:
            call = self._fresh(growth)

            def calls() -> None:
                call()
                seeding.seed()
                call()

            return calls

        with contextlib.suppress(Exception):
            peaks = counts["peak_bytes"], work.of_fresh(twice)["counts"]["peak_bytes"]
            counts["peak_bytes"] = max(peaks)

    def _from_call_to_call(self) -> dict[str, int]:
        """What only the first call keeps is a cache, and no leak."""
        counts = dict.fromkeys(("kept_bytes", *_RISING.values()), 0)
        # Within a real model its inputs have a graph, which the tests' seldom do.
        if calls := self._three_calls(with_graph=True) or self._three_calls(with_graph=False):
            first, second, third = calls
            counts["kept_bytes"] = min(second["kept_bytes"], third["kept_bytes"])
            for name, rising in _RISING.items():
                steps = second[name] - first[name], third[name] - second[name]
                counts[rising] = steps[1] if min(steps) > first[name] / 20 else 0
        return counts

    def _three_calls(self, with_graph: bool) -> list[dict[str, int]]:
        """The counts of calls on the same objects, each with new tensors. None if that fails."""
        values = self._arguments.at(self._growth)

        def call() -> None:
            seeding.seed()
            renewed = arguments.renewed(values, with_graph)
            self._complete(self._captured._replace(values=renewed)())

        with contextlib.suppress(Exception):
            return [work.record(call)["counts"] for _ in range(3)]
        return []

    def _at_smaller_sizes(self, is_holding: bool) -> dict[str, int]:
        counts: dict[str, int] = {}
        for divisor, suffix in protocol.AT_SMALLER_SIZES.items():
            if factor := self._growth["factor"] // divisor:
                smaller: protocol.Growth = {**self._growth, "factor": factor}
                fresh = functools.partial(self._fresh, smaller)
                fresh()()
                own = work.of_fresh(fresh)["counts"]
                if is_holding:
                    self._add_second_call(own, smaller)
                counts |= {name + suffix: own[name] for name in protocol.ORDERED if name in own}
        return counts

    def profile(self, request: protocol.TakeProfile) -> protocol.ProfileData:
        if request.folder or request.quantity == "time":
            return profile.take(self._fresh, self._suite, request.quantity, request.folder)
        self.first_call()
        return work.of_fresh(self._fresh, Places(self._suite)).get("profile", {"places": []})

    def value(self, attributes: dict[str, float]) -> protocol.Value:
        return {"value": self.sample(1)["seconds"]}


def _timed(call: Callable[[], object]) -> tuple[protocol.Sample, object]:
    # The copies of the arguments are garbage that the call itself would not have made.
    gc.collect(1)
    start, queued = timing.now(), timing.seconds_queued()
    result = call()
    torch.wait_for_gpu()
    return {"waited": timing.seconds_queued() - queued, "seconds": timing.now() - start}, result
