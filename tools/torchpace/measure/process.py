"""The controller's ends of the worker processes: a parent for each side, a child for each case."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import psutil

from torchpace import reaper
from torchpace.checkout.sides import Side

Reply = dict[str, Any]

MAX_OUTPUT = 16 << 20
IMPORT_TIMEOUT = 300.0
_WORKER = Path(__file__).parent / "inside" / "worker.py"
_POLL_SECONDS = 0.2
_MESSAGE_BYTES = 16


class Stopped(Exception):
    """A case gave no value."""

    def __init__(self, status: Literal["skipped", "failed"], reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class _Process:
    """A process group with a private socket, and a file for all that it prints."""

    # 0 until it is known.
    pid: int = 0

    def __init__(self) -> None:
        self._channel, self._theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._buffer = b""
        self._closed = False

    def receive(self, timeout: float) -> Reply:
        deadline = time.monotonic() + timeout
        while True:
            if os.fstat(self._output.fileno()).st_size > MAX_OUTPUT:
                raise Stopped("failed", f"printed more than {MAX_OUTPUT >> 20} MiB")
            if b"\n" in self._buffer:
                break
            if select.select([self._channel], [], [], _POLL_SECONDS)[0]:
                data = b""
                with contextlib.suppress(ConnectionError):
                    data = self._channel.recv(1 << 16)
                if not data:
                    raise self._ended()
                self._buffer += data
            elif not self._running():  # A process that it forked still holds the socket.
                raise self._ended()
            elif time.monotonic() > deadline:
                raise Stopped("failed", f"timed out after {timeout:g} s")
        line, _, self._buffer = self._buffer.partition(b"\n")
        reply: Reply = json.loads(line)
        for status in ("skipped", "failed"):
            if status in reply:
                raise Stopped(status, reply[status])
        return reply

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self.pid:
                reaper.end(self.pid)
            self._channel.close()
            self._output.close()

    def _running(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False

    def _wait(self) -> int:
        raise NotImplementedError

    def _ended(self) -> Stopped:
        reaper.kill(self.pid)
        status = self._wait()
        how = (
            f"crashed: {signal.strsignal(-status)}"
            if status < 0
            else f"exited with status {status}"
        )
        self._output.seek(max(0, os.fstat(self._output.fileno()).st_size - 300))
        last = self._output.read(300).decode(errors="replace").strip().splitlines()[-1:]
        return Stopped("failed", "; its last output: ".join([how, *last]))


class Parent(_Process):
    """Starts at once to import a side's suite, or only what the named benchmarks need of it."""

    def __init__(self, side: Side, folder: Path, names: Sequence[str] = ()) -> None:
        super().__init__()
        self.side = side
        role = "parent" if side.fork else "spawner"
        with self._theirs:
            descriptor = self._theirs.fileno()
            self._process = subprocess.Popen(
                [side.executable, _WORKER, role, side.suite, str(descriptor), *names],
                env=side.variables,
                cwd=folder,
                pass_fds=[descriptor],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )
        self.pid = self._process.pid
        reaper.watch(self.pid)
        # Imports that it has yet to report as done.
        self._imports = 1
        self._failure: Stopped | None = None

    def load_compiler(self) -> None:
        """Begin to import torch's compiler here, so that each child need not."""
        self._imports += 1
        self.send(b"compiler")

    def importing(self) -> bool:
        while self._imports and (self._buffer or select.select([self._channel], [], [], 0)[0]):
            self._await_import()
        return self._imports > 0

    def wait_ready(self) -> None:
        while self._imports:
            self._await_import()

    def _await_import(self) -> None:
        self._imports -= 1
        if self._failure is None:
            try:
                self.receive(IMPORT_TIMEOUT)
            except Stopped as stopped:
                self._failure = Stopped("failed", f"importing the suite {stopped.reason}")

    def send(self, message: bytes, descriptors: Sequence[int] = ()) -> None:
        with contextlib.suppress(ConnectionError):  # `reply` says why.
            socket.send_fds(self._channel, [message.ljust(_MESSAGE_BYTES)], descriptors)

    def reply(self) -> Reply:
        """The reply to the oldest request."""
        self.wait_ready()
        if self._failure:
            raise self._failure
        try:
            return self.receive(IMPORT_TIMEOUT)
        except Stopped as stopped:
            self._failure = stopped
            raise

    def _wait(self) -> int:
        return self._process.wait()

    def close(self) -> None:
        super().close()
        self._wait()


class Child(_Process):
    """A fresh process, which takes the requests that are the methods of the worker's `Trial`.

    Its parent begins to fork at once. Call `attach` on children in the order of their making.
    """

    def __init__(self, parent: Parent, timeout: float) -> None:
        super().__init__()
        self._parent, self.timeout = parent, timeout
        self._status: int | None = None
        with self._theirs:
            parent.send(b"fork", [self._theirs.fileno(), self._output.fileno()])

    def attach(self) -> None:
        self.pid = self._parent.reply()["pid"]
        reaper.watch(self.pid)

    def send(self, request: str, **arguments: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says why.
            self._channel.sendall(json.dumps({"request": request, **arguments}).encode() + b"\n")

    def ask(self, request: str, **arguments: object) -> Reply:
        self.send(request, **arguments)
        return self.receive(self.timeout)

    def _wait(self) -> int:
        if self._status is None:
            self._parent.send(b"%d" % self.pid)
            self._status = self._parent.reply()["status"]
        return self._status

    def close(self) -> None:
        super().close()
        # A child that is cut off before it has made its own group is still in its parent's.
        if self.pid and self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def collect(self) -> None:
        """Wait until it has gone, so that its exit does not disturb the next case."""
        if self.pid:
            with contextlib.suppress(Stopped):
                self._wait()
