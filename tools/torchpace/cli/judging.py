"""Arguments of the commands that measure live and store nothing."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchpace.cases import Shard
from torchpace.cli import app as shared
from torchpace.cli.app import Allocator, Format, Size, app, examples, open_project
from torchpace.errors import UsageError

if TYPE_CHECKING:
    from torchpace.checkout.project import Project
    from torchpace.commands.pairing import Options


def _fraction(flag: str, text: str) -> float:
    """5%, 5 and 0.05 all mean five per cent."""
    number = float(text.removesuffix("%"))
    if 0.2 < number < 1 and not text.endswith("%"):
        raise UsageError(f"{flag} {text} is ambiguous. Write {text}% or {number * 100:g}%")
    fraction = number / 100 if text.endswith("%") or number >= 1 else number
    if not 0 < fraction <= 10:
        raise ValueError(text)
    return fraction


def _percent(flag: str, what: str) -> Any:
    return typer.Option(parser=lambda text: _fraction(flag, text), metavar="PERCENT", help=what)


ThresholdOption = Annotated[
    float, _percent("--threshold", "`same` means shown to lie within this.")
]
FloorOption = Annotated[
    float | None,
    _percent(
        "--floor", "The smallest change that fails. Default: 2%, or half a smaller threshold."
    ),
]
MeasureAllOption = Annotated[
    bool, typer.Option("--measure-all", help="Measure closely even what the change cannot reach.")
]


def _pairing(
    project: "Project",
    bench: list[str] | None,
    threshold: float,
    floor: float | None,
    budget: float | None,
    allocator: Allocator,
    measure_all: bool,
    shard: str | None = None,
) -> "Options":
    from torchpace.commands.pairing import Options

    return Options(
        bench=bench or (),
        shard=Shard.parse(shard) if shard else None,
        threshold=threshold,
        floor=floor,
        thresholds=project.thresholds,
        budget=budget,
        steady=allocator is Allocator.steady,
        measure_all=measure_all,
    )


def _setting(what: str, least: int = 1, most: int = 1_000_000) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(min=least, max=most, metavar="N", help=what)
    return option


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
    base: Annotated[str | None, typer.Argument(help="A ref, A...B, or a pin.")] = None,
    head: Annotated[str | None, typer.Argument(help="Default: the working tree.")] = None,
    bench: shared.BenchOption = None,
    threshold: ThresholdOption = "5%",  # type: ignore[assignment]
    floor: FloorOption = None,
    budget: shared.BudgetOption = None,
    fail_on: shared.FailOnOption = None,
    measure_all: MeasureAllOption = False,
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
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
    machine: Annotated[str | None, typer.Option("-m", "--machine", hidden=True)] = None,
) -> None:
    """Say whether HEAD is slower or bigger than BASE, and why."""
    from torchpace.commands import compare

    outputs = compare.Outputs(json, markdown, html, everything, timings, shared.verdicts(fail_on))
    project = open_project(config, subject, repo, python, size)
    options = _pairing(project, bench, threshold, floor, budget, allocator, measure_all, shard)
    raise typer.Exit(compare.compare(project, base, head, options, base_suite, outputs))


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
    bench: shared.BenchOption = None,
    trials: Annotated[int, _setting("Trials of identical code, and of each slowdown.")] = 5,
    slowdown: Annotated[
        list[float] | None,
        typer.Option(min=0, max=1000, metavar="PERCENT", help="Default: 2, 5, 10 and 20."),
    ] = None,
    identical: Annotated[
        int | None, _setting("Trials of identical code, if not --trials.", 0)
    ] = None,
    every: Annotated[int, _setting("Put a slowdown into one call in N.")] = 1,
    cases: Annotated[int | None, _setting("Timed cases in each trial. Default: 20.")] = None,
    whole_suite: Annotated[
        bool, typer.Option("--whole-suite", help="Every case in each trial, as in compare.")
    ] = False,
    busy: Annotated[bool, typer.Option("--busy", help="Run two busy processes beside it.")] = False,
    against_asv: Annotated[
        bool, typer.Option("--against-asv", help="Put `asv continuous` to the same trials.")
    ] = False,
    asv_trials: Annotated[int | None, _setting("Fewer trials for asv, which is slow.")] = None,
    threshold: ThresholdOption = "5%",  # type: ignore[assignment]
    floor: FloorOption = None,
    budget: shared.BudgetOption = None,
    allocator: shared.AllocatorOption = Allocator.steady,
    json: shared.JsonOption = None,
    size: shared.SizeOption = Size.quick,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Measure compare's false-alarm and detection rates on this machine."""
    from torchpace.commands import calibrate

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
    project = open_project(config, subject, repo, python, size)
    options = _pairing(project, bench, threshold, floor, budget, allocator, measure_all=True)
    raise typer.Exit(calibrate.calibrate(project, design, options, json))


