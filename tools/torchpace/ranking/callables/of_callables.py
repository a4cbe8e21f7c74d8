"""`torchpace.rank`: ranks plain callables, in the calling process.

A closure cannot be sent to a worker, and a process with CUDA or OpenMP running cannot be forked.
"""

import datetime
import functools
import math
import numbers
import platform
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from torchpace.basics import units
from torchpace.basics.progress import Progress
from torchpace.errors import UsageError, nearest
from torchpace.measure import protections
from torchpace.measure.hardware import hardware
from torchpace.ranking.callables import answers, arguments, state
from torchpace.ranking.callables.answers import Check, Comparer
from torchpace.ranking.callables.arguments import Inputs
from torchpace.ranking.callables.closeness import Tolerance
from torchpace.ranking.callables.local import NAME, LocalMeasurement
from torchpace.ranking.shown import Ranking
from torchpace.records import Build, RankLayout, RankRow

_EAGER = (
    "ran no compiled code. torch.compile gives up on a function that it cannot trace, or after"
    " torch._dynamo.config.recompile_limit shapes"
)


def rank(
    variants: Mapping[str, Callable[..., object]],
    inputs: Inputs = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    approximate: bool | Collection[str] = False,
    items: float | list[float] | None = None,
    check: bool | Check = True,
    rtol: float | None = None,
    atol: float | None = None,
    threads: int | None = None,
    repeats: int | None = None,
    budget: float | None = None,
    name: str = NAME,
    progress: Callable[[Progress], None] | None = None,
) -> Ranking:
    """Which of these callables is fastest. The first is the baseline.

    `inputs` is a tuple of their arguments. For several sizes, it is a list of such tuples, or a
    dict of them by name. `kwargs` are keyword arguments for every call. The callables get copies.

    Each answer must be close to the baseline's: within `atol + rtol * abs(expected)`, which by
    default suit its dtype and its scale. `check` may be False, or a function of the answer and the
    expected one. A variant that raises, or gives a wrong answer, is `broken`.

    `approximate` names the variants whose numbers may differ, or is True for all. They are ranked
    with their error. `items` is how many items a call handles, for `items_per_second`.

    Rounds go on until the ranking is decided, or for `budget` seconds (by default 10 for each set
    of inputs), or there are exactly `repeats` of them. `threads` sets torch's threads meanwhile.
    """
    start = time.perf_counter()
    _require_running_clock()
    _check_variants(variants, check)
    _check_numbers(repeats=repeats, threads=threads, budget=budget, rtol=rtol, atol=atol)
    if repeats and budget is not None:
        raise UsageError("give repeats or budget, not both")
    if check is not True and (rtol, atol) != (None, None):
        raise UsageError("rtol and atol are for the built-in check, so they need check=True")
    if threads and not state.torch():
        raise UsageError("threads sets torch's threads, and torch has not been imported")
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(f"kwargs is a dict of keyword arguments, not a {type(kwargs).__name__}")
    inexact = _approximate(approximate, variants)
    comparers = _comparers(variants, inexact, check, rtol, atol)
    rows: list[RankRow] = []
    notes = protections.caveats(workers=False)
    baseline = next(iter(variants.values()))
    input_sets = arguments.sets(inputs, kwargs or {}, baseline, notes.append)
    item_counts = _items(items, len(input_sets))
    budget_per_set = None if budget is None else budget / len(input_sets)
    with state.preserved(threads) as settings:
        for index, (label, input_set) in enumerate(input_sets.items()):
            watch = functools.partial(_report_stage, progress, index, len(input_sets), label)
            compiled = _compile_seconds(rows)
            measurement = LocalMeasurement(variants, input_set, settings, compiled, watch)
            measurement.run(comparers, repeats, budget_per_set)
            params = {} if label is None else {"inputs": label}
            rows += measurement.rows(params, item_counts[index], inexact)
            notes += measurement.notes
        torch = state.torch()
        used_settings = {"threads": torch.get_num_threads()} if torch else {}
    return _ranking(rows, notes, name, used_settings, start)


