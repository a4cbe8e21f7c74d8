"""What `init` prints."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from torchpace.render import terminal
from torchpace.starter.adopt import InitResult


def in_library(result: InitResult, notes: Sequence[str]) -> None:
    by_verb = {"Kept": result.kept, "Added to": result.extended, "Wrote": result.written}
    for verb, paths in by_verb.items():
        for path in paths:
            terminal.say(f"{verb} {path}")
    for note in notes:
        terminal.note(note)
    options = list(result.options)
    if result.tests:
        options += ["--tests", result.tests]
    where = " at the top of the repository" if options else ""
    terminal.say(f"\nNext{where}:")
    if result.cpu_torch:
        terminal.say(f"  export {result.cpu_torch}   # optional: the small CPU torch")
    terminal.say(f"  {shlex.join(['torchpace', 'compare', *options])}")
    if result.example:
        what = "a matrix product" if result.cpu_torch else "a sort"
        terminal.say(f"\n{result.example} times {what}. Put your own call in its place.")


def in_new_repository(folder: Path, requirement: str | None) -> None:
    terminal.say(
        f"Made {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  torchpace run\n  torchpace"
        " publish"
    )
    if not requirement:
        terminal.say(
            "Before using the workflows, name torchpace's source in"
            " .github/torchpace-requirement.txt"
        )
