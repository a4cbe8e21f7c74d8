"""Whether two nests of values are close, and if not, where they differ.

NumPy compares the numbers. torch's `assert_close` needs torch, cannot look into objects, and gives
its findings only as prose.
"""

import dataclasses
import math
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchpace.ranking.callables import values

# By the expected dtype. They allow for sums in another order.
_RTOL = {"float64": 1e-7, "complex128": 1e-7, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2}
_COARSEST = 3e-2
_SAMPLE = 100_000


class Incomparable(Exception):
    """The values say nothing of each other."""


class Distance:
    """How far all the numbers of one nest lie from another's. Those not finite are left out."""

    def __init__(self) -> None:
        self.max_error: float | None = None
        self._products = np.zeros(3)

    def add(self, found: Any, expected: Any) -> None:
        finite = np.isfinite(found) & np.isfinite(expected)
        wide = np.result_type(found, expected, np.float64)
        ours, theirs = found[finite].astype(wide), expected[finite].astype(wide)
        with np.errstate(all="ignore"):
            self.max_error = float(np.abs(ours - theirs).max(initial=self.max_error or 0))
            pairs = (ours, theirs), (ours, ours), (theirs, theirs)
            self._products += [np.vdot(*two).real for two in pairs]

    @property
    def near(self) -> bool:
        """Whether the difference is less than half as long as the expected numbers."""
        both, ours, theirs = map(float, self._products)
        return ours - 2 * both + theirs < theirs / 4

    @property
    def cosine(self) -> float | None:
        both, ours, theirs = map(float, self._products)
        norms = math.sqrt(ours) * math.sqrt(theirs)
        return max(-1.0, min(1.0, both / norms)) if 0 < norms < math.inf else None


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """Where one is None it suits the expected values. With both None, dtypes must match too."""

    rtol: float | None = None
    atol: float | None = None
    # Whether to pass over what cannot be compared, rather than raise `Incomparable`.
    lenient: bool = False
    # Whether to compare only the nesting and the shapes.
    form_only: bool = False
    # Whether any finite number may stand for any other.
    approximate: bool = False
    # It is given the numbers that are compared.
    distance: Distance | None = None


def difference(found: object, expected: object, tolerance: Tolerance) -> str | None:
    """The first difference, in words."""
    waiting: list[tuple[str, Any, Any]] = [("", found, expected)]
    seen = {}
    incomparable = None
    while waiting:
        path, ours, theirs = waiting.pop()
        if (id(ours), id(theirs)) in seen:
            continue
        seen[id(ours), id(theirs)] = ours, theirs
        try:
            problem = _compare(path, ours, theirs, tolerance, waiting)
        except Incomparable as error:
            problem, incomparable = None, error
        if problem:
            return f"at {path}, {problem}" if path else problem
    if incomparable and not tolerance.lenient:
        raise incomparable
    return None


def distance(found: object, expected: object) -> Distance:
    """It has no figures if the two are not of one form, or differ in more than finite numbers."""
    measured = Distance()
    tolerance = Tolerance(lenient=True, approximate=True, distance=measured)
    return Distance() if difference(found, expected, tolerance) else measured


def changed(after: object, before: object) -> bool:
    return bool(difference(after, before, Tolerance(0, 0, lenient=True)))


def _compare(
    path: str, found: Any, expected: Any, tolerance: Tolerance, waiting: list[tuple[str, Any, Any]]
) -> str | None:
    """Compares two leaves, or adds the parts of two nests to `waiting`."""
    ours, theirs = values.parts(found), values.parts(expected)
    if ours is None or theirs is None:
        return _leaves(found, expected, tolerance)
    if isinstance(ours, Mapping) != isinstance(theirs, Mapping):
        return _kinds(found, expected)
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        if ours.keys() != theirs.keys():
            return f"the keys are {reprlib.repr(list(ours))}, not {reprlib.repr(list(theirs))}"
        waiting += reversed([(f"{path}[{key!r}]", ours[key], theirs[key]) for key in theirs])
        return None
    if len(ours) != len(theirs):
        return f"the length is {len(ours):,}, not {len(theirs):,}"
    kinds = {*map(type, ours), *map(type, theirs)}
    if tolerance.approximate and kinds and kinds <= {int, float}:
        return _arrays(list(ours), list(theirs), tolerance)
    if kinds <= values.PLAIN and list(ours) == list(theirs):
        return None
    if kinds == {float}:
        return _arrays(list(ours), list(theirs), tolerance)
    waiting += reversed(
        [(f"{path}[{i}]", *two) for i, two in enumerate(zip(ours, theirs, strict=True))]
    )
    return None


