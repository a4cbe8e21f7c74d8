"""The application, and the options that several commands share."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

import torchpace
from torchpace.errors import UsageError

if TYPE_CHECKING:
    from torchpace.checkout.project import Project
    from torchpace.records import Verdict

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class Size(str, enum.Enum):
    quick = "quick"
    full = "full"


class Allocator(str, enum.Enum):
    steady = "steady"
    stock = "stock"


class Format(str, enum.Enum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    json = "json"


def examples(*lines: str) -> str:
    # \b keeps the help formatter from rewrapping the lines.
    return "\b\nExamples:\n" + "\n".join(f"  torchpace {line}" for line in lines)


def _writable(path: Path | None) -> Path | None:
    """Fail now, not after minutes of measuring. Absolute, since commands change directory."""
    if path is not None:
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
    return path and path.absolute()


def output(name: str, what: str) -> Any:
    return typer.Option(name, metavar="FILE", dir_okay=False, callback=_writable, help=what)


ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The asv.conf.json to use.")
]
BenchOption = Annotated[
    list[str] | None,
    typer.Option("-b", "--bench", metavar="REGEX", help="Only matching cases. May be repeated."),
]
MachineOption = Annotated[
    str | None, typer.Option("-m", "--machine", metavar="NAME", help="The results' machine name.")
]
SizeOption = Annotated[Size, typer.Option(help="The workloads' size.")]
ShardOption = Annotated[
    str | None, typer.Option(metavar="I/N", help="Only shard I of N, counting from 1.")
]
SubjectOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Measure a project under subjects/: ignite.")
]
RepoOption = Annotated[
    str | None, typer.Option(metavar="PATH_OR_URL", help="The repository, instead of the config's.")
]
PythonOption = Annotated[
    str | None,
    typer.Option(metavar="same|PATH|X.Y", help="Use this interpreter as it is, or this version."),
]
BudgetOption = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="Start no further pair after this long."),
]
AllocatorOption = Annotated[
    Allocator, typer.Option(help="steady fixes glibc's malloc thresholds while timing.")
]
FailOnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="LIST", help="Verdicts that also fail, such as inconclusive,removed."),
]
TimingsOption = Annotated[bool, typer.Option("--timings", help="Show where the time went.")]
FormatOption = Annotated[Format, typer.Option("--format", help="What to print.")]
JsonOption = Annotated[Path | None, output("--json", "Write the result as JSON.")]
MarkdownOption = Annotated[Path | None, output("--markdown", "Write the result as Markdown.")]
HtmlOption = Annotated[Path | None, output("--html", "Write the result as one offline page.")]


def verdicts(lists: list[str] | None) -> "list[Verdict]":
    from torchpace.records import Verdict

    known = {str(verdict): verdict for verdict in get_args(Verdict)}
    names = " ".join(lists or ()).replace(",", " ").split()
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"--fail-on: {unknown[0]} is no verdict. They are: {', '.join(known)}")
    return [known[name] for name in names]


def open_project(
    config: Path | None,
    subject: str | None = None,
    repo: str | None = None,
    python: str | None = None,
    size: Size = Size.quick,
) -> "Project":
    from torchpace.checkout.project import Project, Where
    from torchpace.render import terminal

    if python and "/" in python:
        python = str(Path(python).absolute())
    return Project(Where(config, subject, repo, python, size.value), terminal.note)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"torchpace {torchpace.__version__}")
        raise typer.Exit


@app.callback(
    epilog=examples(
        "run                 benchmark HEAD and store the results",
        "compare             did my edits make anything slower, and why?",
        "rank knn            which variant is fastest?",
        "publish --serve     browse the history",
    )
)
def _torchpace(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """asv benchmarks for PyTorch workloads, with verdicts that hold on noisy machines.

    Exit status: 0 fine; 1 confirmed regression; 2 wrong usage, configuration or environment;
    3 a case failed or gave a wrong answer, or nothing was measured.
    """
