"""`torchpace.rank`: ranks plain callables, in the calling process.

A closure cannot be sent to a worker, and a process with CUDA or OpenMP running cannot be forked.
"""

import platform
import time
from collections.abc import Callable, Mapping
from typing import Any

from torchpace.basics import units
from torchpace.basics.progress import Progress
from torchpace.errors import UsageError
from torchpace.measure.hardware import hardware
from torchpace.ranking.callables import answers, state, values
from torchpace.ranking.callables.answers import Check
from torchpace.ranking.callables.closeness import Tolerance
from torchpace.ranking.callables.local import NAME, LocalMeasurement
from torchpace.ranking.shown import Ranking
from torchpace.records import Build, RankLayout, RankRow

Inputs = tuple[Any, ...] | list[tuple[Any, ...]] | Mapping[Any, Any]

_EAGER = (
    "ran no compiled code. torch.compile gives up on a function that it cannot trace, or after"
    " torch._dynamo.config.recompile_limit shapes"
)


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
    name: str = NAME,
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
        if amount is not None and not (isinstance(amount, int | float) and amount >= 0):
            raise UsageError(f"{keyword} is a number of at least 0, not {amount!r}")
    if repeats and budget is not None:
        raise UsageError("give repeats or budget, not both")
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

            measurement = LocalMeasurement(variants, arguments, settings, _compiling(rows), watch)
            measurement.run(compare, repeats, None if budget is None else budget / len(sets))
            rows += measurement.rows({} if label is None else {"inputs": label})
            notes += measurement.notes
        used = state.torch() and {"threads": state.torch().get_num_threads()}
    notes += (
        f"{variant} took {units.seconds(seconds, 2)} to compile, which is not in its time."
        for variant, seconds in _compiling(rows).items()
    )
    packages = {"torch": str(state.torch().__version__)} if state.torch() else {}
    return Ranking(
        rows=rows,
        layouts={NAME: RankLayout(star={"ran_eagerly": _EAGER})},
        notes=list(dict.fromkeys(notes)),
        name=name,
        size="",
        settings=used or {},
        allocator="stock",
        build=Build(label=NAME, commit="", python=platform.python_version(), packages=packages),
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


def _compiling(rows: list[RankRow]) -> dict[str, float]:
    """The seconds that each variant has spent on compiling."""
    spent: dict[str, float] = {}
    for row in rows:
        if "compile_seconds" in row.facts:
            spent[row.variant] = spent.get(row.variant, 0) + row.facts["compile_seconds"]
    return spent
