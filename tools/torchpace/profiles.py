"""What an untimed run of a case records."""

from torchpace.records import Record


class Operator(Record):
    """All of a call's uses of one operator on the same shapes and dtypes."""

    name: str
    shapes: str
    dtypes: str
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


class Profile(Record):
    """What one call does, from an untimed run."""

    functions: list[Function] = []
    operators: list[Operator] = []
    allocated: int = 0
    peak_bytes: int | None = None
    graph_breaks: dict[str, int] = {}
    recompiles: int = 0
    compiled_regions: int = 0
    fallbacks: list[str] = []
    synchronisations: int = 0
    files: list[str] = []
