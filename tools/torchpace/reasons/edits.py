"""The lines that a change edited, and which of them a reason should name."""

import dataclasses
import difflib
import enum
import re
from collections.abc import Iterator, Sequence

from torchpace.basics import units
from torchpace.checkout import syntax
from torchpace.checkout.sides import Side
from torchpace.records.profiles import Place, Profile

_BLANK_COMMENT_OR_IMPORT = re.compile(rb"$|#|(from \S+ )?import ")
_MOST_NAMED = 2
# Among more edits than this, none of them near the operators, naming one would be a guess.
_MOST_GUESSED = 3
# Stands for a file that is not Python, or that this Python cannot parse.
_UNPARSED = syntax.Module(functions=[], statements=[], reads=frozenset())


class _Distance(enum.IntEnum):
    """How far an edit is from a stack of lines, nearest first."""

    ON_THE_STACK = enum.auto()
    IN_A_FUNCTION_ON_THE_STACK = enum.auto()
    IN_A_CALLED_FUNCTION = enum.auto()
    IN_ANOTHER_FUNCTION = enum.auto()
    OUTSIDE_FUNCTIONS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Edit:
    """A run of new lines on the head or, for a deletion, the line next to it."""

    path: str
    lines: range
    # The name and the lines of the function that it is in, if any.
    function: str = ""
    scope: range = range(0)

    @property
    def place(self) -> Place:
        return Place(path=self.path, line=self.lines.start, function=self.function, text="")

    def covers(self, place: Place) -> bool:
        return place.path == self.path and place.line in self.lines


def between(base: Side, head: Side) -> list[Edit]:
    """The edits to the project's Python files."""
    return [
        edit
        for name in base.contents.differences(head.contents)
        if name.endswith(".py")
        for edit in in_file(
            head.contents.source(name), base.contents.read(name), head.contents.read(name)
        )
    ]


def in_file(path: str, old: bytes | None, new: bytes | None) -> Iterator[Edit]:
    """One file's edits, except those to comments, imports, layout or a function's docstring."""
    if not new or b"\0" in new:
        return
    old = old or b""
    old_module, new_module = _parse(path, old), _parse(path, new)
    for lines in _changed_lines(old, new, old_module, new_module):
        by_function: dict[syntax.Function | None, list[int]] = {}
        for line in lines:
            by_function.setdefault(new_module.function_at(line), []).append(line)
        for function, numbers in by_function.items():
            span = range(numbers[0], numbers[-1] + 1)
            if function:
                if function not in old_module.functions:
                    yield Edit(path, span, function=function.name, scope=function.lines)
            elif new_module is _UNPARSED or old_module.statements != new_module.statements:
                yield Edit(path, span)


def _parse(path: str, source: bytes) -> syntax.Module:
    module = syntax.parse(source) if path.endswith(".py") else None
    return module or _UNPARSED


def _changed_lines(
    old: bytes, new: bytes, old_module: syntax.Module, new_module: syntax.Module
) -> Iterator[list[int]]:
    """For each hunk of the diff, its line numbers in the new file."""
    old_code, new_code = _code_lines(old), _code_lines(new)
    if not new_code:
        return
    old_numbers, new_numbers = list(old_code), list(new_code)
    differ = difflib.SequenceMatcher(None, list(old_code.values()), list(new_code.values()))
    for tag, old_start, _, start, end in differ.get_opcodes():
        if tag in ("insert", "replace"):
            yield new_numbers[start:end]
        elif tag == "delete":
            # A deletion is named by the line after it, or the line before if it ended a function.
            at_end = start == len(new_numbers) or _leaves_function(
                old_module.function_at(old_numbers[old_start]),
                new_module.function_at(new_numbers[start]),
            )
            yield [new_numbers[max(0, start - 1) if at_end else start]]


def _leaves_function(current: syntax.Function | None, following: syntax.Function | None) -> bool:
    return current is not None and (following is None or following.name != current.name)


def _code_lines(source: bytes) -> dict[int, bytes]:
    lines = enumerate(map(bytes.strip, source.splitlines()), 1)
    return {number: line for number, line in lines if not _BLANK_COMMENT_OR_IMPORT.match(line)}


def used(edits: Sequence[Edit], head: Profile) -> list[Edit]:
    """The edits in functions that `setup` or the call ran, and those outside functions.

    If there are none, all are kept, since any may have run at import.
    """
    ran = _in_called_functions(edits, head) | {
        edit
        for edit in edits
        if any(path == edit.path and line in edit.scope for path, line in head.set_up)
    }
    return [edit for edit in edits if edit in ran or not edit.function] or list(edits)


def _in_called_functions(edits: Sequence[Edit], head: Profile) -> set[Edit]:
    called = {(function.file, function.name) for function in head.functions}
    called |= {(place.path, place.function) for place in head.places}
    # Before Python 3.11, a profile has no class in a method's name.
    names = {edit: (edit.function, edit.function.rpartition(".")[2]) for edit in edits}
    return {edit for edit in edits if any((edit.path, name) in called for name in names[edit])}


def behind(
    edits: Sequence[Edit], head: Profile, stack: Sequence[int], built: bool = False
) -> list[Edit]:
    """The edits nearest to the stack's lines, and so most likely to be behind what they do.

    `built` says that the difference is in how a model was built. Edits outside the call, such as
    those to a constructor, then come first.
    """
    places = [head.places[number] for number in stack]
    called = _in_called_functions(edits, head)
    distances = {edit: _distance(edit, places, edit in called) for edit in edits}
    candidates = set(distances.values())
    outside_the_call = candidates & {_Distance.IN_ANOTHER_FUNCTION, _Distance.OUTSIDE_FUNCTIONS}
    if built and outside_the_call:
        candidates = outside_the_call
    least = min(candidates, default=_Distance.ON_THE_STACK)
    nearest = [edit for edit in edits if distances[edit] == least]
    is_guess = least > _Distance.IN_A_FUNCTION_ON_THE_STACK
    return [] if is_guess and len(nearest) > _MOST_GUESSED else nearest


def _distance(edit: Edit, stack: Sequence[Place], is_called: bool) -> _Distance:
    in_scope = [place for place in stack if place.path == edit.path and place.line in edit.scope]
    if any(map(edit.covers, in_scope)):
        return _Distance.ON_THE_STACK
    if in_scope:
        return _Distance.IN_A_FUNCTION_ON_THE_STACK
    if is_called:
        return _Distance.IN_A_CALLED_FUNCTION
    return _Distance.IN_ANOTHER_FUNCTION if edit.function else _Distance.OUTSIDE_FUNCTIONS


def where(edits: Sequence[Edit], head: Profile, stack: Sequence[int], built: bool = False) -> str:
    """The end of a reason, such as "; edited at a.py:3, runs at b.py:7"."""
    nearest = behind(edits, head, stack, built)
    parts = []
    if nearest:
        edited_at = [str(edit.place) for edit in nearest]
        parts.append(f"edited at {units.some(edited_at, _MOST_NAMED)}")
    if stack:
        innermost = head.places[stack[0]]
        if not any(edit.covers(innermost) for edit in nearest):
            parts.append(f"runs at {innermost}")
    return f"; {', '.join(parts)}" if parts else ""


def once(lines: Sequence[str]) -> list[str]:
    """These reasons, with each edit named only the first time."""
    reasons, seen_endings = [], set()
    for line in lines:
        start, _, ending = line.partition("; edited at ")
        reasons.append(start if ending in seen_endings else line)
        seen_endings.add(ending)
    return reasons