def _ranking(
    rows: list[RankRow], notes: list[str], name: str, settings: dict[str, Any], start: float
) -> Ranking:
    compile_notes = (
        f"{variant} took {units.seconds(seconds, 2)} to compile, which is not in its time."
        for variant, seconds in _compile_seconds(rows).items()
    )
    packages = {"torch": str(state.torch().__version__)} if state.torch() else {}
    return Ranking(
        rows=rows,
        layouts={NAME: RankLayout(star={"ran_eagerly": _EAGER})},
        notes=list(dict.fromkeys([*notes, *compile_notes])),
        name=name,
        date=datetime.date.today().isoformat(),
        size="",
        settings=settings,
        allocator="stock",
        build=Build(label=NAME, commit="", python=platform.python_version(), packages=packages),
        hardware=hardware(),
        seconds=time.perf_counter() - start,
    )


def _report_stage(
    progress: Callable[[Progress], None] | None,
    done: int,
    total: int,
    label: str | None,
    stage: str,
) -> None:
    if progress:
        progress(Progress(stage, done, total, label or ""))


def _require_running_clock() -> None:
    before = time.perf_counter()
    time.sleep(1e-6)
    if time.perf_counter() == before:
        raise UsageError("the clock stands still. Call rank outside freezegun's freeze_time")


def _check_numbers(
    *, repeats: object, threads: object, budget: object, rtol: object, atol: object
) -> None:
    for keyword, number, least in (("repeats", repeats, 2), ("threads", threads, 1)):
        if number is not None and not (isinstance(number, int) and number >= least):
            raise UsageError(f"{keyword} is a whole number of at least {least}, not {number!r}")
    for keyword, amount in (("budget", budget), ("rtol", rtol), ("atol", atol)):
        if amount is not None and not (isinstance(amount, int | float) and amount >= 0):
            raise UsageError(f"{keyword} is a number of at least 0, not {amount!r}")


def _check_variants(variants: object, check: object) -> None:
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


def _approximate(approximate: object, variants: Mapping[str, object]) -> list[str]:
    """The names of the variants that may differ from the baseline."""
    baseline, *others = variants
    if isinstance(approximate, bool):
        return others if approximate else []
    names = [approximate] if isinstance(approximate, str) else approximate
    if not isinstance(names, Collection):
        raise UsageError(f"approximate is True, or a list of variants' names; not {approximate!r}")
    for name in names:
        if name == baseline:
            raise UsageError(f"{name} is the baseline, so it is exact. Put the exact one first")
        if name not in others:
            raise UsageError(f"approximate names no variant {name}.{nearest(str(name), others)}")
    return list(names)


def _comparers(
    variants: Collection[str],
    inexact: Collection[str],
    check: bool | Check,
    rtol: float | None,
    atol: float | None,
) -> dict[str, Comparer]:
    """How each variant's answer is checked. Empty with `check=False`."""
    if inexact and not check:
        raise UsageError("approximate weighs the answers, so it cannot go with check=False")
    if inexact and len(set(inexact)) == len(variants) - 1 and (rtol, atol) != (None, None):
        raise UsageError(
            "rtol and atol are for exact variants, and all are approximate. To limit their error,"
            " give a `check` function"
        )
    if not check:
        return {}
    return {
        variant: answers.comparer(check, Tolerance(rtol, atol, approximate=variant in inexact))
        for variant in variants
    }


def _items(items: object, set_count: int) -> list[float | None]:
    """How many items a call handles, for each set of inputs."""
    if items is None:
        return [None] * set_count
    counts: Any = items if isinstance(items, list) else [items] * set_count
    if not (
        len(counts) == set_count
        and all(isinstance(count, numbers.Real) and 0 < float(count) < math.inf for count in counts)
    ):
        raise UsageError(
            "items is the number that one call handles, such as 32, or a list of one for each set"
            f" of inputs; not {items!r}"
        )
    return [float(count) for count in counts]


def _compile_seconds(rows: list[RankRow]) -> dict[str, float]:
    """The seconds that each variant has spent on compiling."""
    spent: dict[str, float] = {}
    for row in rows:
        if "compile_seconds" in row.facts:
            spent[row.variant] = spent.get(row.variant, 0) + row.facts["compile_seconds"]
    return spent
