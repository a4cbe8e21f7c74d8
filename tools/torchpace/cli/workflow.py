"""`ci`: the hidden commands that the Action and the reusable workflows run."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchpace.cli.app import app, keywords, terminal_callbacks
from torchpace.cli.ci import ci
from torchpace.errors import UsageError

if TYPE_CHECKING:
    from torchpace.github.jobs import Job

# The flags that say what to print, and are not keywords of the API.
_DISPLAY_FLAGS = ("everything", "timings")


@contextlib.contextmanager
def _job(
    command: str, args: str, shard: str = "", tests: str = ""
) -> Iterator[tuple["Job", dict[str, bool]]]:
    """`args` is the workflow's input, which holds options of `command`.

    Gives the job, and apart from it the flags that only say what to print.
    """
    from torchpace.github.jobs import Job

    try:
        words = shlex.split(args)
    except ValueError as error:
        raise UsageError(f"cannot read the input `args`: {str(error).lower()}") from None
    group: Any = typer.main.get_command(app)
    options = keywords(group.commands[command].make_context(command, words).params)
    if tests:
        if command != "compare" or "tests" in options:
            raise UsageError("the input `tests` is for a pull request's check, in place of --tests")
        options["tests"] = tests
    display = {name: options.pop(name) for name in _DISPLAY_FLAGS if name in options}
    with terminal_callbacks() as callbacks:
        yield Job(options | callbacks, shard), display


@ci.command(hidden=True)
def prepare(step: str, args: str = "", shard: str = "", tests: str = "") -> None:
    if step not in ("check", "measure", "confirm"):
        raise UsageError(f"the input `command` is check, install, measure or confirm; not {step}")
    with _job("compare" if step == "check" else "run", args, shard, tests) as (job, _):
        job.prepare(step)


@ci.command(hidden=True)
def cache_key(environments: Path, key: str, restored: str = "") -> None:
    """Give the key to save the environments under, if they have gained anything."""
    from torchpace.github import cache_keys, runner

    runner.output("key", cache_keys.environments_key(environments, key, restored) or "")


@ci.command(hidden=True)
def work_key(folder: Path, key: str, restored: str = "") -> None:
    """Give the key to save the records of work and the compiled kernels under."""
    from torchpace.github import cache_keys, runner

    runner.output("key", cache_keys.work_key(folder, key, restored) or "")


@ci.command(hidden=True)
def check(
    args: str = "",
    shard: str = "",
    tests: str = "",
    minutes: Annotated[float | None, typer.Option(envvar="TORCHPACE_JOB_MINUTES")] = None,
    quiet: Annotated[bool, typer.Option(envvar="TORCHPACE_QUIET")] = False,
) -> None:
    with _job("compare", args, shard, tests) as (job, display):
        raise typer.Exit(job.check(minutes, quiet, **display))


@ci.command(hidden=True)
def measure(
    args: str = "",
    shard: str = "",
    rank: Annotated[bool, typer.Option(envvar="TORCHPACE_RANK")] = False,
) -> None:
    with _job("run", args, shard) as (job, display):
        raise typer.Exit(job.measure(rank, **display))


@ci.command(hidden=True)
def confirm(args: str = "", shard: str = "") -> None:
    with _job("run", args) as (job, _):
        job.confirm()


@ci.command(hidden=True)
def news(args: str = "") -> None:
    with _job("run", args) as (job, _):
        job.news()


@ci.command(hidden=True)
def store(args: str = "") -> None:
    with _job("run", args) as (job, _):
        raise typer.Exit(job.store())


@ci.command(hidden=True)
def site(folder: Path, args: str = "", asv_pages: str = "always") -> None:
    with _job("run", args) as (job, _):
        job.site(folder, asv_pages)


@ci.command(hidden=True)
def deploy(artifact: int, args: str = "") -> None:
    with _job("run", args) as (job, _):
        job.deploy(artifact)


@ci.command(hidden=True)
def track(args: str = "", site: str = "") -> None:
    with _job("run", args) as (job, _):
        job.track(site)
