"""The application, and the options that several commands share."""

import contextlib
import enum
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchpace
from torchpace.errors import UsageError

if TYPE_CHECKING:
    from torchpace.checkout.workspace import Workspace
    from torchpace.project.api import Common, Project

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


def output(name: str, what: str) -> Any:
    return typer.Option(name, metavar="FILE", help=what)


def count(what: str, least: int = 1, most: int = 1_000_000) -> Any:
    return typer.Option(min=least, max=most, metavar="N", help=what)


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
ParamOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Only cases with this parameter. May be repeated."),
]
PytestOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Use these pytest-benchmark tests as the suite.")
]
PytestArgsOption = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Further arguments for pytest, in one string.")
]
ThresholdOption = Annotated[
    str, typer.Option(metavar="PERCENT", help="`same` means shown to lie within this.")
]
FloorOption = Annotated[
    str | None,
    typer.Option(
        metavar="PERCENT",
        help="The smallest change that fails. Default: 2%, or half a smaller threshold.",
    ),
]
MeasureAllOption = Annotated[
    bool, typer.Option("--measure-all", help="Measure closely even what the change cannot reach.")
]


def params(given: list[str] | None) -> dict[str, list[str]]:
    """A value may hold a comma, so several values take several `--param`."""
    found: dict[str, list[str]] = {}
    for text in given or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise UsageError(f"--param takes NAME=VALUE, such as device=cpu; not {text!r}")
        found.setdefault(name, []).append(value)
    return found


@contextlib.contextmanager
def _common(context: typer.Context) -> Iterator["Common"]:
    from torchpace.project.api import Common
    from torchpace.render import terminal

    given: Any = {k: v for k, v in context.params.items() if k in Common.__optional_keys__}
    given = {k: v.value if isinstance(v, enum.Enum) else v for k, v in given.items()}
    with terminal.progress() as step:
        yield given | {"progress": lambda now: step(*now), "note": terminal.note}


@contextlib.contextmanager
def project(context: typer.Context) -> Iterator["Project"]:
    """The project that the command's common options name, with its progress shown."""
    with _common(context) as common:
        yield torchpace.Project(**common)


@contextlib.contextmanager
def workspace(context: typer.Context) -> Iterator["Workspace"]:
    """The same, for the commands that `Project` does not have."""
    from torchpace.project.api import Call

    with _common(context) as common:
        yield Call(Path.cwd(), common).workspace()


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
