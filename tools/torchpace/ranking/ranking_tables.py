"""A ranking's report: its headline, each section in the layout that its class declares, and CSV."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import tabulate

from torchpace.basics import units
from torchpace.ranking import cost_tables, variant_tables
from torchpace.ranking.ranking_sections import Section, params_text, sections
from torchpace.records import Ranking, RankRow
from torchpace.render import terminal
from torchpace.render.tables import Table

# The most variants that fit side by side as columns.
_MOST_ABREAST = 5
# The most benchmarks that the headline or a warning names.
_MOST_NAMED = 6
_CLOSE_COSINE = 0.99


def headline(ranking: Ranking) -> str:
    """Such as "tuned is fastest in 3 of 4; undecided in 1 of 4". Several benchmarks are named."""
    all_sections = sections(ranking)
    races = [
        (section.title, outcomes)
        for section in all_sections
        if not section.layout.maybe_sizes and (outcomes := _outcomes(section))
    ]
    if len(all_sections) > 1:
        parts = [f"{title}: {', '.join(outcomes)}" for title, outcomes in races[:_MOST_NAMED]]
        if len(races) > _MOST_NAMED:
            parts.append(f"and {len(races) - _MOST_NAMED:,} more")
    else:
        parts = [outcome for _, outcomes in races for outcome in outcomes]
    if broken := sum(row.standing == "broken" for row in ranking.rows):
        parts.insert(0, units.count(broken, "broken variant"))
    if not parts:
        parts = ["times only, with no race" if all_sections else "nothing was measured"]
    return "Result: " + "; ".join(parts)


def _outcomes(section: Section) -> list[str]:
    """How its groups' races ended, the commonest first."""
    outcomes: collections.Counter[str] = collections.Counter()
    for group in section.groups:
        by_standing = {row.standing: row for row in group.values()}
        if winner := by_standing.get("fastest"):
            outcomes[f"{_with_error(winner, section)} is fastest"] += 1
        elif "undecided" in by_standing:
            outcomes["undecided"] += 1
        elif "tie" in by_standing:
            outcomes["a tie"] += 1
    total = outcomes.total()
    if total == 1:
        return list(outcomes)
    return [f"{outcome} in {count} of {total}" for outcome, count in outcomes.most_common()]


def _with_error(winner: RankRow, section: Section) -> str:
    """An approximate variant's name comes with its largest error."""
    errors = [row.max_error or 0 for row in section.rows if row.variant == winner.variant]
    if winner.approximate and any(errors):
        return f"{winner.variant} (max error {max(errors):.2g})"
    return winner.variant


def report(ranking: Ranking) -> Iterator[Table]:
    yield Table(headline(ranking), columns=[], rows=[])
    for section in sections(ranking):
        first, *rest = of_section(section, ranking.name)
        yield dataclasses.replace(first, notes=[*warnings(section), *first.notes])
        yield from rest
    yield footer(ranking)


def text(ranking: Ranking) -> str:
    """The report with no colours, for `print`."""
    parts = []
    for table in report(ranking):
        lines = filter(None, [table.title, _plain_grid(table), *table.notes])
        parts.append(terminal.text("\n".join(lines)).plain)
    return "\n\n".join(parts)


def _plain_grid(table: Table) -> str:
    rows = [[terminal.text(cell.text).plain for cell in row] for row in table.cells]
    if not rows:
        return ""
    align = ["left" if index < table.names else "right" for index in range(len(table.columns))]
    return tabulate.tabulate(rows, table.columns, disable_numparse=True, colalign=align)


def of_section(section: Section, run_name: str) -> Iterator[Table]:
    fits_abreast = len(section.groups) > 1 and max(map(len, section.groups)) <= _MOST_ABREAST
    if not section.layout.race:
        yield variant_tables.means(section, run_name)
    elif section.by_cost:
        yield from cost_tables.tables(section)
    elif section.layout.table == "abreast" or (fits_abreast and not section.layout.table):
        yield from variant_tables.abreast(section)
    else:
        yield from (variant_tables.listed(section, group) for group in section.groups)


def footer(ranking: Ranking) -> Table:
    """What was not measured or decided, and where the rest was measured."""
    run_facts = [f"{name.replace('_', ' ')} {value}" for name, value in ranking.settings.items()]
    if ranking.size:
        run_facts.insert(0, f"{ranking.size} size")
    run_facts.append(f"{ranking.seconds:.0f} s")
    machine = [str(ranking.hardware)]
    if torch := ranking.build.packages.get("torch"):
        machine.append(f"torch {torch}")
    machine.append(f"{ranking.allocator} allocator")
    return Table(
        title=f"{subject(ranking)}: {', '.join(run_facts)}",
        columns=[],
        rows=[],
        notes=[*_gaps(ranking), *ranking.notes, "; ".join(machine)],
    )


def _gaps(ranking: Ranking) -> Iterator[str]:
    """A line for each thing that the tables lack."""
    rows = ranking.rows
    skips = collections.Counter(row.reason for row in rows if row.standing == "skipped")
    for reason, count in skips.most_common():
        yield f"{count} skipped: {reason}"
    for row in rows:
        if row.standing == "broken":
            case = " ".join(filter(None, [row.workload, row.variant, params_text(row)]))
            yield f"broken: {case}: {row.reason}"
    if any(row.standing == "undecided" for row in rows):
        yield (
            "undecided: shown neither slower than the fastest nor level with it. To settle it,"
            " give a larger budget or more repeats."
        )
    for section in sections(ranking):
        if section.layout.per and (missing := section.missing_facts):
            yield f"{section.title} is not ordered by cost: these cases give no {missing[0]}"


def subject(ranking: Ranking) -> str:
    return ", ".join(filter(None, [ranking.project, ranking.name, ranking.date]))


def warnings(section: Section) -> list[str]:
    """What to know before trusting its first table."""
    lines = []
    if section.layout.maybe_sizes:
        lines.append(
            f"The values of {section.layout.axis} are numbers, and may be sizes: then the fastest"
            " is only the smallest. If they are variants, name the parameter `variant`."
        )
    if unchecked := _unchecked(section.rows):
        names = units.some(unchecked, _MOST_NAMED)
        lines.append(f"Answers were not checked for {names}: a fast one may be wrong.")
    for row in section.rows:
        if row.standing in ("fastest", "tie") and (row.cosine or 1) < _CLOSE_COSINE:
            lines.append(
                f"{row.variant} leads, but its answer is far from the baseline's: their cosine is"
                f" {row.cosine:.2f}."
            )
    return lines


def _unchecked(rows: Sequence[RankRow]) -> list[str]:
    """The benchmarks that have no check, and the unchecked variants of the others."""
    partly_checked = {row.benchmark for row in rows if row.checked}
    names = (
        f"{row.benchmark} {row.variant}" if row.benchmark in partly_checked else row.benchmark
        for row in rows
        if row.checked is False
    )
    return list(dict.fromkeys(names))


def records(ranking: Ranking) -> list[dict[str, object]]:
    """One flat record a row, for CSV."""
    return [
        {
            "run": ranking.name,
            "workload": row.workload,
            "variant": row.variant,
            **row.params,
            **row.model_dump(include={"standing", "seconds", "speedup"}),
            **dict(itertools.zip_longest(("speedup_low", "speedup_high"), row.interval or ())),
            **row.model_dump(
                include={"mean_seconds", "margin_seconds", "peak_bytes", "rounds", "reason"}
            ),
            **{
                name: "x".join(map(str, fact)) if isinstance(fact, list) else fact
                for name, fact in row.facts.items()
            },
            "checked": row.checked,
        }
        for row in ranking.rows
    ]
