"""Reads the `Perf-Accept:` trailers by which a commit says that a slowdown is intended."""

import re

from torchpace.checkout.git import Repository
from torchpace.records import ACCEPT_TRAILER, Acceptance

# On any line, not only in the last paragraph: GitHub's squash joins the messages of many commits.
_LINE = re.compile(rf"^{ACCEPT_TRAILER}:[ \t]*(\S.*?)[ \t\r]*$", re.IGNORECASE | re.MULTILINE)


def trailers(repository: Repository, base: str | None, head: str) -> list[Acceptance]:
    """Those of the commits that `head` has and `base` lacks, oldest first."""
    log = repository.git(
        "log", "--no-show-signature", "--reverse", "-z", "--format=%H%n%B", "--regexp-ignore-case",
        f"--grep=^{ACCEPT_TRAILER}:", head, *([f"^{base}"] if base else []), "--",
    )  # fmt: skip
    commits = (entry.partition("\n") for entry in log.split("\0"))
    return [
        Acceptance(pattern=pattern, commit=commit)
        for commit, _, message in commits
        for pattern in _LINE.findall(message)
    ]
