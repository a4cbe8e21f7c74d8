"""Follows a call from line to line.

torch's own stacks give no line for `a @ b`, and a dispatch mode would leave compiled functions
running eagerly. A trace function does neither.
"""

from __future__ import annotations

import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, Optional

from .places import Frame, Places

# The code, its line and the caller's position. None is outside the project and the suite.
Position = Optional[tuple[types.CodeType, int, Any]]

# A line that is over sooner has run no operator under the profiler, and touched no new page.
_BRIEF_NS = 500
# A few seconds' worth. The rest of a longer call runs at full speed, and gets no places.
_MOST_STEPS = 3_000_000


def follow(call: Callable[[], object], places: Places, ended: Callable[[Position], None]) -> None:
    """Run the call, and tell `ended` of each line that may have done work, as it is left."""
    clock = time.perf_counter_ns
    followed: dict[str, bool] = {}
    position: Position = None
    since = steps = 0

    def enter(frame: types.FrameType, event: str, _: object) -> Any:
        file = frame.f_code.co_filename
        if file not in followed:
            followed[file] = places.source(file) is not None
            # With each new file, since the call itself may be what imports torch.
            _hide_from_dynamo(enter.__code__)
        if not followed[file]:
            return None
        caller = position

        def step(frame: types.FrameType, event: str, _: object) -> Any:
            nonlocal position, since, steps
            if clock() - since > _BRIEF_NS:
                ended(position)
            code = frame.f_code
            line = frame.f_lineno or code.co_firstlineno
            position = caller if event == "return" else (code, line, caller)
            steps += 1
            if steps > _MOST_STEPS:
                sys.settrace(None)
            since = clock()
            return step

        return step(frame, event, None)

    _hide_from_dynamo(enter.__code__)
    previous = sys.gettrace()
    sys.settrace(enter)
    try:
        call()
    finally:
        sys.settrace(previous)


def frames(position: Position) -> Iterator[Frame]:
    """Innermost first."""
    while position:
        code, line, position = position
        name = getattr(code, "co_qualname", code.co_name)
        yield code.co_filename, line, name.replace(".<locals>", "")


def _hide_from_dynamo(code: types.CodeType) -> None:
    """Within a compiled function, Dynamo would compile the trace functions too."""
    dynamo = sys.modules.get("torch._C._dynamo.eval_frame")
    if dynamo and hasattr(dynamo, "_FrameExecStrategy"):
        skip = dynamo._FrameAction.SKIP
        for one in (code, *(inner for inner in code.co_consts if isinstance(inner, type(code)))):
            dynamo.set_code_exec_strategy(one, dynamo._FrameExecStrategy(skip, skip))
