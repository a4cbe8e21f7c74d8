"""What every record has, and those that several commands share."""

from typing import Literal

import pydantic

from torchpace.errors import Exit

Interval = tuple[float, float]
WORKING_TREE = "working tree"
# As docs/figures.md has it.
FORECAST_ERROR = (
    "A forecast's median error against published times is 9% for image models, 4% for the ratio of"
    " two, and 23% for BERT in training."
)


class Record(pydantic.BaseModel):
    # Unknown keys survive a rewrite, so an older torchpace does not strip a newer one's.
    model_config = pydantic.ConfigDict(extra="allow", populate_by_name=True)


class Document(Record):
    """The top of one of our own files."""

    format: Literal[1] = pydantic.Field(default=1, alias="schema")

    def to_json(self, indent: int | None = 1) -> str:
        return self.model_dump_json(by_alias=True, indent=indent) + "\n"


class Result(Document):
    """What a command gives."""

    # What the user should know of how it went.
    notes: list[str] = []

    @property
    def exit_status(self) -> Exit:
        """What the command line would exit with. 0 is fine."""
        return Exit.FINE


class Hardware(Record):
    cpu: str
    cores: int
    memory_bytes: int
    os: str
    gpu: str | None = None

    def __str__(self) -> str:
        parts = self.cpu, f"{self.cores} cores", f"{self.memory_bytes / 2**30:.0f} GiB", self.gpu
        return ", ".join(part for part in parts if part)


class Gpu(pydantic.BaseModel):
    """A GPU to forecast, by its maker's figures."""

    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str = ""
    title: str = ""
    memory_gib: float = pydantic.Field(gt=1)
    bandwidth_gb_s: pydantic.PositiveFloat
    cache_mb: pydantic.NonNegativeFloat = 0
    host_link_gb_s: pydantic.PositiveFloat = 32
    capability: list[int] = pydantic.Field(min_length=2, max_length=2)
    multiprocessors: pydantic.PositiveInt = 100
    tflops: dict[Literal["float64", "float32", "tf32", "float16"], pydantic.PositiveFloat] = (
        pydantic.Field(min_length=4)
    )

    @property
    def usable_bytes(self) -> int:
        """CUDA's context, and its libraries' workspaces, take about a gibibyte."""
        return int((self.memory_gib - 1) * 2**30)


class Build(Record):
    label: str
    commit: str
    python: str
    packages: dict[str, str]
