"""The commands: each hands its options on, and shows what comes back."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from torchpace.cli.app import BUILDING, Keywords, command, open_project, open_workspace
from torchpace.cli.rank_command import RankCommand
from torchpace.errors import Interrupted, UsageError
from torchpace.options import requests

Format = Annotated[
    Literal["table", "markdown", "csv", "json"], typer.Option("--format", help="What to print.")
]
Timings = Annotated[bool, typer.Option("--timings", help="Show where the time went.")]


@command(
    requests.Init,
    "init                        in your library: a config, an example and the workflows",
    "init --pytest benchmarks    the same for the pytest-benchmark tests that it has",
    "init my-benchmarks          a new repository with the five workloads",
)
def init(keywords: Keywords) -> None:
    """Set up benchmarks in this library, or in a new repository. Nothing is overwritten."""
    from torchpace.starter import adopt, new_repository, next_steps

    request = requests.Init(**keywords)
    if request.folder is None:
        notes: list[str] = []
        pytest, tests = (Path(path) if path else None for path in (request.pytest, request.tests))
        result = adopt.adopt(Path.cwd(), request.uses, pytest, tests, notes.append)
        next_steps.in_library(result, notes)
    elif request.uses or request.pytest or request.tests:
        raise UsageError("--uses, --pytest and --tests are for init in a library. Leave out DIR")
    else:
        folder = Path(request.folder).resolve()
        next_steps.in_new_repository(folder, new_repository.init(folder))


@command(
    requests.Compare,
    "compare                               the default branch against the working tree",
    "compare main...HEAD --markdown pr.md  from the merge base",
    "compare --floor 10% --fail-on inconclusive,removed",
    "compare --list                        what the change reaches; nothing is timed",
    "compare --command 'python train.py' --steps 5 --gpu a100",
    "compare torch==2.13.0 torch==2.14.1",
    "compare master my-branch --subject ignite --repo ~/ignite",
)
def compare(
    keywords: Keywords,
    everything: Annotated[
        bool, typer.Option("--all", help="Also list unchanged memory and counters.")
    ] = False,
    timings: Timings = False,
) -> int:
    """Say whether HEAD is slower or bigger than BASE, and why."""
    from torchpace.report import formats

    try:
        with open_project() as project:
            result = project.compare(**keywords)
    except Interrupted as error:
        result = error.comparison
    formats.show(result, everything, timings)
    return result.exit_status


@command(
    requests.Explain,
    "explain Softmax --param variant=by_hand",
    "explain 'Model.time_forward.*compile' --output traces",
    "explain 'model.Model.time_forward(eager, cpu)' main HEAD",
)
def explain(keywords: Keywords) -> None:
    """Show a case's operators, memory and Python calls, or how they differ."""
    from torchpace.project import outputs
    from torchpace.reasons import explain, profile_tables

    request = requests.Explain(**keywords)
    files = outputs.ready(request)
    with open_workspace(request) as workspace:
        explanation = explain.explain(workspace, request)
    outputs.write(explanation.as_record(), files)
    profile_tables.show(explanation)


@command(
    requests.Audit,
    "audit --tests tests",
    "audit --command 'python train.py' --steps 3 --gpu a100",
)
def audit(
    keywords: Keywords,
    everything: Annotated[bool, typer.Option("--all", help="Not only the first ten.")] = False,
) -> int:
    """Rank what costs most and could be avoided, with no change to compare."""
    from torchpace.audit import audit_report

    with open_project() as project:
        result = project.audit(**keywords)
    audit_report.show(result, everything)
    return result.exit_status


@command(
    requests.Bisect,
    "bisect v1.0 main -b 'Softmax.*time.*by_hand'",
    "bisect v0.4.4 v0.4.5 --subject ignite -b 'Metrics.time.*accuracy'",
)
def bisect(keywords: Keywords) -> int:
    """Find the commit that made a case slower or bigger."""
    from torchpace.bisection import bisection_report

    with open_project() as project:
        result = project.bisect(**keywords)
    bisection_report.show(result)
    return result.exit_status


@command(
    requests.Calibrate,
    "calibrate",
    "calibrate --whole-suite --slowdown 5 --busy",
    "calibrate --threshold 2% --slowdown 2",
    "calibrate --slowdown 20 --every 50",
    "calibrate --against-asv",
    without=["measure_all", "no_timing", "tests", "command", "gpu"],
)
def calibrate(keywords: Keywords) -> None:
    """Measure compare's false-alarm and detection rates on this machine."""
    from torchpace.calibration import calibrate, rate_table
    from torchpace.project import outputs
    from torchpace.records import Calibration

    request = requests.Calibrate(**keywords)
    files = outputs.ready(request)
    # The trials that finished are shown even after an error or Ctrl-C.
    finished: list[Calibration] = []
    try:
        with open_workspace(request) as workspace:
            calibrate.calibrate(workspace, request, finished.append)
    finally:
        for result in finished:
            rate_table.show(outputs.write(result, files))


