"""A comparison for the terminal and for a pull request: what needs attention comes first."""

import itertools

from rich.text import Text

from torchpace.basics import units
from torchpace.compare import advice, case_words, outcome, tests_report, work_report
from torchpace.compare.case_words import change, excuse, interval, tone, values
from torchpace.compare.verdict import ordered
from torchpace.records import CaseVerdict, Comparison
from torchpace.render import tables, terminal
from torchpace.render.timings import table as timings_table

# GitHub's limit is 65,536 characters; the rest is room for the comment's own marker and link.
MARKDOWN_LIMIT = 60_000
_MOST_WORK = 20


def _listed(case: CaseVerdict) -> bool:
    """The others are only counted."""
    return case_words.word(case) not in ("skipped", "not reached", "identical")


def _skips(comparison: Comparison, everything: bool = False) -> list[str]:
    found = tables.skips(case.reason for case in comparison.cases if case.verdict == "skipped")
    return found + tests_report.left_out(comparison, everything)


def show(comparison: Comparison, everything: bool = False, timings: bool = False) -> None:
    if comparison.ended_by == "list":
        _show_list(comparison)
        return
    console = terminal.out()
    colour = "red" if outcome.fails(comparison) else ""
    console.print(terminal.text(outcome.headline(comparison), f"bold {colour}"))
    terminal.say(
        f"{outcome.counts(comparison)}    {outcome.sides(comparison)}, {comparison.seconds:.0f} s"
    )
    for line in (*outcome.ending(comparison), *outcome.scope(comparison)):
        terminal.say(line)
    console.print()
    for step in advice.first(comparison):
        terminal.say(f"{step.sentence}\n{step.pasted}\n")
    same: dict[str, list[list[str]]] = {"same": [], "screened": []}
    for case in ordered(comparison):
        close = case.metric == "time" and case.basis == "measured"
        if case.verdict == "same" and case.pairs and (everything or close):
            ratio = f"{units.percent(case.ratio or 1)} {interval(case)}".strip()
            row = [case.shown, ratio, units.quantity(case.head, case.unit)]
            same["same" if case.basis == "measured" else "screened"].append(row)
        if case.verdict == "same" or not _listed(case):
            continue
        style = tables.STYLES[tone(case)]
        console.print(terminal.text(case.title, "bold"))
        result = [
            terminal.text(change(case), style),
            Text(interval(case)),
            Text(values(case)),
        ]
        lines = [Text("  ").join(part for part in result if part)]
        lines += map(terminal.text, excuse(case))
        lines += [terminal.text(f"why: {line}") for line in case.why]
        lines += [terminal.text(case.reason)] if case.reason else []
        for paragraph in lines:
            for wrapped in paragraph.wrap(console, console.width - 4):
                wrapped.rstrip()
                console.print(Text("    ") + wrapped)
        console.print()
    _show_work(comparison, everything)
    for word, rows in same.items():
        title = f"{word.capitalize()}: {case_words.meanings(comparison)[word]}"
        tables.show([tables.Table(title, ["case", "change [95%]", "head"], rows)] * bool(rows))
    for line in _skips(comparison, everything):
        console.print(terminal.text(line, "dim"))
    for line in (*outcome.remarks(comparison), *itertools.chain(*advice.last(comparison))):
        terminal.say(line)
    if timings:
        tables.show([timings_table(comparison.phases)])


def _show_work(comparison: Comparison, everything: bool) -> None:
    groups = work_report.groups(comparison)
    shown = groups if everything else groups[:_MOST_WORK]
    if groups:
        terminal.say(work_report.TITLE, "bold underline")
    for group in shown:
        terminal.say(group.title, "bold")
        for line, fails in group.lines:
            terminal.say(f"    {line}", tables.STYLES["bad" if fails else ""])
    if groups:
        rest = f"{len(groups) - len(shown):,} more with --all. " * (shown != groups)
        terminal.say(f"{rest}{work_report.CAVEAT}\n", "dim")
    counted = [case for case in comparison.cases if case.counts.get("operators") and everything]
    rows: list[list[tables.Cell | str]] = [
        [case.shown, *(_count(case, name) for name in work_report.NOUNS)] for case in counted
    ]
    heads = ["case", "syncs", "graphs", "operators", "allocated", "left behind"]
    tables.show([tables.Table("The work of one call on the head", heads, rows)] * bool(rows))


def _count(case: CaseVerdict, name: str) -> str:
    value = case.counts[name][1] if name in case.counts else None
    return units.quantity(value, "bytes" if name.endswith("_bytes") else "")


