"""`ci`: the steps of the GitHub workflows that are also of use by hand."""

from pathlib import Path
from typing import Annotated

import typer

from torchpace.cli.app import BUILDING, Keywords, app, command, examples, open_workspace
from torchpace.options import requests

_COMMENT_OUTCOMES = {
    "made": "Commented",
    "updated": "Updated the comment",
    "kept": "The comment is up to date",
    "needless": "There is nothing to act on, so there is no comment",
}

ci = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(ci, name="ci", help="The steps of the GitHub workflows.")


@command(requests.Results, "ci pull", without=[*BUILDING, "size", "repo", "gpu"], group=ci)
def pull(keywords: Keywords) -> None:
    """Merge the results branch into the results folder."""
    from torchpace.github.branch import ResultsBranch
    from torchpace.render import terminal

    request = requests.Results(**keywords)
    with open_workspace(request) as workspace:
        terminal.say(ResultsBranch(workspace, request.remote, request.branch).pull())


@command(requests.Results, "ci push", without=[*BUILDING, "size", "repo", "gpu"], group=ci)
def push(keywords: Keywords) -> None:
    """Merge the results folder into the results branch. Runs that race lose nothing."""
    from torchpace.github.branch import ResultsBranch
    from torchpace.render import terminal

    request = requests.Results(**keywords)
    with open_workspace(request) as workspace:
        terminal.say(ResultsBranch(workspace, request.remote, request.branch).push())


@ci.command(epilog=examples("ci comment comparison.json"))
def comment(
    comparison: Annotated[Path, typer.Argument(help="What `compare --json` or `merge` wrote.")],
    quiet: Annotated[
        bool, typer.Option("--quiet", help="Make no new comment unless it calls for action.")
    ] = False,
) -> None:
    """Post or update a pull request's one comment."""
    from torchpace.github import comment
    from torchpace.render import terminal

    posted = comment.post(comparison, quiet)
    if not posted.comments:
        terminal.say(
            f"No open pull request is at {posted.commit[:8]} any more, so there is nothing to say"
        )
    for number, outcome in posted.comments.items():
        terminal.say(f"{_COMMENT_OUTCOMES[outcome]} on pull request {number}")
    if posted.problem:
        raise posted.problem


@command(
    requests.Issues,
    "ci issues --site https://example.github.io/project --label slow",
    without=[*BUILDING, "size", "gpu"],
    group=ci,
)
def issues(keywords: Keywords) -> None:
    """Keep one GitHub issue for each confirmed regression, and close it on recovery."""
    from torchpace.github.issues import keep
    from torchpace.render import terminal

    request = requests.Issues(**keywords)
    with open_workspace(request) as workspace:
        for line in keep(workspace, request):
            terminal.say(line)
