"""Makes the user's files read-only for a process and all that it starts, as the system allows."""

import dataclasses
import functools
import os
import subprocess
import tempfile
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import psutil

from torchpace.basics import scratch
from torchpace.errors import UsageError
from torchpace.sandbox.processes import Supervised

# Best first. Only a namespace can also hold an overlay.
Mechanism = Literal["namespace", "landlock", "none"]
VARIABLE = "TORCHPACE_ISOLATION"


def mechanism() -> Mechanism:
    """The best that the system offers, or the one that the user asks for."""
    known: tuple[Mechanism, ...] = typing.get_args(Mechanism)
    wanted = os.environ.get(VARIABLE)
    if wanted and wanted not in known:
        raise UsageError(f"{VARIABLE} is one of {', '.join(known)}; not {wanted}")
    for candidate in (name for name in known if name == wanted or not wanted):
        if _works(candidate):
            return candidate
    raise UsageError(f"{VARIABLE} asks for {wanted}, which this system does not allow")


@functools.cache
def _works(candidate: Mechanism) -> bool:
    """Only a trial tells: containers and security modules refuse what the kernel has."""
    if candidate == "none" or not psutil.LINUX:
        return candidate == "none"
    with scratch.folder() as folder:
        restrictions = f"mechanism={candidate}", f"read_only={folder.resolve()}"
        write_fails = ["/bin/sh", "-c", '! (: > "$0")', str(folder / "trial")]
        return Supervised(write_fails, restrictions, stderr=subprocess.DEVNULL).wait() == 0


@dataclasses.dataclass(frozen=True)
class Guard:
    read_only: Sequence[Path]
    # A temporary folder, which lasts as long as the processes do.
    own: Path
    # Exceptions within `read_only`.
    writable: Sequence[Path] = ()
    # A process whose mounts are to be seen.
    mounts_of: int | None = None

    def start(
        self, command: Sequence[str | Path], variables: Mapping[str, str], **options: Any
    ) -> Supervised:
        read_only, chosen = _outermost(self.read_only), mechanism()
        exceptions = _outermost([self.own, *self.writable])
        restrictions = [
            f"mechanism={chosen}",
            *(f"read_only={path}" for path in read_only),
            *(f"writable={path}" for path in exceptions if is_within(path, read_only)),
        ]
        if self.mounts_of:
            restrictions.append(f"mounts_of={self.mounts_of}")
        if chosen == "landlock":
            variables = {**variables, **self._stand_ins(variables, read_only)}
        return Supervised(command, restrictions, env=variables, **options)

    def _stand_ins(self, variables: Mapping[str, str], read_only: Sequence[Path]) -> dict[str, str]:
        """Under Landlock, no folder above a read-only one can gain an entry. These two have to."""
        above = {parent for path in read_only for parent in path.parents}
        stand_ins = {}
        if Path(variables.get("TMPDIR") or tempfile.gettempdir()).resolve() in above:
            stand_ins["TMPDIR"] = str(self.own / "tmp")
            (self.own / "tmp").mkdir(exist_ok=True)
        if (home := Path(variables.get("HOME", "/nonexistent")).resolve()) in above:
            stand_ins["HOME"] = str(self.own / "home")
            if not (self.own / "home").exists():
                _link_entries(home, self.own / "home")
        return stand_ins


def _link_entries(home: Path, stand_in: Path) -> None:
    stand_in.mkdir()
    if os.access(home, os.W_OK):
        # So that downloads are still kept.
        (home / ".cache").mkdir(exist_ok=True)
    for entry in home.iterdir():
        (stand_in / entry.name).symlink_to(entry)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _outermost(paths: Iterable[Path]) -> list[Path]:
    real = {path.resolve() for path in paths if path.exists()}
    return sorted(path for path in real if real.isdisjoint(path.parents))
