"""What `torch.compile` has made of a case."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from typing import Any

from ..compat import torch
from .places import Places

_STACK = re.compile(r"User code traceback:|occurred in the following user code:")
_FRAME = re.compile(r'^ +File "(.+)", line (\d+), in (\S+)', re.MULTILINE)
_REASON = re.compile(r"^(?:Graph Break Reason: )?(.+)\n +Explanation:", re.MULTILINE)


def graphs() -> int:
    return torch.dynamo_counters("stats").get("unique_graphs", 0)


def graph_breaks(fresh: Callable[[], Callable[[], object]], places: Places) -> list[dict[str, Any]]:
    """The call's graph breaks, one a place. This discards compiled code, so it has to come last.

    Dynamo's counters have no places, cover the whole process, and count a break again in each
    function that leads to it. So where they show any, the call is traced again with the log on.
    """
    if not (torch.dynamo_counters("graph_break") or torch.dynamo_counters("unimplemented")):
        return []
    call = fresh()
    torch.loaded().compiler.reset()
    by_place: dict[object, dict[str, Any]] = {}
    for message in _logged(call):
        _, *stacks = _STACK.split(message)
        if stacks:
            frames = _FRAME.findall(stacks[-1])[::-1]
            stack = places.stack((file, int(line), name) for file, line, name in frames)
            reason = match[1].strip() if (match := _REASON.search(message)) else ""
            by_place.setdefault(stack[0] if stack else reason, {"stack": stack, "reason": reason})
    # A break in a loop is also logged at the lines that call its function.
    callers = {
        number for place, row in by_place.items() for number in row["stack"] if number != place
    }
    return [row for place, row in by_place.items() if place not in callers]


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _logged(call: Callable[[], object]) -> list[str]:
    handler = _Messages()
    levels = {log: log.level for log in map(logging.getLogger, torch.GRAPH_BREAK_LOGS)}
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
