"""`torchpace merge`: joins the results, or the comparisons, of shards."""

import collections
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torchpace.basics import files, units
from torchpace.compare import acceptance, shards
from torchpace.errors import BrokenError, Exit, UsageError
from torchpace.options.flags import Names, StrPath
from torchpace.records import Comparison
from torchpace.render import terminal
from torchpace.report import findings
from torchpace.store.store import Store


class Merged(NamedTuple):
    files: int
    into: Path
    problems: list[str]

    def show(self) -> Exit:
        terminal.say(f"Merged {units.count(self.files, 'result file')} into {self.into}")
        for problem in self.problems:
            terminal.error(problem)
        return Exit.BROKEN if self.problems else Exit.FINE


def find(paths: Sequence[StrPath], note: Callable[[str], None]) -> tuple[list[Path], list[Path]]:
    """The results folders under these paths, and the comparisons. Only one kind may be there."""
    folders, comparisons = [], []
    for path in (Path(name).resolve() for name in paths):
        indexes = sorted(path.rglob("benchmarks.json")) if path.is_dir() else []
        documents = [path] if path.is_file() else sorted(path.rglob("*.json"))
        if not documents:
            note(f"{path} holds neither results nor a comparison")
        folders += [index.parent for index in indexes]
        comparisons += [] if indexes else documents
    if folders and comparisons:
        raise UsageError(
            f"{folders[0]} holds results and {comparisons[0]} a comparison. Merge one kind at"
            " a time"
        )
    if not (folders or comparisons):
        raise BrokenError("nothing to merge")
    return folders, comparisons


def comparisons(paths: Sequence[Path], fail_on: Names) -> Comparison:
    failing = acceptance.fail_on(fail_on)
    joined = shards.join([files.load(path, Comparison) for path in paths])
    joined.fail_on = list(dict.fromkeys([*joined.fail_on, *failing]))
    acceptance.apply(joined)
    joined.findings = findings.of(joined)
    return joined


def results(folders: Sequence[Path], destination: Path, note: Callable[[str], None]) -> Merged:
    damaged: list[str] = []
    store = Store(destination, note, repair=True)
    sources = [Store(folder, damaged.append) for folder in folders]
    places = {place for source in sources for place in store.merge_from(source)}
    # The inputs may carry a long history, whose old gaps are not this merge's business.
    concerned = places or {p.relative_to(s.folder) for s in sources for p in s.paths()}
    lacking = collections.defaultdict(list)
    for place in sorted(concerned):
        stored = store.read(destination / place)
        for shard in sorted(stored.sidecar.missing_shards()) if stored else ():
            lacking[shard].append(place.name[:8])
    missing = [
        f"shard {s} is missing for {', '.join(commits[:10])}" for s, commits in lacking.items()
    ]
    return Merged(len(places), destination, missing + damaged)
