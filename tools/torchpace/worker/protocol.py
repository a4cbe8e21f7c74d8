"""The messages between the controller and its workers, which are lines of JSON on a socket.

A request is a class, whose type parameter is its reply. Any reply may be a `Stop` instead.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any, Generic, Literal, TypedDict, TypeVar

# A forker's requests are of one length, so that several can wait in its socket. Any other is the
# number of a child, and asks how that ended.
FORKER_REQUEST_BYTES = 16
FORK, LOAD_COMPILER = b"fork", b"compiler"
# In a trace, the names of the suite's files start with this.
SUITE = ":suite/"
# The clock that runs within any of the project's functions.
PROJECT_CLOCK = "project"
# The clock of a repeated case's first call, which fills the caches that later calls hit.
FIRST_CALL = "first_call"
# The clock of a script that is judged by the step, up to the end of its first.
START_UP = "start-up"
# What a copy is noted as where it is made as a batch should be.
OVERLAPPED = "to the device, from pinned memory"
# Holds a `Device` as JSON, in the processes that are to simulate it.
GPU_VARIABLE = "TORCHPACE_GPU"
# Ends the name of a clock that runs as a test's module is imported.
AT_IMPORT = " at import"
# After a clock's name: the Python calls within it, and as how many plain ones they cost its hook.
CALLS, HOOKED_CALLS = " calls", " hooked calls"
# Beside the clocks: the seconds of an empty call, without the hook and with it.
A_CALL, A_HOOKED_CALL = "a call", "a hooked call"
# A grown call also gives these counts with its size divided so, under names that end so.
AT_SMALLER_SIZES = {4: "_at_quarter", 2: "_at_half"}
ORDERED = "operators", "synchronisations", "flops", "moved_bytes", "peak_bytes"

# "files" notes only the files that are written, which costs little.
Tracing = Literal["off", "files", "calls"]
# A benchmark as asv describes it, and a `records.profiles.Profile`. The controller checks both.
Benchmark = dict[str, Any]
ProfileData = dict[str, Any]


class SuiteSpec(TypedDict):
    # The name of a module in `adapters`.
    kind: str
    # The suite's folder or file, in the side's tree.
    root: str
    # Whatever else that adapter needs.
    settings: dict[str, Any]
    # What to clock as the suite is imported, if the change may act there.
    at_import: Watchlist | None


class Device(TypedDict):
    """See `records.base.Gpu`."""

    title: str
    memory_gib: float
    bandwidth_gb_s: float
    cache_mb: float
    host_link_gb_s: float
    capability: list[int]
    multiprocessors: int
    tflops: dict[str, float]


class CallId(TypedDict):
    """One of the calls that a test makes."""

    function: str
    # Whether no function of the project's is among its callers, and how many such came before it.
    outermost: bool
    number: int


class Dimension(TypedDict):
    """The axes of a call's tensors that grow together: those that have this size."""

    size: int
    # If not all of them: only these axes, and only of the tensors of this shape.
    axes: list[int] | None
    only: list[int] | None
    # Whether arguments that are this number grow too.
    numbers: bool


class Growth(TypedDict):
    dimensions: list[Dimension]
    factor: int


class GrownSpec(TypedDict):
    # What the call is on each side.
    call: list[CallId]
    backward: bool
    growth: Growth


class _Within(TypedDict, total=False):
    # If the case is not the whole test, but one of its calls.
    grown: GrownSpec


class CaseId(_Within):
    name: str
    values: list[str]
    # Where each value is on its axis, for those whose repr differs from one process to the next.
    indexes: list[int]


class WatchedFunction(TypedDict):
    # As in a trace.
    file: str
    first_line: int
    end_line: int
    # The name of its clock. None if only its lines are watched.
    clock: str | None


class Watchlist(TypedDict):
    """The edited functions of one side."""

    functions: list[WatchedFunction]
    project_clock: bool
    # Whether only what runs as a generator counts.
    generators: bool


class Rebirth(TypedDict):
    """What turns a fork of the dependencies' interpreter into a side's own."""

    variables: dict[str, str]
    executable: str
    paths: list[str]


