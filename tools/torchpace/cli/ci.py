"""`ci`: the steps of the GitHub workflows."""

from pathlib import Path
from typing import Annotated

import typer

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

    with shared.workspace(context) as workspace:
        ResultsBranch(workspace, remote, branch).pull()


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

    with shared.workspace(context) as workspace:
        ResultsBranch(workspace, remote, branch).push()


@ci.command(epilog=examples("ci comment comparison.json"))
def comment(
    comparison: Annotated[Path, typer.Argument(help="What `compare --json` or `merge` wrote.")],
) -> None:
    """Post or update a pull request's one comment."""
    from torchpace.github import comment

    comment.post(comparison)
