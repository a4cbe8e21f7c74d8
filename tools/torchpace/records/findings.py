"""What a person or a tool can act on: one thing, at one line."""

from typing import Literal

import pydantic

from torchpace.errors import Exit
from torchpace.records.base import Gpu, Record, Result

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


class Audit(Result):
    """What `audit` gives. The findings that cost most come first."""

    findings: list[Finding]
    # The cases or calls that were recorded, and the cases that there was no time for.
    recorded: int
    not_reached: int
    # By label, why each case that gave no record gave none.
    left_out: dict[str, str]
    gpu: Gpu | None
    seconds: float

    @pydantic.computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Its findings are advice, so it fails only where it could look at nothing."""
        return self.recorded > 0

    @property
    def exit_status(self) -> Exit:
        return Exit.FINE if self.passed else Exit.BROKEN
