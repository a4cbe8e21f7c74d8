"""`regressions`."""

from typing import Annotated

import typer

from torchpace.cli import app as shared
from torchpace.cli.app import Size, app, examples


@app.command(
    epilog=examples(
        "regressions                            what is open, accepted or recovered",
        "regressions --confirm --budget 900     measure new steps in pairs, and bisect them",
        "regressions --since v1.0 --fail-on creep",
    )
)
def regressions(
    context: typer.Context,
    bench: shared.BenchOption = None,
    param: shared.ParamOption = None,
    machine: shared.MachineOption = None,
    since: Annotated[
        str | None, typer.Option(metavar="REF", help="Count creep from here, not the last tag.")
    ] = None,
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="Report creep that adds up to more than this.")
    ] = "5%",
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="Also exit 1 for creep or failing.")
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="First measure new steps in pairs, and bisect them.")
    ] = False,
    budget: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Start no further check after this long."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Measure dismissed and undecided steps again.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Leave nothing out.")] = False,
    json: shared.JsonOption = None,
    markdown: shared.MarkdownOption = None,
    size: Annotated[
        Size, typer.Option(help="The size whose steps --confirm measures.")
    ] = Size.quick,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    pytest_args: shared.PytestArgsOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """List the history's regressions. Exits 1 while one is open."""
    from torchpace.regressions import wording

    with shared.project(context) as project:
        result = project.regressions(
            bench=bench or (),
            param=shared.params(param),
            machine=machine,
            since=since,
            threshold=threshold,
            fail_on=fail_on or (),
            confirm=confirm,
            budget=budget,
            force=force,
            json=json,
            markdown=markdown,
        )
    wording.show(result, everything)
    raise typer.Exit(result.exit_status)
