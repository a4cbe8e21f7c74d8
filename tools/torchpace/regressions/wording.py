"""A history's regressions in words: for the terminal, for Markdown, and for an issue."""

import collections
import itertools
import typing
from collections.abc import Callable, Sequence

from torchpace.basics import units
from torchpace.records.regressions import (
    CaseStep,
    Creep,
    OnTimeline,
    Regression,
    Regressions,
    State,
)
from torchpace.render import tables, terminal

# How much is shown. The JSON has everything.
_CASES, _CLOSED, _ROWS = 8, 10, 40
_CONFIRMATIONS = {
    "confirmed": "confirmed in pairs",
    "undecided": "undecided in pairs",
    "unmeasurable": "could not be measured in pairs",
    "unchecked": "not yet confirmed",
    "refuted": "not borne out in pairs",
}
_STYLES = {"open": "bold red", "accepted": "bold", "recovered": "green", "dismissed": "dim"}

# How a commit's hash is written.
Naming = Callable[[str], str]


def _short(commit: str) -> str:
    return commit[:8]


def size(case: CaseStep | Creep) -> str:
    """Such as "1.10× slower", or "0 → 2" where there is no ratio."""
    if case.ratio is None:
        return values(case) if isinstance(case, CaseStep) else ""
    if case.ratio < 1:
        return f"{units.ratio(1 / case.ratio)}× smaller"
    return f"{units.ratio(case.ratio)}× {'slower' if case.metric == 'time' else 'larger'}"


def interval(case: CaseStep) -> str:
    """Of the number that `size` gives."""
    if case.interval and case.ratio and case.ratio < 1 and case.interval[0] > 0:
        return units.interval((1 / case.interval[1], 1 / case.interval[0]))
    return units.interval(case.interval)


def values(case: CaseStep) -> str:
    if case.before is None:
        return ""
    return f"{units.quantity(case.before, case.unit)} → {units.quantity(case.after, case.unit)}"


def standing(one: Regression | CaseStep, name: Naming = _short) -> str:
    """Such as "open, confirmed in pairs" or "recovered at 1a2b3c4d"."""
    if one.state == "accepted":
        return f"accepted by {name(one.accepted_by or '')}"
    if one.state == "recovered":
        return f"recovered at {name(one.recovered_at or '')}"
    return f"{one.state}, {_CONFIRMATIONS[one.confirmation]}"


def excuse(one: Regression | CaseStep, unless: Regression | None = None) -> str | None:
    """The reason that its acceptance gives, unless its whole regression has given that."""
    reason = one.accepted_reason if one.state == "accepted" else None
    return (
        f"reason: {reason}" if reason and not (unless and excuse(unless) == excuse(one)) else None
    )


def counted(cases: Sequence[OnTimeline]) -> str:
    """One case on two machines is one case."""
    return units.count(len({case.key for case in cases}), "case")


def others(one: Regression) -> str:
    """What follows the size of its first case."""
    more = len({case.key for case in one.cases}) - 1
    return f", and {units.count(more, 'more case')}" * bool(more)


def is_range(one: Regression) -> bool:
    return one.commits != 1


def span(one: Regression, name: Naming = _short) -> str:
    several = f"the {one.commits:,} commits" if one.commits else "the commits"
    return f"somewhere in {several} after {name(one.since)}, up to {name(one.commit)}"


def headline(result: Regressions) -> str:
    states = collections.Counter(one.state for one in result.regressions)
    opened = states.pop("open", 0)
    parts = [units.count(opened, "open regression") if opened else "No open regression"]
    parts += (f"{states[state]} {state}" for state in typing.get_args(State) if states.get(state))
    parts += [f"{counted(result.creep)} creeping"] * bool(result.creep)
    parts += [f"{counted(result.failing)} failing"] * bool(result.failing)
    return " · ".join(parts)


def _placing(cases: Sequence[OnTimeline]) -> Callable[[OnTimeline], str]:
    """A case's label, with as much of its timeline as tells it from the others."""
    fields = "machine", "environment", "size", "branch"
    varying = [name for name in fields if len({getattr(case, name) for case in cases}) > 1]

    def place(case: OnTimeline) -> str:
        where = ", ".join(str(getattr(case, name)) for name in varying)
        return f"{case.shown} [{where}]" if where else case.shown

    return place


