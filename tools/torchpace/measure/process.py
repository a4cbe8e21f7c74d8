"""The controller's ends of the worker processes: a forker for each side, a child for each case."""

import contextlib
import dataclasses
import json
import os
import select
import signal
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import psutil

from torchpace.errors import UsageError
from torchpace.measure.sandbox import Sandbox
from torchpace.sandbox.processes import Supervised
from torchpace.sandbox.secrets import Secrets
from torchpace.sandbox.supervisor import kill_family
from torchpace.worker import protocol
from torchpace.worker.protocol import ForkerOrders, ForkerReady, Request

MAX_OUTPUT = 16 << 20
IMPORT_TIMEOUT = 300.0
_WORKER = Path(__file__).parents[1] / "worker" / "main.py"
_POLL_SECONDS = 0.2
# The parts of a reply that hold the words of the user's code, and those that hold its names.
_WORDS = {"stop", "reason", "problem", "errors", "notes", "facts"}
_NAMES = {"benchmarks", "profile"}

_Reply = TypeVar("_Reply")


class Refused(UsageError):
    """This version of the suite cannot start, as with arguments that pytest does not take."""


@dataclasses.dataclass(eq=False)
class Stopped(Exception):
    """A case gave no value. The flags are those of `protocol.Stop`."""

    status: Literal["skipped", "failed"]
    reason: str
    whole_class: bool = False
    absent: bool = False
    wants_compiler: bool = False
    timed_out: bool = False

    def __str__(self) -> str:
        return self.reason


def _error(stop: protocol.Stop) -> Exception:
    if stop["status"] == "shadowed":
        return UsageError(
            f"{stop['reason']}, so a side would not run its own code. Take that copy off Python's"
            " path (an editable install, or a suite that edits sys.path), or use an environment"
            " without it"
        )
    if stop["status"] == "refused":
        return Refused(stop["reason"])
    return Stopped(
        stop["status"],
        stop["reason"],
        whole_class=stop.get("whole_class", False),
        absent=stop.get("absent", False),
        wants_compiler=stop.get("wants_compiler", False),
    )


