"""Tables that set variants against each other: as rows, as columns, or by their means alone."""

import functools
from collections.abc import Callable, Iterator, Sequence

from torchpace.basics import units
from torchpace.ranking import ranking_cells
from torchpace.ranking.ranking_cells import seconds
from torchpace.ranking.ranking_sections import RowGroup, Section, first_row, params_text
from torchpace.records import RankRow
from torchpace.render.tables import Cell, Table, Tone

_STANDING_MARKS = {"fastest": "✓ ", "tie": "= ", "undecided": "? "}


def listed(section: Section, group: RowGroup) -> Table:
    """One group's variants as rows, the fastest first."""
    layout, rows = section.layout, list(group.values())
    bound = next((row for row in rows if row.standing == "lower bound"), None)
    extra_columns = _extra_columns(rows)
    columns = [layout.axis, "", "time", "speed-up [95%]"]
    if bound:
        columns.append("time / bound")

    def line(row: RankRow) -> list[Cell | str]:
        tone = _tone(row, group)
        cells: list[Cell | str] = [
            Cell(row.variant, tone),
            Cell("" if row.standing == "slower" else row.standing, tone),
            Cell(ranking_cells.time(row, layout), tone),
            ranking_cells.speedup(row),
        ]
        if bound:
            cells.append(f"{units.ratio(seconds(row) / seconds(bound))}×")
        return [*cells, *(text(row) for text in extra_columns.values())]

    return Table(
        title=f"{section.title}  {params_text(rows[0])}".strip(),
        columns=[*columns, *extra_columns],
        rows=[line(row) for row in sorted(rows, key=lambda row: (row is bound, seconds(row)))],
        names=2,
        notes=[*ranking_cells.footnotes(layout, rows), *_trade_off_notes(rows)],
    )


def abreast(section: Section) -> Iterator[Table]:
    """Variants as columns: a table each of time, speed-up, memory and the like."""
    rows = section.rows
    axes = section.varying_params or list(rows[0].params)
    title = f"{section.title}  {params_text(rows[0], leave_out=axes)}".strip()
    variants = list(dict.fromkeys(row.variant for row in rows))

    def table(
        heading: str,
        shown: Sequence[str],
        cell: Callable[[RankRow, RowGroup], Cell],
        notes: Sequence[str],
    ) -> Table:
        body = [
            [
                *(str(first_row(group).params.get(axis)) for axis in axes),
                *(cell(group[variant], group) if variant in group else "" for variant in shown),
            ]
            for group in section.groups
        ]
        return Table(f"{title}: {heading}", [*axes, *shown], body, names=len(axes), notes=notes)

    def time_cell(row: RankRow, group: RowGroup) -> Cell:
        mark = _STANDING_MARKS.get(row.standing, "")
        return Cell(mark + ranking_cells.time(row, section.layout), _tone(row, group))

    bounds = dict.fromkeys(row.variant for row in rows if row.standing == "lower bound")
    time_notes = [
        "✓ fastest; = tied for fastest; ? undecided",
        *(f"{variant} is a lower bound, and is not ranked" for variant in bounds),
        *ranking_cells.footnotes(section.layout, rows),
    ]
    yield table("time", variants, time_cell, time_notes)
    if rivals := ranking_cells.rivals(rows):
        baseline = next(row.variant for row in rows if row.baseline)
        yield table(
            f"speed-up over {baseline} [95% interval]",
            rivals,
            functools.partial(_plain_cell, ranking_cells.speedup),
            ranking_cells.geometric_mean_notes(rows),
        )
    for column, text in _extra_columns(rows).items():
        yield table(
            "peak tensor memory" if text is _peak_memory else column,
            variants,
            functools.partial(_plain_cell, text),
            _trade_off_notes(rows) if text is _max_error else [],
        )


def means(section: Section, run_name: str) -> Table:
    """For variants that do different jobs, so that none of them wins."""
    layout, axes = section.layout, list(section.rows[0].params)
    name_columns = [layout.axis, "run", *(axis.replace("_", " ") for axis in axes)]
    return Table(
        title=section.title,
        columns=[*name_columns, "mean", "95% margin", "peak memory"],
        rows=[
            [
                row.variant,
                run_name,
                *(str(row.params.get(axis)) for axis in axes),
                units.seconds(row.mean_seconds or 0) + ranking_cells.stars(row, layout),
                f"± {units.seconds(row.margin_seconds, 2)}" if row.margin_seconds else "",
                _peak_memory(row),
            ]
            for row in section.rows
        ],
        names=len(name_columns),
        notes=ranking_cells.footnotes(layout, section.rows),
    )


def _plain_cell(text: Callable[[RankRow], str], row: RankRow, _: RowGroup) -> Cell:
    return Cell(text(row))


def _tone(row: RankRow, group: RowGroup) -> Tone:
    if row.standing in ("fastest", "tie"):
        return "good"
    if row.standing == "lower bound":
        return "dim"
    return "bad" if row.standing == "slower" and row is max(group.values(), key=seconds) else ""


def _peak_memory(row: RankRow) -> str:
    return units.quantity(row.peak_bytes, "bytes")


def _max_error(row: RankRow) -> str:
    if row.max_error is None:
        return ""
    mark = "◆ " if row.best_trade_off else ""
    return f"{mark}{row.max_error:.2g}"


def _extra_columns(rows: Sequence[RankRow]) -> dict[str, Callable[[RankRow], str]]:
    """The columns after the speed-up, for which these rows have values."""
    columns: dict[str, Callable[[RankRow], str]] = {}
    if any(row.items_per_second for row in rows):
        columns["items/s"] = lambda row: units.figures(row.items_per_second or 0)
        columns["median"] = lambda row: units.quantity(row.median_seconds, "seconds")
        columns["p95"] = lambda row: units.quantity(row.p95_seconds, "seconds")
    if any(row.approximate for row in rows):
        columns["max error"] = _max_error
        columns["cosine"] = lambda row: "" if row.cosine is None else f"{row.cosine:.5f}"
    if any(row.peak_bytes is not None for row in rows):
        columns["peak memory"] = _peak_memory
    if any(row.weight_bytes for row in rows):
        columns["weights"] = lambda row: units.quantity(row.weight_bytes, "bytes")
    return columns


def _trade_off_notes(rows: Sequence[RankRow]) -> list[str]:
    if any(row.best_trade_off for row in rows):
        return ["◆ a best trade-off: no faster variant is as accurate"]
    return []
