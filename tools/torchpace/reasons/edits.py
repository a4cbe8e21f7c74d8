"""The lines that a change edited, and which of them a reason should name."""

import dataclasses
import difflib
import re
from collections.abc import Iterator, Sequence

from torchpace.basics import units
from torchpace.checkout import syntax
from torchpace.checkout.sides import Side
from torchpace.records.profiles import Place, Profile

_IDLE = re.compile(rb"$|#|(from \S+ )?import ")
_NAMED = 2
# Among more edits than this, none of them near the operators, naming one would be a guess.
_MOST_GUESSED = 3


@dataclasses.dataclass(frozen=True)
class Edit:
    """A run of new lines on the head, or the line beside some that are gone."""

    path: str
    lines: range
    # Its function, if it is in one.
    function: str = ""
    scope: range = range(0)

    @property
    def place(self) -> Place:
        return Place(path=self.path, line=self.lines.start, function=self.function, text="")

    def covers(self, place: Place) -> bool:
        return place.path == self.path and place.line in self.lines


def between(base: Side, head: Side) -> list[Edit]:
    """In the project's Python files."""
    return [
        edit
        for name in base.contents.differences(head.contents)
        if name.endswith(".py")
        for edit in in_file(
            head.contents.source(name), base.contents.read(name), head.contents.read(name)
        )
    ]


def in_file(path: str, old: bytes | None, new: bytes | None) -> Iterator[Edit]:
    """Not those of comments, imports, layout or a function's docstring."""
    if not new or b"\0" in new:
        return
    old = old or b""
    nothing = syntax.Module([], [], frozenset())
    was, now = ((path.endswith(".py") and syntax.parse(text)) or nothing for text in (old, new))
    before, after = _code(old), _code(new)
    differ = difflib.SequenceMatcher(None, [*before.values()], [*after.values()])
    gone, numbers = list(before), list(after)
    for tag, first, _, start, end in differ.get_opcodes():
        if tag == "equal" or not numbers:
            continue
        lines = numbers[start:end]
        if not lines:
            # The line after those that are gone, unless they ended their function.
            left = was.function_at(gone[first])
            following = now.function_at(numbers[start]) if start < len(numbers) else None
            ended = start == len(numbers) or (left and left.name != getattr(following, "name", ""))
            lines = [numbers[max(0, start - bool(ended))]]
        by_function: dict[syntax.Function | None, list[int]] = {}
        for line in lines:
            by_function.setdefault(now.function_at(line), []).append(line)
        for function, own in by_function.items():
            span = range(own[0], own[-1] + 1)
            if function and function not in was.functions:
                yield Edit(path, span, function.name, function.lines)
            elif not function and (now is nothing or was.statements != now.statements):
                yield Edit(path, span)


def _code(source: bytes) -> dict[int, bytes]:
    lines = enumerate(map(bytes.strip, source.splitlines()), 1)
    return {number: line for number, line in lines if not _IDLE.match(line)}


def used(edits: Sequence[Edit], head: Profile) -> list[Edit]:
    """Those that `setup` or the call ran, and those outside functions.

    If there are none, any may have run at import.
    """
    ran = _called(edits, head) | {
        edit
        for edit in edits
        if any(path == edit.path and line in edit.scope for path, line in head.set_up)
    }
    return [edit for edit in edits if edit in ran or not edit.function] or list(edits)


def _called(edits: Sequence[Edit], head: Profile) -> set[Edit]:
    """Before Python 3.11, a profile has no class in a method's name."""
    ran = {(one.file, one.name) for one in head.functions}
    ran |= {(one.path, one.function) for one in head.places}
    names = {edit: (edit.function, edit.function.rpartition(".")[2]) for edit in edits}
    return {edit for edit in edits if any((edit.path, name) in ran for name in names[edit])}


def behind(
    edits: Sequence[Edit], head: Profile, stack: Sequence[int], built: bool = False
) -> list[Edit]:
    """The edits nearest to these lines. With `built`, those that ran before the call come first."""
    places = [head.places[number] for number in stack]
    called = _called(edits, head)

    def distance(edit: Edit) -> int:
        around = [one for one in places if one.path == edit.path and one.line in edit.scope]
        if any(map(edit.covers, around)):
            return 0
        if around:
            return 1
        return 2 if edit in called else 3 if edit.function else 4

    distances = {edit: distance(edit) for edit in edits}
    earlier = [one for one in distances.values() if built and one >= 3]
    nearest = min(earlier or distances.values(), default=0)
    found = [edit for edit in edits if distances[edit] == nearest]
    return found if nearest < 2 or len(found) <= _MOST_GUESSED else []


def where(edits: Sequence[Edit], head: Profile, stack: Sequence[int], built: bool = False) -> str:
    """The end of a reason: the edit, and then the line that runs the operators."""
    found = behind(edits, head, stack, built)
    parts = [f"edited at {units.some([str(e.place) for e in found], _NAMED)}"] * bool(found)
    for place in (head.places[number] for number in stack[:1]):
        parts += [f"runs at {place}"] * (not any(edit.covers(place) for edit in found))
    return f"; {', '.join(parts)}" if parts else ""


def once(lines: Sequence[str]) -> list[str]:
    """These reasons, with each edit named only the first time."""
    found, said = [], set()
    for line in lines:
        start, _, ending = line.partition("; edited at ")
        found.append(start if ending in said else line)
        said.add(ending)
    return found