def _remarks(case: CaseStep, one: Regression, name: Naming = _short) -> list[str]:
    """What is true of this case, and not of its whole regression."""
    found = [standing(case, name)] * (standing(case) != standing(one))
    if case.remaining:
        found.append(f"partly won back: {units.ratio(case.remaining)}× is left")
    if case.since != one.since:
        found.append(f"after {name(case.since)}")
    return found


def _everything(result: Regressions) -> list[OnTimeline]:
    steps = (case for one in result.regressions for case in one.cases)
    return [*steps, *result.creep, *result.failing]


def _shown(result: Regressions, everything: bool) -> tuple[list[Regression], list[str]]:
    closed = result.regressions[len(result.open) :]
    if everything or len(closed) <= _CLOSED:
        return result.regressions, []
    newest = {one.id for one in sorted(closed, key=lambda one: -(one.date or 0))[:_CLOSED]}
    rest = f"{len(closed) - _CLOSED:,} older ones that are not open are left out; --all lists them."
    return [*result.open, *(one for one in closed if one.id in newest)], [rest]


def _idle(result: Regressions, everything: bool) -> list[str]:
    found = result.idle_acceptances
    if everything or len(found) <= _CASES:
        return found
    return [*found[:_CASES], f"And {len(found) - _CASES:,} more such lines; --all lists them."]


def _tables(result: Regressions, everything: bool) -> list[tables.Table]:
    place, most = _placing(_everything(result)), None if everything else _ROWS
    creep = [
        [place(one), one.tag or _short(one.since), str(one.points), size(one)]
        for one in result.creep
    ]
    failing = [
        [place(one), _short(one.commit), (one.reason or "").strip().rpartition("\n")[2][:200]]
        for one in result.failing
    ]
    titled = (
        ("Creep: small changes that add up", ["case", "since", "commits", "in all"], creep, 2),
        ("Failing, so a regression would not show", ["case", "since", "reason"], failing, 3),
    )
    return [
        tables.Table(
            title,
            columns,
            rows[:most],
            names,
            [f"and {len(rows) - _ROWS:,} more; --all lists them"] * (rows[:most] != rows),
        )
        for title, columns, rows, names in titled
        if rows
    ]


def _advice(result: Regressions) -> list[tuple[str, str]]:
    """Sentences, each with the text to paste."""
    found = []
    if result.too_short:
        sentence = (
            f"{result.too_short:,} of {result.series:,} series are too short to show a step. Raw"
            " times need 8 commits that change the code, and anchored times need 2:"
        )
        found.append((sentence, "torchpace run NEW --anchor auto"))
    if any(one.confirmation == "unchecked" for one in result.open):
        sentence = "To measure the new steps in pairs, and find their commits and reasons:"
        found.append((sentence, "torchpace regressions --confirm"))
    if result.open:
        lines = "\n".join(one.accepting_line for one in result.open[:_CLOSED])
        found.append(("If one is intended, add its line to the message of any new commit:", lines))
    return found


def show(result: Regressions, everything: bool = False) -> None:
    terminal.say(headline(result), "bold red" if result.open else "bold")
    place, (listed, rest) = _placing(_everything(result)), _shown(result, everything)
    for one in listed:
        terminal.say("")
        terminal.say(f"{one.id}  {standing(one)}", _STYLES[one.state])
        terminal.say(f"    {span(one) if is_range(one) else one.subject}")
        if reason := excuse(one):
            terminal.say(f"    {reason}")
        cases = one.cases[: None if everything else _CASES if one.state == "open" else 3]
        said = set()
        for case in cases:
            parts = size(case), interval(case), values(case) * bool(case.ratio)
            terminal.say(f"    {place(case)}  {'  '.join(filter(None, parts))}")
            why = [f"why: {line}" for line in case.why if line not in said]
            said |= set(case.why)
            for line in filter(None, [*why, *_remarks(case, one), excuse(case, one), case.remark]):
                terminal.say(f"        {line}")
        if more := len(one.cases) - len(cases):
            terminal.say(f"    and {units.count(more, 'more case')}", "dim")
    terminal.say("")
    tables.show(_tables(result, everything))
    for line in itertools.chain(rest, _idle(result, everything), *_advice(result)):
        terminal.say(line)


