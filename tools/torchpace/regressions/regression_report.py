"""The report of `torchpace regressions`, for the terminal and as Markdown."""

from typing import NamedTuple

from torchpace.basics import units
from torchpace.records.regressions import Regression, Regressions
from torchpace.regressions import wording
from torchpace.regressions.regression_markdown import case_table, cause_sentence, code_block
from torchpace.regressions.wording import CaseLabeller, short_hash
from torchpace.render import tables, terminal

# How much is shown without --all. The JSON has everything.
_MOST_CASES = 8
_MOST_CASES_IF_CLOSED = 3
_MOST_CLOSED = 10
_MOST_IDLE = 8
_MOST_ACCEPTING_LINES = 10
_MOST_ROWS = 40
_STYLES = {"open": "bold red", "accepted": "bold", "recovered": "green", "dismissed": "dim"}


class _Advice(NamedTuple):
    sentence: str
    to_paste: str


def show(result: Regressions, everything: bool = False) -> None:
    terminal.say(wording.headline(result), "bold red" if result.open else "bold")
    label = _labeller(result)
    listed, omissions = _listed(result, everything)
    for regression in listed:
        terminal.say("")
        _show_regression(regression, label, everything)
    terminal.say("")
    tables.show(_tables(result, label, everything))
    for line in (*omissions, *_idle_acceptances(result, everything)):
        terminal.say(line)
    for advice in _advice(result):
        terminal.say(advice.sentence)
        terminal.say(advice.to_paste)


def _show_regression(regression: Regression, label: CaseLabeller, everything: bool) -> None:
    terminal.say(f"{regression.id}  {wording.standing(regression)}", _STYLES[regression.state])
    cause = wording.commit_range(regression) if wording.is_range(regression) else regression.subject
    terminal.say(f"    {cause}")
    if reason := wording.accepted_reason(regression):
        terminal.say(f"    {reason}")
    most = _MOST_CASES if regression.state == "open" else _MOST_CASES_IF_CLOSED
    cases = regression.cases if everything else regression.cases[:most]
    reasons_shown: set[str] = set()
    for case in cases:
        figures = [wording.size(case), wording.interval(case)]
        # Without a ratio, the size is already the two values.
        if case.ratio:
            figures.append(wording.values(case))
        terminal.say(f"    {label(case)}  {'  '.join(filter(None, figures))}")
        details = [
            *(f"why: {line}" for line in case.why if line not in reasons_shown),
            *wording.remarks(case, regression),
            wording.accepted_reason(case, regression),
            case.remark,
        ]
        reasons_shown.update(case.why)
        for line in filter(None, details):
            terminal.say(f"        {line}")
    if more := len(regression.cases) - len(cases):
        terminal.say(f"    and {units.count(more, 'more case')}", "dim")


def markdown(result: Regressions) -> str:
    paragraphs = [f"### torchpace · {wording.headline(result)}"]
    label = _labeller(result)
    listed, omissions = _listed(result, everything=False)
    for regression in listed:
        paragraphs += [
            f"#### {regression.id}: {wording.standing(regression)}",
            cause_sentence(regression, short_hash),
            case_table(regression, label, short_hash, _MOST_CASES),
        ]
    if creep_and_failures := _tables(result, label, everything=False):
        paragraphs.append(tables.markdown(creep_and_failures).rstrip())
    for line in _idle_acceptances(result, everything=False):
        paragraphs.append(tables.escape(line[:1000]))
    paragraphs += omissions
    for advice in _advice(result):
        paragraphs += [advice.sentence, code_block(advice.to_paste)]
    return "\n\n".join(paragraphs) + "\n"


def _labeller(result: Regressions) -> CaseLabeller:
    steps = (case for regression in result.regressions for case in regression.cases)
    return wording.case_labeller([*steps, *result.creep, *result.failing])


def _listed(result: Regressions, everything: bool) -> tuple[list[Regression], list[str]]:
    """The regressions to show, and a sentence if any are left out."""
    closed = result.regressions[len(result.open) :]
    omitted = len(closed) - _MOST_CLOSED
    if everything or omitted <= 0:
        return result.regressions, []
    newest_first = sorted(closed, key=lambda regression: -(regression.date or 0))
    newest_ids = {regression.id for regression in newest_first[:_MOST_CLOSED]}
    listed = [*result.open, *(regression for regression in closed if regression.id in newest_ids)]
    return listed, [f"{omitted:,} older ones that are not open are left out; --all lists them."]


def _idle_acceptances(result: Regressions, everything: bool) -> list[str]:
    lines = result.idle_acceptances
    omitted = len(lines) - _MOST_IDLE
    if everything or omitted <= 0:
        return lines
    return [*lines[:_MOST_IDLE], f"And {omitted:,} more such lines; --all lists them."]


def _tables(result: Regressions, label: CaseLabeller, everything: bool) -> list[tables.Table]:
    def table(title: str, columns: list[str], rows: list[list[str]], names: int) -> tables.Table:
        notes = []
        if not everything and len(rows) > _MOST_ROWS:
            notes.append(f"and {len(rows) - _MOST_ROWS:,} more; --all lists them")
            rows = rows[:_MOST_ROWS]
        return tables.Table(title, columns, rows, names=names, notes=notes)

    shown = []
    if result.creep:
        columns = ["case", "since", "commits", "in all"]
        rows = [
            [label(case), case.tag or short_hash(case.since), str(case.points), wording.size(case)]
            for case in result.creep
        ]
        shown.append(table("Creep: small changes that add up", columns, rows, names=2))
    if result.failing:
        columns = ["case", "since", "reason"]
        rows = [
            [label(case), short_hash(case.commit), _last_line(case.reason or "")[:200]]
            for case in result.failing
        ]
        shown.append(table("Failing, so a regression would not show", columns, rows, names=3))
    return shown


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _advice(result: Regressions) -> list[_Advice]:
    advice = []
    if result.too_short:
        sentence = (
            f"{result.too_short:,} of {result.series:,} series are too short to show a step. Raw"
            " times need 8 commits that change the code, and anchored times need 2:"
        )
        advice.append(_Advice(sentence, "torchpace run NEW --anchor auto"))
    if any(regression.confirmation == "unchecked" for regression in result.open):
        sentence = "To measure the new steps in pairs, and find their commits and reasons:"
        advice.append(_Advice(sentence, "torchpace regressions --confirm"))
    if result.open:
        sentence = "If one is intended, add its line to the message of any new commit:"
        lines = (regression.accepting_line for regression in result.open[:_MOST_ACCEPTING_LINES])
        advice.append(_Advice(sentence, "\n".join(lines)))
    return advice
