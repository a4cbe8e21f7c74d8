"""A pull request's one comment.

The comparison comes from a job that ran the pull request's code, so it is only ever read as data:
validated, and rendered here. Which pull request it belongs to is GitHub's word alone.
"""

import json
import os
from pathlib import Path
from typing import Any

from torchpace import files
from torchpace.errors import UsageError
from torchpace.github.api import Api
from torchpace.records import Comparison
from torchpace.render import comparison as report
from torchpace.render import terminal

MARKER = "<!-- torchpace -->"
MAX_BYTES = 16 << 20


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise UsageError(f"{name} is not set. This command is a step of a GitHub workflow")
    return os.environ[name]


def post(path: Path) -> None:
    event = json.loads(files.read(Path(_variable("GITHUB_EVENT_PATH"))))
    repository = _variable("GITHUB_REPOSITORY")
    api = Api(_variable("GITHUB_API_URL"), repository, _variable("GITHUB_TOKEN"))
    commit, run, numbers = _subject(event, api)
    if not numbers:
        terminal.say(
            f"No open pull request is at {commit[:8]} any more, so there is nothing to say"
        )
        return
    problem = None
    try:
        verdict = report.markdown(_validated(path, commit))
    except UsageError as error:
        # The comment must not go on showing an earlier commit's verdict.
        problem, verdict = (
            error,
            "### torchpace: no verdict\n\nThe comparison gave no valid result.\n",
        )
    link = f"{_variable('GITHUB_SERVER_URL')}/{repository}/actions/runs/{run}"
    body = f"{MARKER}\n{verdict}\nFor {commit}. [The run and its full report]({link})\n"
    author = os.environ.get("TORCHPACE_COMMENT_AUTHOR", "github-actions[bot]")
    for number in numbers:
        comments = api.items(f"issues/{number}/comments")
        ours = (
            c
            for c in comments
            if (c["user"] or {}).get("login") == author and c["body"].startswith(MARKER)
        )
        if earlier := next(ours, None):
            api.request("PATCH", f"issues/comments/{earlier['id']}", json={"body": body})
        else:
            api.request("POST", f"issues/{number}/comments", json={"body": body})
        terminal.say(
            f"{'Updated the comment' if earlier else 'Commented'} on pull request {number}"
        )
    if problem:
        raise problem


def _subject(event: dict[str, Any], api: Api) -> tuple[str, str, list[int]]:
    """The commit that was compared, the run that did it, and the open pull requests at it."""
    if run := event.get("workflow_run"):
        # The event's own list of pull requests is empty for a fork.
        commit, run_id = run["head_sha"], run["id"]
        owner, branch = run["head_repository"]["owner"]["login"], run["head_branch"]
    elif pull := event.get("pull_request"):
        commit, run_id = pull["head"]["sha"], _variable("GITHUB_RUN_ID")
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
