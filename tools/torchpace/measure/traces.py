"""What a process was seen to run and to read."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torchpace.worker.protocol import TraceData

# Among what was read: any file may have been.
UNWATCHED = "*"


@dataclasses.dataclass(frozen=True)
class Trace:
    """Files are named as in `Contents`, and the suite's from `protocol.SUITE`."""

    # The file and first line of each function that was called, or read by a compiler.
    ran: frozenset[tuple[str, int]] = frozenset()
    imported: frozenset[str] = frozenset()
    # The commit's files and folders that any process opened, the variables as $NAME, and as
    # ?PATH the paths that the project or the suite asked about.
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
    """Of any reply that is `protocol.Traced`."""
    data: TraceData | None = reply.get("trace")
    if not data:
        return Trace()
    return Trace(
        ran=frozenset((file, line) for file, line in data["ran"]),
        imported=frozenset(data["imported"]),
        read=frozenset(data["read"]),
        outside=frozenset(data["outside"]),
        wrote=frozenset(data["wrote"]),
        escaped=data["escaped"],
    )
