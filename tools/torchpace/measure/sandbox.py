"""Where a launcher's workers run: on temporary copies of their sides, with all else read-only."""

import contextlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from torchpace.basics import scratch, units
from torchpace.checkout import tree
from torchpace.checkout.sides import Side
from torchpace.sandbox import guard, overlay
from torchpace.sandbox.guard import Guard
from torchpace.sandbox.ignored import Shared
from torchpace.sandbox.secrets import Secrets

# Variables that name a folder in which a library keeps its downloads or its compiled kernels.
_CACHE_VARIABLE = re.compile(r"\w+_(CACHE(_DIR|_HOME)?|HOME|EXTENSIONS_DIR)")


class Sandbox(contextlib.ExitStack):
    """What a side writes is there for its later workers, and goes when this is closed."""

    def __init__(self, sides: Sequence[Side]) -> None:
        super().__init__()
        self._sides = sides
        with contextlib.ExitStack() as undo:
            self.folder = undo.enter_context(scratch.folder()).resolve()
            self._copies = [self.folder / str(number) for number in range(len(sides))]
            shared = list(map(self._copy, range(len(sides))))
            holder = None
            if overlays := [mount for side in shared for mount in side.overlays]:
                holder = undo.enter_context(overlay.mounted(overlays, self.folder))
            if guard.mechanism() == "none":
                undo.callback(self._forget_changed_builds)
            self.push(undo.pop_all())
        self.guard = Guard(
            [path for side in sides for path in (*side.protected, *side.ignored.elsewhere)],
            self.folder,
            [side.compiler_cache for side in sides],
            holder,
        )
        self.notes = _lacking(shared)
        self.secrets = Secrets(*(side.variables for side in sides))
        self.secrets.learn_from_commands([json.dumps(sides[0].suite.settings())])
        self.secrets.learn_from_files(entry.source for entry in sides[0].ignored.entries)

    def _copy(self, number: int) -> Shared:
        side, copy = self._sides[number], self._copies[number]
        side.compiler_cache.mkdir(parents=True, exist_ok=True)
        tree.copy_build(side.contents, copy)
        suite = {
            place: side.suite.located(side.repository.path / place) for place in side.suite.places
        }
        ignored = {side.repository.path / entry.name for entry in side.ignored.entries}
        tree.lay(copy, side.contents, suite, ignored)
        side.suite.furnish(self.tree(number))
        return side.ignored.share(self.tree(number), copy)

    def build(self, number: int) -> Path:
        """The copy of a side's build."""
        return self._copies[number]

    def tree(self, number: int) -> Path:
        return self._copies[number] / self._sides[number].contents.checkout.name

    def suite(self, number: int) -> Path | None:
        """A suite from outside the repository runs where it lies."""
        suite = self._sides[number].suite
        return self.tree(number) / suite.places[0] if suite.places else suite.folder

    def as_workers_see(self, path: Path) -> Path:
        """The controller's way to a path beneath the overlays, which it does not have itself."""
        holder = self.guard.mounts_of
        return Path(f"/proc/{holder}/root{path}") if holder else path

    def variables(self, number: int, build: str) -> dict[str, str]:
        """A side's, for a process that reaches the copy of its build by the path `build`."""
        side = self._sides[number]
        kept, checkout = str(side.layer.folder), side.repository.path
        variables = {name: value.replace(kept, build) for name, value in side.variables.items()}
        for name in filter(_CACHE_VARIABLE.fullmatch, variables):
            path = Path(side.variables[name])
            ours = path == side.compiler_cache or path.is_relative_to(kept)
            if path.is_relative_to(checkout) and not ours:
                variables[name] = str(self.tree(number) / path.relative_to(checkout))
        return {**side.suite.variables, **variables, "TORCHPACE_KEPT_BUILD": kept}

    def _forget_changed_builds(self) -> None:
        """Nothing kept a side from its build, so one that has changed is made anew next time."""
        for layer in (side.layer for side in self._sides if side.layer.complete):
            made = (layer.folder / "complete").stat().st_mtime_ns
            sources = (os.path.join(at, n) for at, _, names in os.walk(layer.folder) for n in names)
            changed = (path for path in sources if os.lstat(path).st_mtime_ns > made)
            if any(not path.endswith((".pyc", ".pth")) for path in changed):
                (layer.folder / "complete").unlink()


def _lacking(shared: Sequence[Shared]) -> list[str]:
    notes = []
    if guard.mechanism() == "none":
        notes.append(
            "This system cannot make your checkout read-only. Each side ran in a copy of it, but"
            " code that names the checkout by its full path could still change it."
        )
    if missing := sorted({str(name) for side in shared for name in side.missing}):
        notes.append(
            f"The sides lack all or part of {units.some(missing, 5)}, which git ignores and which"
            ' is too large to copy. To let them use the original, name it in "shared_paths".'
        )
    linked = sorted({str(name) for side in shared for name in side.read_only})
    if linked and guard.mechanism() != "none":
        notes.append(
            f"The sides could read, delete and replace the files of {units.some(linked, 5)}, but"
            " not write into all of them: they are too large to copy, and no overlay can be"
            " mounted on them here."
        )
    return notes
