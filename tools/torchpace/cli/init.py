"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from torchpace.cli import app as shared
from torchpace.cli.app import app, examples
from torchpace.errors import UsageError


@app.command(
    epilog=examples(
        "init                        in your library: a config, an example and the workflows",
        "init --pytest benchmarks    the same for the pytest-benchmark tests that it has",
        "init my-benchmarks          a new repository with the five workloads",
    )
)
def init(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", resolve_path=True)] = None,
    uses: Annotated[
        str | None,
        typer.Option(
            metavar="OWNER/REPO@REF",
            help="torchpace on GitHub, for the workflows. Default: where it was installed from.",
        ),
    ] = None,
    pytest: shared.PytestOption = None,
) -> None:
    """Set up benchmarks in this library, or in a new repository. Nothing is overwritten."""
    if folder is None:
        _in_library(uses, pytest)
    elif uses or pytest:
        raise UsageError("--uses and --pytest are for init in a library. Leave out DIR")
    else:
        _new_repository(folder)


def _in_library(uses: str | None, pytest: Path | None) -> None:
    from torchpace.render import terminal
    from torchpace.starter import adopt

    notes: list[str] = []
    done = adopt.adopt(Path.cwd(), uses, pytest, notes.append)
    for verb, paths in ("Kept", done.kept), ("Added to", done.extended), ("Wrote", done.written):
        for path in paths:
            terminal.say(f"{verb} {path}")
    for note in notes:
        terminal.note(note)
    where = " at the top of the repository" if done.options else ""
    terminal.say(f"\nNext{where}:")
    if done.cpu_torch:
        terminal.say(f"  export {done.cpu_torch}   # optional: the small CPU torch")
    terminal.say(f"  {shlex.join(['torchpace', 'compare', *done.options])}")
    if done.example:
        terminal.say(f"\n{done.example} times a matrix product. Put your own call in its place.")


def _new_repository(folder: Path) -> None:
    from torchpace.render import terminal
    from torchpace.starter import new_repository

    requirement = new_repository.init(folder)
    terminal.say(
        f"Made {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  torchpace run\n  torchpace"
        " publish"
    )
    if not requirement:
        terminal.say(
            "Before using the workflows, name torchpace's source in"
            " .github/torchpace-requirement.txt"
        )
