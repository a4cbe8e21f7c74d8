"""The title, the body and the comments of a regression's GitHub issue."""

from torchpace.basics import units
from torchpace.records.regressions import Regression
from torchpace.regressions import wording
from torchpace.regressions.regression_markdown import (
    case_table,
    cause_sentence,
    code_block,
    reason_sentence,
)
from torchpace.render import tables, terminal

# This keeps the body within half of GitHub's limit, which leaves room for what people add.
_MOST_ROWS = 20


def title(regression: Regression) -> str:
    """It quotes nothing of the commit's message, whose author may be anyone."""
    first = regression.cases[0]
    label = terminal.text(" ".join(first.label.split())).plain[:120]
    # So that a case's name cannot mention a user.
    label = label.replace("@", "@\N{WORD JOINER}")
    others = {case.key for case in regression.cases if case.state != "dismissed"} - {first.key}
    if others:
        label += f" and {units.count(len(others), 'more case')}"
    when = "by" if wording.is_range(regression) else "since"
    return f"Performance regression {when} {regression.id}: {label}"


def body(regression: Regression, repository_url: str, site_url: str | None) -> str:
    link = _commit_links(repository_url)
    links = [f"[The changes]({repository_url}/compare/{regression.since}...{regression.commit})"]
    if site_url:
        page = f"{site_url.rstrip('/')}/regressions.html"
        links.append(f"[The history]({page}#regression-{regression.id})")
    standing = wording.standing(regression, link)
    paragraphs = [
        f"This regression is **{standing}**. {cause_sentence(regression, link)}",
        case_table(regression, wording.case_labeller(regression.cases), link, _MOST_ROWS),
        f"Measured on {tables.code(regression.cases[0].machine)}. {' · '.join(links)}",
    ]
    if regression.state == "open":
        paragraphs += [
            "This issue closes by itself when the cases recover. If the change is intended, add"
            " this line to the message of any new commit:",
            code_block(regression.accepting_line),
        ]
    return "\n\n".join(paragraphs)


def state_comment(regression: Regression, repository_url: str) -> str:
    """For when its state has changed."""
    link = _commit_links(repository_url)
    accepted_by, recovered_at = regression.accepted_by or "", regression.recovered_at or ""
    return {
        "open": "This regression is open again.",
        "accepted": f"Accepted as intended by {link(accepted_by)}.{reason_sentence(regression)}",
        "recovered": f"Recovered at {link(recovered_at)}.",
        "dismissed": "A later paired comparison did not bear this out.",
    }[regression.state]


def _commit_links(repository_url: str) -> wording.CommitFormat:
    return lambda commit: f"[`{wording.short_hash(commit)}`]({repository_url}/commit/{commit})"
