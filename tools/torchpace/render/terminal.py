"""The terminal: results go to standard output; notes and progress to standard error."""

import contextlib
import functools
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from torchpace.basics.progress import Step

WIDTH = 100
# A log gets a line at least this often, and one for a new round at most this often.
_LONGEST_SILENCE, _LEAST_BETWEEN_ROUNDS = 20.0, 5.0
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# GitHub's runner obeys a line of the log that starts with "::", or has "##[" anywhere.
_COMMAND = re.compile(r"(^[^\S\n]*(?=::)|##(?=\[))", re.MULTILINE)


def _inert(lines: str) -> str:
    return _COMMAND.sub(r"\1\\", lines)


class _InertStream:
    """Escapes GitHub's workflow commands. It is a stream because wrapping starts new lines."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, lines: str) -> int:
        return self._stream.write(_inert(lines))

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The reader has left, as `head` does. The files and the exit status still matter."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        self.quiet = True


def _console(stream: TextIO) -> Console:
    return _Console(
        file=cast(TextIO, _InertStream(stream)),
        width=min(WIDTH, shutil.get_terminal_size().columns) if stream.isatty() else WIDTH,
        color_system="auto" if stream.isatty() and not os.environ.get("NO_COLOR") else None,
        markup=False,
        highlight=False,
        emoji=False,
    )


def out() -> Console:
    return _console(sys.stdout)


@functools.cache
def _err() -> Console:
    return _console(sys.stderr)


def text(words: str, style: str = "") -> Text:
    """Users' words, with nothing in them that a terminal would obey."""
    return Text(_CONTROL.sub("\N{REPLACEMENT CHARACTER}", words), style=style)


def emit(data: str) -> None:
    """Write for another program: untouched, unless a workflow's log may be the reader."""
    if os.environ.get("GITHUB_ACTIONS"):
        # JSON has a second spelling of each character, so it loses nothing.
        data = data.replace("##[", r"##\u005b") if data.startswith("{") else _inert(data)
    try:
        print(data, end="", flush=True)
    except BrokenPipeError:
        out().on_broken_pipe()


def say(words: str, style: str = "") -> None:
    out().print(text(words, style), soft_wrap=True)


@functools.cache
def note(words: str) -> None:
    """Each note is given once."""
    _err().print(text(f"note: {words}", "yellow"), soft_wrap=True)


def error(words: str) -> None:
    _err().print(text(f"error: {words}", "red"), soft_wrap=True)


def crash(traceback: str) -> None:
    """An exception's message may hold users' words too."""
    _err().print(text(traceback), soft_wrap=True)


@contextlib.contextmanager
def progress() -> Iterator[Step]:
    """A bar on a terminal, and plain lines in a log."""
    with (_bar if _err().is_terminal else _log)(_err()) as step:
        yield step


@contextlib.contextmanager
def _bar(console: Console) -> Iterator[Step]:
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn(
            "{task.fields[detail]}",
            markup=False,
            table_column=Column(no_wrap=True, overflow="ellipsis", ratio=1),
        ),
        console=console,
        transient=True,
        expand=True,
        # Drawn between cases only: a thread that redraws would disturb the timed calls.
        auto_refresh=False,
        redirect_stdout=False,
    )
    task = bar.add_task("", detail="")

    def step(stage: str, done: int, total: int, detail: str, outlook: str = "") -> None:
        detail = " · ".join(filter(None, [outlook, detail]))
        bar.start()
        bar.update(task, description=text(stage).plain, completed=done, total=total)
        bar.update(task, detail=text(detail).plain, refresh=True)

    try:
        yield step
    finally:
        bar.stop()


@contextlib.contextmanager
def _log(console: Console) -> Iterator[Step]:
    start = last_printed = time.monotonic()
    current_stage = status = "starting"
    ended = threading.Event()

    def print_status() -> None:
        nonlocal last_printed
        last_printed = time.monotonic()
        console.print(text(f"{status} ({last_printed - start:.0f} s)"), soft_wrap=True)

    def step(stage: str, done: int, total: int, detail: str, outlook: str = "") -> None:
        nonlocal current_stage, status
        previous, current_stage = current_stage, stage
        status = _status(stage, done, total, detail, outlook)
        if stage == previous:
            return
        only_new_round = re.sub(r"round \d+", "", stage) == re.sub(r"round \d+", "", previous)
        if not only_new_round or time.monotonic() - last_printed > _LEAST_BETWEEN_ROUNDS:
            print_status()

    def break_silences() -> None:
        while not ended.wait(last_printed + _LONGEST_SILENCE - time.monotonic()):
            if time.monotonic() - last_printed >= _LONGEST_SILENCE:
                print_status()

    thread = threading.Thread(target=break_silences, daemon=True)
    thread.start()
    try:
        yield step
    finally:
        ended.set()
        thread.join()


def _status(stage: str, done: int, total: int, detail: str, outlook: str) -> str:
    status = stage
    if total > 1:
        status += f": {done:,} of {total:,}"
    if done and detail:
        status += f", {detail}"
    if outlook:
        status += f"; {outlook}"
    return status
