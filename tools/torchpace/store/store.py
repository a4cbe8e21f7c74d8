"""A results folder. Every write takes a lock, merges with what is there, and is atomic."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import filelock

from torchpace.asvlib import results
from torchpace.asvlib.results import NewerFormat, ResultFile
from torchpace.basics import files
from torchpace.cases import Benchmark
from torchpace.errors import UsageError
from torchpace.store import checks, journal, listing, merging, rankings, sidecar
from torchpace.store.merging import Stored
from torchpace.store.sidecar import Sidecar

_Loaded = TypeVar("_Loaded")


class Store:
    """With `repair`, a damaged file is moved aside so that it blocks nothing; else it is left."""

    LOCK = f"{sidecar.FOLDER}/lock"

    def __init__(self, folder: Path, note: Callable[[str], None], repair: bool = False) -> None:
        self.folder, self._note, self._repair = folder, note, repair
        self._sidecars = folder / sidecar.FOLDER
        self._lock = filelock.FileLock(folder / self.LOCK)

    def paths(self, machine: str | None = None, commit: str = "") -> list[Path]:
        return sorted(
            path
            for path in self.folder.glob(f"*/{commit[:8]}*.json")
            if path.name != "machine.json"
            and machine in (None, path.parent.name)
            and path.parent != self._sidecars
        )

    def read(self, path: Path) -> Stored | None:
        # The journal first: a writer removes it only when the other two files have its cases.
        entries = self._read_journal(path)
        stored = self._read_without_journal(path)
        if stored:
            for part in journal.replay(entries, stored):
                merging.absorb(stored, part)
        return stored

    def _read_journal(self, path: Path) -> list[journal.JournalEntry]:
        file = journal.path(self.folder, path.relative_to(self.folder))
        return self._load(file, journal.load) or []

    def _read_without_journal(self, path: Path) -> Stored | None:
        result = self._load(path, ResultFile.load)
        if result is None:
            return None
        record = self._load(sidecar.path(self.folder, path.relative_to(self.folder)), sidecar.load)
        # Without a sidecar, the file is bare asv's, which writes only when it has finished.
        stored = Stored(result, record or Sidecar(commit=result.commit_hash, finished=True))
        stored.rename_versions(self._current_versions)
        return stored

    @functools.cached_property
    def _current_versions(self) -> dict[tuple[str, str | None], str]:
        """asv_runner's `version_alts` are other spellings of a benchmark's version."""
        return {
            (name, alias): str(benchmark.get("version"))
            for suite in self.benchmarks().values()
            for name, benchmark in suite.items()
            for alias in benchmark.get("version_alts", ())
        }

    def has_journal(self, path: Path) -> bool:
        """Whether cases are waiting in a journal, so that asv's file lacks them."""
        return journal.path(self.folder, path.relative_to(self.folder)).exists()

    def mentioning(self, machine: str, word: str) -> Iterator[Stored]:
        """The results whose sidecar has this word. A search of the bytes saves parsing them all."""
        for path in self.paths(machine):
            record = sidecar.path(self.folder, path.relative_to(self.folder))
            has_word = record.is_file() and word.encode() in record.read_bytes()
            if has_word and (stored := self.read(path)):
                yield stored

    def __iter__(self) -> Iterator[Stored]:
        return filter(None, map(self.read, self.paths()))

    def benchmarks(self) -> dict[str, dict[str, Benchmark]]:
        """The suite as last discovered, by size. Bare asv keeps the quick size's up to date."""
        paths = {path.stem: path for path in self._sidecars.glob(f"*{sidecar.SUFFIX}")}
        suites = {size: self._load(path, _load_suite) for size, path in paths.items()}
        suites["quick"] = self._load(self.folder / "benchmarks.json", _load_quick_suite)
        return {size: suite for size, suite in suites.items() if suite}

    def save_benchmarks(self, size: str, benchmarks: Iterable[Benchmark]) -> None:
        suite = {benchmark["name"]: benchmark for benchmark in benchmarks}
        index = self.folder / "benchmarks.json"
        if size != "quick":
            text = json.dumps({"schema": 1, "benchmarks": suite}, indent=1, sort_keys=True)
            files.write(self._sidecars / f"{size}{sidecar.SUFFIX}", text)
        # Stock asv needs this file, so another size stands in until the quick one has results.
        if size == "quick" or not (index.exists() and any(self._measured_at("quick"))):
            files.write(index, results.benchmarks_json(suite))
        # Clears the cached property.
        vars(self).pop("_current_versions", None)

    def _measured_at(self, size: str) -> Iterator[int]:
        """When each stored benchmark of this size was measured. 1 where its file does not say."""
        for stored in Store(self.folder, lambda _: None):
            if listing.size(stored.result) == size:
                yield from (row.started_at or 1 for row in stored.result.rows.values())

    def _merge_benchmarks(self, other: "Store") -> None:
        """Either folder may be the stale one. The one that measured a size last knows its suite."""
        suites = self.benchmarks()
        for size, incoming in other.benchmarks().items():
            existing, merged = suites.get(size), incoming
            if existing and existing != incoming:
                measured_here = max(self._measured_at(size), default=0)
                measured_there = max(other._measured_at(size), default=0)
                if measured_here > measured_there:
                    older, newer = incoming, existing
                else:
                    older, newer = existing, incoming
                # Without results of the size, a description may be another size's stand-in.
                only_one_measured = bool(measured_here) != bool(measured_there)
                merged = newer if only_one_measured else older | newer
            self.save_benchmarks(size, merged.values())

    def append(self, place: Path, entry: journal.JournalEntry) -> None:
        """Add one case to a file that `save` has made, without writing it again."""
        with self._lock:
            journal.append(journal.path(self.folder, place), entry)

    def flush_journals(self) -> None:
        """Move what killed runs left in journals into asv's files, where bare asv finds it."""
        for file in self._sidecars.glob("*/*.journal"):
            path = self.folder / file.relative_to(self._sidecars).with_suffix(".json")
            if stored := self._read_without_journal(path):
                self.save(stored.without_cases())

    def save(self, new: Stored) -> None:
        self._sidecars.mkdir(parents=True, exist_ok=True)
        with self._lock:
            path = self.folder / new.result.place
            stored = self._read_without_journal(path)
            if stored and stored.result.commit_hash != new.result.commit_hash:
                raise UsageError(f"{path} holds another commit whose hash starts the same way")
            machine = self._machine_fields(new.result)
            if stored is None:
                params = {**new.result.params, **machine}
                header = {**vars(new.result), "params": params, "rows": {}, "durations": {}}
                stored = Stored(ResultFile(**header), self._fresh_sidecar(new))
            for part in (*journal.replay(self._read_journal(path), stored), new):
                for remark in merging.absorb(stored, part):
                    self._note(remark)
            # The sidecar first: it may hold the only copy of a value that asv's file will lose.
            files.write(sidecar.path(self.folder, new.result.place), stored.sidecar.to_json())
            files.write(path, stored.result.to_json())
            journal.path(self.folder, new.result.place).unlink(missing_ok=True)

    def _fresh_sidecar(self, new: Stored) -> Sidecar:
        """For a missing result file. A leftover sidecar is kept, less what it says is done."""
        leftover = self._load(sidecar.path(self.folder, new.result.place), sidecar.load)
        record = leftover or Sidecar(commit=new.result.commit_hash)
        progress = {"finished", "selections", "shards", "selection_shards", "cases"}
        return Sidecar.model_validate(record.model_dump(exclude=progress))

    def _machine_fields(self, result: ResultFile) -> dict[str, Any]:
        """asv starts a new series when one of these fields changes, so the first ones stay."""
        path = self.folder / result.machine / "machine.json"
        fields = self._load(path, results.load_index)
        if not fields:
            of_machine = result.params.keys() - {"python", *result.requirements}
            fields = {name: result.params[name] for name in of_machine}
            files.write(path, results.machine_json(fields))
        return fields

    def _load(self, path: Path, load: Callable[[Path], _Loaded]) -> _Loaded | None:
        if not path.is_file():
            return None
        try:
            return load(path)
        except NewerFormat as error:
            if self._repair:
                raise
            self._note(f"left out: {error}")
        except UsageError as error:
            if self._repair:
                self._note(f"{error}. It is kept as {self._set_aside(path)}")
            else:
                self._note(f"left out: {error}")
        return None

    def _set_aside(self, path: Path) -> Path:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        destination = self._sidecars / "damaged" / f"{path.parent.name}-{path.name}.{digest}"
        destination.parent.mkdir(parents=True, exist_ok=True)
        path.replace(destination)
        return destination

    def damaged(self) -> list[Path]:
        return sorted(self._sidecars.glob("damaged/*"))

    def merge_from(self, other: "Store") -> list[Path]:
        """Merge in another folder's results. Returns the place of each file that differed."""
        self._merge_benchmarks(other)
        checks.copy_missing(self.folder, other.folder)
        rankings.copy_missing(self.folder, other.folder, other._note)
        merged = []
        for path in other.paths():
            # Most files of a long history are the same on both sides.
            place = path.relative_to(other.folder)
            if self._contents(place) == other._contents(place):
                continue
            if stored := other.read(path):
                self.save(stored)
                merged.append(stored.result.place)
        return merged

    def copy_differences(self, other: "Store", destination: Path) -> None:
        """Copy what `other` needs to merge this folder in, without the history that it has."""
        needed = [
            *self.folder.glob("benchmarks.json"),
            *self.folder.glob("*/machine.json"),
            *self._sidecars.glob(f"*{sidecar.SUFFIX}"),
        ]
        for path in self.paths():
            place = path.relative_to(self.folder)
            if self._contents(place) != other._contents(place):
                needed += self._files(place)
        # These never change, so it is enough that `other` has one of the same name.
        for path in (*checks.paths(self.folder), *rankings.paths(self.folder)):
            if not (other.folder / path.relative_to(self.folder)).exists():
                needed.append(path)
        for path in needed:
            copy = destination / path.relative_to(self.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())

    def _contents(self, place: Path) -> list[bytes]:
        return [path.read_bytes() for path in self._files(place)]

    def _files(self, place: Path) -> list[Path]:
        """A result file, its sidecar and its journal, where they exist."""
        paths = (
            self.folder / place,
            sidecar.path(self.folder, place),
            journal.path(self.folder, place),
        )
        return [path for path in paths if path.exists()]


def _load_suite(path: Path) -> dict[str, Benchmark]:
    data = results.load_index(path)
    if data.get("schema") != 1:
        raise NewerFormat(f"{path} has schema {data.get('schema')}. Upgrade torchpace to read it")
    return results.checked_suite(path, data.get("benchmarks"))


def _load_quick_suite(path: Path) -> dict[str, Benchmark]:
    return results.checked_suite(path, results.load_index(path))
