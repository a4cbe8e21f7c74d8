"""A benchmark's parameters, as they are spelt for the controller and found again."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence

from .. import origins
from ..failures import Absent
from ..protocol import CaseId


def spelled(reprs: Iterable[str]) -> list[str]:
    """An axis as asv spells it, without the addresses that it leaves inside a repr.

    The side's folder is left out too. It has a new name in every round.
    """
    folders = origins.folders()
    for old, new in (folders.tree, folders.repository), (folders.build, "{env_dir}"):
        real = origins.real(old)
        reprs = [text.replace(old, new).replace(real, new) for text in reprs]
    texts = [re.sub(r" at 0x[0-9a-fA-F]+", "", t) if t[:1] not in "'\"" else t for t in reprs]
    counts, seen = collections.Counter(texts), collections.Counter[str]()
    for index, text in enumerate(texts):
        if counts[text] > 1:
            texts[index] = f"{text} ({seen[text]})"
            seen[text] += 1
    return texts


def located(axes: Sequence[list[str]], case: CaseId) -> list[int]:
    """Where a case's values are on this process's axes."""
    indexes = []
    for axis, value, index in zip(axes, case["values"], case["indexes"]):
        if value not in axis and index >= len(axis):
            raise Absent()
        indexes.append(axis.index(value) if value in axis else index)
    return indexes
