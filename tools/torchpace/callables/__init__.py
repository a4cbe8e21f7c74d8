"""`torchpace.rank`: ranks plain callables, in the calling process.

A closure cannot be sent to a worker, and a process with CUDA or OpenMP running cannot be forked.
"""

import platform
import random
import time
from collections.abc import Callable, Mapping
from typing import Any

from torchpace import units
from torchpace.callables import answers, closeness, state, values
from torchpace.callables.answers import Check, Comparison
from torchpace.callables.closeness import Tolerance
from torchpace.callables.variant import Variant
from torchpace.decide import ranking
from torchpace.errors import UsageError
from torchpace.measure import turns
from torchpace.measure.hardware import hardware
from torchpace.progress import Progress
from torchpace.records import Build, Ranking, RankRow

Inputs = tuple[Any, ...] | list[tuple[Any, ...]] | Mapping[Any, Any]

# For each set of inputs, where no budget is given.
_SECONDS = 10.0
# The standard error of a round's ratios, above which it takes further turns.
_ERROR = 0.01
_NAME = "callables"


def rank(
    variants: Mapping[str, Callable[..., object]],
    inputs: Inputs = (),
    *,
    check: bool | Check = True,
    rtol: float | None = None,
    atol: float | None = None,
    threads: int | None = None,
    repeats: int | None = None,
    budget: float | None = None,
    name: str = _NAME,
    progress: Callable[[Progress], None] | None = None,
) -> Ranking:
    """Which of these callables is fastest. The first is the baseline.

    `inputs` is a tuple of their arguments. For several sizes, it is a list of such tuples, or a
    dict of them by name. The callables get copies.

    Each answer must be close to the baseline's: within `atol + rtol * abs(expected)`, which by
    default suit its dtype and its scale. `check` may be False, or a function of the answer and the
    expected one. A variant that raises, or gives a wrong answer, is `broken`.

    Rounds go on until the ranking is decided, or for `budget` seconds (by default 10 for each set
    of inputs), or there are exactly `repeats` of them. `threads` sets torch's threads meanwhile.
    """
    start = time.perf_counter()
    _validate(variants, check)
    for keyword, number, least in (("repeats", repeats, 2), ("threads", threads, 1)):
        if number is not None and not (isinstance(number, int) and number >= least):
            raise UsageError(f"{keyword} is a whole number of at least {least}, not {number!r}")
    for keyword, amount in (("budget", budget), ("rtol", rtol), ("atol", atol)):
        if amount is not None and not amount >= 0:
            raise UsageError(f"{keyword} must be at least 0, not {amount}")
    if check is not True and (rtol, atol) != (None, None):
        raise UsageError("rtol and atol are for the built-in check, so they need check=True")
    if threads and not state.torch():
        raise UsageError("threads sets torch's threads, and torch has not been imported")
    compare = answers.comparison(check, Tolerance(rtol, atol))
    sets = _sets(inputs)
    rows: list[RankRow] = []
    notes: list[str] = []
    with state.preserved(threads) as settings:
        for done, (label, arguments) in enumerate(sets.items()):

            def watch(stage: str, done: int = done, label: str | None = label) -> None:
                if progress:
                    progress(Progress(stage, done, len(sets), label or ""))

            contest = _Contest(variants, arguments, settings, watch)
            contest.run(compare, repeats, None if budget is None else budget / len(sets))
            rows += contest.rows({} if label is None else {"inputs": label})
            notes += contest.notes
        used = state.torch() and {"threads": state.torch().get_num_threads()}
    packages = {"torch": str(state.torch().__version__)} if state.torch() else {}
    return Ranking(
        rows=rows,
        notes=[*dict.fromkeys(notes), *_compiling(rows)],
        name=name,
        size="",
        settings=used or {},
        allocator="stock",
        build=Build(label=_NAME, commit="", python=platform.python_version(), packages=packages),
        hardware=hardware(),
        seconds=time.perf_counter() - start,
    )


def _validate(variants: object, check: object) -> None:
    if not (isinstance(variants, Mapping) and variants):
        raise UsageError('rank takes callables by name, such as {"eager": f, "fused": g}')
    for name, function in variants.items():
        if not isinstance(name, str):
            raise UsageError(f"a variant's name is a string, not {name!r}")
        if not callable(function):
            raise UsageError(
                f"{name} is a {type(function).__name__}, which cannot be called. Give the function"
                " itself, and its arguments as `inputs`"
            )
    if not (isinstance(check, bool) or callable(check)):
        raise UsageError(f"check is True, False or a function of two answers; not {check!r}")


