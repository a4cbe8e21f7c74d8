"""The controller's ends of the worker processes: a forker for each side, a child for each case."""

import contextlib
import json
import os
import select
import signal
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import psutil

from torchpace.errors import UsageError
from torchpace.measure.sandbox import Sandbox
from torchpace.sandbox.processes import Supervised
from torchpace.sandbox.secrets import Secrets
from torchpace.sandbox.supervisor import kill_family

Reply = dict[str, Any]

MAX_OUTPUT = 16 << 20
IMPORT_TIMEOUT = 300.0
_WORKER = Path(__file__).parents[1] / "worker" / "main.py"
_POLL_SECONDS = 0.2
_MESSAGE_BYTES = 16
# The parts of a reply that hold the words of the user's code, and those that hold its names.
_WORDS = {"failed", "skipped", "refused", "errors", "notes", "left_out", "facts"}
_NAMES = {"benchmarks", "profile"}


class Refused(UsageError):
    """pytest cannot start on this version of the suite with these arguments."""


class Stopped(Exception):
    """A case gave no value."""

    def __init__(
        self, status: Literal["skipped", "failed"], reason: str, reply: Reply | None = None
    ) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason
        # Whether the class's other benchmarks would skip at the same parameters.
        self.whole_class = bool(reply and reply.get("whole_class"))
        # Whether this version has no such case at all.
        self.absent = bool(reply and reply.get("absent"))
        # Whether it only wants to start again from a forker that has torch's compiler.
        self.compiles = bool(reply and reply.get("compiles"))


class _Process:
    """A process group with a private socket, and a file for all that it prints."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._channel, self._theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._buffer = b""
        self._closed = False
        # 0 until it is known.
        self.pid = 0
        self._origin: Forker | Supervised | None = None
        self._status: int | None = None

    def _fork_from(self, forker: "Forker") -> None:
        """The forker begins at once. Call `attach` on its forks in the order of their making."""
        self._origin = forker
        with self._theirs:
            forker.request(b"fork", [self._theirs.fileno(), self._output.fileno()])

    def attach(self) -> None:
        if isinstance(self._origin, Forker):
            self.pid = self._origin.reply()["pid"]

    def _send(self, message: Mapping[str, object]) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says why.
            self._channel.sendall(json.dumps(message).encode() + b"\n")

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
                raise self._failed(f"timed out after {timeout:g} s")
        line, _, self._buffer = self._buffer.partition(b"\n")
        reply = self._masked(json.loads(line))
        if "shadowed" in reply:
            raise UsageError(
                f"{reply['shadowed']}, so a side would not run its own code. Take that copy off"
                " Python's path (an editable install, or a suite that edits sys.path), or use an"
                " environment without it"
            )
        if "refused" in reply:
            raise Refused(reply["refused"])
        for status in ("skipped", "failed"):
            if status in reply:
                raise Stopped(status, reply[status], reply)
        return reply

    def _masked(self, reply: Reply) -> Reply:
        self.secrets.learn(reply.get("variables", {}))
        words = {key: self.secrets.in_text(reply[key]) for key in _WORDS & reply.keys()}
        names = {key: self.secrets.in_names(reply[key]) for key in _NAMES & reply.keys()}
        return reply | words | names

    def fileno(self) -> int:
        """For `select`."""
        return self._channel.fileno()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._kill()
            self._channel.close()
            self._output.close()

    def _kill(self) -> None:
        if isinstance(self._origin, Supervised):
            self._origin.terminate()
        elif self.pid and self._status is None:
            kill_family(self.pid)

    def collect(self) -> None:
        """Wait until it has gone, so that its exit does not disturb the next case."""
        if self.pid:
            with contextlib.suppress(Stopped):
                self._wait()

    def _running(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False

    def _wait(self) -> int:
        if self._status is None and isinstance(self._origin, Forker):
            self._origin.request(b"%d" % self.pid)
            self._status = self._origin.reply()["status"]
        elif isinstance(self._origin, Supervised):
            self._status = self._origin.wait()
        return self._status or 0

    def _ended(self) -> Stopped:
        # A supervisor holds the socket too, so it has ended already, with its forker's status.
        self._kill()
        status = self._wait()
        crash = status < 0 and f"crashed: {signal.strsignal(-status)}"
        return self._failed(crash or f"exited with status {status}")

    def _failed(self, how: str) -> Stopped:
        descriptor = self._output.fileno()
        end = os.pread(descriptor, 300, max(0, os.fstat(descriptor).st_size - 300))
        last = end.decode(errors="replace").strip().splitlines()[-1:]
        return Stopped("failed", "; its last output: ".join([how, *self.secrets.in_text(last)]))


class Forker(_Process):
    """Starts at once on its orders, which are the arguments of the worker's `_obey`."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__(secrets)
        self._ready: Reply | None = None
        self._failure: Stopped | None = None

    @classmethod
    def launch(
        cls, sandbox: Sandbox, executable: str, variables: Mapping[str, str], **orders: object
    ) -> "Forker":
        self = cls(sandbox.secrets)
        with self._theirs:
            self._origin = sandbox.guard.start(
                [executable, _WORKER, str(self._theirs.fileno())],
                variables,
                cwd=sandbox.folder,
                pass_fds=[self._theirs.fileno()],
                stdout=self._output,
                stderr=self._output,
            )
        self.pid = self._origin.pid
        self._send(orders)
        return self

    def fork(self, **orders: object) -> "Forker":
        """Another forker, which starts with all that this one has imported."""
        fork = Forker(self.secrets)
        self.wait_ready()
        fork._fork_from(self)
        fork.attach()
        fork._send(orders)
        return fork

    def importing(self) -> bool:
        return self._ready is None and not select.select([self._channel], [], [], 0)[0]

    def wait_ready(self) -> Reply:
        """What it says of its imports; nothing if they failed, which `reply` then raises."""
        if self._ready is None:
            self._ready = {}
            try:
                self._ready = self.receive(IMPORT_TIMEOUT)
            except Stopped as stopped:
                self._failure = Stopped("failed", f"importing the suite {stopped.reason}")
        return self._ready

    def request(self, message: bytes, descriptors: Sequence[int] = ()) -> None:
        with contextlib.suppress(OSError):  # `reply` says why.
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


class Child(_Process):
    """A fresh process, whose requests are the methods of the worker's `CaseRunner`."""

    def __init__(self, forker: Forker, timeout: float) -> None:
        super().__init__(forker.secrets)
        self.timeout = timeout
        self._fork_from(forker)

    def send(self, request: str, **arguments: object) -> None:
        self._send({"request": request, **arguments})

    def ask(self, request: str, **arguments: object) -> Reply:
        self.send(request, **arguments)
        return self.receive(self.timeout)
