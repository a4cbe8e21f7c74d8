"""The commands that store results or read them: `run`, `report` and `merge`."""

from pathlib import Path
from typing import Annotated

import typer

from torchpace.basics import units
from torchpace.cli import app as shared
from torchpace.cli.app import Format, Size, app, examples
from torchpace.errors import Exit, UsageError
from torchpace.options import flags

_PROBLEMS_SHOWN = 40


@app.command(
    epilog=examples(
        "run                                  HEAD",
        "run NEW --anchor v1.0                new commits, each also paired against v1.0",
        "run v1.0..main --steps 10 -b knn",
        "run --releases pytorch-ignite 0.4.10..0.5.5",
    )
)
def run(
    context: typer.Context,
    spec: Annotated[
        str | None,
        typer.Argument(
            metavar="[RANGE]", help="A ref, A..B, NEW, ALL, EXISTING, TAGS or HASHFILE:F."
        ),
    ] = None,
    bench: shared.BenchOption = None,
    param: shared.ParamOption = None,
    size: shared.SizeOption = Size.quick,
    steps: Annotated[
        int | None, typer.Option("-s", "--steps", min=1, metavar="N", help="Only N, evenly spread.")
    ] = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest N.")] = None,
    releases: Annotated[
        str | None, typer.Option(metavar="PACKAGE", help="RANGE is of this package's releases.")
    ] = None,
    anchor: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Also measure in pairs against REF; auto keeps the last."),
    ] = None,
    budget: shared.BudgetOption = None,
    force: Annotated[bool, typer.Option("--force", help="Measure stored cases again.")] = False,
    quick: Annotated[
        bool, typer.Option("-q", "--quick", help="Call each case once, and store nothing.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("-n", "--dry-run", help="Store nothing.")] = False,
    timings: shared.TimingsOption = False,
    shard: shared.ShardOption = None,
    machine: shared.MachineOption = None,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    pytest_args: shared.PytestArgsOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Benchmark commits and store the results. What is stored is not measured again."""
    from torchpace.render import tables, terminal
    from torchpace.render.timings import table
    from torchpace.store import stored_tables

    with shared.project(context) as project:
        result = project.run(
            spec,
            bench=bench or (),
            param=shared.params(param),
            steps=steps,
            last=last,
            releases=releases,
            anchor=anchor,
            budget=budget,
            force=force,
            quick=quick,
            dry_run=dry_run,
            shard=shard,
            machine=machine,
        )
    for line in result.carried if result.results else ["No new commits."]:
        terminal.say(line)
    for newest in result.results:
        tables.show(stored_tables.tables(newest, failures=False))
    if timings and result.results:
        tables.show([table(result.phases)])
    for problem in result.problems[:_PROBLEMS_SHOWN]:
        terminal.error(problem)
    if more := result.problems[_PROBLEMS_SHOWN:]:
        terminal.error(f"and {units.count(len(more), 'more failure')}; see torchpace report")
    saved = f"Results are in {result.folder}" if result.folder else "Nothing was stored"
    terminal.say(f"Took {result.seconds:.0f} s. {saved}")
    raise typer.Exit(result.exit_status)


@app.command(
    epilog=examples(
        "report", "report v1.0 --size full --format csv", "report pytorch-ignite==0.5.5"
    )
)
def report(
    context: typer.Context,
    commit: Annotated[str | None, typer.Argument(help="A ref or a pin. Default: HEAD.")] = None,
    bench: shared.BenchOption = None,
    param: shared.ParamOption = None,
    form: shared.FormatOption = Format.table,
    size: shared.SizeOption = Size.quick,
    machine: shared.MachineOption = None,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    repo: shared.RepoOption = None,
) -> None:
    """Show stored results as tables."""
    from torchpace.project import outputs
    from torchpace.render import tables, terminal
    from torchpace.store import stored_tables

    with shared.project(context) as project:
        result = project.report(
            commit, bench=bench or (), param=shared.params(param), machine=machine
        )
    if form is Format.table:
        tables.show(stored_tables.of_report(result))
    else:
        terminal.emit(outputs.text(result, form.value))


@app.command(
    epilog=examples(
        "merge shard-1/results shard-2/results     into this project's results",
        "merge shards/ --markdown comment.md       the files of compare --shard I/N --json",
    )
)
def merge(
    context: typer.Context,
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", resolve_path=True, help="What the shards wrote."),
    ],
    json: shared.JsonOption = None,
    markdown: shared.MarkdownOption = None,
    html: shared.HtmlOption = None,
    fail_on: shared.FailOnOption = None,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
) -> None:
    """Join the results, or the comparisons, of shards."""
    from torchpace.compare import report
    from torchpace.project import merge, outputs
    from torchpace.render import terminal

    files = outputs.ready(json=json, markdown=markdown, html=html)
    failing = flags.verdicts(fail_on)
    folders, comparisons = merge.find(paths, terminal.note)
    if comparisons:
        result = merge.comparisons(comparisons, failing)
        report.show(outputs.write(result, files))
        raise typer.Exit(result.exit_status)
    if files:
        raise UsageError("--json, --markdown and --html are for merging comparisons, not results")
    with shared.workspace(context) as workspace:
        merged = merge.results(folders, workspace.results, workspace.note)
    terminal.say(f"Merged {units.count(merged.files, 'result file')} into {workspace.results}")
    for problem in merged.problems:
        terminal.error(problem)
    raise typer.Exit(Exit.BROKEN if merged.problems else Exit.FINE)
