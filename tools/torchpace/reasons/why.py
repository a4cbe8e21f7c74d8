"""Names what differs between two profiles of a case, the likeliest cause first."""

import re
from collections.abc import Sequence

from torchpace.cases import Case
from torchpace.reasons import edits
from torchpace.reasons.clues import (
    of_compiler,
    of_dtypes,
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
    before, after = ({**side.packages, "python": side.python} for side in (base, head))
    changed = [n for n in before.keys() & after.keys() - _TOOLING if before[n] != after[n]]
    changed.sort(key=lambda name: ("torch" not in name, name))
    return [f"{name} {before[name]} → {after[name]}" for name in changed]


def package_line(changed_packages: list[str]) -> list[str]:
    return [f"packages: {', '.join(changed_packages[:3])}"] if changed_packages else []


def quantity(case: Case) -> Quantity:
    if case.metric in ("memory", "peakmem"):
        return "result" if case.metric == "memory" else "resident"
    if case.unit == "bytes":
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
    """Every line, in order. Only what can move the quantity is named."""
    found = package_line(changed_packages) + edits.once(_lines(base, head, of, edited))
    return found or [_SAME_BREAKS] * (of == "breaks")


def _lines(base: Profile, head: Profile, of: Quantity, edited: Sequence[Edit]) -> list[str]:
    if of == "result":
        return phrases.ranked(of_memory.result(base, head))
    if of == "breaks":
        return list(of_compiler.lines(base, head))
    if of == "tensors":
        return of_memory.tensors(base, head, edited)
    if of in ("resident", "bytes"):
        # A `track_` value may count tensors that are too few to move the resident memory.
        held = of_memory.resident(base, head, edited)
        return held or (of_memory.tensors(base, head, edited) if of == "bytes" else [])
    in_operators = list(of_operators.clues(base, head, edited, memory=False))
    in_python = list(of_python.clues(base, head, bool(in_operators), timed=of == "time"))
    in_model = of_model.lines(base, head, edited)
    found = [*of_compiler.lines(base, head), *in_model, *of_dtypes.lines(base, head, edited)]
    found += of_operators.synchronisations(base, head)
    if not (in_model or in_operators):
        found += of_memory.lifetimes(base, head, edited)
    found += phrases.ranked(in_operators + in_python)
    found += (line for line in of_memory.kept(base, head, edited) if line not in found)
    # The total is among the first three, unless that would push out a line with a place.
    at = 2 if {line for _, line in in_python}.issuperset(found[2:3]) else 3
    found[at:at] = phrases.sizes("allocated", base.allocated, head.allocated)
    return found