@dataclasses.dataclass
class ForkerOrders:
    """Without a `suite`, the forker imports only `preload`, which both sides depend on."""

    suite: SuiteSpec | None = None
    # The benchmarks to import. With none, the whole suite is.
    names: list[str] = dataclasses.field(default_factory=list)
    # Whether each child starts a new interpreter, and imports the suite for itself.
    spawn: bool = False
    trace: bool = False
    become: Rebirth | None = None
    preload: list[str] = dataclasses.field(default_factory=list)
    compiler: bool = False


# Replies.


class Stop(TypedDict, total=False):
    # "refused" and "shadowed" end the whole command.
    status: Literal["skipped", "failed", "refused", "shadowed"]
    reason: str
    # Whether the class's other benchmarks would skip at the same parameters.
    whole_class: bool
    # Whether this version has no such case at all.
    absent: bool
    # Whether it only wants to start again from a forker that has torch's compiler.
    wants_compiler: bool


class ForkerReady(TypedDict):
    pid: int
    # Every module that it has loaded or looked for.
    sought: list[str]


class TraceData(TypedDict):
    """See `measure.traces.Trace`."""

    ran: list[tuple[str, int]]
    imported: list[str]
    read: list[str]
    outside: list[str]
    wrote: list[str]
    escaped: bool


class Traced(TypedDict, total=False):
    """Any reply that ends a trace."""

    trace: TraceData


class Imported(Traced, total=False):
    """What importing the whole suite did."""

    dependencies: list[str]
    # The variables that it set, and for each package those that were set when it was imported.
    variables: dict[str, str]
    settings: dict[str, dict[str, str]]


class Contents(TypedDict):
    benchmarks: list[Benchmark]
    # Why each module that does not import does not. "" is the suite itself.
    errors: dict[str, str]
    notes: list[str]


class Described(Contents, Imported):
    python: str


class Readiness(TypedDict):
    # Whether a process's very first call counts.
    cold: bool
    # Whether the case allows a process only so many calls.
    limited: bool


class Sample(TypedDict):
    """In seconds a call."""

    seconds: float
    # The part of that in which it waited for a core.
    waited: float


class _Delegated(Traced, total=False):
    # The process that makes the calls, if that is not the worker.
    pid: int


class Warmed(_Delegated):
    # Its very first sample, where that counts.
    first: Sample | None
    wall: float
    # Calls a turn and the most turns, where the case names them.
    number: int | None
    most_turns: int | None
    # Whether it kept only one thread busy.
    alone: bool


class Work(Traced, total=False):
    """What one call does, in numbers that are the same on any machine."""

    counts: dict[str, int]
    profile: ProfileData
    # Why torch's work could not be counted, if that is torchpace's failing.
    problem: str
    # Whether the profiler held tensors back, so that the peak takes a run of its own.
    held_back: bool
    # The functions that were run in another process, beyond the worker's own trace.
    ran: list[tuple[str, int]]
    # Whether those are all: the program started no thread or process of its own.
    seen_whole: bool
    # The lines that the watchlist's generators ran in the first call.
    lines: list[tuple[str, int]]


class SeenCall(TypedDict):
    id: CallId
    # That, and what the other side calls in its place, if it is another function.
    ids: list[CallId]
    # The lines of the watchlist that ran within it.
    lines: list[tuple[str, int]]
    seconds: float
    # The class of its first argument, and whether it is given float64, as by `gradcheck`.
    owner: str
    doubles: bool
    # Whether the test went back through its result.
    backward: bool


class SeenCalls(TypedDict):
    calls: list[SeenCall]


class Trial(TypedDict):
    """A captured call at one size."""

    # Its tensors and its whole numbers, as the test gave them.
    shapes: list[list[int]]
    numbers: list[int]
    error: str
    # The number of the elements that it returned, and their sum.
    answer: list[float]
    seconds: float
    counts: dict[str, int]


class Retained(TypedDict):
    bytes: int
    calls: int


