"""`torchpace report`: stored results as tables."""

import contextlib
from collections.abc import Mapping, Sequence

from torchpace import cases
from torchpace.cases import Benchmark
from torchpace.checkout import ranges, sides
from torchpace.checkout.project import Project
from torchpace.errors import Exit, UsageError
from torchpace.history import listing
from torchpace.history.merging import Stored
from torchpace.history.store import Store
from torchpace.records import Report
from torchpace.render import stored as stored_tables
from torchpace.render import tables, terminal


def report(
    project: Project, ref: str | None, bench: Sequence[str], machine: str | None, form: str
) -> Exit:
    size = project.where.size
    release = bool(ref and sides.PIN.fullmatch(ref))
    store = Store(project.release_results if release else project.results, terminal.note)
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
            at(project.repository.find(ref) or ref) if ref.isalnum() else at(project.resolve(ref))
        )
    else:
        found = []
        with contextlib.suppress(UsageError):
            found = at(project.resolve("HEAD"))
        if not any(_statuses(stored, suite, bench) for stored in found):
            every = filter(None, map(store.read, store.paths(machine)))
            # Values come before failures, and failures before a file with nothing to show.
            ranked = [
                (
                    "ok" in (statuses := _statuses(s, suite, bench)),
                    bool(statuses),
                    s.result.date,
                    s.result.commit_hash,
                )
                for s in every
                if listing.size(s.result) == size
            ]
            if ranked and (max(ranked)[1] or not found):
                terminal.note("HEAD has no results; these are of the newest commit that has")
                found = at(max(ranked)[-1])
    if not found:
        where = f" on {machine}" if machine else ""
        hint = "" if size == "quick" else f" --size {size}"
        raise UsageError(
            f"no {size} results for {ref or 'any commit'}{where} in {store.folder}. Run:"
            f" torchpace run{hint}"
        )

    chosen = set(cases.select([c for s in found for c in listing.cases_in(s, suite)], bench))
    result = Report(
        results=[
            listing.report(s, [c for c in listing.cases_in(s, suite) if c in chosen]) for s in found
        ]
    )
    every_table = stored_tables.of_report(result)
    if form == "table":
        tables.show(every_table)
    elif form == "markdown":
        terminal.emit(tables.markdown(every_table))
    elif form == "csv":
        terminal.emit(tables.spreadsheet(stored_tables.records(result)))
    else:
        terminal.emit(result.to_json())
    return Exit.FINE


def _statuses(stored: Stored, suite: Mapping[str, Benchmark], bench: Sequence[str]) -> set[str]:
    """How the chosen cases ended. That none is chosen is said later, of the commit shown."""
    with contextlib.suppress(UsageError):
        chosen = cases.select(listing.cases_in(stored, suite), bench)
        return {status for case in chosen if (status := stored.status(case))}
    return set()
