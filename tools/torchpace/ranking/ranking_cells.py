"""The texts that the tables of a ranking share: times, speed-ups, stars and footnotes."""

import collections
import itertools
import math
import statistics
from collections.abc import Sequence

from torchpace.basics import units
from torchpace.ranking import fact_templates
from torchpace.records import RankLayout, RankRow


def seconds(row: RankRow) -> float:
    return row.seconds or math.nan


def time(row: RankRow, layout: RankLayout) -> str:
    """With only as many digits as the measurement supports."""
    spread = (row.margin_seconds or math.inf) / (row.mean_seconds or 1)
    return units.seconds(seconds(row), 3 if spread < 0.05 else 2) + stars(row, layout)


def speedup(row: RankRow) -> str:
    if row.baseline:
        return "baseline"
    if row.speedup is None:
        return ""
    return f"{units.ratio(row.speedup)}× {units.interval(row.interval)}".strip()


def _star_marks(layout: RankLayout) -> dict[str, str]:
    """The mark for each fact of the class's `rank_star`."""
    return dict(zip(layout.star, itertools.cycle("*†‡§")))


def stars(row: RankRow, layout: RankLayout) -> str:
    return "".join(mark for fact, mark in _star_marks(layout).items() if row.facts.get(fact))


def footnotes(layout: RankLayout, rows: Sequence[RankRow]) -> list[str]:
    """What the stars mean, and the class's own note with the means of the facts that it names."""
    notes = [
        f"{mark} {layout.star[fact]}"
        for fact, mark in _star_marks(layout).items()
        if any(row.facts.get(fact) for row in rows)
    ]
    values = {
        name: [row.facts[name] for row in rows if fact_templates.is_number(row.facts.get(name))]
        for name in fact_templates.names_in(layout.note or "")
    }
    if layout.note and all(values.values()):
        means = {name: statistics.fmean(numbers) for name, numbers in values.items()}
        notes.append(fact_templates.fill(layout.note, means))
    return notes


def rivals(rows: Sequence[RankRow]) -> list[str]:
    """The variants that race against the baseline."""
    racing = (row for row in rows if row.speedup and row.standing != "lower bound")
    return list(dict.fromkeys(row.variant for row in racing if not row.baseline))


def geometric_mean_notes(rows: Sequence[RankRow]) -> list[str]:
    by_variant = collections.defaultdict(list)
    for row in rows:
        if row.speedup and not row.baseline:
            by_variant[row.variant].append(row.speedup)
    means = [
        f"{variant} {units.ratio(statistics.geometric_mean(speedups))}×"
        for variant, speedups in by_variant.items()
    ]
    return [f"Geometric mean speed-up: {', '.join(means)}"] if means else []
