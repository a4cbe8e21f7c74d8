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
    """For one call. `given` has the positional ones, and then the keywords' values."""

    def __init__(self, positional: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        self.given = (*positional, *keywords.values())
        self._positional, self._names = len(positional), list(keywords)
        # Open files have no copies, so they are wound back to these places.
        self.files: list[tuple[Any, int]] = []
        for leaf in values.leaves(self.given):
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
        for file, place in self.files:
            file.seek(place)
        return values.copied(self.given, note)

    def bound(self, function: Callable[..., object], own: tuple[Any, ...]) -> Callable[[], object]:
        """The call on one of the copies."""
        keywords = dict(zip(self._names, own[self._positional :], strict=True))
        return functools.partial(function, *own[: self._positional], **keywords)


def sets(
    inputs: object, kwargs: Mapping[str, Any], baseline: Callable[..., object], note: Note
) -> dict[str | None, Arguments]:
    """Each set of arguments, by its label. A lone set has none."""

    def arguments(one: Any) -> Arguments:
        if not _are_keywords(one, baseline):
            return Arguments(one if isinstance(one, tuple) else (one,), kwargs)
        note(f"These inputs were passed as keyword arguments: {', '.join(one)}.")
        if twice := one.keys() & kwargs.keys():
            raise UsageError(f"{min(twice)} is in both inputs and kwargs. Take it out of one")
        return Arguments((), {**one, **kwargs})

    if isinstance(inputs, tuple) or _are_keywords(inputs, baseline):
        return {None: arguments(inputs)}
    named: list[tuple[str, Any]] = []
    if isinstance(inputs, Mapping):
        named = [(str(label), one) for label, one in inputs.items()]
        if not any(isinstance(one, tuple | Mapping) for _, one in named):
            note("Each entry of inputs was ranked apart. For keyword arguments, use kwargs.")
    elif isinstance(inputs, list) and all(isinstance(one, tuple) for one in inputs):
        named = [(", ".join(map(values.described, one)), one) for one in inputs]
    if not named:
        raise UsageError(
            "inputs is a tuple of arguments, such as (x,). For several sizes it is a list of"
            ' tuples, or a dict such as {"small": (x,), "large": (y,)}'
        )
    labels = [label for label, _ in named]
    return {
        f"{label} ({place})" if labels.count(label) > 1 else label: arguments(one)
        for place, (label, one) in enumerate(named, 1)
    }


def _are_keywords(given: object, function: Callable[..., object]) -> bool:
    """Whether the function names a mapping's keys as parameters, or can take it in no other way."""
    if not (isinstance(given, Mapping) and given and all(isinstance(key, str) for key in given)):
        return False
    if any(isinstance(one, tuple | Mapping) for one in given.values()):
        return False
    with contextlib.suppress(TypeError, ValueError):
        signature = inspect.signature(getattr(function, "forward", function))
        signature.bind_partial(**given)
        if len(given) > 1 and given.keys() <= signature.parameters.keys():
            return True
        return all(
            one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD) for one in signature.parameters.values()
        )
    return False
