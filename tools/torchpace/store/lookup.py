"""`torchpace report`: stored results as tables."""

import contextlib
from collections.abc import Iterator

from torchpace.checkout import ranges, sides
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.options import requests
from torchpace.records import Report
from torchpace.store import listing
from torchpace.store.merging import Stored
from torchpace.store.store import Store


def report(workspace: Workspace, request: requests.Report) -> Report:
    lookup = _ResultLookup(workspace, request)
    results = lookup.find()
    all_cases = [listing.cases_in(stored, lookup.suite) for stored in results]
    chosen = set(request.selection.take([case for cases in all_cases for case in cases]))
    return Report(
        results=[
            listing.report(stored, [case for case in cases if case in chosen])
            for stored, cases in zip(results, all_cases, strict=True)
        ]
    )


class _ResultLookup:
    """Finds the result files that a request means: one for each machine and environment."""

    def __init__(self, workspace: Workspace, request: requests.Report) -> None:
        self._workspace, self._ref, self._machine = workspace, request.commit, request.machine
        self._selection = request.selection
        self._size = workspace.settings.size
        self._is_release = bool(self._ref and sides.PIN.fullmatch(self._ref))
        folder = workspace.release_results if self._is_release else workspace.results
        self._store = Store(folder, workspace.note)
        self.suite = self._store.benchmarks().get(self._size, {})

    def find(self) -> list[Stored]:
        results = self._at(self._resolve(self._ref)) if self._ref else self._of_head_or_newest()
        if not results:
            where = f" on {self._machine}" if self._machine else ""
            hint = "" if self._size == "quick" else f" --size {self._size}"
            raise UsageError(
                f"no {self._size} results for {self._ref or 'any commit'}{where} in"
                f" {self._store.folder}. Run: torchpace run{hint}"
            )
        return results

    def _resolve(self, ref: str) -> str:
        if self._is_release:
            return ranges.release_commit(ref).hash
        if ref.isalnum():
            # A commit that is no longer in the repository can still be named by its hash.
            return self._workspace.repository.find(ref) or ref
        return self._workspace.resolve(ref)

    def _of_head_or_newest(self) -> list[Stored]:
        of_head = []
        with contextlib.suppress(UsageError):
            of_head = self._at(self._workspace.resolve("HEAD"))
        if any(map(self._statuses, of_head)):
            return of_head
        best = max(self._read(), key=self._preference, default=None)
        if best is None or (of_head and not self._statuses(best)):
            return of_head
        self._workspace.note("HEAD has no results; these are of the newest commit that has")
        return self._at(best.result.commit_hash)

    def _preference(self, stored: Stored) -> tuple[bool, bool, int, str]:
        """Values come before failures, and failures before a file with nothing to show."""
        statuses = self._statuses(stored)
        return "ok" in statuses, bool(statuses), stored.result.date, stored.result.commit_hash

    def _at(self, commit: str) -> list[Stored]:
        """File names have only the first 8 characters of a hash, so the rest is checked here."""
        return [
            stored for stored in self._read(commit) if stored.result.commit_hash.startswith(commit)
        ]

    def _read(self, commit: str = "") -> Iterator[Stored]:
        for path in self._store.paths(self._machine, commit):
            stored = self._store.read(path)
            if stored and listing.size(stored.result) == self._size:
                yield stored

    def _statuses(self, stored: Stored) -> set[str]:
        """How the chosen cases ended. A selection that matches none is reported later."""
        with contextlib.suppress(UsageError):
            chosen = self._selection.take(listing.cases_in(stored, self.suite))
            return {status for case in chosen if (status := stored.status(case))}
        return set()
