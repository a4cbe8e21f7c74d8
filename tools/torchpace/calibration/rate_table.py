"""`calibrate`'s table."""

from torchpace.basics import units
from torchpace.records import Calibration, Rate
from torchpace.render import tables


def _rate(rate: Rate | None) -> str:
    if rate is None:
        return ""
    low, high = (units.figures(100 * bound, 2 if bound < 0.99 else 3) for bound in rate.interval)
    return f"{rate.hits}/{rate.total} [{low}, {high}]"


def show(result: Calibration) -> None:
    rows = [
        [
            row.method,
            f"{row.slowdown * 100:g}%" if row.slowdown else "none",
            *map(_rate, (row.false_alarms, row.found, row.inconclusive)),
            f"{row.median_seconds:.0f} s" if row.median_seconds else "",
        ]
        for row in result.rows
    ]
    timed = units.count(len(result.cases), "timed case")
    title = (
        f"{f'The whole suite, with {timed},' if result.whole_suite else timed} on {result.hardware}"
    )
    notes = [
        "In brackets: the rate's 95% interval, in per cent. Time is the median trial's.",
        "A false alarm is a trial that calls any unchanged case changed.",
    ]
    if result.every > 1:
        notes.append(f"A slowdown falls on one call in {result.every}.")
    if result.rule:
        notes.append(f"The threshold is {result.rule.threshold * 100:g}%.")
    notes.append(f"In all {result.seconds:.0f} s.")
    if result.busy:
        title += ", beside two busy processes"
    columns = ["method", "planted", "false alarms", "found", "inconclusive", "time"]
    tables.show([tables.Table(title, columns, rows, 1, notes)])
