"""The rankings that `rank --store` keeps in a results folder.

A file is written once and never changed, so two folders merge by copying. Its path is
MACHINE/ENVIRONMENT/SIZE/WORKLOAD/DATE-COMMIT-MOMENT, so the newest is found without reading any.
"""

import collections
import itertools
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from torchpace.basics import files
from torchpace.errors import UsageError
from torchpace.records import RankRow, StoredRanking
from torchpace.store import sidecar

# asv reads every .json file under its results folder as a result, hence the other ending.
_FOLDER, _SUFFIX = Path(sidecar.FOLDER, "rankings"), ".ranking"


def paths(results: Path) -> list[Path]:
    return sorted((results / _FOLDER).glob(f"*/*/*/*/*{_SUFFIX}"))


def save(results: Path, stored: StoredRanking) -> None:
    parts = stored.machine, stored.environment, stored.ranking.size, stored.workload
    folder = Path(*(urllib.parse.quote(part, safe="") for part in parts))
    name = f"{stored.commit_date:014}-{stored.commit[:8]}-{stored.measured_at}{_SUFFIX}"
    files.write(results / _FOLDER / folder / name, stored.to_json(None))


def take(results: Path, other: Path, note: Callable[[str], None]) -> None:
    """Copy the rankings that only the other folder has."""
    for path in paths(other):
        ours = results / path.relative_to(other)
        if not ours.exists() and any(_readable([path], note)):
            files.write(ours, files.read(path))


def latest(results: Path, note: Callable[[str], None]) -> list[StoredRanking]:
    """For each machine, environment, size and workload, the newest ranked commit's ranking."""
    found = []
    for _, of_workload in itertools.groupby(paths(results), key=lambda path: path.parent):
        commits = collections.defaultdict(list)
        for path in of_workload:
            commits[path.name.rpartition("-")[0]].append(path)
        # Of commits with one date, as after a squash, the one that was ranked last.
        for same in sorted(commits.values(), key=_age, reverse=True):
            if parts := list(_readable(same, note)):
                found.append(_joined(parts))
                break
    return found


def _age(of_commit: list[Path]) -> list[str]:
    return of_commit[-1].name.split("-")[::2]


def _readable(wanted: Iterable[Path], note: Callable[[str], None]) -> Iterator[StoredRanking]:
    for path in wanted:
        try:
            yield files.load(path, StoredRanking)
        except UsageError as error:
            note(f"left out: {error}")


def _joined(parts: list[StoredRanking]) -> StoredRanking:
    """Each set of parameters as it was last ranked. Rows of two runs were never paired."""
    newest, layouts = parts[-1], {}
    groups: dict[tuple[str, ...], list[RankRow]] = {}
    for part in parts:
        if part.ranking.allocator == newest.ranking.allocator:
            own = collections.defaultdict(list)
            for row in part.ranking.rows:
                own[row.group].append(row)
            groups.update(own)
            layouts.update(part.ranking.layouts)
    newest.ranking.rows = [row for rows in groups.values() for row in rows]
    newest.ranking.layouts = layouts
    return newest