class _Process:
    """A process group with a private socket, and a file for all that it prints."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._channel, self._theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._buffer = bytearray()
        self._closed = False
        # 0 until it is known.
        self.pid = 0
        self._parent: Forker | Supervised | None = None
        self._status: int | None = None

    def _fork_from(self, forker: "Forker") -> None:
        """The forker begins at once. Call `attach` on its forks in the order of their making."""
        self._parent = forker
        with self._theirs:
            forker.request(protocol.FORK, [self._theirs.fileno(), self._output.fileno()])

    def attach(self) -> None:
        if isinstance(self._parent, Forker):
            self.pid = self._parent.reply()

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # `_receive` says why.
            self._channel.sendall(message)

    def _receive(self, timeout: float) -> Any:
        reply = json.loads(self._read_line(timeout))
        if not isinstance(reply, dict):
            return reply
        self.secrets.learn(reply.get("variables", {}))
        reply |= {key: self.secrets.in_text(reply[key]) for key in _WORDS & reply.keys()}
        reply |= {key: self.secrets.in_names(reply[key]) for key in _NAMES & reply.keys()}
        if "stop" in reply:
            raise _error(reply["stop"])
        return reply

    def _read_line(self, timeout: float) -> bytearray:
        deadline = time.monotonic() + timeout
        while True:
            if os.fstat(self._output.fileno()).st_size > MAX_OUTPUT:
                raise Stopped("failed", f"printed more than {MAX_OUTPUT >> 20} MiB")
            if b"\n" in self._buffer:
                line, _, self._buffer = self._buffer.partition(b"\n")
                return line
            if select.select([self._channel], [], [], _POLL_SECONDS)[0]:
                data = b""
                with contextlib.suppress(ConnectionError):
                    data = self._channel.recv(1 << 20)
                if not data:
                    raise self._ended()
                self._buffer += data
            elif not self._running():  # A process that it forked still holds the socket.
                raise self._ended()
            elif time.monotonic() > deadline:
                reason = self._with_last_output(f"timed out after {timeout:.4g} s")
                raise Stopped("failed", reason, timed_out=True)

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
        if isinstance(self._parent, Supervised):
            self._parent.terminate()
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
        if self._status is None and isinstance(self._parent, Forker):
            self._parent.request(b"%d" % self.pid)
            self._status = self._parent.reply()
        elif isinstance(self._parent, Supervised):
            self._status = self._parent.wait()
        return self._status or 0

    def _ended(self) -> Stopped:
        # A supervisor holds the socket too, so it has ended already, with its forker's status.
        self._kill()
        status = self._wait()
        crash = status < 0 and f"crashed: {signal.strsignal(-status)}"
        return Stopped("failed", self._with_last_output(crash or f"exited with status {status}"))

    def _with_last_output(self, how: str) -> str:
        descriptor = self._output.fileno()
        end = os.pread(descriptor, 300, max(0, os.fstat(descriptor).st_size - 300))
        last = end.decode(errors="replace").strip().splitlines()[-1:]
        return "; its last output: ".join([how, *self.secrets.in_text(last)])


class Forker(_Process):
    """Starts at once on its orders."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__(secrets)
        self._ready: ForkerReady | None = None
        self._failure: Stopped | None = None

    @classmethod
    def launch(
        cls, sandbox: Sandbox, executable: str, variables: Mapping[str, str], orders: ForkerOrders
    ) -> "Forker":
        self = cls(sandbox.secrets)
        with self._theirs:
            self._parent = sandbox.guard.start(
                [executable, _WORKER, str(self._theirs.fileno())],
                variables,
                cwd=sandbox.folder,
                pass_fds=[self._theirs.fileno()],
                stdout=self._output,
                stderr=self._output,
            )
        self.pid = self._parent.pid
        self._send(protocol.encode(vars(orders)))
        return self

    def fork(self, orders: ForkerOrders) -> "Forker":
        """Another forker, which starts with all that this one has imported."""
        fork = Forker(self.secrets)
        self.wait_ready()
        fork._fork_from(self)
        fork.attach()
        fork._send(protocol.encode(vars(orders)))
        return fork

    def importing(self) -> bool:
        waited = self._ready or self._failure
        return not waited and not select.select([self._channel], [], [], 0)[0]

    def wait_ready(self) -> ForkerReady | None:
        """None if its imports failed, which `reply` then raises."""
        if not (self._ready or self._failure):
            try:
                self._ready = self._receive(IMPORT_TIMEOUT)
            except Stopped as stopped:
                self._failure = Stopped("failed", f"importing the suite {stopped.reason}")
        return self._ready

    def request(self, message: bytes, descriptors: Sequence[int] = ()) -> None:
        with contextlib.suppress(OSError):  # `reply` says why.
            padded = message.ljust(protocol.FORKER_REQUEST_BYTES)
            socket.send_fds(self._channel, [padded], descriptors)

    def reply(self) -> int:
        """To the oldest request: a new child's number, or an old one's status."""
        self.wait_ready()
        if self._failure:
            raise self._failure
        try:
            return int(self._receive(IMPORT_TIMEOUT))
        except Stopped as stopped:
            self._failure = stopped
            raise


class Child(_Process):
    """A fresh process, which serves the requests of `protocol`."""

    def __init__(self, forker: Forker, timeout: float) -> None:
        super().__init__(forker.secrets)
        self.timeout = timeout
        self._fork_from(forker)

    def send(self, request: Request[Any]) -> None:
        self._send(request.encode())

    def receive(self, kind: type[Request[_Reply]], timeout: float | None = None) -> _Reply:
        """The reply to the request that was sent, which is of this kind."""
        reply: _Reply = self._receive(self.timeout if timeout is None else timeout)
        return reply

    def ask(self, request: Request[_Reply]) -> _Reply:
        self.send(request)
        return self.receive(type(request))
