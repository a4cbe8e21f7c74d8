"""A pull request's one comment.

The comparison comes from a job that ran the pull request's code, so it is only ever read as data:
validated, and rendered here. Which pull request it belongs to is GitHub's word alone.
"""

from pathlib import Path
from typing import Literal, NamedTuple

from torchpace.basics import files
from torchpace.errors import Exit, UsageError
from torchpace.github import runner
from torchpace.github.rest import Api, Json
from torchpace.records import Comparison
from torchpace.records.comparison import REVIEW
from torchpace.report import formats

MARKER = "<!-- torchpace -->"
MAX_BYTES = 16 << 20
# A file of this name beside the comparison carries the setting `quiet` to a later workflow.
QUIET = "quiet"

Done = Literal["made", "updated", "kept", "needless"]


class Posted(NamedTuple):
    commit: str
    # By the number of each open pull request that is at the commit.
    comments: dict[int, Done]
    # Why the comments have no verdict.
    problem: UsageError | None = None


def post(path: Path, quiet: bool = False) -> Posted:
    """With `quiet`, a verdict that calls for nothing only takes the place of an earlier one."""
    event, api = runner.event(), Api.of_workflow("pull-requests: write")
    commit, run, numbers = _subject(event, api)
    if not numbers:
        return Posted(commit, {})
    problem, wanted = None, True
    try:
        comparison = _validated(path, commit)
        verdict = formats.as_markdown(comparison)
        wanted = not (quiet or path.with_name(QUIET).exists()) or _calls_for_action(comparison)
    except UsageError as error:
        # The comment must not go on showing an earlier commit's verdict.
        problem = error
        verdict = "### torchpace: no verdict\n\nThe comparison gave no valid result.\n"
    link = f"{runner.variable('GITHUB_SERVER_URL')}/{runner.variable('GITHUB_REPOSITORY')}"
    link += f"/actions/runs/{run}"
    footer = f"For {commit}. [The run and its full report]({link})"
    body = f"{MARKER}\n{verdict}\n{footer}\n"
    home = event.get("workflow_run", {}).get("head_repository", {}).get("full_name")
    if problem and home == runner.variable("GITHUB_REPOSITORY"):
        # A run of the repository's own may have commented, and uploaded under another name.
        earlier = (_ours(api, number) for number in numbers)
        if all(one and footer in one["body"] for one in earlier):
            return Posted(commit, dict.fromkeys(numbers, "kept"))
    return Posted(commit, {n: _write(api, n, body, wanted) for n in numbers}, problem)


def _calls_for_action(comparison: Comparison) -> bool:
    """Whether it fails, or passes with something that a reviewer should weigh."""
    doubts = (c.worse or c.suspect or c.not_compared or c.not_reached for c in comparison.cases)
    return bool(
        comparison.exit_status != Exit.FINE
        or any(doubts)
        or any(row.head > row.base for row in comparison.work)
        or (comparison.tests and comparison.tests.not_run)
        or comparison.ended_by
        or any(note.endswith(REVIEW) for note in comparison.notes)
    )


def _ours(api: Api, number: int) -> Json | None:
    comments = filter(api.wrote, api.items(f"issues/{number}/comments"))
    return next((one for one in comments if one["body"].startswith(MARKER)), None)


def _write(api: Api, number: int, body: str, wanted: bool) -> Done:
    if earlier := _ours(api, number):
        if earlier["body"].strip() == body.strip():
            return "kept"
        api.request("PATCH", f"issues/comments/{earlier['id']}", json={"body": body})
        return "updated"
    if not wanted:
        return "needless"
    api.create(f"issues/{number}/comments", {"body": body}, lambda: _ours(api, number))
    return "made"


def _subject(event: Json, api: Api) -> tuple[str, str, list[int]]:
    """The commit that was compared, the run that did it, and the open pull requests at it."""
    if run := event.get("workflow_run"):
        # The event's own list of pull requests is empty for a fork.
        commit, run_id = run["head_sha"], run["id"]
        owner, branch = run["head_repository"]["owner"]["login"], run["head_branch"]
    elif pull := event.get("pull_request"):
        commit, run_id = pull["head"]["sha"], runner.variable("GITHUB_RUN_ID")
        owner, branch = pull["head"]["repo"]["owner"]["login"], pull["head"]["ref"]
    else:
        raise UsageError("a comment needs a workflow_run or a pull_request event")
    pulls = api.items("pulls", state="open", head=f"{owner}:{branch}")
    return commit, run_id, [pull["number"] for pull in pulls if pull["head"]["sha"] == commit]


def _validated(path: Path, commit: str) -> Comparison:
    if not path.is_file() or path.is_symlink():
        raise UsageError(f"{path} is missing, so the comparison did not finish")
    comparison = files.load(path, Comparison, MAX_BYTES)
    if comparison.head.commit != commit:
        raise UsageError(f"{path} is not a comparison of {commit}")
    return comparison