def _show_list(comparison: Comparison) -> None:
    cases = [case for case in comparison.cases if not case.counter_of]
    plans = {"measured": "measure", "screened": "screen", "identical": "leave"}
    running = [case for case in cases if case.verdict != "skipped"]
    rows = [
        [
            case.shown,
            plans[case.basis],
            case.reach or ""
            if case.verdict in ("same", "inconclusive")
            else f"{case.verdict}: {case.reason}",
        ]
        for case in sorted(running, key=lambda case: list(plans).index(case.basis))
    ]
    reached = sum(case.basis == "measured" for case in running)
    of_tests = comparison.tests.total if comparison.tests else 0
    total = units.count(sum(not case.of_test for case in running) + of_tests, "case")
    title = f"{outcome.sides(comparison)} reaches {reached:,} of {total}"
    tables.show([tables.Table(title, ["case", "compare would", "why"], rows)])
    for line in (*_skips(comparison), *comparison.notes, *outcome.unbenchmarked(comparison)):
        terminal.say(line)


def markdown(comparison: Comparison) -> str:
    """As many rows as fit a GitHub comment, the most urgent first."""
    cases = [case for case in ordered(comparison) if _listed(case)]
    shown = min(len(cases), 400)
    while len(text := _markdown(comparison, cases, shown).encode()) > MARKDOWN_LIMIT and shown:
        shown = shown * 3 // 4
    return text.decode()[:MARKDOWN_LIMIT]


def _steps(steps: list[advice.Step]) -> list[str]:
    parts = []
    for sentence, pasted in steps:
        # Indented, it is a code block that nothing in it can end.
        block = "\n".join(f"    {line}" for line in terminal.text(pasted).plain.splitlines())
        parts += [tables.escape(sentence[:1000]), block] * (len(block) < 8000)
    return parts


def _markdown(comparison: Comparison, cases: list[CaseVerdict], shown: int) -> str:
    def row(case: CaseVerdict) -> str:
        details = [*excuse(case), *case.why[:3], *([case.reason] if case.reason else [])]
        cells = [
            tables.code(case.title[:200]),
            f"**{change(case)}**" if tone(case) == "bad" else change(case),
            interval(case),
            values(case),
            "<br>".join(tables.code(line[:300]) for line in details),
        ]
        return f"| {' | '.join(cells)} |"

    def table(rows: list[CaseVerdict]) -> str:
        head = [
            "| Case | Verdict | 95% interval | Base → head | Why |",
            "|---|---|---|---|---|",
        ]
        return "\n".join([*head, *map(row, rows)])

    base, head = comparison.base, comparison.head
    parts = [
        f"### torchpace · {outcome.headline(comparison)}",
        f"{outcome.counts(comparison)}. {tables.code(base.label[:100])} →"
        f" {tables.code(head.label[:100])},"
        f" {comparison.seconds:.0f} s"
        f" on {tables.code('; '.join(map(str, comparison.hardware))[:300])}",
        *(tables.escape(line[:1000]) for line in outcome.ending(comparison)),
        *(tables.escape(line[:1000]) for line in outcome.scope(comparison)),
        *_steps(advice.first(comparison)),
    ]
    urgent = [case for case in cases[:shown] if case.verdict != "same"]
    if urgent:
        parts.append(table(urgent))
    if groups := work_report.groups(comparison):
        lines = [f"| {work_report.TITLE} | Base → head |", "|---|---|"]
        for group in groups[: min(_MOST_WORK, shown or _MOST_WORK)]:
            counts = (tables.code(line[:300]) + " **fails**" * fails for line, fails in group.lines)
            lines.append(f"| {tables.code(group.title[:200])} | {'<br>'.join(counts)} |")
        rest = f"{len(groups) - len(lines) + 2:,} more are in the JSON and HTML reports. "
        parts += ["\n".join(lines), rest * (len(groups) > len(lines) - 2) + work_report.CAVEAT]
    parts += [tables.escape(line[:1000]) for line in outcome.remarks(comparison)[:10]]
    parts += _steps(advice.last(comparison))
    for word, meaning in case_words.meanings(comparison).items():
        alike = [case for case in cases if case_words.word(case) == word]
        if rows := [case for case in cases[:shown] if case_words.word(case) == word]:
            summary = f"{len(alike):,} {word}: {meaning}"
            parts.append(f"<details><summary>{summary}</summary>\n\n{table(rows)}\n\n</details>")
    if shown < len(cases):
        parts.append(f"{len(cases) - shown:,} more cases are in the JSON and HTML reports.")
    if skipped := _skips(comparison)[:10]:
        parts.append("<br>".join(tables.code(line[:200]) for line in skipped))
    return "\n\n".join(parts) + "\n"
