"""Keeps the results on a branch of their own."""

import contextlib
import random
import time
from collections.abc import Iterator
from pathlib import Path

from torchpace.basics import scratch, units
from torchpace.checkout.git import Repository
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.store import rankings
from torchpace.store.store import Store

_ATTEMPTS = 10


class ResultsBranch:
    """Works through git's plumbing, and leaves the checkout's files, index and branches alone."""

    def __init__(self, workspace: Workspace, remote: str, branch: str) -> None:
        repository = Repository.around(workspace.folder)
        if repository is None:
            raise UsageError(f"{workspace.folder} is not in a git repository")
        self._repository, self._results, self._note = repository, workspace.results, workspace.note
        self._remote, self.ref = remote, f"refs/heads/{branch}"

    def pull(self) -> str:
        """Merge the branch into the results folder. Like `push`, it returns a line for the log."""
        with self._exported(self._tip()) as folder:
            local = Store(self._results, self._note, repair=True)
            taken = local.merge_from(Store(folder, self._note))
        return f"Took {units.count(len(taken), 'result file')} from {self.ref}"

    def push(self) -> str:
        """Merge case by case into the newest tip, and again if another run got there first."""
        if not (Store(self._results, self._note).paths() or rankings.paths(self._results)):
            return "There are no results to push"
        tip = self._tip()
        for attempt in range(1, _ATTEMPTS + 1):
            with self._exported(tip) as folder:
                Store(folder, self._note, repair=True).merge_from(Store(self._results, self._note))
                commit = self._repository.commit_folder(
                    folder, tip, "Add results", leave_out=Store.LOCK
                )
            if commit == tip:
                return f"{self.ref} has these results already"
            try:
                self._repository.git("push", "--", self._remote, f"{commit}:{self.ref}")
            except UsageError:
                time.sleep(random.uniform(0.2, attempt))
                previous_tip, tip = tip, self._tip()
                if tip == previous_tip or attempt == _ATTEMPTS:
                    raise
            else:
                break
        return f"Pushed the results to {self.ref}"

    def copy_unpushed(self, destination: Path) -> None:
        """Make a results folder of what `push` would add."""
        with self._exported(self._tip()) as folder:
            Store(self._results, self._note).copy_differences(
                Store(folder, self._note), destination
            )

    def _tip(self) -> str | None:
        """Fetch the branch, and return its newest commit. None if there is no such branch yet."""
        listing = self._repository.git("ls-remote", "--", self._remote, self.ref)
        if not listing:
            return None
        self._repository.git("fetch", "--no-tags", "--", self._remote, self.ref)
        return listing.split()[0]

    @contextlib.contextmanager
    def _exported(self, tip: str | None) -> Iterator[Path]:
        with scratch.folder() as folder:
            if tip:
                self._repository.export(tip, folder)
                if not (folder / "benchmarks.json").exists():
                    raise UsageError(
                        f"{self.ref} is not a results branch: it has no benchmarks.json"
                    )
            yield folder
