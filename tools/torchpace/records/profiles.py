"""What an untimed run of a case records."""

# Mutable defaults are safe in pydantic records, which ruff cannot follow across files.

from typing import Literal, NamedTuple

from torchpace.records.base import Document, Record
from torchpace.worker import formulas

# What a case's value measures, which decides what can explain it. "resident" is for `peakmem_`,
# "result" for `mem_`, "tensors" and "kept" for a timed case's own bytes, and the rest for `track_`.
Quantity = Literal[
    "time", "resident", "result", "tensors", "kept", "bytes", "waits", "breaks", "other"
]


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
    # The path of the innermost module, if any.
    module: str = ""


class Held(Placed):
    """Bytes of tensors, and what made them."""

    operator: str


class GraphBreak(Placed):
    reason: str


class Noted(Placed):
    """How often something happened on a simulated GPU. A copy has its bytes too."""

    what: str
    size: int = 0


class Forecast(Record):
    seconds: float
    host_operators: int
    # What Python and other libraries really took, and a loader's workers. It is not in `seconds`.
    outside_seconds: tuple[float, float]
    # At the peak.
    bytes_by_role: dict[str, int]
    slow_calls: list[Noted]
    host_copies: list[Noted]
    unmodelled: list[Noted]
    # Where Python read a value that was not computed.
    guessed: list[Noted]


class Operator(Record):
    """All of a call's uses of one operator from the same lines, on the same shapes and dtypes."""

    name: str
    shapes: str
    dtypes: str
    # Those of a backward operator are its forward operator's.
    stack: list[int] = []
    module: str = ""
    backward: bool = False
    # Whether autograd made a node for it.
    recorded: bool = False
    # The floating-point types that it works in, after autocast, and all those within it.
    takes: list[str] = []
    touches: list[str] = []
    calls: int
    # Those of its calls that are neither a view nor a cast that changes nothing.
    launches: int = 0
    seconds: float
    allocated: int
    flops: int = 0
    moved: int = 0

    @property
    def cost(self) -> int:
        return formulas.cost(self.launches, self.flops, self.moved)

    @property
    def title(self) -> str:
        return f"{self.name} (backward)" if self.backward else self.name

    def placed(self, amount: int) -> Placed:
        return Placed(stack=self.stack, amount=amount, module=self.module)


class Input(Record):
    """One of a module's tensor arguments, over all of its calls."""

    elements: int
    shapes: list[tuple[int, ...]]


class Module(Record):
    """An `nn.Module` that the call runs."""

    path: str
    kind: str
    # The module and the lines that first call it.
    within: str = ""
    stack: list[int] = []
    calls: int
    # The shapes of its own, without its children's.
    parameters: dict[str, tuple[int, ...]] = {}
    inputs: dict[str, Input] = {}


class Stack(Record):
    """The time in the last of some Python frames, modules and operators, outermost first."""

    frames: tuple[str, ...]
    seconds: float
    # Two measures of its work, which only say whether that differs between the sides.
    size: int = 0
    steps: int = 0


class Box(NamedTuple):
    """A frame of a flame graph."""

    name: str
    # Its caller's index among the boxes, or -1.
    parent: int
    # On each side, with all that it calls.
    seconds: list[float]
    # Whether both sides run the same operators there, so that a difference may well be noise.
    same_work: bool = False


class Function(Record):
    name: str
    file: str
    calls: int
    # In its own body, under the profiler.
    seconds: float
    callees: int


class Import(Record):
    """A module that a line imports, with those that it brings and no other line asks for."""

    name: str
    # Whether it is the project's or the suite's.
    own: bool
    modules: int
    seconds: float
    place: Place


class Resident(Record):
    """The process's peak memory before and after the first call, and the lines that raised it."""

    before: int
    after: int
    raised: list[Placed]


class Profile(Record):
    """What one call does, from an untimed run."""

    places: list[Place] = []
    functions: list[Function] = []
    # The file and first line of each function that `setup` ran, where that was traced.
    set_up: list[tuple[str, int]] = []
    imports: list[Import] = []
    # In the order of their first use.
    operators: list[Operator] = []
    modules: list[Module] = []
    stacks: list[Stack] = []
    allocated: int = 0
    peak_bytes: int | None = None
    # The allocation with which the call reaches that peak.
    peak_at: Placed | None = None
    # The call's tensors that are alive at that peak, and those that outlive the call's result.
    at_peak: list[Held] = []
    kept: list[Held] = []
    resident: Resident | None = None
    # Bytes in the returned object, by type.
    result: dict[str, int] = {}
    graph_breaks: list[GraphBreak] = []
    recompiles: int = 0
    compiled_regions: int = 0
    fallbacks: list[str] = []
    synchronisations: list[Placed] = []
    # On a simulated GPU, where the operators' seconds are forecasts too.
    forecast: Forecast | None = None
    files: list[str] = []


class Explained(Document):
    """What `explain --json` writes. With one side, that is the head."""

    case: str
    why: list[str]
    base: Profile | None = None
    head: Profile
