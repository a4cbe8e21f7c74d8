"""Measures callables against each other, on one set of inputs."""

import random
import statistics
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from torchpace.measure import turns
from torchpace.ranking import standings
from torchpace.ranking.callables import answers, closeness, lru_caches, state
from torchpace.ranking.callables.answers import Comparer
from torchpace.ranking.callables.arguments import Arguments
from torchpace.ranking.callables.variant import Variant
from torchpace.records import RankRow

NAME = "callables"
_DEFAULT_BUDGET_SECONDS = 10.0
# The standard error of a round's ratios, above which it takes further turns.
_ROUND_ERROR = 0.01


class LocalMeasurement:
    """Its rounds are taken in this process, with no workers."""

    def __init__(
        self,
        functions: Mapping[str, Callable[..., object]],
        arguments: Arguments,
        settings: state.TorchSettings,
        compiled: Collection[str],
        watch: Callable[[str], None],
    ) -> None:
        """`compiled` names the functions that compiled for earlier inputs."""
        self._arguments, self._watch = arguments, watch
        self._functions = list(functions.values())
        self._variants = [
            Variant(name, function, arguments, settings, name in compiled)
            for name, function in functions.items()
        ]
        self._rounds: list[list[dict[str, float]]] = []
        self.notes: list[str] = []

    @property
    def _running(self) -> list[Variant]:
        return [variant for variant in self._variants if variant.broken is None]

    def run(
        self, compare: Mapping[str, Comparer], repeats: int | None, budget: float | None
    ) -> None:
        self._watch("first calls")
        checker = answers.AnswerChecker(compare, self.notes.append)
        checker.check_first_calls(self._variants)
        # Where none changes its inputs, all share one copy, and so one place in memory.
        changing = [variant.name for variant in self._running if variant.mutates]
        self.notes += (
            f"{name} changes its inputs, so every call got new copies, made outside the timing."
            for name in changing
        )
        fresh = bool(changing)
        shared = None if fresh else self._arguments.copied(self.notes.append)

        def inputs() -> tuple[Any, ...]:
            return self._arguments.copied() if shared is None else shared

        caches = lru_caches.find(self._functions)
        for variant in self._running:
            variant.warm(inputs, fresh, caches)
        self._measure(repeats, budget)
        self._watch("memory and answers")
        for variant in self._running:
            variant.time_singly(all(other.single_threaded for other in self._running))
            variant.probe()
        checker.check_later_calls(self._running)
        if shared is not None and closeness.changed(shared, self._arguments.originals):
            self.notes.append("A later call changed the inputs, so the times may not be fair.")
        self.notes += (note for variant in self._variants for note in variant.notes)

    def _measure(self, repeats: int | None, budget: float | None) -> None:
        assured_rounds = 1 if budget is not None else repeats or standings.ROUNDS_TO_DECIDE
        deadline = time.perf_counter() + (_DEFAULT_BUDGET_SECONDS if budget is None else budget)
        order = random.Random()
        while wanted := self._next_round(repeats):
            if len(self._rounds) >= assured_rounds and time.perf_counter() > deadline:
                return
            self._watch(f"round {len(self._rounds) + 1}")
            order.shuffle(wanted)
            # A thread pool that spins on after its call takes a core from whichever comes next.
            discount_waits = all(variant.single_threaded for variant in wanted)
            samplers = {variant.name: variant.sampler(discount_waits) for variant in wanted}
            readings = turns.alternate(samplers, _ROUND_ERROR)
            self._rounds.append([{name: reading.value for name, reading in readings.items()}])

    def _next_round(self, repeats: int | None) -> list[Variant]:
        """The variants that need another round."""
        running = self._running
        if repeats:
            return running if len(self._rounds) < repeats else []
        if not running or not self._rounds:
            return running
        names = [variant.name for variant in running]
        unsettled = standings.unsettled(self._rounds, names, names)
        return [variant for variant in running if variant.name in unsettled]

    def rows(
        self, params: dict[str, Any], items: float | None, approximate: Collection[str]
    ) -> list[RankRow]:
        rows = [
            RankRow(
                workload=NAME,
                benchmark=NAME,
                variant=variant.name,
                params=params,
                standing="measured" if variant.broken is None else "broken",
                baseline=variant is self._variants[0],
                peak_bytes=variant.peak_bytes,
                weight_bytes=variant.weight_bytes,
                approximate=variant.name in approximate,
                max_error=variant.distance.max_error,
                cosine=variant.distance.cosine,
                reason=variant.broken,
                facts=variant.facts,
                checked=variant.checked if variant.broken is None else None,
            )
            for variant in self._variants
        ]
        ran = [row for row in rows if row.standing != "broken"]
        standings.place(ran, self._rounds, [row.variant for row in ran])
        for row, variant in zip(ran, self._running, strict=True):
            row.samples, row.median_seconds = variant.samples, statistics.median(variant.samples)
            row.p95_seconds = float(np.percentile(variant.samples, 95))
            row.items_per_second = items / row.seconds if items and row.seconds else None
        if approximate:
            standings.mark_trade_offs(ran)
        return rows
