"""How the two sides' files differ, as functions and statements. The base is side 0."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from torchpace.checkout import syntax
from torchpace.checkout.sides import Side
from torchpace.checkout.syntax import Function, Module, Statement
from torchpace.impact.footprint import Footprint, Named
from torchpace.measure.traces import Trace
from torchpace.reasons.edits import Edit, in_file
from torchpace.worker.protocol import SUITE

NO_MODULE = Module([], [], frozenset())
_DOCUMENTS = (".md", ".rst")
# These constants say something of a module, and steer nothing.
_DESCRIPTIVE = frozenset({"__all__", "__version__", "__author__"})


class EditedCode(NamedTuple):
    """An edited function of the head, or else the other edits of a file from this line on."""

    file: str
    line: int
    function: str = ""
    is_new: bool = False
    # The lines of each of the function's edited statements that may do work.
    statements: tuple[range, ...] = ()
    # The same of the base's version, such as a fast path that is gone.
    removed: tuple[range, ...] = ()


class Sources:
    """Both sides' files, by their names in a trace. Each is read and parsed once."""

    def __init__(self, base: Side, head: Side) -> None:
        self._sides = base, head
        self.read: Callable[[int, str], bytes | None] = functools.cache(self._read)
        # Most files are alike on both sides.
        self._parse = functools.cache(syntax.parse)
        self._name_at = functools.cache(self._function_at)
        self._undoing = functools.cache(
            lambda file: list(in_file(file, self.read(1, file), self.read(0, file)))
        )
        self._working = functools.cache(
            lambda side, file: sorted(syntax.working_lines(self.read(side, file) or b""), key=min)
        )
        self.edits: Callable[[str], list[Edit]] = functools.cache(self._edits)

    def _read(self, side: int, file: str) -> bytes | None:
        suite = self._sides[side].suite
        if not (suite.folder and file.startswith(SUITE)):
            return self._sides[side].contents.read(file)
        path = suite.located(suite.folder) / file.removeprefix(SUITE)
        return path.read_bytes() if path.is_file() else None

    def module(self, side: int, file: str) -> Module | None:
        """None for what this Python cannot parse. A file that a side lacks is an empty module."""
        source = self.read(side, file)
        return NO_MODULE if source is None else self._parse(source)

    def functions(self, side: int, file: str, name: str) -> list[Function]:
        """A property and its setter have one name."""
        functions = (self.module(side, file) or NO_MODULE).functions
        return [function for function in functions if function.name == name]

    def on_both_sides(self, function: Named) -> bool:
        return all(self.functions(side, *function) for side in (0, 1))

    def span(self, side: int, function: Named) -> range:
        versions = self.functions(side, *function)
        return range(versions[0].lines.start, versions[-1].lines.stop)

    def names_read(self, side: int, functions: Iterable[Named]) -> set[str]:
        versions = (version for named in functions for version in self.functions(side, *named))
        return {word for version in versions for word in version.reads}

    def _function_at(self, side: int, file: str, line: int) -> Named:
        function = (self.module(side, file) or NO_MODULE).function_at(line)
        return file, function.name if function else ""

    def footprint(self, side: int, trace: Trace) -> Footprint:
        functions = frozenset(self._name_at(side, file, line) for file, line in trace.ran)
        return Footprint(functions, trace.imported, trace.read, trace.outside, trace.escaped)

    def _edits(self, file: str) -> list[Edit]:
        return list(in_file(file, self.read(0, file), self.read(1, file)))

    def edited_lines(self, file: str, name: str) -> list[int]:
        """The head's lines of a function that are new, or that follow ones which are gone."""
        return [line for edit in self.edits(file) if edit.function == name for line in edit.lines]

    def edited_statements(self, side: int, function: Named) -> tuple[range, ...]:
        """The lines of each of one side's statements that the other lacks, and that may do work."""
        file, name = function
        if not self.functions(side, *function):
            return ()
        edits = self.edits(file) if side else self._undoing(file)
        edited = {line for edit in edits if edit.function == name for line in edit.lines}
        span = self.span(side, function)
        working = self._working(side, file)
        return tuple(r for r in working if r.start in span and not edited.isdisjoint(r))


