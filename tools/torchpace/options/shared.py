"""The options that several commands take."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from torchpace.basics.progress import Progress
from torchpace.cases import Selection
from torchpace.options import flags
from torchpace.options.flags import Flag, Names, Param, Percent, Request, StrPath

Allocator = Annotated[
    Literal["steady", "stock"], Flag("steady fixes glibc's malloc thresholds while timing.")
]
Budget = Annotated[float | None, Flag("Start no further pair after this long.", "SECONDS", least=0)]
FailOn = Annotated[Names, Flag("What also fails, such as inconclusive,operators:10%.", "LIST")]
Machine = Annotated[str | None, Flag("The results' machine name.", "NAME", short="-m")]
ShardOf = Annotated[str | None, Flag("Only shard I of N, counting from 1.", "I/N")]
Params = Annotated[
    Param | None, Flag("Only cases with this parameter. May be repeated.", "NAME=VALUE")
]
Pytest = Annotated[
    StrPath | None,
    Flag("Use these pytest-benchmark tests as the suite.", "PATH", cli_type=list[str]),
]
Tests = Annotated[
    StrPath | None, Flag("Use these ordinary pytest tests.", "PATH", cli_type=list[str])
]
# A field of one of these names says where the result is written in that format.
FORMATS = ("json", "markdown", "csv", "html", "sarif")
Json = Annotated[StrPath | None, Flag("Write the result as JSON.", "FILE")]
Sarif = Annotated[StrPath | None, Flag("Write the findings as SARIF.", "FILE")]
Markdown = Annotated[StrPath | None, Flag("Write the result as Markdown.", "FILE")]
Html = Annotated[StrPath | None, Flag("Write the result as one offline page.", "FILE")]


@dataclasses.dataclass(kw_only=True)
class Common(Request):
    """Which project a command works on, how to build it, and its callbacks."""

    size: Annotated[Literal["quick", "full"], Flag("The workloads' size.")] = "quick"
    config: Annotated[StrPath | None, Flag("The asv.conf.json to use.", "FILE")] = None
    subject: Annotated[str | None, Flag("Measure a project under subjects/: ignite.", "NAME")] = (
        None
    )
    pytest: Pytest = None
    tests: Tests = None
    command: Annotated[
        Names, Flag("Use this shell command as the suite. May be repeated.", "TEXT")
    ] = ()
    gpu: Annotated[str | None, Flag("Forecast on this simulated GPU, such as a100.", "NAME")] = None
    pytest_args: Annotated[
        Names | None, Flag("Further arguments for pytest, in one string.", "TEXT", cli_type=str)
    ] = None
    repo: Annotated[
        StrPath | None, Flag("The repository, instead of the config's.", "PATH_OR_URL")
    ] = None
    python: Annotated[
        StrPath | None, Flag("Use this interpreter as it is, or this version.", "same|PATH|X.Y")
    ] = None
    progress: Callable[[Progress], None] | None = None
    # Called with each note as it arises. Without it, the notes are in the result's `notes`.
    note: Callable[[str], None] | None = None

    @property
    def script_steps(self) -> int | None:
        return None


@dataclasses.dataclass(kw_only=True)
class Stepping(Common):
    """For the commands in which `--steps` is about a script. In `run`, it is about commits."""

    steps: Annotated[
        int | None,
        Flag(
            "Stop a script after N steps, and judge the warm ones. 0 runs it whole.", "N", least=0
        ),
    ] = None

    @property
    def script_steps(self) -> int | None:
        return self.steps


@dataclasses.dataclass(kw_only=True)
class SideVariables(Request):
    """The environment variables that one side has and the other has not."""

    base_env: Annotated[
        Mapping[str, str] | Names,
        Flag("A variable for the base. May be repeated.", "NAME=VALUE", cli_type=list[str]),
    ] = ()
    head_env: Annotated[
        Mapping[str, str] | Names,
        Flag("A variable for the head. May be repeated.", "NAME=VALUE", cli_type=list[str]),
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        # The base's, then the head's.
        self.variables = [
            {name: str(value) for name, value in flags.pairs(flag, env, "OMP_NUM_THREADS=1")}
            for flag, env in (("base-env", self.base_env), ("head-env", self.head_env))
        ]


@dataclasses.dataclass(kw_only=True)
class CaseFilters(Request):
    """Which cases a command works on."""

    bench: Annotated[Names, Flag("Only matching cases. May be repeated.", "REGEX", short="-b")] = ()
    param: Params = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.selection = selection(self.bench, self.param)


@dataclasses.dataclass(kw_only=True)
class Judging(CaseFilters):
    """How the cases of two sides are measured, and what size of change counts."""

    threshold: Annotated[Percent, Flag("`same` means shown to lie within this.", "PERCENT")] = "5%"
    floor: Annotated[
        Percent | None,
        Flag(
            "The smallest change that fails. Default: 2%, or half a smaller threshold.", "PERCENT"
        ),
    ] = None
    budget: Budget = None
    measure_all: Annotated[bool, Flag("Measure closely even what the change cannot reach.")] = False
    no_timing: Annotated[bool, Flag("Judge by exact counts and their growth alone.")] = False
    allocator: Allocator = "steady"

    def __post_init__(self) -> None:
        super().__post_init__()
        # The threshold and the floor, as fractions.
        self.within = flags.fraction("threshold", self.threshold)
        self.least = None if self.floor is None else flags.fraction("floor", self.floor)


def selection(bench: Names, param: Param | None) -> Selection:
    """A value may hold a comma, so several values take several `--param`."""
    wanted: dict[str, list[str]] = {}
    for name, value in flags.pairs("param", param, "device=cpu"):
        values = value if isinstance(value, list | tuple) else [value]
        wanted.setdefault(name, []).extend(map(str, values))
    return Selection(flags.names("bench", bench), wanted)
