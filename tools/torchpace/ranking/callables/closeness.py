"""Whether two nests of values are close, and if not, where they differ.

NumPy compares the numbers. torch's `assert_close` needs torch, cannot look into objects, and gives
its findings only as prose.
"""

import dataclasses
import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchpace.ranking.callables import values

# The default rtol by the expected dtype. They allow for sums in another order.
_RTOL = {"float64": 1e-7, "complex128": 1e-7, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2}
# For bfloat16, and any other dtype.
_COARSEST_RTOL = 3e-2
# About how many values are looked at to find their typical size.
_SAMPLE_SIZE = 100_000

# Two parts that are yet to be compared: their path in the nest, the actual and the expected one.
_Pending = tuple[str, Any, Any]


class Incomparable(Exception):
    """There is no way to tell whether the two values are alike."""


class Distance:
    """How far all the numbers of one nest lie from another's. Those not finite are left out."""

    def __init__(self) -> None:
        self.max_error: float | None = None
        # Dot products: of the actual with the expected numbers, and of each with themselves.
        self._dot = self._actual_squared = self._expected_squared = 0.0

    def add(self, actual: Any, expected: Any) -> None:
        finite = np.isfinite(actual) & np.isfinite(expected)
        wide = np.result_type(actual, expected, np.float64)
        actual, expected = actual[finite].astype(wide), expected[finite].astype(wide)
        with np.errstate(all="ignore"):
            self.max_error = float(np.abs(actual - expected).max(initial=self.max_error or 0))
            self._dot += float(np.vdot(actual, expected).real)
            self._actual_squared += float(np.vdot(actual, actual).real)
            self._expected_squared += float(np.vdot(expected, expected).real)

    @property
    def is_near(self) -> bool:
        """Whether the norm of the difference is under half that of the expected numbers."""
        difference_squared = self._actual_squared - 2 * self._dot + self._expected_squared
        return difference_squared < self._expected_squared / 4

    @property
    def cosine(self) -> float | None:
        norms = math.sqrt(self._actual_squared) * math.sqrt(self._expected_squared)
        return max(-1.0, min(1.0, self._dot / norms)) if 0 < norms < math.inf else None


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """How close two nests must be.

    An `rtol` or `atol` of None is chosen to suit the expected values. With both None, the dtypes
    must match too.
    """

    rtol: float | None = None
    atol: float | None = None
    # Whether to pass over what cannot be compared, rather than raise `Incomparable`.
    lenient: bool = False
    # Whether to compare only the nesting and the shapes.
    form_only: bool = False
    # Whether any finite number may stand for any other.
    approximate: bool = False
    # If there is one, all the numbers that are compared are added to it.
    distance: Distance | None = None


def difference(actual: object, expected: object, tolerance: Tolerance) -> str | None:
    """The first difference, in words."""
    pending: list[_Pending] = [("", actual, expected)]
    seen = {}
    incomparable = None
    while pending:
        path, actual_part, expected_part = pending.pop()
        ids = id(actual_part), id(expected_part)
        if ids in seen:
            continue
        # Holding the parts keeps their ids from being reused.
        seen[ids] = actual_part, expected_part
        try:
            problem = _compare(path, actual_part, expected_part, tolerance, pending)
        except Incomparable as error:
            problem, incomparable = None, error
        if problem:
            return f"at {path}, {problem}" if path else problem
    if incomparable and not tolerance.lenient:
        raise incomparable
    return None


def distance(actual: object, expected: object) -> Distance:
    """It has no figures if the two are not of one form, or differ in more than finite numbers."""
    measured = Distance()
    tolerance = Tolerance(lenient=True, approximate=True, distance=measured)
    return Distance() if difference(actual, expected, tolerance) else measured


def changed(after: object, before: object) -> bool:
    return bool(difference(after, before, Tolerance(rtol=0, atol=0, lenient=True)))


def _compare(
    path: str, actual: Any, expected: Any, tolerance: Tolerance, pending: list[_Pending]
) -> str | None:
    """Compares two leaves, or adds the parts of two nests to `pending`."""
    actual_parts, expected_parts = values.parts(actual), values.parts(expected)
    if actual_parts is None or expected_parts is None:
        return _compare_leaves(actual, expected, tolerance)
    if isinstance(actual_parts, Mapping) and isinstance(expected_parts, Mapping):
        return _compare_mappings(path, actual_parts, expected_parts, pending)
    if isinstance(actual_parts, Mapping) or isinstance(expected_parts, Mapping):
        return _type_mismatch(actual, expected)
    return _compare_sequences(path, actual_parts, expected_parts, tolerance, pending)


def _compare_mappings(
    path: str, actual: Mapping[Any, Any], expected: Mapping[Any, Any], pending: list[_Pending]
) -> str | None:
    if actual.keys() != expected.keys():
        return f"the keys are {reprlib.repr(list(actual))}, not {reprlib.repr(list(expected))}"
    pending += reversed([(f"{path}[{key!r}]", actual[key], expected[key]) for key in expected])
    return None


