"""`explain`."""

from pathlib import Path
from typing import Annotated

import typer

from torchpace.cli import app as shared
from torchpace.cli.app import Size, app, examples


@app.command(
    epilog=examples(
        "explain Softmax --param variant=by_hand",
        "explain 'Model.time_forward.*compile' --output traces",
        "explain 'model.Model.time_forward(eager, cpu)' main HEAD",
    )
)
def explain(
    context: typer.Context,
    case: Annotated[str, typer.Argument(help="A case's name, or a regular expression for it.")],
    base: Annotated[str | None, typer.Argument(help="With BASE, show the difference.")] = None,
    head: Annotated[str | None, typer.Argument(help="Default: the working tree.")] = None,
    param: shared.ParamOption = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="For the trace and generated code."),
    ] = None,
    size: shared.SizeOption = Size.quick,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    pytest_args: shared.PytestArgsOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Show a case's operators, memory and Python calls, or how they differ."""
    from torchpace.cases import Selection
    from torchpace.reasons import explain, profile_tables, why
    from torchpace.render import tables, terminal

    folder = explain.Output(output and output.absolute(), Path("explain").absolute())
    with shared.workspace(context) as workspace:
        selection = Selection([case], shared.params(param))
        found = explain.explain(workspace, selection, base, head, folder)
    terminal.say(f"{found.case.label}    {' → '.join(found.labels)}\n", "bold")
    if base:
        for line in found.why[:8]:
            terminal.say(
                f"why: {line}" if line != why.NOTHING else "No difference that a profile shows."
            )
        terminal.say("")
        tables.show(profile_tables.difference(*found.profiles))
    else:
        tables.show(profile_tables.single(found.profiles[0]))
    for file in (file for one in found.profiles for file in one.files):
        terminal.say(
            f"Wrote {file}" + " (open it at https://ui.perfetto.dev)" * file.endswith("trace.json")
        )
