"""Each command offers the flags that mean something to it."""

import pytest
import typer

from torchpace.cli import ci, subcommands  # noqa: F401 (importing them registers the commands)
from torchpace.cli.app import app

MEASURING = {"compare", "explain", "audit", "bisect", "run", "regressions"}
READING = {"report", "publish", "merge", "ci pull", "ci push", "ci issues"}


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--tests", MEASURING | READING | {"init"}),
        ("--command", MEASURING | READING),
        ("--python", MEASURING | {"rank", "calibrate"}),
        ("--machine", {"run", "rank", "report", "regressions"}),
    ],
)
def test_a_flag_is_offered_only_where_it_has_a_use(flag, expected):
    commands = dict(typer.main.get_command(app).commands)
    commands |= {f"ci {name}": command for name, command in commands.pop("ci").commands.items()}
    offering = {
        name
        for name, command in commands.items()
        if not command.hidden and any(flag in option.opts for option in command.params)
    }
    assert offering == expected
