"""What an untimed run of a case records."""

# Mutable defaults are safe in pydantic records, which ruff cannot follow across files.

from typing import Literal

from torchpace.records.base import Record

# What a case's value measures, which decides what can explain it. "resident" is for `peakmem_`,
# "result" for `mem_`, "tensors" for a timed case's own peak bytes, and the rest for `track_`.
Quantity = Literal["time", "resident", "result", "tensors", "bytes", "breaks", "other"]


class Place(Record):
    """A line of the project or the suite. The source finds it again after lines have shifted."""

    path: str
    line: int
    function: str
    text: str
    above: str = ""
    below: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class Placed(Record):
    """An amount of something, and the lines that led to it."""

    # Indexes into the profile's `places`, innermost first. Empty where no line is known.
    stack: list[int] = []
    amount: int = 1


class GraphBreak(Placed):
    reason: str


class Operator(Record):
    """All of a call's uses of one operator from the same lines, on the same shapes and dtypes."""

    name: str
    shapes: str
    dtypes: str
    stack: list[int] = []
    # The floating-point types of its tensors: those given to it, and those within it too.
    takes: list[str] = []
    touches: list[str] = []
    calls: int
    seconds: float
    allocated: int


class Function(Record):
    name: str
    file: str
    calls: int
    # In its own body, under the profiler.
    seconds: float
    callees: int


class Resident(Record):
    """The process's peak memory before and after the first call, and the lines that raised it."""

    before: int
    after: int
    raised: list[Placed]


class Profile(Record):
    """What one call does, from an untimed run."""

    places: list[Place] = []
    functions: list[Function] = []
    # In the order of their first use.
    operators: list[Operator] = []
    allocated: int = 0
    peak_bytes: int | None = None
    # The allocation with which the call reaches that peak.
    peak_at: Placed | None = None
    resident: Resident | None = None
    # Bytes in the returned object, by type.
    result: dict[str, int] = {}
    graph_breaks: list[GraphBreak] = []
    recompiles: int = 0
    compiled_regions: int = 0
    fallbacks: list[str] = []
    synchronisations: list[Placed] = []
    files: list[str] = []
