"""Which cases a change can reach, from what differs and from what each case was seen to use."""

import functools
import os
from collections.abc import Collection, Iterable, Sequence

from torchpace.basics import units
from torchpace.checkout.sides import Side
from torchpace.impact import diff
from torchpace.impact.diff import NO_MODULE, EditedCode, FileDiff, Sources
from torchpace.impact.footprint import Footprint, Named
from torchpace.measure.traces import UNWATCHED
from torchpace.reasons.edits import Edit
from torchpace.worker.protocol import SUITE

_MOST_READERS = 30


class Change:
    """What differs between the base, which is side 0, and the head.

    `edited_suite` are the files of the suite that the change edits, where that is to count.
    """

    def __init__(self, base: Side, head: Side, edited_suite: Collection[str] = ()) -> None:
        self.sources = Sources(base, head)
        # By their paths in the repository.
        self.paths = diff.edited_files(base, head)
        installed = diff.installed_files(base, head)
        # Docs, scripts and their like, which matter only to a case that uses them.
        self._others = set(map(head.contents.name, self.paths)).difference(installed)
        differ = {
            "the packages": base.origins != head.origins,
            "the variables": base.own_variables != head.own_variables,
        }
        # What differs that is no Python, or none that this Python can parse.
        self._opaque = [what for what in differ if differ[what]]
        # Why every case is reached, if it is.
        self.everything = f"{self._opaque[0]} differ" if self._opaque else None
        self.in_code = bool(installed or edited_suite or self.everything)
        self.empty = not (self.in_code or self._others)
        self._edited_suite = {SUITE + name for name in edited_suite}
        self._diffs: dict[str, FileDiff] = {}
        self.functions: set[Named] = set()
        self._changed: set[str] = set()
        # Files in which any function may differ, and those whose import may do anything.
        self._files = set(self._edited_suite)
        self._acting: set[str] = set()
        self._constants: set[str] = set()
        self._imported: set[str] = set()
        self._edited_code = functools.cache(
            lambda file: list(self._diffs[file].edited_code(self.sources))
        )
        for file in installed:
            self._take(file)

    def _take(self, file: str) -> None:
        self._changed.add(file)
        old, new = (self.sources.module(n, file) if file.endswith(".py") else None for n in (0, 1))
        if old is None or new is None:
            unread = ", and torchpace's Python cannot parse it" if file.endswith(".py") else ""
            self.everything = f"{os.path.basename(file)} differs{unread}"
            self._opaque.append(file)
            return
        changes = self._diffs[file] = FileDiff(file, old, new)
        self.functions |= {(file, name) for name in changes.functions}
        self._constants |= changes.constants
        if changes.restated:
            self._files.add(file)
        if changes.acts:
            self._acting.add(file)

    def take_imports(self, imports: Sequence[Footprint]) -> None:
        """What importing the suite did on each side, which every case then builds on."""
        for file in self._others & {file for footprint in imports for file in footprint.files}:
            self._others.remove(file)
            self._take(file)
            self.in_code = True
        imported = self._imported = {file for footprint in imports for file in footprint.imported}
        self._spread(imported)
        # The suite's own functions are read at import only to be discovered.
        ran = (function for function in imports[1].functions if not function[0].startswith(SUITE))
        if names := self.on_head(self.run_by(imports)):
            self.everything = f"{units.some(names, 3)} runs at import"
        elif used := imported & self._acting or self._opened(imports):
            self.everything = f"{os.path.basename(min(used))} acts at import"
        elif self._constants and (used := self.sources.names_read(1, ran) & self._constants):
            self.everything = f"{min(used)} is read at import"

    def take_suite(self, benchmarks: Iterable[str]) -> None:
        """Any case may rest on an edited file that holds none of these benchmarks."""
        paths = [SUITE + name.replace(".", "/") for name in benchmarks]
        for file in self._edited_suite:
            if not any(path.startswith(file.removesuffix(".py") + "/") for path in paths):
                self.everything = f"the suite's {file.removeprefix(SUITE)} is edited"

    def _spread(self, files: Iterable[str]) -> None:
        """Follow changed constants into the files that read them, and the constants set there."""
        modules = {file: self.sources.module(1, file) for file in files} if self._constants else {}
        known = None
        while known != self._constants:
            known = set(self._constants)
            for file, module in modules.items():
                if module is None or module.reads & known:
                    self._files.add(file)
                    for statement in module.statements if module else ():
                        if statement.reads & known:
                            self._constants |= statement.sets
                            self._acting |= {file} if statement.acts else set()

    def _opened(self, footprints: Sequence[Footprint]) -> set[str]:
        """The changed files that were opened other than to import them, as a script is."""
        opened = {file for footprint in footprints for file in footprint.read & self._changed}
        return opened.difference(self._imported, *(footprint.imported for footprint in footprints))

    def run_by(self, footprints: Iterable[Footprint]) -> set[Named]:
        return set().union(*(footprint.functions & self.functions for footprint in footprints))

    def cause(self, footprints: Sequence[Footprint]) -> str | None:
        """How the change reaches a case, if it does, by the base's footprint or by both."""
        if ran := self.run_by(footprints):
            return f"runs {units.some(sorted({name for _, name in ran}), 3)}"
        if self.everything:
            return self.everything
        if used := self.files_used(footprints):
            return f"uses {os.path.basename(min(used))}"
        if self._others and any(UNWATCHED in footprint.read for footprint in footprints):
            return "what it reads cannot be watched here"
        if self.in_code and any(footprint.escaped for footprint in footprints):
            return "starts a thread or a process"
        # Unchanged functions, but not the same ones: something chooses differently.
        if footprints[0].functions != footprints[-1].functions:
            return "runs other functions on the head"
        return None

    def files_used(self, footprints: Sequence[Footprint]) -> set[str]:
        """Those whose edits, other than of a function, a case was seen to depend on."""
        imported = {file for footprint in footprints for file in footprint.imported}
        self._spread(imported)
        used = self._opened(footprints) | (imported & self._acting)
        for footprint in footprints:
            used |= footprint.files & self._others
            used |= self._files.intersection(file for file, _ in footprint.functions)
        return used

    def doubt(self, base: Footprint) -> str | None:
        """Why the head may run edited code in a case that ran none on the base, if it may."""
        for file, changes in self._diffs.items():
            is_imported = file in self._imported or file in base.imported or self._is_new(file)
            if changes.has_unknown_reach and is_imported:
                return f"imports {os.path.basename(file)}, whose edit may reach anything"
        return "may come upon new code" if self._may_find_new_code(base) else None

    def _is_new(self, file: str) -> bool:
        return self.sources.read(0, file) is None

    def _may_find_new_code(self, base: Footprint) -> bool:
        """Whether the head has a new function or file that a case may look up by its name."""
        files = {file for file, _ in base.functions}
        for file in filter(self._is_new, self._changed | self._others):
            folder, name = os.path.split(file)
            beside = file.endswith(".py") and folder in map(os.path.dirname, files)
            word = os.path.splitext(name)[0].encode()
            if beside or f"{folder or '.'}/" in base.read:
                return True
            if any(word in (self.sources.read(0, used) or b"") for used in files):
                return True
        new = [function for function in self.functions if not self.sources.functions(0, *function)]
        if any(file in files for file, _ in new):
            return True
        words = {name.partition(".")[0] for _, name in new}
        return bool(words) and not words.isdisjoint(self.sources.names_read(0, base.functions))

    def is_plain_for(self, footprints: Sequence[Footprint]) -> bool:
        """Whether only functions differ in what a case imports. A trace misses none of those."""
        used = self._imported.union(*(footprint.files for footprint in footprints))
        return not any(changes.restated for file, changes in self._diffs.items() if file in used)

    @property
    def only_edits_bodies(self) -> bool:
        """Whether every name still means what it did, so that a case runs what it ran before."""
        plain = not (self.everything or any(changes.restated for changes in self._diffs.values()))
        return plain and all(map(self.sources.on_both_sides, self.functions))

    @property
    def at_import(self) -> set[str]:
        """The files whose import may load other modules than it did."""
        return {file for file, changes in self._diffs.items() if changes.restated}

    @property
    def has_unknown_reach(self) -> bool:
        unknown = (changes.has_unknown_reach for changes in self._diffs.values())
        return bool(self.everything) or any(unknown)

    @functools.cached_property
    def edits_outside_functions(self) -> bool:
        return not all(code.function for code in self.edited_code())

    def readers_of_constants(self) -> set[Named]:
        """The project's functions that read an edited constant, in the files seen so far."""
        readers = {
            (file, function.name)
            for file in {*self._diffs, *self._files}
            if self._constants and not file.startswith(SUITE)
            for function in (self.sources.module(1, file) or NO_MODULE).functions
            if function.reads & self._constants
        }
        # So many in other files are likelier to mean something else by the name.
        is_common = len(readers) > _MOST_READERS
        return {reader for reader in readers if reader[0] in self._diffs or not is_common}

    def functions_to_run(self) -> list[EditedCode]:
        """The edited functions, and then those through which an edited constant acts."""
        readers = sorted(self.readers_of_constants() - self.functions)
        return [
            *(code for code in self.edited_code() if code.function),
            *(EditedCode(file, self.sources.span(1, (file, f)).start, f) for file, f in readers),
        ]

    @property
    def acts_elsewhere(self) -> bool:
        """Whether it may change what a function does that it does not edit."""
        return self.has_unknown_reach or self.edits_outside_functions

    def newly_lazy(self) -> set[Named]:
        """The functions that give a generator on the head, and did their work on the base."""

        def is_lazy(side: int, named: Named) -> bool:
            return any(function.lazy for function in self.sources.functions(side, *named))

        edited = filter(self.sources.on_both_sides, self.functions)
        return {named for named in edited if is_lazy(1, named) and not is_lazy(0, named)}

    def on_head(self, functions: Iterable[Named]) -> list[str]:
        """The names of those that the head has."""
        return sorted({name for file, name in functions if self.sources.functions(1, file, name)})

    def edited_code(self, footprints: Iterable[Footprint] = ()) -> list[EditedCode]:
        """All that a verdict has to account for. Of other files, those that these cases use."""
        code = [part for file in self._diffs for part in self._edited_code(file)]
        used = {file for footprint in footprints for file in footprint.files & self._others}
        return [*code, *(EditedCode(file, 0) for file in (*self._opaque, *sorted(used)))]

    def edits_under(self, footprints: Sequence[Footprint]) -> list[Edit]:
        """Those in the functions that a case ran, and outside any in the files that it used."""
        ran = self.run_by(footprints)
        used = self._imported.union(*(footprint.files for footprint in footprints))
        edits = [
            edit
            for file in sorted(used & (self._changed | self._others))
            for edit in self.sources.edits(file)
            if not edit.function or (file, edit.function) in ran
        ]
        # One whose decorator has gone to another function has no line that is new.
        for file, name in sorted(ran - {(edit.path, edit.function) for edit in edits}):
            if self.sources.functions(1, file, name):
                span = self.sources.span(1, (file, name))
                edits.append(Edit(file, span[:1], function=name, scope=span))
        return edits
