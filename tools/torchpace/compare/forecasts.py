"""What a comparison says of a GPU: whether the head fits it, or that one should be forecast."""

import difflib
import re
from collections.abc import Iterable, Iterator

from torchpace.basics import units
from torchpace.impact.change import Change
from torchpace.measure.measurement import Measurement
from torchpace.reasons.clues import of_gpu
from torchpace.records import CaseVerdict, Comparison
from torchpace.records.base import Gpu

_DEPENDS_ON_DEVICE = re.compile(
    rb"cuda|autocast|GradScaler|pin_memory|non_blocking|\bfused\b|\bforeach\b|\.cpu\(\)"
    rb"|scaled_dot_product_attention|\.to\([^)]*device"
)
_NEEDS_CUDA = re.compile(r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|'CUDA' backend")
_HINT = "To forecast a GPU with none at hand, add --gpu NAME, such as --gpu a100."


def check_fit(row: CaseVerdict, gpu: Gpu) -> None:
    """However little the memory has grown, a head that no longer fits fails."""
    if row.counter != "gpu_bytes" or row.grown_from or (row.head or 0) <= gpu.usable_bytes:
        return
    capacity = f"{gpu.title}, which has {units.size(gpu.usable_bytes)} for tensors"
    if (row.base or 0) <= gpu.usable_bytes:
        row.verdict, row.suspect, row.fits = "larger", False, False
        row.reason = f"the head does not fit the {capacity}"
    else:
        row.reason = f"neither side fits the {capacity}"


def caveats(measurements: Iterable[Measurement]) -> list[str]:
    heads = (case.profiles.get(case.side_cases[-1]) for case in measurements)
    return list(
        dict.fromkeys(line for head in filter(None, heads) for line in of_gpu.caveats(head))
    )[:10]


def hints(result: Comparison, change: Change, source: dict[str, str]) -> Iterator[str]:
    """Without `--gpu`. `source` has the path of each edited file."""
    reasons = [case.reason or "" for case in result.cases]
    reasons += result.tests.left_out.values() if result.tests else ()
    if any(map(_NEEDS_CUDA.search, reasons)):
        yield f"This code needs CUDA. {_HINT}"
    elif places := [
        f"{path}:{n}"
        for f, path in source.items()
        if f.endswith(".py")
        for n in _device_lines(change, f)
    ]:
        yield f"These edited lines depend on the device: {units.some(places, 5)}. {_HINT}"


def _device_lines(change: Change, file: str) -> Iterator[int]:
    """The head's first line of each edit that adds or removes one."""
    old, new = (
        [
            line.partition(b"#")[0].strip()
            for line in (change.sources.read(side, file) or b"").splitlines()
        ]
        for side in (0, 1)
    )
    for tag, old_start, old_end, start, end in difflib.SequenceMatcher(
        None, old, new
    ).get_opcodes():
        edited = [*new[start:end], *old[old_start:old_end]] if tag != "equal" else []
        if any(map(_DEPENDS_ON_DEVICE.search, edited)):
            added = (n for n in range(start, end) if _DEPENDS_ON_DEVICE.search(new[n]))
            yield next(added, start) + 1
