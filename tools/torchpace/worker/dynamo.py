"""What `torch.compile` has made of a case."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Callable
from typing import Any

from .places import Places

_LOGS = [f"torch._dynamo.{name}.__graph_breaks" for name in ("symbolic_convert", "convert_frame")]
_STACK = re.compile(r"User code traceback:|occurred in the following user code:")
_FRAME = re.compile(r'^ +File "(.+)", line (\d+), in (\S+)', re.MULTILINE)
_REASON = re.compile(r"^(?:Graph Break Reason: )?(.+)\n +Explanation:", re.MULTILINE)


def graphs() -> int:
    return _counters("stats").get("unique_graphs", 0)


def graph_breaks(fresh: Callable[[], Callable[[], object]], places: Places) -> list[dict[str, Any]]:
    """The call's graph breaks, one a place. This discards compiled code, so it has to come last.

    Dynamo's counters have no places, cover the whole process, and count a break again in each
    function that leads to it. So where they show any, the call is traced again with the log on.
    """
    if not (_counters("graph_break") or _counters("unimplemented")):
        return []
    call = fresh()
    sys.modules["torch"].compiler.reset()
    found: dict[object, dict[str, Any]] = {}
    for message in _logged(call):
        _, *stacks = _STACK.split(message)
        if stacks:
            frames = _FRAME.findall(stacks[-1])[::-1]
            stack = places.stack((file, int(line), name) for file, line, name in frames)
            reason = match[1].strip() if (match := _REASON.search(message)) else ""
            found.setdefault(stack[0] if stack else reason, {"stack": stack, "reason": reason})
    # A break in a loop is also logged at the lines that call its function.
    callers = {number for place, row in found.items() for number in row["stack"] if number != place}
    return [row for place, row in found.items() if place not in callers]


def _counters(group: str) -> dict[str, int]:
    utils = sys.modules.get("torch._dynamo.utils")
    return dict(utils.counters[group]) if utils else {}


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _logged(call: Callable[[], object]) -> list[str]:
    handler = _Messages()
    levels = {log: log.level for log in map(logging.getLogger, _LOGS)}
    disabled = logging.root.manager.disable
    logging.disable(logging.NOTSET)
    for log in levels:
        log.setLevel(logging.DEBUG)
        log.addHandler(handler)
    try:
        call()
    finally:
        logging.disable(disabled)
        for log, level in levels.items():
            log.setLevel(level)
            log.removeHandler(handler)
    return handler.messages
