"""Arguments of the commands that store results or read them."""

from pathlib import Path
from typing import Annotated

import typer

from torchpace.cases import Shard
from torchpace.cli import app as shared
from torchpace.cli.app import Format, Size, app, examples, open_project


@app.command(
    epilog=examples(
        "run                                  HEAD",
        "run NEW --anchor v1.0                new commits, each also paired against v1.0",
        "run v1.0..main --steps 10 -b knn",
        "run --releases pytorch-ignite 0.4.10..0.5.5",
    )
)
def run(
    spec: Annotated[
        str | None,
        typer.Argument(
            metavar="[RANGE]", help="A ref, A..B, NEW, ALL, EXISTING, TAGS or HASHFILE:F."
        ),
    ] = None,
    bench: shared.BenchOption = None,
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
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Benchmark commits and store the results. What is stored is not measured again."""
    from packaging.utils import canonicalize_name

    from torchpace.commands import run

    if spec and spec.startswith("HASHFILE:") and spec != "HASHFILE:-":
        spec = f"HASHFILE:{Path(spec.removeprefix('HASHFILE:')).absolute()}"
    request = run.Request(
        spec=spec,
        releases=releases and canonicalize_name(releases),
        bench=bench or (),
        steps=steps,
        last=last,
        shard=Shard.parse(shard) if shard else None,
        machine=machine,
        anchor=anchor,
        budget=budget,
        force=force,
        quick=quick,
        dry_run=dry_run,
        timings=timings,
    )
    raise typer.Exit(run.run(open_project(config, subject, repo, python, size), request))


@app.command(
    epilog=examples(
        "report", "report v1.0 --size full --format csv", "report pytorch-ignite==0.5.5"
    )
)
def report(
    commit: Annotated[str | None, typer.Argument(help="A ref or a pin. Default: HEAD.")] = None,
    bench: shared.BenchOption = None,
    form: shared.FormatOption = Format.table,
    size: shared.SizeOption = Size.quick,
    machine: shared.MachineOption = None,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    repo: shared.RepoOption = None,
) -> None:
    """Show stored results as tables."""
    from torchpace.commands import report

    project = open_project(config, subject, repo, size=size)
    raise typer.Exit(report.report(project, commit, bench or (), machine, form.value))


@app.command(epilog=examples("publish --serve", "publish --results ~/their-results -o site"))
def publish(
    serve: Annotated[bool, typer.Option("--serve", help="Then serve it on this machine.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For --serve; 0 is any free one.")
    ] = 0,
    html_dir: Annotated[
        Path | None,
        typer.Option(
            "-o", "--html-dir", metavar="DIR", resolve_path=True, help="Default: the config's."
        ),
    ] = None,
    results: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            resolve_path=True,
            help="Any asv results folder.",
        ),
    ] = None,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    repo: shared.RepoOption = None,
) -> None:
    """Build the static site."""
    from torchpace.checkout.project import Project
    from torchpace.commands import publish
    from torchpace.render import terminal

    if results and not (config or subject):
        project = Project.of_results(results, repo, terminal.note)
    else:
        project = open_project(config, subject, repo)
    project.results = results or project.results
    project.html = html_dir or project.html
    publish.publish(project)
    if serve:
        publish.serve(project.html, port)


@app.command(
    epilog=examples(
        "merge shard-1/results shard-2/results     into this project's results",
        "merge shards/ --markdown comment.md       the files of compare --shard I/N --json",
    )
)
def merge(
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
) -> None:
    """Join the results, or the comparisons, of shards."""
    from torchpace.commands import compare, merge

    outputs = compare.Outputs(json, markdown, html, fail_on=shared.verdicts(fail_on))
    raise typer.Exit(merge.merge(paths, lambda: open_project(config, subject).results, outputs))
