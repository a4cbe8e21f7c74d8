"""The rules that `init` adds to a repository's .gitignore."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchpace.checkout.git import Repository


def missing_rules(repository: Repository, folders: Iterable[Path]) -> list[str]:
    """The rules that it lacks for these folders, and for Python's bytecode."""
    root = repository.path
    names = (folder.relative_to(root).as_posix() for folder in folders if root in folder.parents)
    # Each rule, with a file that it should cover.
    rules = {f"/{name}/": f"{name}/x" for name in names}
    rules["__pycache__/"] = "__pycache__/x.pyc"
    # A user's own global rules do not reach the others who work on the library.
    check_ignore = "-c", f"core.excludesFile={os.devnull}", "check-ignore"
    return [
        re.sub(r"[*?\[\\]", r"\\\g<0>", rule)
        for rule, file in rules.items()
        if not repository.ask(*check_ignore, file)
    ]


def append(path: Path, rules: Sequence[str]) -> None:
    """Add the rules after a blank line, with the line ending that the file already has."""
    before = path.read_bytes() if path.exists() else b""
    newline = "\r\n" if b"\r\n" in before else "\n"
    text = "".join(rule + newline for rule in rules)
    if before:
        text = newline + text
        if not before.endswith(b"\n"):
            text = newline + text
    with path.open("ab") as stream:
        stream.write(text.encode())
