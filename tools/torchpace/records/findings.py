"""What a person or a tool can act on: one thing, at one line."""

from typing import Literal

from torchpace.records.base import Record

Severity = Literal["error", "warning", "note"]


class Finding(Record):
    # From the top of the repository. None where no line is known.
    path: str | None
    line: int | None
    function: str | None
    kind: str
    # An error fails the check.
    severity: Severity
    message: str

    @classmethod
    def at(
        cls, place: str | None, function: str | None, kind: str, severity: Severity, message: str
    ) -> "Finding":
        """`place` is a path, with or without a colon and a line."""
        path, _, line = (place or "").rpartition(":")
        return cls(
            path=path if line.isdigit() else place,
            line=int(line) if line.isdigit() else None,
            function=function or None,
            kind=kind,
            severity=severity,
            message=message,
        )
