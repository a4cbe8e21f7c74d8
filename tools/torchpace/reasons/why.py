"""Names what differs between two profiles of a case, the likeliest cause first."""

import re
from collections.abc import Sequence

from torchpace.cases import Case
from torchpace.reasons import edits
from torchpace.reasons.clues import (
    of_compiler,
    of_dtypes,
    of_gpu,
    of_imports,
    of_memory,
    of_model,
    of_operators,
    of_python,
    phrases,
)
from torchpace.reasons.edits import Edit
from torchpace.records import Build
from torchpace.records.profiles import Profile, Quantity

_SAME_BREAKS = "the call itself breaks at the same lines; look at what `setup` compiles"
# Installed by asv, and not used by the benchmarks.
_TOOLING = {"pip", "wheel", "setuptools", "build", "hatchling"}
_TIME_UNIT = re.compile(r"sec|(^|/|per )[mµun]?s$", re.IGNORECASE)


def packages(base: Build, head: Build) -> list[str]:
    """The packages whose versions differ, with torch's first."""
    before, after = ({**side.packages, "python": side.python} for side in (base, head))
    shared = (before.keys() & after.keys()) - _TOOLING
    changed = [name for name in shared if before[name] != after[name]]
    changed.sort(key=lambda name: ("torch" not in name, name))
    return [f"{name} {before[name]} → {after[name]}" for name in changed]


def package_line(changed_packages: list[str]) -> list[str]:
    return [f"packages: {', '.join(changed_packages[:3])}"] if changed_packages else []


def quantity(case: Case) -> Quantity:
    if case.metric in ("memory", "peakmem"):
        return "result" if case.metric == "memory" else "resident"
    counter = case.benchmark.get("counter", "")
    if counter == "synchronisations":
        return "waits"
    if counter == "kept_bytes":
        return "kept"
    if case.unit == "bytes" and counter != "rising_bytes":
        return "tensors" if "counter_of" in case.benchmark else "bytes"
    if case.unit == "breaks":
        return "breaks"
    return "time" if case.metric == "time" or _TIME_UNIT.search(case.unit) else "other"


def lines(
    base: Profile,
    head: Profile,
    changed_packages: list[str],
    of: Quantity,
    edited: Sequence[Edit] = (),
) -> list[str]:
    """Every `why:` line, in order. Only what can move the quantity `of` is named."""
    reasons = package_line(changed_packages) + edits.once(_lines(base, head, of, edited))
    if not reasons and of == "breaks":
        return [_SAME_BREAKS]
    return reasons


def _lines(base: Profile, head: Profile, of: Quantity, edited: Sequence[Edit]) -> list[str]:
    match of:
        case "result":
            return phrases.ranked(of_memory.result(base, head))
        case "breaks":
            return list(of_compiler.lines(base, head))
        case "waits":
            return [*of_operators.synchronisations(base, head), *of_gpu.host_copies(base, head)]
        case "tensors":
            roles = [f"at the peak: {of_gpu.memory(base, head)}"] if head.forecast else []
            held = of_memory.tensors(base, head, edited) or of_memory.kept(base, head, edited)
            return [*roles, *of_gpu.slow_calls(base, head), *held]
        case "kept":
            return [*of_memory.kept(base, head, edited), *of_model.lines(base, head, edited)]
        case "resident":
            return of_memory.resident(base, head, edited)
        case "bytes":
            # A `track_` value may count tensors that are too few to move the resident memory.
            return of_memory.resident(base, head, edited) or of_memory.tensors(base, head, edited)
        case _:
            return _work_lines(base, head, edited, timed=of == "time")


def _work_lines(base: Profile, head: Profile, edited: Sequence[Edit], timed: bool) -> list[str]:
    """The reasons for a time, or for a `track_` value of an unknown kind."""
    operator_clues = list(of_operators.clues(base, head, edited, memory=False))
    python_clues = list(
        of_python.clues(base, head, operators_differ=bool(operator_clues), timed=timed)
    )
    model_lines = of_model.lines(base, head, edited)
    reasons = [
        *of_imports.lines(base, head),
        *of_gpu.slow_calls(base, head),
        *of_compiler.lines(base, head),
        *model_lines,
        *of_dtypes.lines(base, head, edited),
        *of_operators.synchronisations(base, head),
        *of_gpu.host_copies(base, head),
    ]
    if not (model_lines or operator_clues):
        reasons += of_memory.lifetimes(base, head, edited)
    reasons += of_operators.swap(base, head)
    reasons += phrases.ranked(operator_clues + python_clues)
    reasons += [line for line in of_memory.kept(base, head, edited) if line not in reasons]
    # The total allocated is among the first three, unless that would push out a line that names
    # a source line. Those about Python's calls name none.
    python_lines = {clue.line for clue in python_clues}
    position = 3 if len(reasons) > 2 and reasons[2] not in python_lines else 2
    reasons[position:position] = phrases.sizes("allocated", base.allocated, head.allocated)
    return reasons
