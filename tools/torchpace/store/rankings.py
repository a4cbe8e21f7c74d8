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


def copy_missing(results: Path, source: Path, note: Callable[[str], None]) -> None:
    """Copy the readable rankings that `results` lacks."""
    for path in paths(source):
        copy = results / path.relative_to(source)
        if not copy.exists() and any(_readable([path], note)):
            files.write(copy, files.read(path))


def latest(results: Path, note: Callable[[str], None]) -> list[StoredRanking]:
    """For each machine, environment, size and workload, the newest ranked commit's ranking."""
    rankings = []
    for _, of_workload in itertools.groupby(paths(results), key=lambda path: path.parent):
        by_commit = collections.defaultdict(list)
        for path in of_workload:
            by_commit[path.name.rpartition("-")[0]].append(path)
        for of_commit in sorted(by_commit.values(), key=_recency, reverse=True):
            if parts := list(_readable(of_commit, note)):
                rankings.append(_joined(parts))
                break
    return rankings


def _recency(of_commit: list[Path]) -> list[str]:
    """The name's DATE and MOMENT: of commits with one date, the last to be ranked is the newest."""
    return of_commit[-1].name.split("-")[::2]


def _readable(candidates: Iterable[Path], note: Callable[[str], None]) -> Iterator[StoredRanking]:
    for path in candidates:
        try:
            yield files.load(path, StoredRanking)
        except UsageError as error:
            note(f"left out: {error}")


def _joined(parts: list[StoredRanking]) -> StoredRanking:
    """Each set of parameters as it was last ranked.

    A set is replaced whole, since rows of two runs were never measured against each other.
    """
    newest, layouts = parts[-1], {}
    groups: dict[tuple[str, ...], list[RankRow]] = {}
    for part in parts:
        if part.ranking.allocator == newest.ranking.allocator:
            rows_of_part = collections.defaultdict(list)
            for row in part.ranking.rows:
                rows_of_part[row.group].append(row)
            groups.update(rows_of_part)
            layouts.update(part.ranking.layouts)
    newest.ranking.rows = [row for rows in groups.values() for row in rows]
    newest.ranking.layouts = layouts
    return newest
