"""The application, and how a request's fields become a command's flags."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
import typer.core

from torchpace.basics.version import VERSION
from torchpace.errors import UsageError
from torchpace.options import flags
from torchpace.options.flags import Names, Option, Param, Percent, StrPath
from torchpace.options.shared import Common

if TYPE_CHECKING:
    from torchpace.checkout.workspace import Workspace
    from torchpace.project.api import Project

# The options that were given, as the API's keywords.
Keywords = dict[str, Any]
# The flags of `Common` that only a command which builds and runs the suite has a use for.
BUILDING = ("python", "pytest_args")

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


# What the command line takes for a keyword of each type.
_CLI_TYPES: dict[object, object] = {
    Names: list[str],
    Param | None: list[str],
    Percent: str,
    Percent | None: str,
    StrPath | None: str,
}


def examples(*lines: str) -> str:
    # \b keeps the help formatter from rewrapping the lines.
    return "\b\nExamples:\n" + "\n".join(f"  torchpace {line}" for line in lines)


def command(
    request: type,
    *example_lines: str,
    without: Collection[str] = (),
    group: typer.Typer = app,
    parser: type[typer.core.TyperCommand] | None = None,
) -> Callable[[Callable[..., int | None]], None]:
    """Registers a command whose flags are the fields of `request`, less those in `without`.

    The function takes those flags as `Keywords`, and gives the exit status. Its further parameters
    are Typer's context, or flags that only say what to print. `example_lines` end its help.
    """

    def register(function: Callable[..., int | None]) -> None:
        _, *display_flags = inspect.signature(function).parameters.values()

        def run(**parsed: Any) -> None:
            display = {flag.name: parsed.pop(flag.name) for flag in display_flags}
            raise typer.Exit(function(keywords(parsed), **display) or 0)

        request_flags = [
            _parameter(option) for option in flags.options(request) if option.name not in without
        ]
        parameters = [
            flag.replace(kind=flag.KEYWORD_ONLY) for flag in (*request_flags, *display_flags)
        ]
        # Typer reads a command's flags from its signature and annotations.
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        epilog = examples(*example_lines)
        group.command(function.__name__, cls=parser, help=function.__doc__, epilog=epilog)(run)

    return register


def _parameter(option: Option) -> inspect.Parameter:
    flag = option.flag
    cli_type = flag.cli_type or _CLI_TYPES.get(option.type, option.type)
    if option.positional:
        info = typer.Argument(help=flag.help, metavar=flag.metavar)
    else:
        names = filter(None, [flag.short, flags.spelled(option.name)])
        info = typer.Option(*names, help=flag.help, metavar=flag.metavar)
    default = None if isinstance(option.default, tuple) else option.default
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if default is dataclasses.MISSING else default,
        annotation=Annotated[cli_type, info],
    )


def keywords(parsed: Mapping[str, Any]) -> Keywords:
    """Leaves out the flags that were not given, so that the request's defaults apply."""
    given = {name: value for name, value in parsed.items() if value not in (None, (), [])}
    # These are parsed as lists, since otherwise all but the last would be dropped in silence.
    for name in given.keys() & {"tests", "pytest"}:
        given[name], *others = given[name]
        if others:
            raise UsageError(f"--{name} takes one path. Name a folder, and choose within it by -b")
    return given


@contextlib.contextmanager
def terminal_callbacks() -> Iterator[Keywords]:
    """The API's `progress` and `note` keywords, for showing those on the terminal."""
    from torchpace.render import terminal

    with terminal.progress() as step:
        yield {
            "progress": lambda now: step(now.stage, now.done, now.total, now.detail, now.outlook),
            "note": terminal.note,
        }


@contextlib.contextmanager
def open_project() -> Iterator["Project"]:
    """The project in the working directory, with its progress and notes shown."""
    from torchpace.project.api import Project

    with terminal_callbacks() as callbacks:
        yield Project(**callbacks)


@contextlib.contextmanager
def open_workspace(request: Common) -> Iterator["Workspace"]:
    """Like `open_project`, for the commands that are not methods of `Project`."""
    from torchpace.checkout.workspace import Workspace

    with terminal_callbacks() as callbacks:
        yield Workspace(Path.cwd(), dataclasses.replace(request, **callbacks))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"torchpace {VERSION}")
        raise typer.Exit


@app.callback(
    epilog=examples(
        "run                 benchmark HEAD and store the results",
        "compare             did my edits make anything slower, and why?",
        "audit               what should I fix first?",
        "rank                which variant is fastest?",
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
    3 a case failed or gave a wrong answer, or the change was not judged.
    """
