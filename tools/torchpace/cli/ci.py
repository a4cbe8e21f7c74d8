"""`ci`: the steps of the GitHub workflows."""

from pathlib import Path
from typing import Annotated

import typer

from torchpace.basics import units
from torchpace.cli import app as shared
from torchpace.cli.app import app, examples

ci = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(ci, name="ci", help="The steps of the GitHub workflows.")

BranchOption = Annotated[str, typer.Option(help="The branch that holds the results.")]
RemoteOption = Annotated[str, typer.Option(help="A remote's name or URL.")]


@ci.command(epilog=examples("ci pull"))
def pull(
    context: typer.Context,
    branch: BranchOption = "results",
    remote: RemoteOption = "origin",
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
) -> None:
    """Merge the results branch into the results folder."""
    from torchpace.github.branch import ResultsBranch
    from torchpace.render import terminal

    with shared.workspace(context) as workspace:
        results = ResultsBranch(workspace, remote, branch)
        taken = results.pull()
    terminal.say(f"Took {units.count(taken, 'result file')} from {results.ref}")


@ci.command(epilog=examples("ci push"))
def push(
    context: typer.Context,
    branch: BranchOption = "results",
    remote: RemoteOption = "origin",
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
) -> None:
    """Merge the results folder into the results branch. Runs that race lose nothing."""
    from torchpace.github.branch import ResultsBranch
    from torchpace.render import terminal

    with shared.workspace(context) as workspace:
        results = ResultsBranch(workspace, remote, branch)
        outcome = results.push()
    words = {
        "no results": "There are no results to push",
        "nothing new": f"{results.ref} has these results already",
        "pushed": f"Pushed the results to {results.ref}",
    }
    terminal.say(words[outcome])


@ci.command(epilog=examples("ci comment comparison.json"))
def comment(
    comparison: Annotated[Path, typer.Argument(help="What `compare --json` or `merge` wrote.")],
) -> None:
    """Post or update a pull request's one comment."""
    from torchpace.github import comment
    from torchpace.render import terminal

    posted = comment.post(comparison)
    if not posted.comments:
        terminal.say(
            f"No open pull request is at {posted.commit[:8]} any more, so there is nothing to say"
        )
    for number, what in posted.comments.items():
        done = "Commented" if what == "made" else "Updated the comment"
        terminal.say(f"{done} on pull request {number}")
    if posted.problem:
        raise posted.problem


@ci.command(epilog=examples("ci issues --site https://example.github.io/project --label slow"))
def issues(
    context: typer.Context,
    site: Annotated[
        str | None, typer.Option(metavar="URL", help="The published site, to link to.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="For new issues. May be repeated.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("-n", "--dry-run", help="Say what would change, and change nothing.")
    ] = False,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    repo: shared.RepoOption = None,
) -> None:
    """Keep one GitHub issue for each confirmed regression, and close it on recovery."""
    from torchpace.github.issues import Issues
    from torchpace.regressions import finding
    from torchpace.regressions.wording import headline
    from torchpace.render import terminal

    with shared.workspace(context) as workspace:
        tracker = Issues(workspace, site, label or (), dry_run)
        result = finding.regressions(workspace, finding.Request())
    terminal.say(headline(result))
    for done in tracker.update(result.regressions):
        terminal.say(f"{done}{' (dry run)' * dry_run}")