def _cases(one: Regression, place: Callable[[OnTimeline], str], name: Naming, most: int) -> str:
    rows = ["| Case | Change | 95% interval | Before → after | Why |", "|---|---|---|---|---|"]
    for case in one.cases[:most]:
        said = filter(None, [*case.why[:3], excuse(case, one), case.remark])
        details = [*(tables.code(line[:200]) for line in said), *_remarks(case, one, name)]
        cells = tables.code(place(case)[:200]), size(case), interval(case)
        rows.append(f"| {' | '.join([*cells, values(case), '<br>'.join(details)])} |")
    more = len(one.cases) - most
    return "\n".join(rows) + f"\n\nAnd {units.count(more, 'more case')}." * (more > 0)


def _quoted_reason(one: Regression) -> str:
    reason = one.accepted_reason if one.state == "accepted" else None
    return f" The reason given is {tables.code(reason[:500])}." if reason else ""


def _where(one: Regression, name: Naming) -> str:
    commit = f"{name(one.commit)}, {tables.code(one.subject[:200])}"
    return f"The cause is {span(one, name) if is_range(one) else commit}.{_quoted_reason(one)}"


def _pasted(sentence: str, text: str) -> list[str]:
    return [sentence, "\n".join(f"    {line}" for line in text.splitlines())]


def markdown(result: Regressions) -> str:
    parts = [f"### torchpace · {headline(result)}"]
    place, (listed, rest) = _placing(_everything(result)), _shown(result, False)
    for one in listed:
        parts += [f"#### {one.id}: {standing(one)}", _where(one, _short)]
        parts.append(_cases(one, place, _short, _CASES))
    if found := _tables(result, False):
        parts.append(tables.markdown(found).rstrip())
    parts += (tables.escape(line[:1000]) for line in _idle(result, False))
    parts += [*rest, *(part for advice in _advice(result) for part in _pasted(*advice))]
    return "\n\n".join(parts) + "\n"


def issue_title(one: Regression) -> str:
    """It has none of a commit's own words, whose author may be anyone."""
    first = one.cases[0]
    more = len({case.key for case in one.cases if case.state != "dismissed"} - {first.key})
    label = terminal.text(" ".join(first.label.split())).plain[:120]
    label = label.replace("@", "@\N{WORD JOINER}")
    rest = f" and {units.count(more, 'more case')}" * bool(more)
    when = "since" if one.commits == 1 else "by"
    return f"Performance regression {when} {one.id}: {label}{rest}"


def _linking(repository_url: str) -> Naming:
    return lambda commit: f"[`{_short(commit)}`]({repository_url}/commit/{commit})"


def issue_news(one: Regression, repository_url: str) -> str:
    """A comment, for when the state has changed."""
    link = _linking(repository_url)
    return {
        "open": "This regression is open again.",
        "accepted": f"Accepted as intended by {link(one.accepted_by or '')}.{_quoted_reason(one)}",
        "recovered": f"Recovered at {link(one.recovered_at or '')}.",
        "dismissed": "A later paired comparison did not bear this out.",
    }[one.state]


def issue(one: Regression, repository_url: str, site: str | None) -> str:
    """It fits in half of GitHub's limit, which leaves room for what people add."""
    link, first = _linking(repository_url), one.cases[0]
    links = [f"[The changes]({repository_url}/compare/{one.since}...{one.commit})"]
    links += (
        [f"[The history]({site.rstrip('/')}/regressions.html#regression-{one.id})"] if site else []
    )
    parts = [
        f"This regression is **{standing(one, link)}**. {_where(one, link)}",
        _cases(one, _placing(one.cases), link, 20),
        f"Measured on {tables.code(first.machine)}. {' · '.join(links)}",
    ]
    if one.state == "open":
        parts += _pasted(
            "This issue closes by itself when the cases recover. If the change is intended, add"
            " this line to the message of any new commit:",
            one.accepting_line,
        )
    return "\n\n".join(parts)
