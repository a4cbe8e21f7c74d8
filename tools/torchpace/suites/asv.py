"""An asv suite: the config's `benchmark_dir`."""

import dataclasses
from pathlib import Path

from torchpace.errors import UsageError
from torchpace.suites.base import Naming, Suite


@dataclasses.dataclass(frozen=True, kw_only=True)
class AsvSuite(Suite):
    kind, optional, runs_under_asv = "asv", True, True

    folder: Path

    @classmethod
    def named(cls, naming: Naming) -> Suite | None:
        # pytest-benchmark's tests take its place, and often its very folder.
        if naming.config is None or naming.conf.pytest or naming.settings.pytest:
            return None
        return cls(folder=Path(naming.conf.benchmark_dir))

    @property
    def exists(self) -> bool:
        return (self.located(self.folder) / "__init__.py").exists()

    def require(self) -> None:
        if not self.exists:
            raise UsageError(f"no __init__.py in the benchmark folder {self.folder}")
