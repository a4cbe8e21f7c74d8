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

from torchpace.checkout.sides import Side
from torchpace.measure import reaper

Reply = dict[str, Any]

MAX_OUTPUT = 16 << 20
IMPORT_TIMEOUT = 300.0
_WORKER = Path(__file__).parent / "inside" / "worker.py"
_POLL_SECONDS = 0.2


class Stopped(Exception):
    """A case gave no value."""

    def __init__(self, status: Literal["skipped", "failed"], reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class _Process:
    """A process group with a private socket, and a file for all that it prints."""

    pid: int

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
        self.has_compiler = self._ready = False
        self._failure: Stopped | None = None

    def wait_ready(self) -> None:
        if not self._ready:
            self._ready = True
            try:
                self.receive(IMPORT_TIMEOUT)
            except Stopped as stopped:
                self._failure = Stopped("failed", f"importing the suite {stopped.reason}")

    def begin_loading_compiler(self) -> None:
        """Import torch's compiler here, so that each child need not."""
        self.wait_ready()
        if not (self.has_compiler or self._failure):
            self.has_compiler, self._ready = True, False
            self._send(b"compiler", [])

    def request(self, message: bytes, descriptors: list[int]) -> Reply:
        self.wait_ready()
        if self._failure:
            raise self._failure
        try:
            self._send(message, descriptors)
            return self.receive(IMPORT_TIMEOUT)
        except Stopped as stopped:
            self._failure = stopped
            raise

    def _send(self, message: bytes, descriptors: list[int]) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says why.
            socket.send_fds(self._channel, [message], descriptors)

    def _wait(self) -> int:
        return self._process.wait()

    def close(self) -> None:
        super().close()
        self._wait()


class Child(_Process):
    """A fresh process, which takes the requests that are the methods of the worker's `Trial`."""

    def __init__(self, parent: Parent, timeout: float) -> None:
        super().__init__()
        self._parent, self.timeout = parent, timeout
        self._status: int | None = None
        with self._theirs:
            self.pid = parent.request(b"f", [self._theirs.fileno(), self._output.fileno()])["pid"]
        reaper.watch(self.pid)

    def send(self, request: str, **arguments: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says why.
            self._channel.sendall(json.dumps({"request": request, **arguments}).encode() + b"\n")

    def ask(self, request: str, **arguments: object) -> Reply:
        self.send(request, **arguments)
        return self.receive(self.timeout)

    def _wait(self) -> int:
        if self._status is None:
            self._status = self._parent.request(b"%d" % self.pid, [])["status"]
        return self._status

    def close(self) -> None:
        super().close()
        # A child that is cut off before it has made its own group is still in its parent's.
        if self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def collect(self) -> None:
        """Wait until it has gone, so that its exit does not disturb the next case."""
        with contextlib.suppress(Stopped):
            self._wait()
