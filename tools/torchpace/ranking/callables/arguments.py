"""The sets of arguments that `inputs` and `kwargs` stand for, and new copies of them."""

import contextlib
import functools
import inspect
import io
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

from torchpace.errors import UsageError
from torchpace.ranking.callables import values

Inputs = tuple[Any, ...] | list[tuple[Any, ...]] | Mapping[Any, Any]
Note = Callable[[str], None]


class Arguments:
    """One call's arguments. `originals` has the positional ones, and then the keywords' values."""

    def __init__(self, positional: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        self.originals = (*positional, *keywords.values())
        self._positional, self._names = len(positional), list(keywords)
        # Open files cannot be copied, so they are wound back to these offsets.
        self.files: list[tuple[Any, int]] = []
        for leaf in values.leaves(self.originals):
            if isinstance(leaf, Iterator | AsyncIterator) and values.copied((leaf,))[0] is leaf:
                self._share(leaf)

    def _share(self, stream: object) -> None:
        if isinstance(stream, io.IOBase) and stream.seekable():
            self.files.append((stream, stream.tell()))
        elif not isinstance(stream, io.IOBase) or stream.readable():
            raise UsageError(
                f"a {type(stream).__name__} in inputs cannot be copied, and the first call would"
                " use it up. Give a list of its items, or make it within each function"
            )

    def copied(self, note: Note = lambda _: None) -> tuple[Any, ...]:
        for file, offset in self.files:
            file.seek(offset)
        return values.copied(self.originals, note)

    def bound(
        self, function: Callable[..., object], copies: tuple[Any, ...]
    ) -> Callable[[], object]:
        """The function with these arguments, which come from `copied`."""
        keywords = dict(zip(self._names, copies[self._positional :], strict=True))
        return functools.partial(function, *copies[: self._positional], **keywords)


def sets(
    inputs: object, kwargs: Mapping[str, Any], baseline: Callable[..., object], note: Note
) -> dict[str | None, Arguments]:
    """Each set of arguments, by its label. A lone set has none."""

    def arguments(entry: Any) -> Arguments:
        if not _are_keywords(entry, baseline):
            return Arguments(entry if isinstance(entry, tuple) else (entry,), kwargs)
        note(f"These inputs were passed as keyword arguments: {', '.join(entry)}.")
        if twice := entry.keys() & kwargs.keys():
            raise UsageError(f"{min(twice)} is in both inputs and kwargs. Take it out of one")
        return Arguments((), {**entry, **kwargs})

    if isinstance(inputs, tuple) or _are_keywords(inputs, baseline):
        return {None: arguments(inputs)}
    entries = _labelled(inputs, note)
    labels = [label for label, _ in entries]
    return {
        f"{label} ({number})" if labels.count(label) > 1 else label: arguments(entry)
        for number, (label, entry) in enumerate(entries, 1)
    }


def _labelled(inputs: object, note: Note) -> list[tuple[str, Any]]:
    """The entries of a dict by their keys, or those of a list by their shapes."""
    entries: list[tuple[str, Any]] = []
    if isinstance(inputs, Mapping):
        entries = [(str(label), entry) for label, entry in inputs.items()]
        if not any(isinstance(entry, tuple | Mapping) for _, entry in entries):
            note("Each entry of inputs was ranked apart. For keyword arguments, use kwargs.")
    elif isinstance(inputs, list) and all(isinstance(entry, tuple) for entry in inputs):
        entries = [(", ".join(map(values.described, entry)), entry) for entry in inputs]
    if not entries:
        raise UsageError(
            "inputs is a tuple of arguments, such as (x,). For several sizes it is a list of"
            ' tuples, or a dict such as {"small": (x,), "large": (y,)}'
        )
    return entries


def _are_keywords(entry: object, function: Callable[..., object]) -> bool:
    """Whether the function names a mapping's keys as parameters, or can take it in no other way."""
    if not (isinstance(entry, Mapping) and entry and all(isinstance(key, str) for key in entry)):
        return False
    if any(isinstance(value, tuple | Mapping) for value in entry.values()):
        return False
    with contextlib.suppress(TypeError, ValueError):
        signature = inspect.signature(getattr(function, "forward", function))
        signature.bind_partial(**entry)
        if len(entry) > 1 and entry.keys() <= signature.parameters.keys():
            return True
        return all(
            parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
            for parameter in signature.parameters.values()
        )
    return False
