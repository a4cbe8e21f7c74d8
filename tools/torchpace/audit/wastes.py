"""Reads one record of work for what could be avoided."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.compare.work import PLACED
from torchpace.measure import orders
from torchpace.records.findings import Finding
from torchpace.records.profiles import Operator, Place, Placed, Profile
from torchpace.worker import formulas, protocol

_REMEDIES = {
    "waits": "Keep the values on the device. Read them together at the end, or in a loop that they"
    " steer, only every few steps.",
    "launches": "Replace the Python loop with one operator on the whole batch.",
    "host_copies": "Make the tensor on the device where it is used, or keep it in a buffer. Pin a"
    " batch, and pass non_blocking=True.",
    "kept_memory": "Store detach()ed tensors or plain numbers, and bound what is stored.",
    "recompiles": "Mark the sizes that vary as dynamic, or pass changing numbers as tensors.",
    "graph_break": "Move that code out of the compiled function, or write it with tensors.",
    "attention": "Use scaled_dot_product_attention, with arguments that a fused kernel takes.",
    "slow_call": "Take it out of the step, or use an option that avoids it, such as fused=True.",
    "promotion": "Give the wider tensor the other's dtype where it is made.",
    "growth": "Work in chunks, or use an operator that does not hold every pair at once.",
    "rising": "Append to a list, and join it once at the end.",
}
# Rough seconds, only to put findings of different kinds in one order.
_WAIT, _LAUNCH, _BREAK, _RECOMPILE = 5e-5, 1e-5, 1e-4, 1.0
_MANY_WAITS, _MANY_LAUNCHES, _MANY_BYTES = 4, 16, 64 << 10
_CASTS = "aten::to", "aten::_to_copy", "aten::type_as", "aten::copy_"
_PRODUCTS = "aten::matmul", "aten::bmm", "aten::einsum", "aten::baddbmm"
_SOFTMAXES = "aten::softmax", "aten::_softmax"


class Recorded(NamedTuple):
    case: Case
    counts: dict[str, int]
    profile: Profile
    # Of a grown call, at half its size.
    half: Profile | None = None


class Waste(NamedTuple):
    seconds: float
    finding: Finding


class _Sign(NamedTuple):
    kind: str
    stack: Sequence[int]
    seconds: float
    words: str


def in_record(recorded: Recorded, suite: Sequence[str]) -> Iterator[Waste]:
    """What lies in a test's own lines, under the paths `suite`, is not the project's waste."""
    case, profile = recorded.case, recorded.profile
    grown = case.benchmark.get("grown")
    where = f"at size {grown['size']}, from {grown['test']}" if grown else f"in {case.shown}"
    for sign in (sign for reader in _READERS for sign in reader(recorded)):
        place = profile.places[sign.stack[0]] if sign.stack else None
        if place and not (grown and place.path.startswith(tuple(f"{path}/" for path in suite))):
            # A function that calls itself would repeat its line.
            callers = [*dict.fromkeys(str(profile.places[n]) for n in sign.stack)][1:3]
            chain = f", called from {' from '.join(callers)}" if callers else ""
            message = f"{sign.words}{chain} ({where}). {_REMEDIES[sign.kind]}"
            yield Waste(
                sign.seconds, Finding.at(str(place), place.function, sign.kind, "warning", message)
            )


def _seconds_for(size: int) -> float:
    return formulas.cost(0, 0, size) / 1e9


def _by_line(profile: Profile, rows: Sequence[Placed]) -> collections.Counter[tuple[str, int]]:
    totals: collections.Counter[tuple[str, int]] = collections.Counter()
    for row in (row for row in rows if row.stack):
        totals[_line(profile.places[row.stack[0]])] += row.amount
    return totals


def _line(place: Place) -> tuple[str, int]:
    return place.path, place.line


def _growing(recorded: Recorded, counter: str) -> Iterator[tuple[list[int], int, int]]:
    """By function: its busiest line's stack, and what its lines do at this size and at half of it.

    Only the lines that do more at this size count. Where there is no other size, all do.
    """
    profile, half = recorded.profile, recorded.half
    now, before = (
        _by_line(profile, PLACED[counter](profile)),
        _by_line(half, PLACED[counter](half)) if half else None,
    )
    by_function = collections.defaultdict(list)
    for number, place in enumerate(profile.places):
        if now[_line(place)] > (1.5 * before[_line(place)] if before is not None else 0):
            by_function[place.path, place.function].append(number)
    for numbers in by_function.values():
        lines = dict.fromkeys(_line(profile.places[number]) for number in numbers)
        earlier = sum(before[line] for line in lines) if before else 0
        busiest = max(lines, key=now.__getitem__)
        rows = (
            r
            for r in PLACED[counter](profile)
            if r.stack and _line(profile.places[r.stack[0]]) == busiest
        )
        stack = max(rows, key=lambda row: row.amount).stack
        yield stack, sum(now[line] for line in lines), earlier


def _loops(recorded: Recorded) -> Iterator[_Sign]:
    for stack, waits, fewer in _growing(recorded, "synchronisations") if recorded.half else ():
        if waits >= _MANY_WAITS:
            words = f"{waits:,} waits for the GPU, and {fewer:,} at half the size"
            yield _Sign("waits", stack, 2 * waits * _WAIT, words)
    for stack, waits, _ in _growing(recorded._replace(half=None), "synchronisations"):
        if waits >= _MANY_WAITS:
            yield _Sign("waits", stack, waits * _WAIT, f"{waits:,} waits for the GPU in one call")
    for stack, launches, fewer in _growing(recorded, "operators") if recorded.half else ():
        if launches >= _MANY_LAUNCHES:
            words = f"{launches:,} operators, and {fewer:,} at half the size"
            yield _Sign("launches", stack, launches * _LAUNCH, words)


def _on_a_gpu(recorded: Recorded) -> Iterator[_Sign]:
    if not (forecast := recorded.profile.forecast):
        return
    for row in forecast.host_copies:
        if row.what != protocol.OVERLAPPED:
            transfers = units.count(row.amount, "transfer")
            words = f"{transfers} {row.what} in each call, of {units.size(row.size)}"
            yield _Sign("host_copies", row.stack, row.amount * _WAIT + row.size / 1e10, words)
    for row in forecast.slow_calls:
        own = sum(o.seconds for o in recorded.profile.operators if o.stack[:1] == row.stack[:1])
        kind = "attention" if row.what.startswith("attention") else "slow_call"
        words = f"{row.what}, {units.count(row.amount, 'time')}"
        yield _Sign(kind, row.stack, max(own / 2, row.amount * _WAIT), words)


def _memory(recorded: Recorded) -> Iterator[_Sign]:
    counts, profile = recorded.counts, recorded.profile
    if counts.get("kept_bytes", 0) >= _MANY_BYTES and profile.kept:
        largest = max(profile.kept, key=lambda row: row.amount)
        words = f"each call keeps {units.size(counts['kept_bytes'])} more alive"
        yield _Sign("kept_memory", largest.stack, 10 * _seconds_for(counts["kept_bytes"]), words)
    if counts.get("rising_bytes", 0) >= _MANY_BYTES:
        words = f"each call moves {units.size(counts['rising_bytes'])} more than the one before"
        stack = max(profile.operators, key=lambda row: row.moved).stack
        yield _Sign("rising", stack, 10 * _seconds_for(counts["rising_bytes"]), words)
    doubling = orders.of(counts, "peak_bytes") or 0
    # What the result itself takes cannot be avoided.
    is_scratch = recorded.half and counts.get("peak_bytes", 0) > 8 * counts.get("result_bytes", 0)
    if is_scratch and profile.at_peak and doubling > 1.8 * (of_input := _doubling(recorded.case)):
        largest = max(profile.at_peak, key=lambda row: row.amount)
        words = (
            f"memory grows as {units.order(doubling)} where the input grows as"
            f" {units.order(of_input)}, to {units.size(counts['peak_bytes'])}"
        )
        yield _Sign("growth", largest.stack, _seconds_for(counts["peak_bytes"]), words)


def _doubling(grown: Case) -> int:
    """What doubling n multiplies the call's input by, in per cent. Each dimension is an axis."""
    sizes = (grown.benchmark["grown"][name].split("×") for name in ("size", "tested_size"))
    axes = sum(now != tested for now, tested in zip(*sizes, strict=True))
    return int(100 * 2 ** max(axes, len(grown.id["grown"]["growth"]["dimensions"])))


