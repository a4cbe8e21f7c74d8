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
_OURS = re.compile(rf"^{_START}(\{{[^\n]*\}}) -->$(?:.*?^{_END}$|.*)", re.MULTILINE | re.DOTALL)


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
    tracker = Issues(workspace, request.site, flags.names("label", request.label), request.dry_run)
    result = finding.regressions(workspace, requests.Regressions())
    yield words.headline(result)
    yield from (
        done + " (dry run)" * request.dry_run for done in tracker.update(result.regressions)
    )


class Issues:
    def __init__(
        self, workspace: Workspace, site: str | None, labels: Sequence[str], dry_run: bool
    ) -> None:
        if site and not re.fullmatch(r"https?://[^\s()<>]+", site):
            raise UsageError(f"--site takes the published site's address, not {site!r}")
        self._api, self._note = Api.of_workflow("issues: write"), workspace.note
        self._site, self._labels, self._dry_run = site, list(labels), dry_run
        self._project = _digest(f"{workspace.name} {'pytest' if workspace.pytest else 'asv'}")
        # The commits may be another repository's, as a subject's are.
        commits = str(workspace.conf.show_commit_url)
        self._url = (
            commits.removesuffix("/commit/")
            if re.fullmatch(r"https://\S+/commit/", commits)
            else "/".join(map(runner.variable, ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY")))
        )

    def update(self, regressions: Sequence[Regression]) -> Iterator[str]:
        """Gives a line for each change, once it is made."""
        filed: dict[str, list[_Issue]] = {one.commit: [] for one in regressions}
        for issue in self._listed():
            if one := _regression_of(issue.mark, regressions):
                filed[one.commit].append(issue)
            elif issue.open:
                self._note(
                    f"issue #{issue.number} stays open: these results no longer show a step at"
                    f" {issue.mark.commit[:8]}, nor its recovery. Close it if it is settled"
                )
        for one in reversed(regressions):
            # One that people have closed, perhaps as a duplicate, gives way to one that is open.
            issues = sorted(filed[one.commit], key=lambda issue: (not issue.open, issue.number))
            if issues:
                yield from self._refresh(issues[0], one)
                yield from (self._merge(extra, issues[0]) for extra in issues[1:] if extra.open)
            elif one.state == "open" and one.confirmation == "confirmed":
                yield self._open(one)
            elif one.state == "open":
                self._note(f"{one.id} has no issue: it is {words.standing(one)}")

    def _listed(self) -> Iterator[_Issue]:
        # Oldest first, so that an issue which is opened meanwhile does not shift the pages.
        query = {"state": "all", "creator": self._api.author, "sort": "created", "direction": "asc"}
        for item in filter(self._api.wrote, self._api.items("issues", **query)):
            # A body that has been edited in a browser has CRLF.
            body = (item.get("body") or "").replace("\r\n", "\n")
            if "pull_request" in item or not (found := _OURS.search(body)):
                continue
            try:
                mark = _Mark.model_validate_json(found[1])
            except pydantic.ValidationError:
                raise UsageError(
                    f"the first line of issue #{item['number']} is damaged, or needs a later"
                    " torchpace. Upgrade torchpace, or delete that line"
                ) from None
            if mark.project == self._project:
                yield _Issue(item["number"], item["state"] == "open", item["title"], body, mark)

    def _text(self, one: Regression) -> str:
        mark = _Mark(
            project=self._project,
            machines=_machines(one),
            title=_digest(issue_text.title(one)),
            commit=one.commit,
            state=one.state,
        )
        about = issue_text.body(one, self._url, self._site)
        return f"{_START}{mark.to_json(None).strip()} -->\n\n{about}\n\n{_END}"

    def _open(self, one: Regression) -> str:
        def made() -> Json | None:
            ours = (issue for issue in self._listed() if _regression_of(issue.mark, [one]))
            found = next((issue for issue in ours if issue.mark.commit == one.commit), None)
            return found and {"number": found.number, "user": {"login": self._api.author}}

        if self._dry_run:
            return f"Opened an issue for {one.id}"
        new = {"title": issue_text.title(one), "body": self._text(one), "labels": self._labels}
        return f"Opened issue #{self._api.create('issues', new, made)['number']} for {one.id}"

    def _refresh(self, issue: _Issue, one: Regression) -> Iterator[str]:
        """It is closed or reopened only when the state changes, so what a person decides stands."""
        changes: Json = {}
        body = _OURS.sub(lambda _: self._text(one), issue.body, count=1)
        if body != issue.body:
            changes["body"] = body
        title = issue_text.title(one)
        if title != issue.title and _digest(issue.title) == issue.mark.title:
            changes["title"] = title
        done, still = "Updated", one.state == "open"
        if one.state != issue.mark.state and issue.open != still:
            done = "Reopened" if still else "Closed"
            reason = {"open": "reopened", "recovered": "completed"}.get(one.state, "not_planned")
            changes |= {"state": "open" if still else "closed", "state_reason": reason}
            self._comment(issue, issue_text.state_comment(one, self._url))
        elif still and not issue.open:
            self._note(
                f"issue #{issue.number} is closed, but {one.id} is still open. To accept it, add"
                f" this to a commit's message: {one.accepting_line}"
            )
        if changes:
            self._edit(issue, changes)
            yield f"{done} issue #{issue.number}: {one.id} is {words.standing(one)}"

    def _merge(self, extra: _Issue, kept: _Issue) -> str:
        """Two ranges can turn out to have one cause."""
        self._comment(extra, f"Duplicate of #{kept.number}")
        self._edit(extra, {"state": "closed", "state_reason": "not_planned"})
        return f"Closed issue #{extra.number}: it has the same cause as #{kept.number}"

    def _edit(self, issue: _Issue, changes: Json) -> None:
        if not self._dry_run:
            self._api.request("PATCH", f"issues/{issue.number}", json=changes)

    def _comment(self, issue: _Issue, text: str) -> None:
        path = f"issues/{issue.number}/comments"

        def said() -> Json | None:
            last = [*filter(self._api.wrote, self._api.items(path))][-1:]
            return next((comment for comment in last if comment["body"] == text), None)

        if not self._dry_run and not said():
            self._api.create(path, {"body": text}, said)


def _regression_of(mark: _Mark, regressions: Sequence[Regression]) -> Regression | None:
    """The one at the mark's commit, or else the one that a bisection has narrowed it to."""
    near = [one for one in regressions if set(mark.machines) & set(_machines(one))]
    same = [one for one in near if one.commit == mark.commit]
    narrowed = [one for one in near if mark.commit[:8] in one.formerly]
    # What is left at the old commit may be only a step that was dismissed.
    found = [*same, *narrowed]
    confirmed = [one for one in found if any(c.confirmation == "confirmed" for c in one.cases)]
    return next(iter(confirmed or found), None)


def _machines(one: Regression) -> list[str]:
    return sorted({_digest(case.machine) for case in one.cases})


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
