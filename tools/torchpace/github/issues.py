"""One issue for each confirmed regression.

GitHub is the only record of what has been filed: each issue's body starts with a mark that names
its regression. So a run that is cut off anywhere can simply be run again.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pydantic

from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.github import runner
from torchpace.github.rest import Api, Json
from torchpace.options import flags, requests
from torchpace.records import Document
from torchpace.records.regressions import Regression, State
from torchpace.regressions import finding, issue_text
from torchpace.regressions import wording as words

_START, _END = "<!-- torchpace regression ", "<!-- torchpace: write below this line -->"
# Users' words are in code spans or after other text, so none of them can make such a line.
_OUR_SECTION = re.compile(
    rf"^{_START}(\{{[^\n]*\}}) -->$(?:.*?^{_END}$|.*)", re.MULTILINE | re.DOTALL
)


class _Mark(Document):
    """The regression as it was when its issue was last written."""

    # Digests, which are safe inside an HTML comment. Histories that share a repository's issues
    # differ in their project or their machines.
    project: str
    machines: list[str]
    title: str
    commit: str
    state: State


class _Issue(NamedTuple):
    number: int
    open: bool
    title: str
    body: str
    mark: _Mark


def keep(workspace: Workspace, request: requests.Issues) -> Iterator[str]:
    """Gives how the history stands, and then a line for each change to an issue."""
    tracker = IssueTracker(
        workspace, request.site, flags.names("label", request.label), request.dry_run
    )
    result = finding.regressions(workspace, requests.Regressions())
    yield words.headline(result)
    for line in tracker.update(result.regressions):
        yield f"{line} (dry run)" if request.dry_run else line


class IssueTracker:
    def __init__(
        self, workspace: Workspace, site: str | None, labels: Sequence[str], dry_run: bool
    ) -> None:
        if site and not re.fullmatch(r"https?://[^\s()<>]+", site):
            raise UsageError(f"--site takes the published site's address, not {site!r}")
        self._api, self._note = Api.of_workflow("issues: write"), workspace.note
        self._site, self._labels, self._dry_run = site, list(labels), dry_run
        # The issues of suites with separate histories must not be taken for each other.
        first = next((suite.history_name for suite in workspace.named_suites), "asv")
        apart = (suite.history_name for suite in workspace.named_suites if suite.stored_apart)
        self._project = _digest(f"{workspace.name} {next(apart, first)}")
        # The commits may be another repository's, as a subject's are.
        commit_url = str(workspace.conf.show_commit_url)
        self._repository_url = (
            commit_url.removesuffix("/commit/")
            if re.fullmatch(r"https://\S+/commit/", commit_url)
            else runner.repository_url()
        )

    def update(self, regressions: Sequence[Regression]) -> Iterator[str]:
        """Gives a line for each change, once it is made."""
        filed: dict[str, list[_Issue]] = {regression.commit: [] for regression in regressions}
        for issue in self._our_issues():
            if regression := _regression_of(issue.mark, regressions):
                filed[regression.commit].append(issue)
            elif issue.open:
                self._note(
                    f"issue #{issue.number} stays open: these results no longer show a step at"
                    f" {issue.mark.commit[:8]}, nor its recovery. Close it if it is settled"
                )
        for regression in reversed(regressions):
            # One that people have closed, perhaps as a duplicate, gives way to one that is open.
            issues = sorted(
                filed[regression.commit], key=lambda issue: (not issue.open, issue.number)
            )
            if issues:
                yield from self._refresh(issues[0], regression)
                yield from (
                    self._close_duplicate(duplicate, issues[0])
                    for duplicate in issues[1:]
                    if duplicate.open
                )
            elif regression.state == "open" and regression.confirmation == "confirmed":
                yield self._open(regression)
            elif regression.state == "open":
                self._note(f"{regression.id} has no issue: it is {words.standing(regression)}")

    def _our_issues(self) -> Iterator[_Issue]:
        # Oldest first, so that an issue which is opened meanwhile does not shift the pages.
        query = {"state": "all", "creator": self._api.author, "sort": "created", "direction": "asc"}
        for item in filter(self._api.wrote, self._api.items("issues", **query)):
            # A body that has been edited in a browser has CRLF.
            body = (item.get("body") or "").replace("\r\n", "\n")
            if "pull_request" in item or not (section := _OUR_SECTION.search(body)):
                continue
            try:
                mark = _Mark.model_validate_json(section[1])
            except pydantic.ValidationError:
                raise UsageError(
                    f"the first line of issue #{item['number']} is damaged, or needs a later"
                    " torchpace. Upgrade torchpace, or delete that line"
                ) from None
            if mark.project == self._project:
                yield _Issue(
                    number=item["number"],
                    open=item["state"] == "open",
                    title=item["title"],
                    body=body,
                    mark=mark,
                )

    def _section(self, regression: Regression) -> str:
        """Our part of the issue's body. People may write below it."""
        mark = _Mark(
            project=self._project,
            machines=_machines(regression),
            title=_digest(issue_text.title(regression)),
            commit=regression.commit,
            state=regression.state,
        )
        description = issue_text.body(regression, self._repository_url, self._site)
        return f"{_START}{mark.to_json(None).strip()} -->\n\n{description}\n\n{_END}"

    def _open(self, regression: Regression) -> str:
        def find_issue() -> Json | None:
            for issue in self._our_issues():
                mark = issue.mark
                if mark.commit == regression.commit and _regression_of(mark, [regression]):
                    return {"number": issue.number, "user": {"login": self._api.author}}
            return None

        if self._dry_run:
            return f"Opened an issue for {regression.id}"
        fields = {
            "title": issue_text.title(regression),
            "body": self._section(regression),
            "labels": self._labels,
        }
        number = self._api.create("issues", fields, find_issue)["number"]
        return f"Opened issue #{number} for {regression.id}"

    def _refresh(self, issue: _Issue, regression: Regression) -> Iterator[str]:
        """It is closed or reopened only when the state changes, so what a person decides stands."""
        changes: Json = {}
        body = _OUR_SECTION.sub(lambda _: self._section(regression), issue.body, count=1)
        if body != issue.body:
            changes["body"] = body
        title = issue_text.title(regression)
        # A title that a person has edited is left alone.
        if title != issue.title and _digest(issue.title) == issue.mark.title:
            changes["title"] = title
        verb, is_open = "Updated", regression.state == "open"
        if regression.state != issue.mark.state and issue.open != is_open:
            verb = "Reopened" if is_open else "Closed"
            reason = {"open": "reopened", "recovered": "completed"}.get(
                regression.state, "not_planned"
            )
            changes |= {"state": "open" if is_open else "closed", "state_reason": reason}
            self._comment(issue, issue_text.state_comment(regression, self._repository_url))
        elif is_open and not issue.open:
            self._note(
                f"issue #{issue.number} is closed, but {regression.id} is still open. To accept"
                f" it, add this to a commit's message: {regression.accepting_line}"
            )
        if changes:
            self._edit(issue, changes)
            yield f"{verb} issue #{issue.number}: {regression.id} is {words.standing(regression)}"

    def _close_duplicate(self, duplicate: _Issue, kept: _Issue) -> str:
        """Two ranges can turn out to have one cause."""
        self._comment(duplicate, f"Duplicate of #{kept.number}")
        self._edit(duplicate, {"state": "closed", "state_reason": "not_planned"})
        return f"Closed issue #{duplicate.number}: it has the same cause as #{kept.number}"

    def _edit(self, issue: _Issue, changes: Json) -> None:
        if not self._dry_run:
            self._api.request("PATCH", f"issues/{issue.number}", json=changes)

    def _comment(self, issue: _Issue, text: str) -> None:
        path = f"issues/{issue.number}/comments"

        def find_comment() -> Json | None:
            """Our latest comment, if it already says this."""
            comments = list(filter(self._api.wrote, self._api.items(path)))
            return comments[-1] if comments and comments[-1]["body"] == text else None

        if not self._dry_run and not find_comment():
            self._api.create(path, {"body": text}, find_comment)


def _regression_of(mark: _Mark, regressions: Sequence[Regression]) -> Regression | None:
    """The one at the mark's commit, or else the one that a bisection has narrowed it to."""
    on_its_machines = [
        regression for regression in regressions if set(mark.machines) & set(_machines(regression))
    ]
    at_its_commit = [
        regression for regression in on_its_machines if regression.commit == mark.commit
    ]
    narrowed = [
        regression for regression in on_its_machines if mark.commit[:8] in regression.formerly
    ]
    candidates = [*at_its_commit, *narrowed]
    # A confirmed one comes first: what is left at the old commit may be only a dismissed step.
    for regression in candidates:
        if any(case.confirmation == "confirmed" for case in regression.cases):
            return regression
    return candidates[0] if candidates else None


def _machines(regression: Regression) -> list[str]:
    return sorted({_digest(case.machine) for case in regression.cases})


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
