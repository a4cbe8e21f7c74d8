"""Follows a call from line to line, and if asked into modules and the libraries that call them.

torch's own stacks give no line for `a @ b`, a dispatch mode would leave compiled functions running
eagerly, and a hook would put modules on their slow path. A trace function does none of that.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Optional

from ..compat import torch
from .modules import Modules, SeenModule
from .places import Frame, Places

# A line that is over sooner has run no operator under the profiler, and touched no new page.
_BRIEF_NS = 500
# A few seconds' worth. The rest of a longer call runs at full speed, and gets no places.
_MOST_STEPS = 3_000_000
# A library's functions are followed so far below the project's, and so many times in all.
_LIBRARY_DEPTH, _MOST_LIBRARY_CALLS = 3, 40_000
_NO_LIBRARIES = ("torch", "torchpace", "asv_runner", "_pytest", "pluggy")
_MODULE_FILE, _MODULE_CALL = torch.MODULE_CALL
_PLUMBING = (os.path.dirname(os.__file__), str(Path(__file__).parents[2]), "<")


class CallSite:
    """A line, a library's function or a module, as one chain of callers reaches it."""

    __slots__ = ("caller", "depth", "line", "module", "spent_ns", "visits", "what")

    def __init__(self, what: types.CodeType | SeenModule, line: int, caller: Position) -> None:
        """Only the project's and the suite's code has a `line`."""
        self.what, self.line, self.caller = what, line, caller
        self.spent_ns = self.visits = 0
        within = caller.module if caller else None
        self.module: SeenModule | None = what if isinstance(what, SeenModule) else within
        below = caller.depth + 1 if caller else _LIBRARY_DEPTH
        self.depth: int = 0 if line else _LIBRARY_DEPTH if isinstance(what, SeenModule) else below


# None is outside the project and the suite.
Position = Optional[CallSite]


class Following(NamedTuple):
    sites: Iterable[CallSite]
    # Ends the current step. The time within it is no step's.
    interrupted: Callable[[], contextlib.AbstractContextManager[None]]


def follow(
    call: Callable[[], object],
    places: Places,
    ended: Callable[[Position], None],
    modules: Modules | None = None,
) -> list[CallSite]:
    with following(places, ended, modules) as followed:
        call()
    return list(followed.sites)


@contextlib.contextmanager
def following(
    places: Places,
    ended: Callable[[Position], None],
    modules: Modules | None = None,
    midway: bool = False,
) -> Iterator[Following]:
    """Tell `ended` of each step that may have done work, as it is left.

    Without `modules`, the only steps are the project's and the suite's lines. With `midway`, the
    frames that are running already are followed too.
    """
    clock = time.perf_counter_ns
    followed: dict[str, bool] = {}
    libraries: dict[str, bool] = {}
    known: dict[tuple[int, int, Position], CallSite] = {}
    position: Position = None
    since = steps = library_calls = 0

    def enter(frame: types.FrameType, event: str, _: object) -> Any:
        nonlocal library_calls
        code = frame.f_code
        file = code.co_filename
        if file not in followed:
            followed[file], libraries[file] = places.source(file) is not None, _is_library(file)
            # With each new file, since the call itself may be what imports torch.
            torch.hide_from_dynamo(enter.__code__)
        what: types.CodeType | SeenModule | None = code
        ours, caller = followed[file], position
        if not ours:
            if modules is None:
                return None
            if code.co_name == _MODULE_CALL and file.endswith(_MODULE_FILE):
                what = modules.enter(frame.f_locals, caller)
            elif libraries[file] and caller and caller.depth < _LIBRARY_DEPTH and _tells(code):
                library_calls += 1
                what = code if library_calls < _MOST_LIBRARY_CALLS else None
            else:
                return None
            frame.f_trace_lines = False
        if what is None:
            return None

        def step(frame: types.FrameType, event: str, _: object) -> Any:
            nonlocal position, since, steps
            spent = clock() - since
            if position:
                position.spent_ns += spent
                position.visits += 1
            if spent > _BRIEF_NS:
                ended(position)
            if event == "return":
                position = caller
            else:
                line = (frame.f_lineno or code.co_firstlineno or 1) if ours else 0
                key = id(what), line, caller
                position = known.get(key) or known.setdefault(key, CallSite(what, line, caller))
            steps += 1
            if steps > _MOST_STEPS:
                sys.settrace(None)
            since = clock()
            return step

        return step(frame, event, None)

    @contextlib.contextmanager
    def interrupted() -> Iterator[None]:
        nonlocal since
        ended(position)
        start = clock()
        yield
        since += clock() - start

    torch.hide_from_dynamo(enter.__code__)
    previous = sys.gettrace()
    running = [frame for frame, _ in traceback.walk_stack(sys._getframe())] if midway else []
    for frame in reversed(running):
        if places.source(frame.f_code.co_filename):
            frame.f_trace = enter(frame, "call", None)
    sys.settrace(enter)
    try:
        yield Following(known.values(), interrupted)
    finally:
        sys.settrace(previous)


def chain(position: Position) -> Iterator[CallSite]:
    """Innermost first."""
    while position:
        yield position
        position = position.caller


def frames(position: Position) -> Iterator[Frame]:
    """The project's and the suite's, innermost first."""
    for step in chain(position):
        if step.line and isinstance(step.what, types.CodeType):
            yield step.what.co_filename, step.line, name(step.what)


def name(code: types.CodeType) -> str:
    return str(getattr(code, "co_qualname", code.co_name)).replace(".<locals>", "")


def _is_library(file: str) -> bool:
    """Not torch, whose functions its operators stand for, and not Python's own or ours."""
    _, installed, inner = file.rpartition(f"-packages{os.sep}")
    if installed:
        return inner.partition(os.sep)[0] not in _NO_LIBRARIES
    return not file.startswith(_PLUMBING)


def _tells(code: types.CodeType) -> bool:
    """Whether a function's name says what it does. A decorator's wrapper is a closure."""
    special = code.co_name.startswith(("__", "<")) and code.co_name not in ("__call__", "<module>")
    return not special and code.co_freevars in ((), ("__class__",))