def _sets(inputs: object) -> dict[str | None, tuple[Any, ...]]:
    """Each set of arguments, by its label. A lone set has none."""
    if isinstance(inputs, Mapping):
        named = [(str(k), one if isinstance(one, tuple) else (one,)) for k, one in inputs.items()]
    elif isinstance(inputs, list) and all(isinstance(one, tuple) for one in inputs):
        named = [(", ".join(map(values.described, one)), one) for one in inputs]
    elif isinstance(inputs, tuple):
        return {None: inputs}
    else:
        named = []
    if not named:
        raise UsageError(
            "inputs is a tuple of arguments, such as (x,). For several sizes it is a list of"
            ' tuples, or a dict such as {"small": (x,), "large": (y,)}'
        )
    labels = [label for label, _ in named]
    return {
        f"{label} ({place})" if labels.count(label) > 1 else label: arguments
        for place, (label, arguments) in enumerate(named, 1)
    }


def _compiling(rows: list[RankRow]) -> list[str]:
    spent: dict[str, float] = {}
    for row in rows:
        if "compile_seconds" in row.facts:
            spent[row.variant] = spent.get(row.variant, 0) + row.facts["compile_seconds"]
    return [
        f"{variant} took {units.seconds(seconds, 2)} to compile, which is not in its time."
        for variant, seconds in spent.items()
    ]


class _Contest:
    """The variants on one set of inputs."""

    def __init__(
        self,
        functions: Mapping[str, Callable[..., object]],
        arguments: tuple[Any, ...],
        settings: state.Settings,
        watch: Callable[[str], None],
    ) -> None:
        self._arguments, self._watch = arguments, watch
        self._variants = [Variant(name, one, settings) for name, one in functions.items()]
        self._rounds: list[list[dict[str, float]]] = []
        self.notes: list[str] = []

    @property
    def _running(self) -> list[Variant]:
        return [variant for variant in self._variants if variant.broken is None]

    def run(self, compare: Comparison | None, repeats: int | None, budget: float | None) -> None:
        self._watch("first calls")
        checker = answers.Checker(self._arguments, compare, self.notes.append)
        checker.first(self._variants)
        # Where none changes its inputs, all share one copy, and so one place in memory.
        fresh = any(variant.mutates for variant in self._running)
        shared = None if fresh else values.copied(self._arguments, self.notes.append)

        def inputs() -> tuple[Any, ...]:
            return values.copied(self._arguments) if shared is None else shared

        for variant in self._running:
            variant.warm(inputs, fresh)
        self._measure(repeats, budget)
        self._watch("memory and answers")
        for variant in self._running:
            variant.count_memory()
        checker.again(self._running)
        if shared is not None and closeness.changed(shared, self._arguments):
            self.notes.append("A later call changed the inputs, so the times may not be fair.")
        self.notes += (note for variant in self._variants for note in variant.notes)

    def _measure(self, repeats: int | None, budget: float | None) -> None:
        assured = 1 if budget is not None else repeats or ranking.ROUNDS_TO_DECIDE
        deadline = time.perf_counter() + (_SECONDS if budget is None else budget)
        order = random.Random()
        while wanted := self._wanted(repeats):
            if len(self._rounds) >= assured and time.perf_counter() > deadline:
                return
            self._watch(f"round {len(self._rounds) + 1}")
            order.shuffle(wanted)
            # A thread pool that spins on after its call takes a core from whichever comes next.
            alone = all(variant.alone for variant in wanted)
            readings = turns.alternate({v.name: v.player(alone) for v in wanted}, _ERROR)
            self._rounds.append([{name: reading.value for name, reading in readings.items()}])

    def _wanted(self, repeats: int | None) -> list[Variant]:
        running = self._running
        if not (running and self._rounds) or repeats:
            return running if len(self._rounds) < (repeats or 1) else []
        names = [variant.name for variant in running]
        unsettled = ranking.unsettled(self._rounds, names, names)
        return [variant for variant in running if variant.name in unsettled]

    def rows(self, params: dict[str, Any]) -> list[RankRow]:
        rows = [
            RankRow(
                workload=_NAME,
                benchmark=_NAME,
                variant=variant.name,
                params=params,
                standing="measured" if variant.broken is None else "broken",
                baseline=variant is self._variants[0],
                peak_bytes=variant.peak_bytes,
                reason=variant.broken,
                facts=variant.facts,
                checked=variant.checked if variant.broken is None else None,
            )
            for variant in self._variants
        ]
        ran = [row for row in rows if row.standing != "broken"]
        ranking.place(ran, self._rounds, [row.variant for row in ran])
        return rows
