"""Which cases a change can reach, from what differs and from what each case was seen to use."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from torchpace.basics import units
from torchpace.checkout import syntax
from torchpace.checkout.sides import Side
from torchpace.checkout.syntax import Function, Module
from torchpace.measure.traces import SUITE, UNWATCHED, Trace
from torchpace.reasons.edits import Edit, in_file

_NOTHING = Module([], [], frozenset())
_DOCUMENTS = (".md", ".rst")
# A file, and a function of it. A lambda outside any function has no name.
Named = tuple[str, str]


class Footprint(NamedTuple):
    """A trace with names in the place of lines, so that it holds for another commit too."""

    functions: frozenset[Named] = frozenset()
    imported: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()
    outside: frozenset[str] = frozenset()
    escaped: bool = False

    @property
    def files(self) -> frozenset[str]:
        return self.imported | self.read | {file for file, _ in self.functions}


class Change:
    """What differs between the base, which is side 0, and the head.

    `installed` are the files of the project that differ. `others` are the rest of the commits'
    files that do, such as docs and scripts, which matter only to a case that uses them.
    """

    def __init__(
        self,
        installed: Sequence[str],
        others: Collection[str],
        read: Callable[[int, str], bytes | None],
        edited_benchmarks: Collection[str] = (),
        everything: str | None = None,
    ) -> None:
        # Most files are alike on both sides, and are parsed once.
        self._read, self._parse = functools.cache(read), functools.cache(syntax.parse)
        self.in_code = bool(installed or edited_benchmarks or everything)
        self.empty = not (self.in_code or others)
        # Why every case is reached, if it is.
        self.everything = everything
        self._edited = {SUITE + name for name in edited_benchmarks}
        self._others = set(others)
        self.functions: set[Named] = set()
        # Files that differ at all, and those in which more than functions does.
        self._changed: set[str] = set()
        self._restated: set[str] = set()
        # Files in which any function may differ, and those whose import may do anything.
        self._files = set(self._edited)
        self._acting: set[str] = set()
        self._constants: set[str] = set()
        self._imported: set[str] = set()
        self._known_edits: dict[str, list[Edit]] = {}
        for file in installed:
            self._take(file)

    def _module(self, side: int, file: str) -> Module | None:
        source = self._read(side, file)
        return _NOTHING if source is None else self._parse(source)

    def _functions(self, side: int, file: str) -> list[Function]:
        return (self._module(side, file) or _NOTHING).functions

    def _take(self, file: str) -> None:
        self._changed.add(file)
        old, new = (self._module(side, file) if file.endswith(".py") else None for side in (0, 1))
        if old is None or new is None:
            self.everything = f"{os.path.basename(file)} differs"
            return
        functions = set(old.functions) ^ set(new.functions)
        statements = set(old.statements) ^ set(new.statements)
        self.functions |= {(file, function.name) for function in functions}
        self._constants |= {name for statement in statements for name in statement.sets}
        if restated := old.statements != new.statements or not functions:
            self._restated.add(file)
            self._files.add(file)
        if (restated and not statements) or any(statement.acts for statement in statements):
            self._acting.add(file)

    def footprint(self, side: int, trace: Trace) -> Footprint:
        def name(file: str, line: int) -> str:
            module = self._module(side, file) or _NOTHING
            return found.name if (found := module.function_at(line)) else ""

        functions = frozenset((file, name(file, line)) for file, line in trace.ran)
        return Footprint(functions, trace.imported, trace.read, trace.outside, trace.escaped)

    def take_imports(self, imports: Sequence[Footprint]) -> None:
        """What importing the suite did on each side, which every case then builds on."""
        for file in self._others & {file for one in imports for file in one.files}:
            self._others.remove(file)
            self._take(file)
            self.in_code = True
        imported = self._imported = {file for one in imports for file in one.imported}
        self._spread(imported)
        # The suite's own functions are read at import only to be discovered.
        ran = (one for one in imports[1].functions if not one[0].startswith(SUITE))
        if names := self.on_head(self.run_by(imports)):
            self.everything = f"{units.some(names, 3)} runs at import"
        elif used := imported & self._acting or self._opened(imports):
            self.everything = f"{os.path.basename(min(used))} acts at import"
        elif self._constants and (used := self._reads(1, ran) & self._constants):
            self.everything = f"{min(used)} is read at import"

    def take_suite(self, benchmarks: Iterable[str]) -> None:
        """Any case may rest on an edited file that holds none of these benchmarks."""
        paths = [SUITE + name.replace(".", "/") for name in benchmarks]
        for file in self._edited:
            if not any(path.startswith(file.removesuffix(".py") + "/") for path in paths):
                self.everything = f"the suite's {file.removeprefix(SUITE)} is edited"

    def _reads(self, side: int, functions: Iterable[Named]) -> set[str]:
        return {
            word
            for file, name in functions
            for function in self._functions(side, file)
            if function.name == name
            for word in function.reads
        }

    def _spread(self, files: Iterable[str]) -> None:
        """Follow changed constants into the files that read them, and the constants set there."""
        modules = {file: self._module(1, file) for file in files} if self._constants else {}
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
        imported = self._imported.union(*(one.imported for one in footprints))
        return {file for one in footprints for file in one.read & self._changed} - imported

    def run_by(self, footprints: Iterable[Footprint]) -> set[Named]:
        return {one for footprint in footprints for one in footprint.functions & self.functions}

    def cause(self, footprints: Sequence[Footprint]) -> str | None:
        """How the change reaches a case, if it does, by the base's footprint or by both."""
        if ran := self.run_by(footprints):
            return f"runs {units.some(sorted({name for _, name in ran}), 3)}"
        if self.everything:
            return self.everything
        imported = {file for one in footprints for file in one.imported}
        self._spread(imported)
        used = {file for one in footprints for file in one.files & self._others}
        used |= {file for one in footprints for file, _ in one.functions if file in self._files}
        if used := used | self._opened(footprints) | imported & self._acting:
            return f"uses {os.path.basename(min(used))}"
        if self._others and any(UNWATCHED in one.read for one in footprints):
            return "what it reads cannot be watched here"
        if self.in_code and any(one.escaped for one in footprints):
            return "starts a thread or a process"
        # Unchanged functions, but not the same ones: something chooses differently.
        if footprints[0].functions != footprints[-1].functions:
            return "runs other functions on the head"
        return None

    def is_plain_for(self, footprints: Sequence[Footprint]) -> bool:
        """Whether only functions differ in what a case imports. A trace misses none of those."""
        return self._restated.isdisjoint(self._imported.union(*(one.files for one in footprints)))

    def may_add_to(self, base: Footprint) -> bool:
        """Whether the head has a new function or file that a case may come upon by its name."""
        files = {file for file, _ in base.functions}
        for file in (file for file in self._changed | self._others if self._read(0, file) is None):
            folder, name = os.path.split(file)
            beside = file.endswith(".py") and folder in map(os.path.dirname, files)
            word = os.path.splitext(name)[0].encode()
            if beside or f"{folder or '.'}/" in base.read:
                return True
            if any(word in (self._read(0, one) or b"") for one in files):
                return True
        new = [
            (file, name)
            for file, name in self.functions
            if file in self._imported or file in base.files
            if not any(function.name == name for function in self._functions(0, file))
        ]
        words = {word for _, name in new for word in name.split(".")}
        # Python and torch call these without their being named.
        if any(word == "forward" or word.startswith("__") for word in words):
            return True
        return any(file in files for file, _ in new) or bool(
            new and words & self._reads(0, base.functions)
        )

    def spans(self, side: int) -> dict[str, dict[str, tuple[int, int]]]:
        """By file, the lines of the changed functions that both sides have."""
        found: dict[str, dict[str, tuple[int, int]]] = {}
        for file, name in sorted(self.functions):
            both = [[f for f in self._functions(n, file) if f.name == name] for n in (0, 1)]
            if all(both):
                # A property and its setter have one name, and lie together.
                own = both[side]
                found.setdefault(file, {})[name] = own[0].lines.start, own[-1].lines.stop
        return found

    def on_head(self, functions: Iterable[Named]) -> list[str]:
        """The names of those that the head has."""
        return sorted({name for file, name in functions if self._head(file, name)})

    def _head(self, file: str, name: str) -> Function | None:
        return next((one for one in self._functions(1, file) if one.name == name), None)

    def edited_lines(self, file: str, name: str) -> list[int]:
        """The head's lines of a function that are new, or that follow ones which are gone."""
        return [line for edit in self._edits(file) if edit.function == name for line in edit.lines]

    def edits_under(self, footprints: Sequence[Footprint]) -> list[Edit]:
        """Those in the functions that a case ran, and outside any in the files that it used."""
        ran = self.run_by(footprints)
        used = self._imported.union(*(one.files for one in footprints))
        return [
            edit
            for file in sorted(used & (self._changed | self._others))
            for edit in self._edits(file)
            if not edit.function or (file, edit.function) in ran
        ]

    def _edits(self, file: str) -> list[Edit]:
        if file not in self._known_edits:
            sources = (self._read(side, file) for side in (0, 1))
            self._known_edits[file] = list(in_file(file, *sources))
        return self._known_edits[file]


