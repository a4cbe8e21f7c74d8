"""Sees the calls that a test makes into the project, through the interpreter's own hook.

A call is rebuilt from its frame, so that no function is wrapped. It is run again from within the
hook, where `no_grad`, autocast and whatever else the test or a decorator has entered still hold.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import origins, timing
from ..compat import torch
from ..probes import lines
from ..protocol import SUITE, CallId, SeenCall, Watchlist
from . import arguments

_MOST_LISTED = 300
# Tests keep helpers here, which are not what users call.
_HELPERS = re.compile(r"(^|/)(testing/|tests?/|conftest\.py$)")
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Captured(NamedTuple):
    function: types.FunctionType
    # By the names of its parameters.
    values: dict[str, Any]

    def __call__(self) -> object:
        bound = inspect.signature(self.function).bind_partial()
        bound.arguments.update(self.values)
        return self.function(*bound.args, **bound.kwargs)


class Calls:
    """Within `watching`, lists each outermost call of the project, and each of a watched function.

    With no watchlist, every function is watched. A call among the `wanted` is given to `then`
    instead, and the test goes no further.
    """

    def __init__(
        self,
        suite: str,
        watchlist: Watchlist | None = None,
        wanted: Sequence[CallId] = (),
        then: Callable[[Captured], object] = lambda _: None,
    ) -> None:
        self._suite, self._wanted, self._then = suite, wanted, then
        self._watched = watchlist["functions"] if watchlist else []
        self._lists_all = watchlist is None
        self._numbers: collections.Counter[tuple[str, bool]] = collections.Counter()
        self._depth = 0
        # The listed calls that are running, and by frame those that may be resumed.
        self._running: list[SeenCall] = []
        self._suspended: dict[types.FrameType, SeenCall | None] = {}
        self._own = functools.cache(self._own_name)
        self.listed: list[SeenCall] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        for function in (Calls._call, Calls._follow):
            torch.hide_from_dynamo(function.__code__)
        sys.settrace(self._call)
        try:
            yield
        finally:
            sys.settrace(None)

    def _own_name(self, file: str) -> str:
        name = origins.named(file, self._suite) if origins.may_be_own(file) else ""
        return "" if name.startswith(SUITE) or _HELPERS.search(name) else name

    def _call(self, frame: types.FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if not (code.co_flags & inspect.CO_OPTIMIZED and (file := self._own(code.co_filename))):
            return None
        is_watched = any(
            f["file"] == file and f["first_line"] <= code.co_firstlineno < f["end_line"]
            for f in self._watched
        )
        if frame in self._suspended:
            seen = self._suspended[frame]
        elif code.co_name.startswith("<") or code.co_flags & _ASYNC:
            seen = None
        else:
            seen = self._begin(frame, is_watched)
        if code.co_flags & inspect.CO_GENERATOR:
            self._suspended[frame] = seen
        frame.f_trace_lines = is_watched
        return self._follow(file, seen)

    def _begin(self, frame: types.FrameType, is_watched: bool) -> SeenCall | None:
        key = _name(frame), not self._depth
        identity = CallId(function=key[0], outermost=key[1], number=self._numbers[key])
        self._numbers[key] += 1
        if identity in self._wanted:
            sys.settrace(None)
            sys.call_tracing(self._then, (_captured(frame),))
            raise Served
        has_room = (is_watched or self._lists_all) and len(self.listed) < _MOST_LISTED
        if self._wanted or not (identity["outermost"] or has_room):
            return None
        # A few calls of one function are enough to choose from.
        if identity["number"] >= 8:
            return None
        code, variables = frame.f_code, frame.f_locals
        values = [variables.get(name) for name in code.co_varnames[: code.co_argcount + 1]]
        self.listed.append(
            SeenCall(
                id=identity,
                ids=[identity],
                lines=[],
                seconds=0.0,
                owner=type(values[0]).__qualname__ if code.co_argcount else "",
                doubles=_has_doubles(values),
                backward=False,
            )
        )
        return self.listed[-1]

    def _follow(self, file: str, seen: SeenCall | None) -> Any:
        self._depth += 1
        self._running += [seen] if seen else []
        start = timing.now()

        def within(frame: types.FrameType, event: str, result: object) -> Any:
            if event == "line":
                for call in self._running:
                    if (file, frame.f_lineno) not in call["lines"]:
                        call["lines"].append((file, frame.f_lineno))
            elif event == "return":
                self._depth -= 1
                if seen:
                    self._running.pop()["seconds"] += timing.now() - start
                    self._await_backward(seen, result)
            return within

        return within

    def _await_backward(self, seen: SeenCall, result: object) -> None:
        if not torch.loaded():
            return
        # What is returned may be too large to look through, or a tensor of `vmap`'s.
        with contextlib.suppress(Exception):
            for tensor in arguments.tensors_in(result, self._suite):
                if tensor.grad_fn:
                    tensor.register_hook(lambda _: seen.update({"backward": True}))


class Served(BaseException):
    """Ends a test whose call has been measured."""


def _has_doubles(values: list[Any]) -> bool:
    module = torch.loaded()
    items = (item for value in values for item in (value[:8] if type(value) is tuple else [value]))
    tensors = (item for item in items if module and issubclass(type(item), module.Tensor))
    return any(tensor.dtype == module.float64 for tensor in tensors)


def _name(frame: types.FrameType) -> str:
    """A decorator's wrapper goes by the name of the function that it wraps."""
    code = frame.f_code
    if code.co_flags & inspect.CO_VARARGS and code.co_freevars not in ((), ("__class__",)):
        for value in map(frame.f_locals.get, code.co_freevars):
            if isinstance(value, types.FunctionType):
                return value.__qualname__.replace(".<locals>", "")
    return lines.name(code)


def _captured(frame: types.FrameType) -> Captured:
    code, variables = frame.f_code, frame.f_locals
    cells = (
        types.CellType(variables[name]) if name in variables else types.CellType()
        for name in code.co_freevars
    )
    function = types.FunctionType(code, frame.f_globals, closure=tuple(cells))
    parameters = inspect.signature(function).parameters
    return Captured(function, {name: variables[name] for name in parameters})