class FileDiff:
    """How one Python file differs."""

    def __init__(self, file: str, old: Module, new: Module) -> None:
        self.file, self._old, self._new = file, old, new
        self.functions = {function.name for function in {*old.functions} ^ {*new.functions}}
        self.statements = {*old.statements} ^ {*new.statements}
        self.constants = {name for statement in self.statements for name in statement.sets}
        # Whether more than its functions differs, if only in the order of things.
        self.restated = old.statements != new.statements or not self.functions
        # Whether importing it may do anything else than before.
        self.acts = any(statement.acts for statement in self.statements) or (
            self.restated and not self.statements and NO_MODULE not in (old, new)
        )

    @functools.cached_property
    def has_unknown_reach(self) -> bool:
        """Whether it may change what a case does that ran none of its edited functions before."""
        shared = self._old.names & self._new.names
        one_sided = (name for name in self.functions if name not in shared)
        # A method may override another, or be looked for by its name.
        methods = any(name.rpartition(".")[0] in shared for name in one_sided)
        return (
            self.acts or methods or any(self._is_far_reaching(s, shared) for s in self.statements)
        )

    def _is_far_reaching(self, statement: Statement, shared: frozenset[str]) -> bool:
        names = statement.binds - _DESCRIPTIVE
        if statement.registers or "*" in names:
            return True
        if not shared.isdisjoint(names):
            return True
        if statement.imports:
            return self._unused(statement)
        # A new attribute of an old class may hide an inherited one.
        return any(name.rpartition(".")[0] in shared for name in names)

    def _unused(self, statement: Statement) -> bool:
        """Such an import is there for what it does, unless it is a package's own export."""
        module = self._new if statement in self._new.statements else self._old
        used = {word for function in module.functions for word in function.reads}
        used.update(*(other.reads for other in module.statements if not other.imports))
        words = {name.rpartition(".")[2] for name in statement.binds} - {"annotations"}
        return not (words <= used or self.file.endswith("__init__.py") or module is not self._new)

    def edited_code(self, sources: Sources) -> Iterator[EditedCode]:
        for name in sorted(self.functions):
            if versions := sources.functions(1, self.file, name):
                old, new = (sources.edited_statements(side, (self.file, name)) for side in (0, 1))
                is_new = name not in self._old.names
                yield EditedCode(self.file, versions[0].lines.start, name, is_new, new, old)
        # A statement that only gives a new name a meaning is a part of whatever uses that name.
        if self.has_unknown_reach and (self.restated or self._lost_a_function):
            lines = [part.line for part in self._new.statements if part in self.statements]
            yield EditedCode(self.file, min(lines, default=1), is_new=self._old is NO_MODULE)

    @property
    def _lost_a_function(self) -> bool:
        return not self.functions <= self._new.names


def edited_files(base: Side, head: Side) -> list[str]:
    """The repository's files that differ between the sides, but for the suite's and unread prose.

    Both sides get one copy of the suite, and of its companions.
    """
    suite = tuple(f"{place}/" for place in head.suite.places)
    paths = [
        path for path in base.contents.edits(head.contents) if not f"{path}/".startswith(suite)
    ]
    if head.suite.policy.reads_any_file or not any(path.endswith(_DOCUMENTS) for path in paths):
        return paths
    sources = (*head.contents.files.values(), *head.suite.sources())
    code = b"".join(
        file.read_bytes() for file in sources if file.suffix == ".py" and file.is_file()
    )
    return [path for path in paths if not path.endswith(_DOCUMENTS) or _may_be_read(path, code)]


def installed_files(base: Side, head: Side) -> Sequence[str]:
    """Those of the project that differ, by their names in a trace."""
    suite = tuple(f"{head.contents.name(place)}/" for place in head.suite.places)
    differing = base.contents.differences(head.contents)
    return [name for name in differing if not f"{name}/".startswith(suite)]


def _may_be_read(document: str, code: bytes) -> bool:
    """Whether the code names its kind or its folder."""
    stem, suffix = os.path.splitext(document)
    words = [suffix, *(f"{quote}{part}" for part in stem.split("/")[:-1] for quote in "'\"")]
    return any(word.encode() in code for word in words)
