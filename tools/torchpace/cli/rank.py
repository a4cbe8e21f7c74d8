"""`rank`."""

from pathlib import Path
from typing import Annotated

import typer

from torchpace.cli import app as shared
from torchpace.cli.app import Allocator, Format, Size, app, examples


@app.command(
    epilog=examples(
        "rank",
        "rank knn --size full --threads 1,2,4",
        "rank metrics --world-size 1,2 --name my-run --format csv",
        "rank sparse --seed 3 --count 50 --html sparse.html",
    )
)
def rank(
    context: typer.Context,
    workload: Annotated[str | None, typer.Argument(help="Default: all of them.")] = None,
    bench: shared.BenchOption = None,
    param: shared.ParamOption = None,
    size: shared.SizeOption = Size.quick,
    device: Annotated[str, typer.Option(metavar="LIST", help="cpu, cuda or all.")] = "cpu",
    dtype: Annotated[str, typer.Option(metavar="LIST", help="Mat-vec's dtypes.")] = "float32",
    threads: Annotated[str, typer.Option(metavar="LIST", help="kNN's thread counts.")] = "1",
    metric_device: Annotated[
        str | None, typer.Option(metavar="LIST", help="Default: as --device.")
    ] = None,
    world_size: Annotated[str, typer.Option(metavar="LIST", help="The metrics' ranks.")] = "1",
    seed: Annotated[int | None, shared.count("The inputs' seed.", 0, 2**31)] = None,
    count: Annotated[int | None, shared.count("Sparse configurations.", most=1000)] = None,
    batch_size: Annotated[int | None, shared.count("The metrics' batch size.")] = None,
    iterations: Annotated[int | None, shared.count("The metrics' iterations.")] = None,
    epochs: Annotated[int | None, shared.count("The metrics' epochs.")] = None,
    repeats: Annotated[int | None, shared.count("Exactly this many rounds.", 2, 1000)] = None,
    budget: shared.BudgetOption = None,
    name: Annotated[str | None, typer.Option(help="The run's name in the tables.")] = None,
    allocator: shared.AllocatorOption = Allocator.stock,
    form: shared.FormatOption = Format.table,
    json: shared.JsonOption = None,
    markdown: shared.MarkdownOption = None,
    csv: Annotated[Path | None, shared.output("--csv", "Write the result as CSV.")] = None,
    html: shared.HtmlOption = None,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Rank a workload's variants, measured taking turns in the working tree."""
    from torchpace.render import outputs, ranking, tables, terminal

    axes = {
        "device": device,
        "dtype": dtype,
        "threads": threads,
        "metric_device": metric_device or device,
        "world_size": world_size,
    }
    settings = {
        "seed": seed,
        "count": count,
        "batch_size": batch_size,
        "iterations": iterations,
        "epochs": epochs,
    }
    narrowed = {
        axis: text.replace(",", " ").split() for axis, text in axes.items() if text != "all"
    }
    with shared.project(context) as project:
        result = project.rank(
            workload,
            bench=bench or (),
            param=narrowed | shared.params(param),
            set={key: value for key, value in settings.items() if value is not None},
            repeats=repeats,
            budget=budget,
            name=name,
            allocator=allocator.value,
            json=json,
            markdown=markdown,
            csv=csv,
            html=html,
        )
    if form is Format.table:
        tables.show(ranking.report(result))
    else:
        terminal.emit(outputs.text(result, form.value))
    if not any(row.seconds for row in result.rows):
        terminal.error("nothing was measured")
    raise typer.Exit(result.exit_status)
