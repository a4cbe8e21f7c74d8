"""`torchpace report`: stored results as tables."""

import contextlib
from collections.abc import Mapping

from torchpace.cases import Benchmark, Selection
from torchpace.checkout import ranges, sides
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.options import requests
from torchpace.records import Report
from torchpace.store import listing
from torchpace.store.merging import Stored
from torchpace.store.store import Store


def report(workspace: Workspace, request: requests.Report) -> Report:
    ref, selection, machine = request.commit, request.selection, request.machine
    size = workspace.settings.size
    release = bool(ref and sides.PIN.fullmatch(ref))
    store = Store(workspace.release_results if release else workspace.results, workspace.note)
    suite = store.benchmarks().get(size, {})

    def at(commit: str) -> list[Stored]:
        found = filter(None, map(store.read, store.paths(machine, commit)))
        return [
            s
            for s in found
            if listing.size(s.result) == size and s.result.commit_hash.startswith(commit)
        ]

    if ref and release:
        found = at(ranges.release_commit(ref).hash)
    elif ref:
        # A commit that is no longer in the repository can still be named by its hash.
        found = (
            at(workspace.repository.find(ref) or ref)
            if ref.isalnum()
            else at(workspace.resolve(ref))
        )
    else:
        found = []
        with contextlib.suppress(UsageError):
            found = at(workspace.resolve("HEAD"))
        if not any(_statuses(stored, suite, selection) for stored in found):
            every = filter(None, map(store.read, store.paths(machine)))
            # Values come before failures, and failures before a file with nothing to show.
            ranked = [
                (
                    "ok" in (statuses := _statuses(s, suite, selection)),
                    bool(statuses),
                    s.result.date,
                    s.result.commit_hash,
                )
                for s in every
                if listing.size(s.result) == size
            ]
            if ranked and (max(ranked)[1] or not found):
                workspace.note("HEAD has no results; these are of the newest commit that has")
                found = at(max(ranked)[-1])
    if not found:
        where = f" on {machine}" if machine else ""
        hint = "" if size == "quick" else f" --size {size}"
        raise UsageError(
            f"no {size} results for {ref or 'any commit'}{where} in {store.folder}. Run:"
            f" torchpace run{hint}"
        )

    chosen = set(selection.take([c for s in found for c in listing.cases_in(s, suite)]))
    return Report(
        results=[
            listing.report(s, [c for c in listing.cases_in(s, suite) if c in chosen]) for s in found
        ]
    )


def _statuses(stored: Stored, suite: Mapping[str, Benchmark], selection: Selection) -> set[str]:
    """How the chosen cases ended. That none is chosen is said later, of the commit shown."""
    with contextlib.suppress(UsageError):
        chosen = selection.take(listing.cases_in(stored, suite))
        return {status for case in chosen if (status := stored.status(case))}
    return set()