def _compiler(recorded: Recorded) -> Iterator[_Sign]:
    profile = recorded.profile
    for row in profile.graph_breaks:
        yield _Sign(
            "graph_break", row.stack, _BREAK, f"a graph break: {row.reason or 'no reason given'}"
        )
    if profile.recompiles and profile.places:
        stack = next((row.stack for row in profile.operators if row.stack), [0])
        words = f"{units.count(profile.recompiles, 'recompile')} after warming up"
        yield _Sign("recompiles", stack, profile.recompiles * _RECOMPILE, words)


def _unfused_attention(recorded: Recorded) -> Iterator[_Sign]:
    """A softmax of a batch of matrices, between two products of the same function."""
    profile = recorded.profile
    rows = [row for row in profile.operators if row.stack and not row.backward]
    slow_lines = (
        {tuple(row.stack[:1]) for row in profile.forecast.slow_calls} if profile.forecast else set()
    )

    def function(row: Operator) -> str:
        return profile.places[row.stack[0]].function

    for index, row in enumerate(rows):
        if (
            row.name in _SOFTMAXES
            and row.shapes.count("×") > 1
            and tuple(row.stack[:1]) not in slow_lines
        ):
            before, after = (
                [
                    other
                    for other in part
                    if other.name in _PRODUCTS and function(other) == function(row)
                ]
                for part in (rows[:index], rows[index:])
            )
            if before and any(row.shapes.rpartition("×")[2] in other.shapes for other in after):
                scores = units.size(row.allocated // row.calls)
                words = f"attention is written out, and holds {scores} of scores"
                seconds = 3 * (row.seconds if profile.forecast else _seconds_for(row.moved))
                yield _Sign("attention", row.stack, seconds, words)


def _promotions(recorded: Recorded) -> Iterator[_Sign]:
    for row in recorded.profile.operators:
        tensors = zip(row.shapes.split(", "), row.dtypes.split(", "), strict=False)
        dtypes = {dtype for shape, dtype in tensors if "float" in dtype and shape != "()"}
        # Under autocast, halves and float32 meet by design.
        is_mixed = len(dtypes) > 1 and "float64" in dtypes and row.name not in _CASTS
        if is_mixed and not row.backward and row.moved >= _MANY_BYTES:
            narrower, moved = min(dtypes - {"float64"}), units.size(row.moved)
            words = f"{row.name} promotes {narrower} to float64, and moves {moved}"
            yield _Sign("promotion", row.stack, _seconds_for(row.moved), words)


_READERS: tuple[Callable[[Recorded], Iterator[_Sign]], ...] = (
    _loops,
    _on_a_gpu,
    _memory,
    _compiler,
    _unfused_attention,
    _promotions,
)
