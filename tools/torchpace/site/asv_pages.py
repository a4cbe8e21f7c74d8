"""Keeps asv's own pages from one publishing to the next, since asv always builds all of them."""

import dataclasses
import datetime
import math
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

from torchpace.errors import UsageError
from torchpace.timeline import caching

_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 604800}
_SCHEMA = 1


def max_age(choice: str) -> float | None:
    """How old the cached pages may be, in seconds. None if the site is to have no such pages."""
    if choice == "never":
        return None
    if choice == "always":
        return 0
    if not (match := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)([mhdw])", choice.strip())):
        raise UsageError(
            f"--asv-pages takes always, never, or an age such as 30m, 12h, 1d or 2w; not {choice!r}"
        )
    return float(match[1]) * _SECONDS[match[2]]


@dataclasses.dataclass(frozen=True)
class AsvPagesCache:
    results: Path

    @property
    def _file(self) -> Path:
        return caching.folder_for(self.results) / f"asv-pages-{_SCHEMA}.zip"

    def restore(self, folder: Path, max_age: float) -> str | None:
        """Unpack the pages into `folder` and return when they were built, unless too long ago."""
        try:
            with zipfile.ZipFile(self._file) as archive:
                # Not the file's own time, which a CI cache may not keep.
                built = float(archive.comment or -math.inf)
                if not 0 <= time.time() - built < max_age:
                    return None
                archive.extractall(folder)
        except caching.DAMAGE:
            shutil.rmtree(folder, ignore_errors=True)
            return None
        return f"{datetime.datetime.fromtimestamp(built, datetime.timezone.utc):%Y-%m-%d %H:%M} UTC"

    def save(self, folder: Path, built: float, note: Callable[[str], None]) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._file.parent) as scratch:
                draft = Path(scratch, self._file.name)
                with zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
                    archive.comment = str(built).encode()
                    for path in folder.rglob("*"):
                        archive.write(path, path.relative_to(folder))
                draft.replace(self._file)
        except OSError as error:
            note(f"asv's pages will be built again next time, as they cannot be kept: {error}")
