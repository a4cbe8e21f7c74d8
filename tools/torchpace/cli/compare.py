"""`compare`, and the commands that build on it: `bisect` and `calibrate`."""

from typing import Annotated

import typer

from torchpace.cli import app as shared
from torchpace.cli.app import Allocator, Size, app, examples
from torchpace.errors import UsageError
from torchpace.options import flags


@app.command(
    epilog=examples(
        "compare                               the default branch against the working tree",
        "compare main...HEAD --markdown pr.md  from the merge base",
        "compare --floor 10% --fail-on inconclusive,removed",
        "compare torch==2.13.0 torch==2.14.1",
        "compare master my-branch --subject ignite --repo ~/ignite",
    )
)
def compare(
    context: typer.Context,
    base: Annotated[str | None, typer.Argument(help="A ref, A...B, or a pin.")] = None,
    head: Annotated[str | None, typer.Argument(help="Default: the working tree.")] = None,
    bench: shared.BenchOption = None,
    param: shared.ParamOption = None,
    threshold: shared.ThresholdOption = "5%",
    floor: shared.FloorOption = None,
    budget: shared.BudgetOption = None,
    fail_on: shared.FailOnOption = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX", help="Let the matching regressions pass. May be repeated."),
    ] = None,
    measure_all: shared.MeasureAllOption = False,
    json: shared.JsonOption = None,
    markdown: shared.MarkdownOption = None,
    html: shared.HtmlOption = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also list unchanged memory and counters.")
    ] = False,
    timings: shared.TimingsOption = False,
    base_suite: Annotated[
        bool,
        typer.Option("--base-suite", help="Judge with the base's benchmarks, not the checkout's."),
    ] = False,
    allocator: shared.AllocatorOption = Allocator.steady,
    size: shared.SizeOption = Size.quick,
    shard: shared.ShardOption = None,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    pytest_args: shared.PytestArgsOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
    machine: Annotated[str | None, typer.Option("-m", "--machine", hidden=True)] = None,
) -> None:
    """Say whether HEAD is slower or bigger than BASE, and why."""
    from torchpace.compare import report
    from torchpace.render import tables
    from torchpace.render.timings import table

    with shared.project(context) as project:
        result = project.compare(
            base,
            head,
            bench=bench or (),
            param=shared.params(param),
            threshold=threshold,
            floor=floor,
            budget=budget,
            fail_on=fail_on or (),
            accept=accept or (),
            measure_all=measure_all,
            base_suite=base_suite,
            allocator=allocator.value,
            shard=shard,
            json=json,
            markdown=markdown,
            html=html,
        )
    report.show(result, everything)
    if timings:
        tables.show([table(result.phases)])
    raise typer.Exit(result.exit_status)


@app.command(
    epilog=examples(
        "bisect v1.0 main -b 'knn.*time.*eager'",
        "bisect v0.4.4 v0.4.5 --subject ignite -b 'Metrics.time.*accuracy'",
    )
)
def bisect(
    context: typer.Context,
    good: Annotated[str, typer.Argument(help="A commit from before the regression.")],
    bad: Annotated[str, typer.Argument(help="A commit that has it.")],
    bench: shared.BenchOption = None,
    param: shared.ParamOption = None,
    threshold: shared.ThresholdOption = "5%",
    floor: shared.FloorOption = None,
    budget: shared.BudgetOption = None,
    measure_all: shared.MeasureAllOption = False,
    allocator: shared.AllocatorOption = Allocator.steady,
    json: shared.JsonOption = None,
    size: shared.SizeOption = Size.quick,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    pytest_args: shared.PytestArgsOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Find the commit that made a case slower or bigger."""
    from torchpace.bisection import bisection_report

    with shared.project(context) as project:
        result = project.bisect(
            good,
            bad,
            bench=bench or (),
            param=shared.params(param),
            threshold=threshold,
            floor=floor,
            budget=budget,
            measure_all=measure_all,
            allocator=allocator.value,
            json=json,
        )
    bisection_report.show(result)
    raise typer.Exit(result.exit_status)


@app.command(
    epilog=examples(
        "calibrate",
        "calibrate --whole-suite --slowdown 5 --busy",
        "calibrate --threshold 2% --slowdown 2",
        "calibrate --slowdown 20 --every 50",
        "calibrate --against-asv",
    )
)
def calibrate(
    context: typer.Context,
    bench: shared.BenchOption = None,
    param: shared.ParamOption = None,
    trials: Annotated[int, shared.count("Trials of identical code, and of each slowdown.")] = 5,
    slowdown: Annotated[
        list[float] | None,
        typer.Option(min=0, max=1000, metavar="PERCENT", help="Default: 2, 5, 10 and 20."),
    ] = None,
    identical: Annotated[
        int | None, shared.count("Trials of identical code, if not --trials.", 0)
    ] = None,
    every: Annotated[int, shared.count("Put a slowdown into one call in N.")] = 1,
    cases: Annotated[int | None, shared.count("Timed cases in each trial. Default: 20.")] = None,
    whole_suite: Annotated[
        bool, typer.Option("--whole-suite", help="Every case in each trial, as in compare.")
    ] = False,
    busy: Annotated[bool, typer.Option("--busy", help="Run two busy processes beside it.")] = False,
    against_asv: Annotated[
        bool, typer.Option("--against-asv", help="Put `asv continuous` to the same trials.")
    ] = False,
    asv_trials: Annotated[int | None, shared.count("Fewer trials for asv, which is slow.")] = None,
    threshold: shared.ThresholdOption = "5%",
    floor: shared.FloorOption = None,
    budget: shared.BudgetOption = None,
    allocator: shared.AllocatorOption = Allocator.steady,
    json: shared.JsonOption = None,
    size: shared.SizeOption = Size.quick,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    pytest_args: shared.PytestArgsOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Measure compare's false-alarm and detection rates on this machine."""
    from torchpace.calibration import calibrate, rate_table
    from torchpace.project import outputs
    from torchpace.records import Calibration

    if whole_suite and cases:
        raise UsageError("--whole-suite takes every case, so it cannot go with --cases")
    design = calibrate.Design(
        trials=trials,
        slowdowns=[percent / 100 for percent in slowdown or (2, 5, 10, 20) if percent],
        cases=None if whole_suite else cases or 20,
        identical=trials if identical is None else identical,
        every=every,
        busy=busy,
        asv_trials=(asv_trials or trials) if against_asv else 0,
    )
    files = outputs.ready(json=json)
    chosen = bench, shared.params(param)
    options = flags.paired(*chosen, threshold, floor, budget, allocator.value, measure_all=True)
    finished: list[Calibration] = []
    try:
        with shared.workspace(context) as workspace:
            calibrate.calibrate(workspace, design, options, finished.append)
    finally:
        for result in finished:
            rate_table.show(outputs.write(result, files))
