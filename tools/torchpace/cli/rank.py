"""`rank`."""

import inspect
import json as json_module
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from torchpace.cases import Plain
from torchpace.cli import app as shared
from torchpace.cli.app import Allocator, Format, Size, app, examples
from torchpace.errors import UsageError
from torchpace.options import released


def _with_spellings(command: Callable[..., None]) -> Callable[..., None]:
    """Put the released flags in the place of the command's `**spelled`, where typer looks."""
    flags: dict[str, object] = {}
    for name in released.PARAMS:
        option = typer.Option(metavar="LIST", help=f"--param {name}=… for each value, or all.")
        flags[name] = Annotated[str | None, option]
    for name, limits in released.SETTINGS.items():
        flags[name] = Annotated[int | None, shared.count(f"--set {name}=N.", *limits)]
    *own, spelled = inspect.signature(command).parameters.values()
    more = (
        inspect.Parameter(name, spelled.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    )
    vars(command)["__signature__"] = inspect.Signature([*own, *more])
    command.__annotations__.update(flags)
    return command


def _setting(text: str) -> tuple[str, Plain]:
    """A number, true or false as in JSON; any other value is text."""
    name, equals, words = text.partition("=")
    if not (name and equals):
        raise UsageError(f"--set takes NAME=VALUE, such as seed=3; not {text!r}")
    try:
        value = json_module.loads(words)
    except ValueError:
        return name, words
    return name, value if isinstance(value, int | float | str) else words


@app.command(
    epilog=examples(
        "rank",
        "rank WORKLOAD --size full --param device=cuda",
        "rank WORKLOAD --set seed=3 --html ranking.html",
        "rank --store",
    )
)
@_with_spellings
def rank(
    context: typer.Context,
    workload: Annotated[str | None, typer.Argument(help="Default: all of them.")] = None,
    bench: shared.BenchOption = None,
    param: shared.ParamOption = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A one-off setting. May be repeated."),
    ] = None,
    size: shared.SizeOption = Size.quick,
    repeats: Annotated[int | None, shared.count("Exactly this many rounds.", 2, 1000)] = None,
    budget: shared.BudgetOption = None,
    name: Annotated[str | None, typer.Option(help="The run's name in the tables.")] = None,
    allocator: shared.AllocatorOption = Allocator.stock,
    store: Annotated[
        bool, typer.Option("--store", help="Rank HEAD's suite, and keep the result for the site.")
    ] = False,
    machine: shared.MachineOption = None,
    form: shared.FormatOption = Format.table,
    json: shared.JsonOption = None,
    markdown: shared.MarkdownOption = None,
    csv: Annotated[Path | None, shared.output("--csv", "Write the result as CSV.")] = None,
    html: shared.HtmlOption = None,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    pytest_args: shared.PytestArgsOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
    **spelled: Any,
) -> None:
    """Rank a workload's variants, measured taking turns in the working tree."""
    from torchpace.project import outputs
    from torchpace.ranking import ranking_tables
    from torchpace.render import tables, terminal

    with shared.project(context) as project:
        result = project.rank(
            workload,
            bench=bench or (),
            param=shared.params(param),
            set=dict(map(_setting, settings or ())),
            repeats=repeats,
            budget=budget,
            name=name,
            allocator=allocator.value,
            store=store,
            machine=machine,
            json=json,
            markdown=markdown,
            csv=csv,
            html=html,
            **spelled,
        )
    if form is Format.table:
        tables.show(ranking_tables.report(result))
    else:
        terminal.emit(outputs.text(result, form.value))
    if not any(row.seconds for row in result.rows):
        terminal.error("nothing was measured")
    raise typer.Exit(result.exit_status)
