"""What `init` prints."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from torchpace.render import terminal
from torchpace.starter.adopt import Adoption


def in_library(done: Adoption, notes: Sequence[str]) -> None:
    for verb, paths in ("Kept", done.kept), ("Added to", done.extended), ("Wrote", done.written):
        for path in paths:
            terminal.say(f"{verb} {path}")
    for note in notes:
        terminal.note(note)
    options = [*done.options, *(["--tests", done.tests] if done.tests else [])]
    where = " at the top of the repository" if options else ""
    terminal.say(f"\nNext{where}:")
    if done.cpu_torch:
        terminal.say(f"  export {done.cpu_torch}   # optional: the small CPU torch")
    terminal.say(f"  {shlex.join(['torchpace', 'compare', *options])}")
    if done.example:
        what = "a matrix product" if done.cpu_torch else "a sort"
        terminal.say(f"\n{done.example} times {what}. Put your own call in its place.")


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
