"""Overlays: a folder shows another's files without a copy, and keeps all changes to itself."""

import contextlib
import functools
import os
import stat
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchpace.basics import scratch
from torchpace.errors import UsageError
from torchpace.sandbox import guard
from torchpace.sandbox.processes import Supervised


class Overlay(NamedTuple):
    # The user's folder, and the side's folder in which its files are to appear.
    lower: Path
    upper: Path

    def show_only(self, names: Collection[Path]) -> None:
        """Hide all else of `lower`. The names are paths from either folder."""
        folders = {parent for name in names for parent in name.parents}
        for folder in folders:
            (self.upper / folder).mkdir(parents=True, exist_ok=True)
            for name in (folder / entry for entry in os.listdir(self.lower / folder)):
                if name not in names and name not in folders:
                    _hide_beneath(self.upper / name)


def _hide_beneath(path: Path) -> None:
    """By overlayfs's own marks: a whiteout for a missing entry, and an opaque folder."""
    if not os.path.lexists(path):
        os.mknod(path, stat.S_IFCHR, 0)
    elif path.is_dir() and not path.is_symlink():
        os.setxattr(path, "user.overlay.opaque", b"y")


@functools.cache
def can_show(lower: Path) -> bool:
    """Only a trial tells: it depends on both file systems, and on the mounts beneath `lower`."""
    if guard.mechanism() != "namespace":
        return False
    with scratch.folder() as folder, contextlib.suppress(OSError, UsageError):
        (upper := folder / "upper").mkdir()
        _hide_beneath(upper)
        _hide_beneath(upper / "missing")
        with mounted([Overlay(lower, upper)], folder):
            return True
    return False


@contextlib.contextmanager
def mounted(overlays: Sequence[Overlay], folder: Path) -> Iterator[int]:
    """Gives a process that holds the mounts. `folder` takes overlayfs's own files."""
    restrictions = ["mechanism=namespace"]
    for lower, upper in overlays:
        restrictions += f"lower={lower}", f"upper={upper}", f"work={tempfile.mkdtemp(dir=folder)}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # It ends when its input is closed.
    with Supervised(["/bin/sh", "-c", "echo $$; read _"], restrictions, (), **pipes) as holder:
        assert holder.stdout
        said = holder.stdout.readline().decode().strip()
        if not said.isdigit():
            raise UsageError(f"cannot give the sides their view of {overlays[0].lower}: {said}")
        try:
            yield int(said)
        finally:
            holder.end()
