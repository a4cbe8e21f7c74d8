"""`torchpace merge`: joins the results, or the comparisons, of shards."""

import collections
from collections.abc import Callable, Sequence
from pathlib import Path

from torchpace import files, units
from torchpace.commands import compare
from torchpace.decide import shards
from torchpace.errors import BrokenError, Exit, UsageError
from torchpace.history.store import Store
from torchpace.records import Comparison
from torchpace.render import terminal


def merge(paths: Sequence[Path], destination: Callable[[], Path], outputs: compare.Outputs) -> Exit:
    """`destination` is asked only for results: comparisons need no project."""
    folders, comparisons = [], []
    for path in paths:
        indexes = sorted(path.rglob("benchmarks.json")) if path.is_dir() else []
        found = [path] if path.is_file() else sorted(path.rglob("*.json"))
        if not found:
            terminal.note(f"{path} holds neither results nor a comparison")
        folders += [index.parent for index in indexes]
        comparisons += [] if indexes else found
    if folders and comparisons:
        raise UsageError(
            f"{folders[0]} holds results and {comparisons[0]} a comparison. Merge one kind at"
            " a time"
        )
    if comparisons:
        joined = shards.join([files.load(path, Comparison) for path in comparisons])
        return compare.deliver(joined, outputs)
    if not folders:
        raise BrokenError("nothing to merge")
    if outputs.json or outputs.markdown or outputs.html:
        raise UsageError("--json, --markdown and --html are for merging comparisons, not results")
    return _merge_results(folders, destination())


def _merge_results(folders: Sequence[Path], destination: Path) -> Exit:
    damaged: list[str] = []
    store = Store(destination, terminal.note, repair=True)
    sources = [Store(folder, damaged.append) for folder in folders]
    places = {place for source in sources for place in store.take(source)}
    # The inputs may carry a long history, whose old gaps are not this merge's business.
    concerned = places or {p.relative_to(s.folder) for s in sources for p in s.paths()}
    lacking = collections.defaultdict(list)
    for place in sorted(concerned):
        stored = store.read(destination / place)
        for shard in sorted(stored.notes.missing_shards()) if stored else ():
            lacking[shard].append(place.name[:8])
    terminal.say(f"Merged {units.count(len(places), 'result file')} into {destination}")
    for shard, commits in lacking.items():
        terminal.error(f"shard {shard} is missing for {', '.join(commits[:10])}")
    for problem in damaged:
        terminal.error(problem)
    return Exit.BROKEN if lacking or damaged else Exit.FINE
