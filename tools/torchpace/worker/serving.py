"""A forker imports once, then forks a fresh child, or another forker, for each request.

Replies, a forker's orders and a child's requests are lines of JSON on a private socket.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from . import compiler as torch_compiler
from . import origins, system
from .asv_suite import AsvSuite
from .case_runner import CaseRunner
from .command_suite import Commands
from .failures import Absent, Skipped, reason
from .pytest_suite import PytestSuite
from .suite import Reply, Suite

# A forker's requests are of one length, so that several can wait in its socket.
_MESSAGE_BYTES = 16


def _send(channel: socket.socket, reply: Reply) -> None:
    channel.sendall(json.dumps(reply, skipkeys=True, default=repr).encode() + b"\n")


def _suite(root: str) -> Suite:
    kind = PytestSuite if "TORCHPACE_PYTEST" in os.environ else AsvSuite
    if "TORCHPACE_COMMANDS" not in os.environ:
        return kind(root)
    alone = kind is AsvSuite and not os.path.exists(os.path.join(root, "__init__.py"))
    return Commands(root, None if alone else kind(root))


def _serve(suite: Suite, channel: socket.socket) -> None:
    requests = channel.makefile("rb")

    def receive() -> Reply:
        # An exit by exception would unwind through the case, which may catch it.
        request: Reply = json.loads(requests.readline() or os._exit(0))
        return request

    def exchange(reply: Reply) -> Reply:
        sys.stdout.flush()
        _send(channel, reply)
        return receive()

    def ask_for_compiler() -> None:
        sys.meta_path.remove(wire)
        try:
            suite.abandon()
        finally:
            _send(channel, {"skipped": "it imports torch's compiler", "compiles": True})
            os._exit(0)

    runner, request = CaseRunner(suite, exchange), receive()
    if request.pop("tripwire", False):
        wire = torch_compiler.Tripwire(ask_for_compiler)
    try:
        reply = getattr(runner, request.pop("request"))(**request)
    except BaseException as error:
        reply = _stop(suite, error)
    exchange(reply)


def _stop(suite: Suite, error: BaseException) -> Reply:
    try:
        suite.verify()
    except origins.Shadowed as shadowed:
        error = shadowed
    if isinstance(error, origins.Shadowed):
        return {"shadowed": str(error)}
    if isinstance(error, (Skipped, SkipNotImplemented)):
        return {
            "skipped": str(error) or "skipped with no reason given",
            "whole_class": getattr(error, "whole_class", False),
            "absent": isinstance(error, Absent),
        }
    traceback.print_exc()
    return {"failed": reason(error)}


def _be_forker(control: socket.socket) -> None:
    _obey(control, **json.loads(control.makefile("rb").readline()))


def _obey(
    control: socket.socket,
    suite: str | None = None,
    names: Sequence[str] = (),
    spawn: bool = False,
    trace: bool = False,
    become: dict[str, Any] | None = None,
    preload: list[str] | None = None,
    compiler: bool = False,
) -> None:
    """Carry out a forker's orders. One with no suite imports only what both sides depend on."""
    # Collecting during the import only costs time, and afterwards it would copy every page.
    gc.disable()
    if become:
        origins.become(**become)
        system.disturb_heap()
    loaded = _suite(suite) if suite else None

    def serve() -> None:
        sought = origins.preload(torch_compiler.MODULES if compiler else preload or [])
        if compiler:
            torch_compiler.warm()
        if loaded and not spawn:
            # Each child asks again, and finds the paths resolved.
            with contextlib.suppress(origins.Shadowed):
                loaded.verify()
        gc.freeze()
        gc.enable()
        sys.stdout.flush()
        _send(control, {"sought": sought, "pid": os.getpid()})
        _fork_on_request(control, loaded, spawn)

    if loaded and not spawn:
        loaded.load(names, trace, serve)
    else:
        serve()


def _fork_on_request(control: socket.socket, suite: Suite | None, spawn: bool) -> None:
    """Two descriptors ask for a child or a forker, and a number for how that process ended."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, _MESSAGE_BYTES, 2)
        if not message:
            return
        if not descriptors:
            _send(control, {"status": os.waitstatus_to_exitcode(os.waitpid(int(message), 0)[1])})
            continue
        channel, output = descriptors
        pid = os.fork()
        if pid == 0:
            try:
                control.close()
                os.setpgid(0, 0)
                os.dup2(output, 1)
                os.dup2(output, 2)
                os.close(output)
                os.set_inheritable(channel, spawn)
                if suite is None:
                    _be_forker(socket.socket(fileno=channel))
                elif spawn:
                    os.execv(
                        sys.executable, [sys.executable, sys.argv[0], str(channel), suite.root]
                    )
                else:
                    _serve(suite, socket.socket(fileno=channel))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(channel)
        os.close(output)
        _send(control, {"pid": pid})


def main(descriptor: str, suite: str | None = None) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    if suite:
        _serve(_suite(suite), channel)
    else:
        _be_forker(channel)