def _kinds(found: object, expected: object) -> str:
    return f"the type is {type(found).__name__}, not {type(expected).__name__}"


def _leaves(found: Any, expected: Any, tolerance: Tolerance) -> str | None:
    both = found, expected
    inexact = numbers.Number if tolerance.approximate else float | complex
    if any(values.is_array(one) or isinstance(one, inexact) for one in both):
        if not all(
            values.is_array(x) or isinstance(x, numbers.Number | list | tuple) for x in both
        ):
            return _kinds(found, expected)
        return _arrays(found, expected, tolerance)
    if found is expected or (tolerance.form_only and type(found) is type(expected)):
        return None
    if all(values.lacks_equality(one) and one is not None for one in both):
        raise Incomparable(f"a {type(expected).__name__} cannot be compared")
    try:
        equal = bool(found == expected)
    except Exception:
        raise Incomparable(f"a {type(expected).__name__} cannot be compared") from None
    return None if equal else f"{reprlib.repr(found)} is not {reprlib.repr(expected)}"


def _dtype(value: Any) -> str:
    return str(getattr(value, "dtype", "")).removeprefix("torch.")


def _arrays(found: Any, expected: Any, tolerance: Tolerance) -> str | None:
    try:
        ours, theirs = values.array(found), values.array(expected)
    except Exception as error:
        raise Incomparable(f"its values cannot be read ({error})") from None
    if ours.shape != theirs.shape:
        return f"the shape is {ours.shape}, not {theirs.shape}"
    if tolerance.form_only:
        return None
    dtypes = _dtype(found), _dtype(expected)
    exact = (tolerance.rtol, tolerance.atol) == (None, None) and not tolerance.approximate
    if all(dtypes) and dtypes[0] != dtypes[1] and exact:
        return f"the dtype is {dtypes[0]}, not {dtypes[1]}. To allow that, give rtol or atol"
    inexact = [one.dtype.kind in "fc" for one in (ours, theirs)]
    numeric = {ours.dtype.kind, theirs.dtype.kind} <= set("biufc")
    if numeric and tolerance.distance:
        tolerance.distance.add(ours, theirs)
    if numeric and tolerance.approximate:
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        wrong, allowed = np.asarray(~(same | (np.isfinite(ours) & np.isfinite(theirs)))), ""
    elif not (numeric and any(inexact)):
        wrong, allowed = np.asarray(ours != theirs), ""
    else:
        # A Python float often comes from `item()` of a float32.
        rtol = _RTOL.get(dtypes[1] or "float32", _COARSEST) if inexact[1] else 0
        rtol = rtol if tolerance.rtol is None else tolerance.rtol
        atol = rtol * _scale(theirs) if tolerance.atol is None else tolerance.atol
        with np.errstate(all="ignore"):
            wrong = np.asarray(~np.isclose(ours, theirs, rtol, atol, equal_nan=True))
        allowed = f" (rtol={rtol:g}, atol={atol:.2g})"
    if not wrong.any():
        return None
    with np.errstate(all="ignore"):
        # A NaN is the worst to `argmax`.
        gaps = np.where(wrong, np.abs(1.0 * ours - theirs), -1) if numeric else wrong
    at = tuple(map(int, np.unravel_index(gaps.argmax(), wrong.shape)))
    worst = f"{ours[at]!s} is not {theirs[at]!s}{allowed}"
    count = f"{wrong.sum():,} of {wrong.size:,} values differ"
    return f"{count}; at worst, at {list(at)}, {worst}" if at else worst


def _scale(expected: Any) -> float:
    """The size of a typical value. A sum that happens to be near 0 has the others' error."""
    # An odd step meets every column. The median is not misled by a mask's huge values.
    sample = np.abs(expected.flat[:: expected.size // _SAMPLE | 1])
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 0.0
