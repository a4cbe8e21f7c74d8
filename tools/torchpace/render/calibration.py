"""`calibrate`'s table."""

from torchpace import units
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
    title = f"{units.count(len(result.cases), 'case')} on {result.hardware}"
    notes = [
        "In brackets: the rate's 95% interval, in per cent. Time is the median trial's.",
        "A false alarm is a trial that calls any unchanged case slower or faster.",
        f"In all {result.seconds:.0f} s.",
    ]
    columns = ["method", "planted", "false alarms", "found", "inconclusive", "time"]
    tables.show([tables.Table(title + ", one core busy" * result.busy, columns, rows, 1, notes)])
