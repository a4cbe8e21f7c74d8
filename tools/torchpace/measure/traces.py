"""What a process was seen to run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

SUITE = ":suite/"


@dataclasses.dataclass(frozen=True)
class Trace:
    """What a process ran of the project and the suite. The suite's paths start with `SUITE`."""

    # The file and first line of each function that was called, or read by a compiler.
    ran: frozenset[tuple[str, int]] = frozenset()
    imported: frozenset[str] = frozenset()
    # Whether other threads or processes ran, where no trace can follow.
    escaped: bool = False
    # The files that it wrote outside its own folder.
    wrote: frozenset[str] = frozenset()

    def __or__(self, other: "Trace") -> "Trace":
        fields = zip(vars(self).values(), vars(other).values(), strict=True)
        return Trace(*(ours | theirs for ours, theirs in fields))


def trace_in(reply: Mapping[str, Any]) -> Trace:
    found = reply.get("trace")
    if not found:
        return Trace()
    ran = frozenset((file, line) for file, line in found["ran"])
    return Trace(ran, frozenset(found["imported"]), found["escaped"], frozenset(found["wrote"]))
