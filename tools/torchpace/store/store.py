"""A results folder. Every write takes a lock, merges with what is there, and is atomic."""

import dataclasses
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
        self._own = folder / sidecar.FOLDER
        self._lock = filelock.FileLock(folder / self.LOCK)

    def paths(self, machine: str | None = None, commit: str = "") -> list[Path]:
        found = self.folder.glob(f"*/{commit[:8]}*.json")
        return sorted(
            path
            for path in found
            if path.name != "machine.json"
            and machine in (None, path.parent.name)
            and path.parent != self._own
        )

    def read(self, path: Path) -> Stored | None:
        # The journal first: a writer removes it only when the other two files have its cases.
        entries = self._journal(path)
        stored = self._written(path)
        if stored:
            for part in journal.replay(entries, stored):
                merging.absorb(stored, part)
        return stored

    def _journal(self, path: Path) -> list[journal.Entry]:
        file = journal.path(self.folder, path.relative_to(self.folder))
        return self._load(file, journal.load) or []

    def _written(self, path: Path) -> Stored | None:
        result = self._load(path, ResultFile.load)
        if result is None:
            return None
        found = self._load(sidecar.path(self.folder, path.relative_to(self.folder)), sidecar.load)
        # Without our record, the file is bare asv's, which writes only when it has finished.
        stored = Stored(result, found or Sidecar(commit=result.commit_hash, finished=True))
        stored.rename_versions(self._current_versions)
        return stored

    @functools.cached_property
    def _current_versions(self) -> dict[tuple[str, str | None], str]:
        """asv_runner's `version_alts` are other spellings of a benchmark's version."""
        return {
            (name, other): str(benchmark.get("version"))
            for suite in self.benchmarks().values()
            for name, benchmark in suite.items()
            for other in benchmark.get("version_alts", ())
        }

    def is_whole(self, path: Path) -> bool:
        """Whether asv's file has every case, with none waiting in a journal."""
        return not journal.path(self.folder, path.relative_to(self.folder)).exists()

    def mentioning(self, machine: str, word: str) -> Iterator[Stored]:
        """The results whose record has this word. Looking is far cheaper than reading them all."""
        for path in self.paths(machine):
            record = sidecar.path(self.folder, path.relative_to(self.folder))
            found = record.is_file() and word.encode() in record.read_bytes()
            if found and (stored := self.read(path)):
                yield stored

    def __iter__(self) -> Iterator[Stored]:
        return filter(None, map(self.read, self.paths()))

    def benchmarks(self) -> dict[str, dict[str, Benchmark]]:
        """The suite as last discovered, by size. Bare asv keeps the quick size's up to date."""
        paths = {path.stem: path for path in self._own.glob(f"*{sidecar.SUFFIX}")}
        found = {size: self._load(path, _load_suite) for size, path in paths.items()}
        found["quick"] = self._load(self.folder / "benchmarks.json", _load_quick_suite)
        return {size: suite for size, suite in found.items() if suite}

    def save_benchmarks(self, size: str, benchmarks: Iterable[Benchmark]) -> None:
        suite = {benchmark["name"]: benchmark for benchmark in benchmarks}
        index = self.folder / "benchmarks.json"
        if size != "quick":
            text = json.dumps({"schema": 1, "benchmarks": suite}, indent=1, sort_keys=True)
            files.write(self._own / f"{size}{sidecar.SUFFIX}", text)
        # Stock asv needs this file, so another size stands in until the quick one has results.
        if size == "quick" or not (index.exists() and any(self._measured_at("quick"))):
            files.write(index, results.benchmarks_json(suite))
        vars(self).pop("_current_versions", None)

    def _measured_at(self, size: str) -> Iterator[int]:
        """When each stored benchmark of this size was measured. 1 where its file does not say."""
        for stored in Store(self.folder, lambda _: None):
            if listing.size(stored.result) == size:
                yield from (row.started_at or 1 for row in stored.result.rows.values())

    def _take_benchmarks(self, other: "Store") -> None:
        """Either folder may be the stale one. The one that measured a size last knows its suite."""
        ours, theirs = self.benchmarks(), other.benchmarks()
        for size, their in theirs.items():
            our, joined = ours.get(size), their
            if our and our != their:
                here, there = (max(one._measured_at(size), default=0) for one in (self, other))
                older, newer = (their, our) if here > there else (our, their)
                # Without results of the size, a description may be another size's stand-in.
                joined = newer if bool(here) != bool(there) else older | newer
            self.save_benchmarks(size, joined.values())

    def append(self, place: Path, entry: journal.Entry) -> None:
        """Add one case to a file that `save` has made, without writing it again."""
        with self._lock:
            journal.append(journal.path(self.folder, place), entry)

    def settle(self) -> None:
        """Move what killed runs left in journals into asv's files, where bare asv finds it."""
        for file in self._own.glob("*/*.journal"):
            path = self.folder / file.relative_to(self._own).with_suffix(".json")
            if stored := self._written(path):
                empty = dataclasses.replace(stored.result, rows={})
                self.save(Stored(empty, Sidecar(commit=stored.sidecar.commit)))

    def save(self, new: Stored) -> None:
        self._own.mkdir(parents=True, exist_ok=True)
        with self._lock:
            path = self.folder / new.result.place
            stored = self._written(path)
            if stored and stored.result.commit_hash != new.result.commit_hash:
                raise UsageError(f"{path} holds another commit whose hash starts the same way")
            machine = self._machine(new.result)
            if stored is None:
                params = {**new.result.params, **machine}
                header = {**vars(new.result), "params": params, "rows": {}, "durations": {}}
                stored = Stored(ResultFile(**header), self._notes_without_results(new))
            for part in (*journal.replay(self._journal(path), stored), new):
                for remark in merging.absorb(stored, part):
                    self._note(remark)
            # Ours first: it may hold the only copy of a value that asv's file is about to lose.
            files.write(sidecar.path(self.folder, new.result.place), stored.sidecar.to_json())
            files.write(path, stored.result.to_json())
            journal.path(self.folder, new.result.place).unlink(missing_ok=True)

    def _notes_without_results(self, new: Stored) -> Sidecar:
        found = self._load(sidecar.path(self.folder, new.result.place), sidecar.load)
        found = found or Sidecar(commit=new.result.commit_hash)
        undone = {"finished", "selections", "shards", "selection_shards", "cases"}
        return Sidecar.model_validate(found.model_dump(exclude=undone))

    def _machine(self, result: ResultFile) -> dict[str, Any]:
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
            self._note(
                f"{error}. {self._set_aside(path)}" if self._repair else f"left out: {error}"
            )
        return None

    def _set_aside(self, path: Path) -> str:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        kept = self._own / "damaged" / f"{path.parent.name}-{path.name}.{digest}"
        kept.parent.mkdir(parents=True, exist_ok=True)
        path.replace(kept)
        return f"It is kept as {kept}"

    def damaged(self) -> list[Path]:
        return sorted(self._own.glob("damaged/*"))

    def take(self, other: "Store") -> list[Path]:
        """Merge in another folder's results. Gives the place of each file that differed."""
        self._take_benchmarks(other)
        checks.take(self.folder, other.folder)
        rankings.take(self.folder, other.folder, other._note)
        taken = []
        for path in other.paths():
            # Most files of a long history are the same on both sides.
            place = path.relative_to(other.folder)
            if self._contents(place) == other._contents(place):
                continue
            if stored := other.read(path):
                self.save(stored)
                taken.append(stored.result.place)
        return taken

    def copy_unlike(self, other: "Store", destination: Path) -> None:
        """Copy all that `other` needs to `take` this folder, and none of the history it has."""
        places = (path.relative_to(self.folder) for path in self.paths())
        unlike = (place for place in places if self._contents(place) != other._contents(place))
        added = *checks.paths(self.folder), *rankings.paths(self.folder)
        for path in (
            *self.folder.glob("benchmarks.json"),
            *self.folder.glob("*/machine.json"),
            *self._own.glob(f"*{sidecar.SUFFIX}"),
            *(file for place in unlike for file in self._files(place)),
            *(one for one in added if not (other.folder / one.relative_to(self.folder)).exists()),
        ):
            copy = destination / path.relative_to(self.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())

    def _contents(self, place: Path) -> list[bytes]:
        return [path.read_bytes() for path in self._files(place)]

    def _files(self, place: Path) -> list[Path]:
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
