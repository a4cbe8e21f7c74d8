"""From a comparison to its report: what is said, and in which order."""

import collections
from collections.abc import Iterator, Sequence

from torchpace.compare.counters import FORECASTS
from torchpace.compare.verdict import ordered
from torchpace.compare.verdict_word import word
from torchpace.records import WORKING_TREE, Build, CaseVerdict, Comparison
from torchpace.render import tables, timings
from torchpace.report import account, advice, case_words, chart, ordinary_tests, summary, work
from torchpace.report.document import (
    CaseGroup,
    Cases,
    FlameGraph,
    FlameGraphs,
    FoldedCases,
    FoldedList,
    FoldedLists,
    Line,
    Notes,
    Prominence,
    Report,
    Revision,
    RunDetails,
    Section,
)
from torchpace.report.headline import headline
from torchpace.report.terms import terms

_MOST_UNFOLDED_SKIPS = 5

_CasesBySection = collections.defaultdict[str, list[CaseVerdict]]


def build(comparison: Comparison, everything: bool = False, with_timings: bool = False) -> Report:
    """`everything` is `--all`, and `with_timings` is `--timings`."""
    return Report(
        headline=headline(comparison),
        counts=summary.counts(comparison),
        summary=tuple(summary.lines(comparison)),
        sections=tuple(filter(None, _sections(comparison, everything, with_timings))),
        run=_run_details(comparison),
        terms=terms(comparison),
    )


def _sections(
    comparison: Comparison, everything: bool, with_timings: bool
) -> Iterator[Section | None]:
    """What failed and why, then what to do about it, then the rest. An empty section is None."""
    cases = ordered(comparison)
    by_section = _by_section(comparison, cases)
    changed_work = work.section(comparison, everything)

    def cases_section(name: str, heading: str) -> Cases | None:
        rows = tuple(
            case_words.row(case, comparison.commit_url, fails=name == "failing")
            for case in by_section[name]
        )
        return Cases(name=name, page_heading=heading, rows=rows) if rows else None

    yield cases_section("failing", "Failing")
    if comparison.failing_work:
        yield changed_work
    yield account.unjudged(comparison)
    yield advice.for_failures(comparison)
    yield _remarks(comparison)
    yield cases_section("accepted", "Accepted")
    yield cases_section("excused", "Slower only on the tests' small inputs")
    yield cases_section("undecided", "Undecided")
    yield advice.for_undecided(comparison)
    if not comparison.failing_work:
        yield changed_work
    yield work.quiet_line(comparison, everything)
    yield cases_section("better", "Better")
    yield cases_section("ungated", "Changed, with no direction declared better")
    yield cases_section("one side", "On one side only")
    yield chart.section(cases, comparison.rule.threshold)
    yield _flame_graphs(cases)
    if everything:
        yield work.table_of_counts(comparison)
    yield _other_cases(comparison, by_section, everything)
    yield _skipped(by_section["skipped"])
    yield ordinary_tests.counted(comparison, everything)
    yield ordinary_tests.left_out(comparison, everything)
    if with_timings:
        yield timings.table(comparison.phases)


def _by_section(comparison: Comparison, cases: Sequence[CaseVerdict]) -> _CasesBySection:
    asked_to_fail = set(map(id, comparison.asked_to_fail))
    by_section: _CasesBySection = collections.defaultdict(list)
    for case in cases:
        by_section["failing" if id(case) in asked_to_fail else _section_name(case)].append(case)
    return by_section


def _section_name(case: CaseVerdict) -> str:
    if case_words.tone(case) == "bad":
        return "failing"
    if case.accepted:
        return "accepted"
    if case.excused:
        return "excused"
    if case.changed:
        return "better" if case.better else "ungated"
    return "one side" if case.verdict in ("added", "removed") else word(case)


def _remarks(comparison: Comparison) -> Notes | None:
    lines = tuple(Line(remark, "warn") for remark in summary.remarks(comparison))
    return Notes(name="remarks", lines=lines) if lines else None


def _flame_graphs(cases: Sequence[CaseVerdict]) -> FlameGraphs | None:
    graphs = tuple(
        FlameGraph(title=case.title, boxes=tuple(case.flame)) for case in cases if case.flame
    )
    return FlameGraphs(page_heading="Where the time went", graphs=graphs) if graphs else None


def _other_cases(
    comparison: Comparison, by_section: _CasesBySection, everything: bool
) -> FoldedCases | None:
    meanings = {"not reached": "not judged", **case_words.meanings(comparison)}
    groups = []
    for name, meaning in meanings.items():
        rows = tuple(
            case_words.row(case, comparison.commit_url, prominence=_prominence(case, everything))
            for case in by_section[name]
        )
        if rows:
            groups.append(CaseGroup(name=name, meaning=meaning, rows=rows))
    # The skipped cases follow under the same heading.
    if not (groups or by_section["skipped"]):
        return None
    return FoldedCases(page_heading="The other cases", groups=tuple(groups))


def _prominence(case: CaseVerdict, everything: bool) -> Prominence:
    if word(case) in ("not reached", "identical"):
        return Prominence.PAGE_ONLY
    timed_closely = (
        case.metric == "time" and case.basis == "measured"
    ) or case.counter in FORECASTS
    if case.pairs and (everything or timed_closely):
        return Prominence.EVERYWHERE
    return Prominence.FOLDED


def _skipped(cases: Sequence[CaseVerdict]) -> Notes | FoldedLists | None:
    if not cases:
        return None
    reasons = tuple(tables.skips(case.reason for case in cases))
    if len(reasons) <= _MOST_UNFOLDED_SKIPS:
        return Notes(name="skipped", lines=tuple(Line(reason, "dim") for reason in reasons))
    folded = FoldedList(
        label=f"{len(cases):,} skipped:", description="run on neither side", entries=reasons
    )
    return FoldedLists(name="skipped", lists=(folded,), digest=reasons)


def _run_details(comparison: Comparison) -> RunDetails:
    return RunDetails(
        base=_revision(comparison.base),
        head=_revision(comparison.head),
        settings=f"{comparison.size} size, {comparison.allocator} allocator",
        duration=f"{comparison.seconds:.0f} s",
        hardware="; ".join(map(str, comparison.hardware)),
    )


def _revision(side: Build) -> Revision:
    return Revision(label=side.label, commit="" if side.label == WORKING_TREE else side.commit[:8])
