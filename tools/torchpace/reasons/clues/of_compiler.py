"""Differences in what `torch.compile` made of a call."""

from collections.abc import Iterator

from torchpace.reasons import growth
from torchpace.reasons.clues import phrases
from torchpace.records.profiles import Profile


def lines(base: Profile, head: Profile) -> Iterator[str]:
    before, after = base.graph_breaks, head.graph_breaks
    where = growth.where(base, before, head, after, more=len(after) >= len(before))
    if where or len(before) != len(after):
        new_breaks = [after[line.order] for line in growth.grown(base, before, head, after)]
        reasons = "; ".join(dict.fromkeys(row.reason for row in new_breaks if row.reason))
        detail = f" ({reasons[:120]})" if reasons else ""
        yield f"graph breaks: {len(before)} → {len(after)}{where}{detail}"
    yield from phrases.count("recompiles after warming up", base.recompiles, head.recompiles)
    kernels = ", ".join(sorted(set(base.fallbacks) ^ set(head.fallbacks)))
    if kernels:
        yield f"fallbacks to ATen: {len(base.fallbacks)} → {len(head.fallbacks)} ({kernels})"
    if len(before) == len(after):
        yield from phrases.count(
            "compiled regions run", base.compiled_regions, head.compiled_regions
        )