@command(
    requests.Rank,
    "rank",
    "rank WORKLOAD --size full --device cuda --threads 1,2",
    "rank WORKLOAD --seed 3 --html ranking.html",
    "rank --store",
    without=requests.Rank.NOT_FLAGS,
    parser=RankCommand,
)
def rank(keywords: Keywords, context: typer.Context, form: Format = "table") -> int:
    """Rank a workload's variants, measured taking turns in the working tree.

    Any parameter or setting of the suite is a flag too: --NAME VALUE or --NAME=VALUE, with dashes
    for underscores. A parameter takes values with commas between them, or all. A setting is a name
    in a class's rank_settings. For a name that torchpace uses itself, give --param or --set.
    """
    from torchpace.project import outputs
    from torchpace.ranking import ranking_tables
    from torchpace.render import tables, terminal

    with open_project() as project:
        result = project.rank(**keywords, suite_flags=context.meta["suite_flags"])
    if form == "table":
        tables.show(ranking_tables.report(result))
    else:
        terminal.emit(outputs.text(result, form))
    if not any(row.seconds for row in result.rows):
        terminal.error("nothing was measured")
    return result.exit_status


@command(
    requests.Run,
    "run                                  HEAD",
    "run NEW --anchor v1.0                new commits, each also paired against v1.0",
    "run v1.0..main --steps 10 -b Softmax",
    "run --releases pytorch-ignite 0.4.10..0.5.5",
)
def run(keywords: Keywords, timings: Timings = False) -> int:
    """Benchmark commits and store the results. What is stored is not measured again."""
    from torchpace.history import summary

    with open_project() as project:
        result = project.run(**keywords)
    summary.show(result, timings)
    return result.exit_status


@command(
    requests.Report,
    "report",
    "report v1.0 --size full --format csv",
    "report pytorch-ignite==0.5.5",
    without=BUILDING,
)
def report(keywords: Keywords, form: Format = "table") -> None:
    """Show stored results as tables."""
    from torchpace.project import outputs
    from torchpace.render import tables, terminal
    from torchpace.store import stored_tables

    with open_project() as project:
        result = project.report(**keywords)
    if form == "table":
        tables.show(stored_tables.of_report(result))
    else:
        terminal.emit(outputs.text(result, form))


@command(
    requests.Regressions,
    "regressions                            what is open, accepted or recovered",
    "regressions --confirm --budget 900     measure new steps in pairs, and bisect them",
    "regressions --since v1.0 --fail-on creep",
)
def regressions(
    keywords: Keywords,
    everything: Annotated[bool, typer.Option("--all", help="Leave nothing out.")] = False,
) -> int:
    """List the history's regressions. Exits 1 while one is open."""
    from torchpace.regressions import regression_report

    with open_project() as project:
        result = project.regressions(**keywords)
    regression_report.show(result, everything)
    return result.exit_status


@command(
    requests.Publish,
    "publish --serve",
    "publish --asv-pages 1d",
    "publish --results ~/their-results -o site",
    without=[*BUILDING, "size"],
)
def publish(
    keywords: Keywords,
    serve: Annotated[bool, typer.Option("--serve", help="Then serve it on this machine.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For --serve; 0 is any free one.")
    ] = 0,
) -> None:
    """Build the static site."""
    from torchpace.site import viewing

    with open_project() as project:
        published = project.publish(**keywords)
    viewing.show(Path(published.folder), port if serve else None)


@command(
    requests.Merge,
    "merge shard-1/results shard-2/results     into this project's results",
    "merge shards/ --markdown comment.md       the files of compare --shard I/N --json",
    without=[*BUILDING, "size", "repo"],
)
def merge(keywords: Keywords) -> int:
    """Join the results, or the comparisons, of shards."""
    from torchpace.project import merge, outputs
    from torchpace.render import terminal
    from torchpace.report import formats

    request = requests.Merge(**keywords)
    files = outputs.ready(request)
    folders, comparisons = merge.find(request.paths, terminal.note)
    if comparisons:
        result = merge.comparisons(comparisons, request.fail_on)
        formats.show(outputs.write(result, files))
        return result.exit_status
    if files or request.fail_on:
        raise UsageError(
            "--fail-on, and the files to write, are for merging comparisons, not results"
        )
    with open_workspace(request) as workspace:
        return merge.results(folders, workspace.results, workspace.note).show()