class Profiled(Traced):
    profile: ProfileData


class CaseFacts(TypedDict):
    facts: dict[str, Any]
    # Whether its answer is checked.
    checked: bool


class Value(Traced, total=False):
    value: float | None
    samples: list[float]
    number: int
    facts: dict[str, Any]
    # The bytes of the resident memory that are libraries' files, and those beyond `value`.
    file_backed: int
    unseen_bytes: int
    loaded_inductor: bool


class Ended(Traced):
    # What its timed runs have shown beside their time, such as a command's memory.
    observed: dict[str, float]


class Surveyed(Traced):
    status: Literal["passed", "skipped", "failed", "timed out"]
    reason: str
    seconds: float
    # Of the watchlist: the seconds on each clock, and the files and lines that ran.
    clocks: dict[str, float]
    lines: list[tuple[str, int]]
    # Whether it imported torch's compiler, and whether that made a graph.
    loaded_compiler: bool
    compiled: bool
    # Whether its trace has a backward pass.
    backward: bool


# Requests.

_Reply = TypeVar("_Reply")


class Request(Generic[_Reply]):
    def encode(self) -> bytes:
        return encode({"request": type(self).__name__, **vars(self)})


@dataclasses.dataclass
class Describe(Request[Described]):
    trace: bool


@dataclasses.dataclass
class SetUpCache(Request[Traced]):
    name: str
    folder: str
    tracing: Tracing


@dataclasses.dataclass
class ImportAlone(Request[Profiled]):
    """Import this module in a new interpreter, and say what that loads."""

    module: str


@dataclasses.dataclass
class Survey(Request[Traced]):
    """Prepare to run these benchmarks' cases in this one process, each on `RunOnce`."""

    names: list[str]
    folder: str
    # Without one, each case is traced.
    watchlist: Watchlist | None


@dataclasses.dataclass
class RunOnce(Request[Surveyed]):
    case: CaseId
    timeout: float


@dataclasses.dataclass
class SetUp(Request[Readiness]):
    """The requests below are for a case that is set up. `Run` and `TearDown` end it."""

    case: CaseId
    folder: str
    tracing: Tracing
    watchlist: Watchlist | None
    steady: bool
    # Whether an earlier process has run the case, and so checked its answer and filled its caches.
    checked: bool
    # Whether to stop, with `wants_compiler`, rather than import torch's compiler.
    tripwire: bool


@dataclasses.dataclass
class Warm(Request[Warmed]):
    seconds: float


@dataclasses.dataclass
class TakeSample(Request[Sample]):
    number: int


@dataclasses.dataclass
class Count(Request[Work]):
    # Whether to say which lines do the work, if that needs no further call.
    placed: bool = False


@dataclasses.dataclass
class ListCalls(Request[SeenCalls]):
    pass


@dataclasses.dataclass
class TrySize(Request[Trial]):
    growth: Growth
    counted: bool = True


@dataclasses.dataclass
class TraceOn(Request[Traced]):
    """Trace further calls, for the paths that are seldom taken."""

    calls: int
    least_seconds: float
    most_seconds: float


@dataclasses.dataclass
class Retain(Request[Retained]):
    calls: int
    seconds: float


@dataclasses.dataclass
class TakeProfile(Request[Profiled]):
    quantity: str
    # It receives the trace and the generated code.
    folder: str | None = None
    # Without them, a case whose runs are long gives only its Python calls.
    operators: bool = True


@dataclasses.dataclass
class Facts(Request[CaseFacts]):
    pass


@dataclasses.dataclass
class Run(Request[Value]):
    """The value as `asv run` takes it, under these of asv's attributes."""

    attributes: dict[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class TearDown(Request[Ended]):
    pass


def encode(message: object) -> bytes:
    return json.dumps(message, skipkeys=True, default=repr).encode() + b"\n"


def decode_request(line: bytes) -> Request[Any]:
    fields = json.loads(line)
    kinds = {kind.__name__: kind for kind in Request.__subclasses__()}
    return kinds[fields.pop("request")](**fields)
