"""What a process was seen to run and to read."""

import dataclasses
from collections.abc import Mapping
from typing import Any

SUITE = ":suite/"
# Among what was read: any file may have been.
UNWATCHED = "*"


@dataclasses.dataclass(frozen=True)
class Trace:
    """Files are named as in `Contents`, and the suite's from `SUITE`."""

    # The file and first line of each function that was called, or read by a compiler.
    ran: frozenset[tuple[str, int]] = frozenset()
    imported: frozenset[str] = frozenset()
    # The commit's files and folders that any process opened, and as $NAME the variables.
    read: frozenset[str] = frozenset()
    # What it used of the working tree, which is neither side's, by its path in the repository.
    outside: frozenset[str] = frozenset()
    # The files that it wrote outside its own folder.
    wrote: frozenset[str] = frozenset()
    # Whether other threads or processes ran, whose calls no trace can follow.
    escaped: bool = False

    def __or__(self, other: "Trace") -> "Trace":
        fields = zip(vars(self).values(), vars(other).values(), strict=True)
        return Trace(*(ours | theirs for ours, theirs in fields))


def trace_in(reply: Mapping[str, Any]) -> Trace:
    found = reply.get("trace")
    if not found:
        return Trace()
    files: Any = {name: frozenset(found[name]) for name in ("imported", "read", "outside", "wrote")}
    ran = frozenset((file, line) for file, line in found["ran"])
    return Trace(ran, escaped=found["escaped"], **files)
