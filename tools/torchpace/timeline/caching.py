"""Keeps each result file's extract, so that a long history is parsed only once.

The key is a hash of the files' contents, since a fresh checkout changes every modification time.
"""

import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from torchpace import cases
from torchpace.asvlib import results
from torchpace.basics import files
from torchpace.store import journal, listing, merging, sidecar
from torchpace.store import store as store_module
from torchpace.store.store import Store
from torchpace.timeline import extracts
from torchpace.timeline.extracts import Extract, Layout

# A change to any of these may change what a file's extract is.
_READERS = cases, extracts, journal, listing, merging, results, sidecar, store_module
# A zip file has a checksum for each member, so damage anywhere in it raises one of these.
DAMAGE = OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, zipfile.BadZipFile
_SCHEMA = 1


def folder_for(results_folder: Path) -> Path:
    """The cache folder for publishing these results. It is safe to delete."""
    name = hashlib.sha256(os.fsencode(results_folder)).hexdigest()[:16]
    return platformdirs.user_cache_path("torchpace") / "publish" / name


class CachedStore:
    """Reads a results folder as extracts."""

    def __init__(self, folder: Path, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self._notice_count = 0
        self.store = Store(folder, self._count_notice)
        self.suites = self.store.benchmarks()
        # The store renames versions as it reads, so these are part of every key.
        version_aliases = [
            (name, benchmark.get("version"), benchmark["version_alts"])
            for _, suite in sorted(self.suites.items())
            for name, benchmark in suite.items()
            if benchmark.get("version_alts")
        ]
        self._salt = hashlib.sha256(json.dumps(version_aliases).encode())
        for source in (__file__, *(module.__file__ for module in _READERS)):
            self._salt.update(Path(str(source)).read_bytes())
        self._file = folder_for(folder) / f"extracts-{_SCHEMA}.zip"
        self._cached = _load(self._file)
        self._used: dict[str, Extract] = {}
        # Equal layouts share one object, which saves memory.
        self._layouts = {extract.layout: extract.layout for extract in self._cached.values()}

    def _count_notice(self, text: str) -> None:
        self._notice_count += 1
        self._notice(text)

    def read(self, path: Path) -> Extract | None:
        key = self._key(path)
        if extract := self._cached.get(key):
            self._used[key] = extract
            return extract
        notices_before = self._notice_count
        if (stored := self.store.read(path)) is None:
            return None
        extract = Extract.of(stored)
        extract.layout = self._layouts.setdefault(extract.layout, extract.layout)
        # Caching a file that drew a notice would lose the notice next time. The key is checked
        # again because a run may have written to the file meanwhile.
        if notices_before == self._notice_count and key == self._key(path):
            self._used[key] = extract
        return extract

    def _key(self, path: Path) -> str:
        digest, folder = self._salt.copy(), self.store.folder
        place = path.relative_to(folder)
        for part in (path, sidecar.path(folder, place), journal.path(folder, place)):
            size = part.stat().st_size if part.is_file() else -1
            digest.update(f"\0{size}\0".encode())
            if 0 < size <= files.MAX_BYTES:
                digest.update(part.read_bytes())
        return digest.hexdigest()

    def save(self, note: Callable[[str], None]) -> None:
        """Keep the extracts that were read, and no others."""
        if not self._used or self._used.keys() == self._cached.keys():
            return
        try:
            _save(self._file, self._used)
        except OSError as error:
            note(f"every result will be read again next time, as no cache can be kept: {error}")


def _save(file: Path, by_key: dict[str, Extract]) -> None:
    """The arrays are joined end to end, and each entry gives its number of rows in them."""
    layouts: dict[Layout, int] = {}
    entries = {
        key: {
            **vars(extract),
            "layout": layouts.setdefault(extract.layout, len(layouts)),
            "cells": len(extract.cells),
            "links": len(extract.links),
        }
        for key, extract in by_key.items()
    }
    cells = b"".join(extract.cells.tobytes() for extract in by_key.values())
    links = b"".join(extract.links.tobytes() for extract in by_key.values())
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        draft = Path(scratch, file.name)
        with zipfile.ZipFile(draft, "w") as archive:
            archive.writestr("index", json.dumps({"layouts": list(layouts), "entries": entries}))
            archive.writestr("cells", cells)
            archive.writestr("links", links)
        draft.replace(file)


def _load(file: Path) -> dict[str, Extract]:
    try:
        with zipfile.ZipFile(file) as archive:
            index = json.loads(archive.read("index"))
            cells: NDArray[np.float64] = np.frombuffer(archive.read("cells"))
            links: NDArray[np.float64] = np.frombuffer(archive.read("links"))
        cells = cells.reshape(-1, extracts.CELL_COLUMNS)
        links = links.reshape(-1, extracts.LINK_COLUMNS)
        layouts = [
            tuple((name, tuple(values), version) for name, values, version in layout)
            for layout in index["layouts"]
        ]
        by_key = {}
        for key, entry in index["entries"].items():
            cell_count, link_count = entry["cells"], entry["links"]
            entry["layout"] = layouts[entry["layout"]]
            entry["cells"], cells = cells[:cell_count], cells[cell_count:]
            entry["links"], links = links[:link_count], links[link_count:]
            by_key[key] = Extract(**entry)
    except DAMAGE:
        return {}
    return by_key