@app.command(
    epilog=examples(
        "explain 'knn.*script'",
        "explain 'pooling.*compile.*0.15' --output pool",
        "explain 'metrics.Metrics.time_run(accuracy, cpu, cpu, 1)' main HEAD",
    )
)
def explain(
    case: Annotated[str, typer.Argument(help="A case's name, or a regular expression for it.")],
    base: Annotated[str | None, typer.Argument(help="With BASE, show the difference.")] = None,
    head: Annotated[str | None, typer.Argument(help="Default: the working tree.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="For the trace and generated code."),
    ] = None,
    size: shared.SizeOption = Size.quick,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Show a case's operators, memory and Python calls, or how they differ."""
    from torchpace.commands import explain

    folder = explain.Output(output and output.absolute(), Path("explain").absolute())
    project = open_project(config, subject, repo, python, size)
    raise typer.Exit(explain.explain(project, case, base, head, folder))


@app.command(
    epilog=examples(
        "rank",
        "rank knn --size full --threads 1,2,4",
        "rank metrics --world-size 1,2 --name my-run --format csv",
        "rank sparse --seed 3 --count 50 --html sparse.html",
    )
)
def rank(
    workload: Annotated[str | None, typer.Argument(help="Default: all of them.")] = None,
    bench: shared.BenchOption = None,
    size: shared.SizeOption = Size.quick,
    device: Annotated[str, typer.Option(metavar="LIST", help="cpu, cuda or all.")] = "cpu",
    dtype: Annotated[str, typer.Option(metavar="LIST", help="Mat-vec's dtypes.")] = "float32",
    threads: Annotated[str, typer.Option(metavar="LIST", help="kNN's thread counts.")] = "1",
    metric_device: Annotated[
        str | None, typer.Option(metavar="LIST", help="Default: as --device.")
    ] = None,
    world_size: Annotated[str, typer.Option(metavar="LIST", help="The metrics' ranks.")] = "1",
    seed: Annotated[int | None, _setting("The inputs' seed.", 0, 2**31)] = None,
    count: Annotated[int | None, _setting("Sparse configurations.", most=1000)] = None,
    batch_size: Annotated[int | None, _setting("The metrics' batch size.")] = None,
    iterations: Annotated[int | None, _setting("The metrics' iterations.")] = None,
    epochs: Annotated[int | None, _setting("The metrics' epochs.")] = None,
    repeats: Annotated[int | None, _setting("Exactly this many rounds.", 2, 1000)] = None,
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
    from torchpace.commands import rank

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
    request = rank.Request(
        workload=workload,
        bench=bench or (),
        axes={axis: text.replace(",", " ").split() for axis, text in axes.items() if text != "all"},
        settings={key: value for key, value in settings.items() if value is not None},
        repeats=repeats,
        budget=budget,
        name=name,
        steady=allocator is Allocator.steady,
    )
    outputs = {"json": json, "markdown": markdown, "csv": csv, "html": html}
    project = open_project(config, subject, repo, python, size)
    raise typer.Exit(rank.rank(project, request, form.value, outputs))


@app.command(
    epilog=examples(
        "bisect v1.0 main -b 'knn.*time.*eager'",
        "bisect v0.4.4 v0.4.5 --subject ignite -b 'Metrics.time.*accuracy'",
    )
)
def bisect(
    good: Annotated[str, typer.Argument(help="A commit from before the regression.")],
    bad: Annotated[str, typer.Argument(help="A commit that has it.")],
    bench: shared.BenchOption = None,
    threshold: ThresholdOption = "5%",  # type: ignore[assignment]
    floor: FloorOption = None,
    budget: shared.BudgetOption = None,
    measure_all: MeasureAllOption = False,
    allocator: shared.AllocatorOption = Allocator.steady,
    json: shared.JsonOption = None,
    size: shared.SizeOption = Size.quick,
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    repo: shared.RepoOption = None,
    python: shared.PythonOption = None,
) -> None:
    """Find the commit that made a case slower or bigger."""
    from torchpace.commands import bisect

    if "==" in good + bad:
        raise UsageError("bisect takes commits. For releases, see: torchpace run --releases")
    project = open_project(config, subject, repo, python, size)
    options = _pairing(project, bench, threshold, floor, budget, allocator, measure_all)
    raise typer.Exit(bisect.bisect(project, good, bad, options, json))