def _compare_sequences(
    path: str,
    actual: Sequence[Any],
    expected: Sequence[Any],
    tolerance: Tolerance,
    pending: list[_Pending],
) -> str | None:
    if len(actual) != len(expected):
        return f"the length is {len(actual):,}, not {len(expected):,}"
    # Long lists of plain values are compared at once, which is far quicker.
    types = {*map(type, actual), *map(type, expected)}
    if tolerance.approximate and types and types <= {int, float}:
        return _compare_arrays(list(actual), list(expected), tolerance)
    if types <= values.PLAIN and list(actual) == list(expected):
        return None
    if types == {float}:
        return _compare_arrays(list(actual), list(expected), tolerance)
    pairs = enumerate(zip(actual, expected, strict=True))
    pending += reversed([(f"{path}[{index}]", *pair) for index, pair in pairs])
    return None


def _type_mismatch(actual: object, expected: object) -> str:
    return f"the type is {type(actual).__name__}, not {type(expected).__name__}"


def _compare_leaves(actual: Any, expected: Any, tolerance: Tolerance) -> str | None:
    both = actual, expected
    inexact_type = numbers.Number if tolerance.approximate else float | complex
    if not any(values.is_array(value) or isinstance(value, inexact_type) for value in both):
        return _compare_objects(actual, expected, tolerance)
    array_like = numbers.Number, list, tuple
    if all(values.is_array(value) or isinstance(value, array_like) for value in both):
        return _compare_arrays(actual, expected, tolerance)
    return _type_mismatch(actual, expected)


def _compare_objects(actual: Any, expected: Any, tolerance: Tolerance) -> str | None:
    if actual is expected or (tolerance.form_only and type(actual) is type(expected)):
        return None
    if all(values.lacks_equality(value) and value is not None for value in (actual, expected)):
        raise Incomparable(f"a {type(expected).__name__} cannot be compared")
    try:
        equal = bool(actual == expected)
    except Exception:
        raise Incomparable(f"a {type(expected).__name__} cannot be compared") from None
    return None if equal else f"{reprlib.repr(actual)} is not {reprlib.repr(expected)}"


def _dtype(value: Any) -> str:
    """Empty for a Python number or a list."""
    return str(getattr(value, "dtype", "")).removeprefix("torch.")


def _compare_arrays(actual: Any, expected: Any, tolerance: Tolerance) -> str | None:
    # Before the conversion to NumPy, which widens some of torch's dtypes.
    actual_dtype, expected_dtype = _dtype(actual), _dtype(expected)
    try:
        actual, expected = values.array(actual), values.array(expected)
    except Exception as error:
        raise Incomparable(f"its values cannot be read ({error})") from None
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, not {expected.shape}"
    if tolerance.form_only:
        return None
    strict = tolerance.rtol is None and tolerance.atol is None and not tolerance.approximate
    if strict and actual_dtype and expected_dtype and actual_dtype != expected_dtype:
        return (
            f"the dtype is {actual_dtype}, not {expected_dtype}. To allow that, give rtol or atol"
        )
    if tolerance.distance and _are_numeric(actual, expected):
        tolerance.distance.add(actual, expected)
    wrong, limits = _wrong_values(actual, expected, expected_dtype, tolerance)
    return _describe_worst(actual, expected, wrong) + limits if wrong.any() else None


def _are_numeric(*arrays: Any) -> bool:
    return all(array.dtype.kind in "biufc" for array in arrays)


def _is_floating(array: Any) -> bool:
    return array.dtype.kind in "fc"


def _wrong_values(
    actual: Any, expected: Any, expected_dtype: str, tolerance: Tolerance
) -> tuple[Any, str]:
    """A mask of the values that are not close, and the text for the limits that were applied."""
    numeric = _are_numeric(actual, expected)
    if numeric and tolerance.approximate:
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        return np.asarray(~(same | (np.isfinite(actual) & np.isfinite(expected)))), ""
    if not (numeric and (_is_floating(actual) or _is_floating(expected))):
        return np.asarray(actual != expected), ""
    if tolerance.rtol is not None:
        rtol = tolerance.rtol
    elif _is_floating(expected):
        # A Python float often comes from `item()` of a float32.
        rtol = _RTOL.get(expected_dtype or "float32", _COARSEST_RTOL)
    else:
        rtol = 0
    atol = rtol * _typical_size(expected) if tolerance.atol is None else tolerance.atol
    with np.errstate(all="ignore"):
        wrong = np.asarray(~np.isclose(actual, expected, rtol, atol, equal_nan=True))
    return wrong, f" (rtol={rtol:g}, atol={atol:.2g})"


def _describe_worst(actual: Any, expected: Any, wrong: Any) -> str:
    gaps = wrong
    if _are_numeric(actual, expected):
        with np.errstate(all="ignore"):
            # `argmax` takes a NaN for the largest gap.
            gaps = np.where(wrong, np.abs(1.0 * actual - expected), -1)
    index = tuple(map(int, np.unravel_index(gaps.argmax(), wrong.shape)))
    worst = f"{actual[index]!s} is not {expected[index]!s}"
    if not index:
        return worst
    return f"{wrong.sum():,} of {wrong.size:,} values differ; at worst, at {list(index)}, {worst}"


def _typical_size(expected: Any) -> float:
    """This scales `atol`: a sum that happens to be near 0 has as much error as the others."""
    # An odd stride meets every column. The median is not misled by a mask's huge values.
    stride = (expected.size // _SAMPLE_SIZE) | 1
    sample = np.abs(expected.flat[::stride])
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 0.0
