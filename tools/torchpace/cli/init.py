"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from torchpace.cli.app import app, examples


@app.command(epilog=examples("init my-benchmarks"))
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", resolve_path=True)]) -> None:
    """Make a git repository with the five workloads and the workflows."""
    from torchpace.commands import init
    from torchpace.render import terminal

    requirement = init.init(folder)
    terminal.say(
        f"Made {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  torchpace run\n  torchpace"
        " publish"
    )
    if not requirement:
        terminal.say(
            "Before using the workflows, name torchpace's source in"
            " .github/torchpace-requirement.txt"
        )
