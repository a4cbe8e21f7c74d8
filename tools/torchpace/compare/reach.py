"""Which cases a change can reach, from what differs and from what each case was seen to run.

Reach directs the effort and excuses nothing: a case that seems out of reach is still screened.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence

from torchpace.checkout import syntax
from torchpace.checkout.syntax import Module
from torchpace.measure.traces import SUITE, Trace

_NOTHING = Module([], [], frozenset())


class Change:
    """What differs between the base, which is side 0, and the head."""

    def __init__(
        self,
        files: Sequence[str],
        read: Callable[[int, str], bytes | None],
        edited_benchmarks: Collection[str] = (),
        untraceable: bool = False,
    ) -> None:
        self._read = read
        self._module = functools.cache(self._parse)
        self.empty = not (files or edited_benchmarks or untraceable)
        self._everything = untraceable
        self._edited = {SUITE + name for name in edited_benchmarks}
        # As (file, name).
        self.functions: set[tuple[str, str]] = set()
        # Files in which any function may differ, and those whose import may do anything.
        self._files = set(self._edited)
        self._acting: set[str] = set()
        self._constants: set[str] = set()
        self._imported: set[str] = set()
        for file in files:
            self._take(file)

    def _parse(self, side: int, file: str) -> Module | None:
        source = self._read(side, file)
        return _NOTHING if source is None else syntax.parse(source)

    def _take(self, file: str) -> None:
        old, new = (self._module(side, file) if file.endswith(".py") else None for side in (0, 1))
        if old is None or new is None:
            self._everything = True
            return
        functions = set(old.functions) ^ set(new.functions)
        statements = set(old.statements) ^ set(new.statements)
        self.functions |= {(file, function.name) for function in functions}
        self._constants |= {name for statement in statements for name in statement.sets}
        if old.statements != new.statements or not functions:
            self._files.add(file)
        reordered = not statements and (old.statements != new.statements or not functions)
        if reordered or any(statement.acts for statement in statements):
            self._acting.add(file)

    @property
    def worth_tracing(self) -> bool:
        return bool(self.functions) or not self._everything

    def take_imports(self, traces: Sequence[Trace]) -> None:
        """What importing the suite ran on each side, which every case then builds on."""
        imported = self._imported = {file for trace in traces for file in trace.imported}
        self._spread(imported)
        # The suite's own functions are read at import only to be discovered.
        ran = (one for one in traces[1].ran if self._constants and not one[0].startswith(SUITE))
        functions = ((self._module(1, file) or _NOTHING).function_at(line) for file, line in ran)
        indirect = any(function and function.reads & self._constants for function in functions)
        if self.run_by(traces) or indirect or imported & self._acting:
            self._everything = True

    def take_suite(self, benchmarks: Iterable[str]) -> None:
        """Any case may rest on an edited file that holds none of these benchmarks."""
        paths = [SUITE + name.replace(".", "/") for name in benchmarks]
        for file in self._edited:
            if not any(path.startswith(file.removesuffix(".py") + "/") for path in paths):
                self._everything = True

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

    def _named(self, side: int, trace: Trace) -> set[tuple[str, str]]:
        """A lambda outside any function has no name."""
        found = set()
        for file, line in trace.ran:
            function = (self._module(side, file) or _NOTHING).function_at(line)
            found.add((file, function.name if function else ""))
        return found

    def _ran(self, traces: Sequence[Trace]) -> set[tuple[str, str]]:
        return {one for side, trace in enumerate(traces) for one in self._named(side, trace)}

    def run_by(self, traces: Sequence[Trace]) -> set[tuple[str, str]]:
        """The changed functions in the two sides' traces."""
        return self._ran(traces) & self.functions if self.functions else set()

    def reaches(self, traces: Sequence[Trace]) -> bool:
        base, head = traces
        if self._everything or base.escaped or head.escaped:
            return True
        imported = base.imported | head.imported
        self._spread(imported)
        return bool(
            self.run_by(traces)
            or {file for file, _ in base.ran | head.ran} & self._files
            or imported & self._acting
            # Unchanged functions, but not the same ones: something chooses differently.
            or self._named(0, base) != self._named(1, head)
        )

    def may_reach(self, traces: Sequence[Trace]) -> bool:
        """Whether a changed function may lie on a path that the traced call did not take."""
        head = traces[1]
        files = self._imported | head.imported
        functions = [
            (file, f) for file in files for f in (self._module(1, file) or _NOTHING).functions
        ]
        wanted = {name.rpartition(".")[2] for _, name in self.functions}
        ran = self._named(1, head)
        seen: set[str] = set()
        while names := wanted - seen:
            seen |= names
            callers = [(file, f.name) for file, f in functions if f.reads & names]
            if ran.intersection(callers):
                return True
            wanted |= {name.rpartition(".")[2] for _, name in callers}
        # Python calls these without their being named.
        return any(name.startswith("__") for name in seen)

    def on_head(self, functions: Iterable[tuple[str, str]]) -> list[str]:
        """The names of those that the head has."""
        return sorted(
            {
                name
                for file, name in functions
                if any(one.name == name for one in (self._module(1, file) or _NOTHING).functions)
            }
        )
