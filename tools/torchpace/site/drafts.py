"""A site is built in a draft folder beside its place, and swapped in when it is whole."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torchpace.basics import files

# Files that the site's owner adds by hand, and that each new site inherits.
KEPT = ("CNAME",)
_PREFIX = ".publishing-"


@contextlib.contextmanager
def beside(html: Path) -> Iterator[Path]:
    """A scratch folder. Its "site" replaces `html` if the block ends well."""
    html.parent.mkdir(parents=True, exist_ok=True)
    with files.naming(html), _locked(html.parent):
        for abandoned in html.parent.glob(f"{_PREFIX}*"):
            _clear(abandoned)
        scratch = Path(tempfile.mkdtemp(dir=html.parent, prefix=_PREFIX))
        try:
            yield scratch
            for name in KEPT:
                if (html / name).is_file():
                    shutil.copy(html / name, scratch / "site")
            if html.exists():
                (scratch / "old").mkdir()
                html.rename(scratch / "old" / html.name)
            (scratch / "site").rename(html)
        finally:
            _clear(scratch)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Publishers take turns, so any draft that is already there is a killed publisher's."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _clear(scratch: Path) -> None:
    """Remove a draft. If it ended halfway through the swap, the old site goes back first."""
    if (scratch / "site").exists():
        for old in scratch.glob("old/*"):
            if not (scratch.parent / old.name).exists():
                old.rename(scratch.parent / old.name)
    shutil.rmtree(scratch, ignore_errors=True)
