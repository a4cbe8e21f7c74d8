"""A comparison as one offline page."""

import collections

from torchpace.compare import advice, case_words, chart, outcome, tests_report, work_report
from torchpace.compare.verdict import ordered
from torchpace.records import WORKING_TREE, CaseVerdict, Comparison
from torchpace.render import tables
from torchpace.render.templating import templates


def html(result: Comparison) -> str:
    cases, asked = ordered(result), set(map(id, result.asked_to_fail))
    sections = collections.defaultdict(list)
    for case in cases:
        sections["failing" if id(case) in asked else _section(case)].append(case)
    return (
        templates()
        .get_template("comparison.html")
        .render(
            result=result,
            cases=cases,
            sections=dict(sections),
            WORKING_TREE=WORKING_TREE,
            words=case_words,
            outcome=outcome,
            steps=advice,
            work=work_report,
            tests=tests_report,
            chart=chart.of(cases, result.rule.threshold),
            skips=tables.skips(case.reason for case in sections.get("skipped", ())),
        )
    )


def _section(case: CaseVerdict) -> str:
    if case_words.tone(case) == "bad":
        return "failing"
    if case.accepted:
        return "accepted"
    if case.changed:
        return "better" if case.better else "ungated"
    return "one side" if case.verdict in ("added", "removed") else case_words.word(case)
