"""Reads the `Perf-Accept:` trailers by which a commit says that a slowdown is intended."""

import re

from torchpace.checkout.git import Repository
from torchpace.records import ACCEPT_TRAILER, Acceptance


def trailers(
    repository: Repository, base: str | None, head: str, name: str = ACCEPT_TRAILER
) -> list[Acceptance]:
    """Those of the commits that `head` has and `base` lacks, oldest first."""
    # On any line, not only in the last paragraph: a squash joins the messages of many commits, and
    # `git merge --squash` indents each by four spaces.
    start = rf"^( {{4}})?{name}:"
    line = re.compile(rf"{start}[ \t]*(\S.*?)[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
    log = repository.git(
        "log", "--no-show-signature", "--reverse", "-z", "--format=%H%n%B", "--regexp-ignore-case",
        "--extended-regexp", f"--grep={start}", head, *([f"^{base}"] if base else []), "--",
    )  # fmt: skip
    commits = (entry.partition("\n") for entry in log.split("\0"))
    return [
        Acceptance(pattern=pattern, commit=commit)
        for commit, _, message in commits
        for _, pattern in line.findall(message)
    ]