def edits(base: Side, head: Side) -> list[str]:
    """The files that differ between the sides, but for the suite's and unread documents.

    Both sides get one copy of the suite, and of the files above a pytest suite that steer it.
    """
    suite = tuple(f"{place}/" for place in head.suite_places)
    found = [
        path for path in base.contents.edits(head.contents) if not f"{path}/".startswith(suite)
    ]
    # A command may be any program, and so may read a document.
    if "TORCHPACE_COMMANDS" in head.variables or not any(p.endswith(_DOCUMENTS) for p in found):
        return found
    sources = (*head.contents.files.values(), head.suite, *head.suite.rglob("*.py"))
    code = b"".join(one.read_bytes() for one in sources if one.suffix == ".py" and one.is_file())
    return [path for path in found if not path.endswith(_DOCUMENTS) or _may_be_read(path, code)]


def _may_be_read(document: str, code: bytes) -> bool:
    """Whether the code names its kind or its folder."""
    stem, suffix = os.path.splitext(document)
    words = [suffix, *(f"{quote}{part}" for part in stem.split("/")[:-1] for quote in "'\"")]
    return any(word.encode() in code for word in words)


def between(
    base: Side, head: Side, edited: Sequence[str], edited_benchmarks: Collection[str] = ()
) -> Change:
    def read(side: int, file: str) -> bytes | None:
        if not file.startswith(SUITE):
            return (base, head)[side].contents.read(file)
        path = (base, head)[side].suite / file.removeprefix(SUITE)
        return path.read_bytes() if path.is_file() else None

    installed = base.contents.differences(head.contents)
    others = set(map(head.contents.name, edited)).difference(installed)
    differ = {
        "the packages differ": base.origins != head.origins,
        "the variables differ": base.own_variables != head.own_variables,
    }
    return Change(
        installed, others, read, edited_benchmarks, next(filter(differ.get, differ), None)
    )
