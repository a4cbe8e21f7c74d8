"""What the controller asks of a suite, whichever kind it is."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from torchpace.cases import Policy
from torchpace.options.shared import Common

# torch takes its threads from the first. The others are its libraries', NumPy's and tokenizers'.
THREAD_VARIABLES = [
    f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "NUMBA", "RAYON")
]

_Suite = TypeVar("_Suite", bound="Suite")


class Naming(NamedTuple):
    """The two places in which a user names suites: the flags, and the config."""

    # The folders at which the flags' paths start, and the config's.
    start: Path
    folder: Path
    conf: Any
    settings: Common
    # The config's file, if there is one.
    config: Path | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Suite(abc.ABC):
    # The name of its adapter's module in the worker.
    kind: ClassVar[str]
    # The field of `Common` that names it, if one does.
    flag: ClassVar[str] = ""
    policy: ClassVar[Policy] = Policy()
    # Whether it is named by default, so that its absence is no error beside another suite.
    optional: ClassVar[bool] = False
    # Whether its flag takes the place of all the config's suites.
    exclusive: ClassVar[bool] = False
    # Whether asv's own commands can run it too.
    runs_under_asv: ClassVar[bool] = False
    # What is always installed to run it, and the variables that it gets unless the user sets them.
    runner: ClassVar[tuple[str, ...]] = ()
    variables: ClassVar[Mapping[str, str]] = {}

    # The checkout's folder or file that holds its code. Both sides get one version of that.
    folder: Path | None = None
    # Whether its results are kept apart from those of the config's own suites.
    stored_apart: bool = False
    # The measured repository, and the top of the commit's copy that is to be run in its place.
    top: Path | None = None
    copy: Path | None = None
    # The only modules to import, where not all are needed.
    modules: tuple[str, ...] = ()

    @classmethod
    @abc.abstractmethod
    def named(cls, naming: Naming) -> "Suite | None":
        """The suite of this kind that the user names, if any."""

    def settings(self) -> dict[str, Any]:
        """What its adapter needs to know, as JSON."""
        return {}

    @property
    def exists(self) -> bool:
        return True

    def require(self) -> None:  # noqa: B027 - a suite with no files is always there
        """Raises a `UsageError` unless it exists."""

    def require_apart(self, packages: Iterable[Path]) -> None:  # noqa: B027
        """The same, if it holds one of the project's packages, given their places in the tree."""

    def requirements(self, note: Callable[[str], None]) -> list[str | Path]:
        """What it says that it needs. The config's `requirements` replace that."""
        return []

    @property
    def companions(self) -> list[Path]:
        """What lies outside `folder` and is part of the suite, whether or not it exists."""
        return []

    def meaning(self, path: Path, text: str) -> object:
        """The part of one of its files, other than Python, that can change what it does."""
        return None if path.suffix in (".md", ".rst") else text

    def furnish(self, tree: Path) -> None:  # noqa: B027
        """Add to a side's tree whatever the suite needs in order to run there."""

    @property
    def history_name(self) -> str:
        """Tells its history from another suite's of the same project."""
        return self.flag or self.kind

    def for_history(self) -> "Suite":
        """The suite whose values `run` stores for this one."""
        return self

    def for_comparison(self) -> "Suite":
        """The reverse."""
        return self

    def placed_in(self: _Suite, top: Path) -> _Suite:
        return dataclasses.replace(self, top=top)

    def of_copy(self: _Suite, copy: Path) -> _Suite:
        """The version that this copy of the repository has."""
        return dataclasses.replace(self, copy=copy)

    def narrowed(self: _Suite, modules: Iterable[str]) -> _Suite:
        return dataclasses.replace(self, modules=tuple(sorted(set(modules))))

    @property
    def places(self) -> list[str]:
        """Its folder's path in the repository, then its companions'. None, if it lies elsewhere."""
        if not (self.folder and self.top in self.folder.parents and self.top):
            return []
        paths = (path for path in (self.folder, *self.companions) if self.top in path.parents)
        return [str(path.relative_to(self.top)) for path in paths]

    def located(self, path: Path) -> Path:
        """Where this version has what the checkout has at `path`."""
        return self.copy / path.relative_to(self.top) if self.copy and self.top else path

    def files(self) -> list[Path]:
        """All of this version's."""
        tops = [self.located(path) for path in (self.folder, *self.companions) if path]
        paths = (path for top in tops for path in (top, *top.rglob("*")))
        return [path for path in paths if path.is_file() and "__pycache__" not in path.parts]

    def sources(self) -> list[Path]:
        """The Python files within its folder."""
        folder = self.folder and self.located(self.folder)
        paths = (folder, *folder.rglob("*.py")) if folder else ()
        return [path for path in paths if path.is_file()]
